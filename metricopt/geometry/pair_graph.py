"""Sums over pairs of rows, without a row for each pair."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from scipy import sparse

from metricopt._support.checks import Array
from metricopt._support.limits import row_blocks
from metricopt.geometry.frame import ROUNDING, principal_axes


def blocks_of_differences(X: Array, pairs: Array) -> Iterator[tuple[slice, Array]]:
    for block in row_blocks(len(pairs), X.shape[1], 2**16):
        yield block, X.take(pairs[block, 0], axis=0) - X.take(pairs[block, 1], axis=0)


def are_apart(X: Array, pairs: Array) -> Array:
    """Marks the pairs whose rows differ."""
    blocks = (V.any(axis=1) for _, V in blocks_of_differences(X, pairs))
    return np.concatenate([np.empty(0, dtype=bool), *blocks])


def centred(X: Array) -> Array:
    """A constant column becomes exactly zero."""
    shifted = X - X[0]
    shifted -= shifted.mean(axis=0)
    return shifted


class PairGraph:
    """Pairs of ``n`` rows. Rows should be centred: digits are lost to their distance from zero."""

    def __init__(self, n: int, pairs: Array) -> None:
        self.n, self.pairs = n, pairs

    def squares(self, Y: Array, mapped: Array | None = None) -> Array:
        """For each pair, its difference in Y times that in ``mapped``, which is Y by default."""
        result = np.empty(len(self.pairs), Y.dtype)
        if 60 * len(result) > self.n**2:  # A product of whole blocks beats gathering the rows.
            mapped = Y if mapped is None else mapped
            for rows, numbers, cells in self._cells:
                result[numbers] = (mapped[rows] @ Y.T).take(cells)
            norms, (i, j) = np.einsum("nd,nd->n", mapped, Y), self._ends
            return norms.take(i) + norms.take(j) - 2 * result
        for block, V in blocks_of_differences(Y, self.pairs):
            i, j = self.pairs[block].T
            result[block] = np.einsum("kd,kd->k", V, V if mapped is None else mapped[i] - mapped[j])
        return result

    def degrees(self, weights: Array) -> Array:
        i, j = self._ends
        return np.bincount(i, weights, self.n) + np.bincount(j, weights, self.n)

    def pulled(self, weights: Array, Y: Array) -> Array:
        """The weighted graph's Laplacian times Y."""
        order, columns, starts = self._adjacency
        own = weights.astype(Y.dtype).take(order)
        used = np.flatnonzero(own)
        entries = own.take(used), columns.take(used), np.searchsorted(used, starts)
        result = self.degrees(weights).astype(Y.dtype)[:, None] * Y
        result -= sparse.csr_array(entries, shape=(self.n, self.n)) @ Y
        return result

    @cached_property
    def _ends(self) -> Array:
        return np.ascontiguousarray(self.pairs.T)

    @cached_property
    def _adjacency(self) -> tuple[Array, Array, Array]:
        """Each pair twice, by row: its number, its other end, and where each row starts."""
        rows, columns = self._ends.ravel(), self._ends[::-1].ravel()
        order = np.argsort(rows, kind="stable")
        starts = np.append(0, np.cumsum(np.bincount(rows, minlength=self.n)))
        return order % len(self.pairs), columns[order], starts

    @cached_property
    def _cells(self) -> list[tuple[slice, Array, Array]]:
        (i, j), found = self._ends, []
        order = np.argsort(i, kind="stable")
        for rows in row_blocks(self.n, self.n, 2**18):
            numbers = order[slice(*np.searchsorted(i, [rows.start, rows.stop], sorter=order))]
            found.append((rows, numbers, (i[numbers] - rows.start) * self.n + j[numbers]))
        return found


def whitening(root: Array) -> tuple[Array, Array]:
    """``basis`` and ``back``: rows with this root's scatter, times ``basis``, have orthonormal
    columns, and those times ``back`` are the rows again."""
    seen = np.asarray(root.any(axis=0))
    if not seen.any():
        return np.empty((len(seen), 0)), np.empty((0, len(seen)))
    lengths, axes, s = principal_axes(root if seen.all() else root[:, seen])
    kept = lengths >= ROUNDING
    basis, back = np.zeros((2, int(kept.sum()), len(seen)))
    basis[:, seen] = (axes[:, kept] / lengths[kept]).T / s
    back[:, seen] = (axes[:, kept] * lengths[kept]).T * s
    return basis.T, back
