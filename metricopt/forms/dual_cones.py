"""The duals of the cones that CVXPY compiles to, as sets that a vector can be kept inside."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from metricopt._support.checks import Array
from metricopt.geometry.psd import balanced_eigh

_LARGEST_TURN = 45  # The order of a PSD block up to which `moves` follows its curvature.


@dataclass(frozen=True, eq=False)
class DualCones:
    """Where each cone's entries lie in a vector of multipliers. All others are free.

    ``second_order``, ``rotated``, ``exponential`` and ``power`` have a row of positions for each
    cone. A rotated cone is (u, v, z) with |z|^2 <= 2uv. A PSD block lists its upper triangle by
    rows, times sqrt(2) off the diagonal.
    """

    nonneg: Array
    second_order: list[Array]
    psd: list[Array]
    exponential: Array
    power: list[tuple[Array, Array]]  # The positions of (w, z), and the exponents of w.
    rotated: Sequence[Array] = ()

    def inside(self, y: Array) -> Array:
        """A nearby vector that lies in the cones."""
        y = y.copy()
        y[self.nonneg] = y[self.nonneg].clip(0)
        for at in self.second_order:
            y[at[:, 0]] = np.maximum(y[at[:, 0]], np.linalg.norm(y[at[:, 1:]], axis=1))
        for at in self.rotated:
            (u, v), needed = y[at[:, :2]].T, (y[at[:, 2:]] ** 2).sum(axis=1) / 2
            larger = np.max([u, v, np.sqrt(needed)], axis=0)
            smaller = np.maximum(np.minimum(u, v), needed / larger.clip(1e-300))
            y[at[:, 0]], y[at[:, 1]] = np.where(u >= v, [larger, smaller], [smaller, larger])
        for at in self.psd:
            Y = _matrix(y[at])
            live = np.diag(Y) > 0
            values, vectors, s = balanced_eigh(Y * np.outer(live, live))
            root = vectors * np.sqrt(values.clip(0)) * (s * live)[:, None]
            y[at] = _triangle(root @ root.T)
        with np.errstate(all="ignore"):
            y[self.exponential] = _inside_exponential(*y[self.exponential].T)
        for at, powers in self.power:
            y[at[:, :-1]] = w = y[at[:, :-1]].clip(0)
            reach = ((w / powers) ** powers).prod(axis=1)
            y[at[:, -1]] = y[at[:, -1]].clip(-reach, reach)
        return y

    def supported(self, kept: Array) -> Array:
        """The least face of the cones that holds the marked entries."""
        kept = kept.copy()
        for at in self.psd:
            live = _matrix(kept[at]).any(axis=0)
            kept[at] = _triangle(np.outer(live, live)) > 0
        powers = (each for each, _ in self.power)
        for at in (*self.second_order, *self.rotated, self.exponential, *powers):
            kept[at] = kept[at].any(axis=1, keepdims=True)
        return kept

    def magnitudes(self, y: Array) -> Array:
        """The size that each entry's error is relative to."""
        sizes = np.abs(y)
        for at in self.second_order:
            sizes[at] += 1e-4 * sizes[at[:, :1]]
        for at in self.rotated:
            sizes[at[:, 2:]] += 1e-4 * np.sqrt(sizes[at[:, :1]] * sizes[at[:, 1:2]])
        for at in self.psd:
            roots = np.sqrt(np.abs(np.diag(_matrix(y[at]))))
            sizes[at] = _triangle(np.outer(roots, roots))
        return sizes

    def moves(self, y: Array) -> sparse.csr_array:
        """W such that y + W x leaves the cones only to second order, for x of length below one."""
        sizes = self.magnitudes(y)
        blocks = [(at, _along_boundary(sizes[at], *edge)) for at, *edge in self._edges(y)]
        blocks += [
            (at[None], _turning(_matrix(y[at]))[None])
            for at in self.psd
            if len(at) <= _LARGEST_TURN * (_LARGEST_TURN + 1) // 2
        ]
        rows, columns, values = [np.arange(len(y))], [np.arange(len(y))], [sizes]
        for at, block in blocks:
            sizes[at] = 0
            rows.append(np.broadcast_to(at[:, :, None], block.shape).ravel())
            columns.append(np.broadcast_to(at[:, None, :], block.shape).ravel())
            values.append(block.ravel())
        entries = np.concatenate(values), (np.concatenate(rows), np.concatenate(columns))
        return sparse.csr_array(entries, shape=(len(y), len(y)))

    def _edges(self, y: Array) -> Iterator[tuple[Array, Array, Array]]:
        """For cones that one inequality g >= 0 defines: the positions, g, and its gradient."""
        for at in self.second_order:
            if at.shape[1] <= _LARGEST_TURN**2:
                t, x = y[at[:, :1]], y[at[:, 1:]]
                length = np.linalg.norm(x, axis=1, keepdims=True)
                yield at, (t - length)[:, 0], np.hstack([np.ones_like(t), -x / length])
        for at in self.rotated:
            if at.shape[1] <= _LARGEST_TURN**2:
                u, v, z = y[at[:, :1]], y[at[:, 1:2]], y[at[:, 2:]]
                yield at, (u * v)[:, 0] - (z**2).sum(axis=1) / 2, np.hstack([v, u, -z])
        u, v, w = y[self.exponential].T
        ratio = np.log(-u / w)
        gradient = np.column_stack([ratio, np.ones_like(u), -u / w])
        yield self.exponential, v - u + u * ratio, gradient
        for at, powers in self.power:
            w, z = y[at[:, :-1]], y[at[:, -1:]]
            reach = ((w / powers) ** powers).prod(axis=1, keepdims=True)
            yield at, (reach - np.abs(z))[:, 0], np.hstack([reach * powers / w, -np.sign(z)])


def _along_boundary(sizes: Array, room: Array, gradient: Array) -> Array:
    normal = np.nan_to_num(gradient * sizes, posinf=0, neginf=0)
    length = np.linalg.norm(normal, axis=1).clip(1e-150)
    normal /= length[:, None]
    held = 1 - np.nan_to_num(room / length).clip(0, 1)
    across = held[:, None, None] * normal[:, :, None] * normal[:, None, :]
    return sizes[:, :, None] * (np.eye(sizes.shape[1]) - across)


def _turning(Y: Array) -> Array:
    """Each eigenvalue may change in proportion to itself, and each eigenvector may turn."""
    values, vectors, s = balanced_eigh(Y)
    V, (i, j) = vectors * (s * (np.diag(Y) > 0))[:, None], np.triu_indices(len(Y))
    products = V[i][:, i] * V[j][:, j] + V[i][:, j] * V[j][:, i]
    copies = np.where(i == j, np.sqrt(0.5), 1.0)
    return products * copies[:, None] * (copies * np.maximum(values[i], values[j]).clip(0))


def _inside_exponential(u: Array, v: Array, w: Array) -> Array:
    """For u <= 0 and -u exp(v / u - 1) <= w: by raising v or w, whichever is less of a move."""
    u, w = np.minimum(u, 0), np.maximum(w, 0)
    more_v = np.where(u < 0, u - u * np.log(-u / w) - v, -v).clip(0)
    more_w = np.where(u < 0, -u * np.exp(v / u - 1) - w, np.inf).clip(0)
    by_v = more_v <= more_w
    return np.column_stack([u, v + np.where(by_v, more_v, 0), w + np.where(by_v, 0, more_w)])


def _matrix(triangle: Array) -> Array:
    k = int(np.sqrt(2 * len(triangle)))
    i, j = np.triu_indices(k)
    Y = np.zeros((k, k))
    Y[i, j] = Y[j, i] = triangle * np.where(i == j, 1.0, np.sqrt(0.5))
    return Y


def _triangle(Y: Array) -> Array:
    i, j = np.triu_indices(len(Y))
    return Y[i, j] * np.where(i == j, 1.0, np.sqrt(2))
