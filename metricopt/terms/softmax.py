"""The loss that embedding adapters are trained on, without the normalisation that is not convex."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from metricopt._support import checks
from metricopt._support.checks import Array
from metricopt.errors import InputError
from metricopt.geometry.batches import Batch
from metricopt.geometry.distances import Distances
from metricopt.geometry.pair_graph import centred
from metricopt.pieces.base import Piece
from metricopt.pieces.log_sums import LogSums
from metricopt.pieces.softmax import SoftmaxSum
from metricopt.supervision import sampling
from metricopt.supervision.pairs import Pairs
from metricopt.terms.base import Term
from metricopt.terms.losses import loss_weights


class Softmax(Term):
    """The mean over similar pairs (i, j) of log(1 + sum over k of exp(q(i, j) - q(i, k))).

    A pair counts in the order that it is given.

    Parameters
    ----------
    X : array of shape (n_samples, n_features)
    pairs : Pairs
    groups : array of shape (n_samples,), optional
        k is any row with another label than i's. Without it, k is any dissimilar partner of i or,
        if there are no dissimilar pairs, any row that no chain of similar pairs joins to i.
    batches : array of shape (n_samples,), optional
        k must also have i's label here, as must j. Time grows as the squares of their sizes.
    weights, reduction
        As for the other losses.

    References
    ----------
    Sohn, "Improved Deep Metric Learning with Multi-class N-pair Loss Objective".

    Examples
    --------
    >>> import metricopt as mo
    >>> X, y = [[0], [1], [-1], [-1]], [0, 0, 1, 1]
    >>> loss = mo.Softmax(X, mo.Pairs([(0, 1)], n_samples=4), groups=y)
    >>> print(round(loss([[1.0]]), 3))  # Two rivals are as near as the partner: log 3.
    1.099
    """

    def __init__(
        self,
        X: ArrayLike,
        pairs: Pairs,
        *,
        groups: ArrayLike | None = None,
        batches: ArrayLike | None = None,
        weights: ArrayLike | None = None,
        reduction: str = "mean",
    ) -> None:
        X = checks.array(X, "X", (None, None), copy=False)
        sampling.require_rows(pairs, len(X), "pairs", Pairs)
        self.name, self.n_features = "softmax", X.shape[1]
        weights = loss_weights(
            weights, len(pairs.similar), reduction, "Softmax needs similar pairs"
        )
        similar, weights = pairs.similar[weights > 0], weights[weights > 0]
        if groups is None and len(pairs.dissimilar):
            if batches is not None:
                raise InputError("The dissimilar pairs already say who k is. Leave out batches.")
            self._piece: Piece = _listed(X.copy(), similar, pairs.dissimilar, weights)
            return
        codes = _codes(pairs.components() if groups is None else groups, "groups", similar, len(X))
        owners = _codes(0 * codes if batches is None else batches, "batches", similar, len(X))
        if not (found := list(_batches(X, similar, weights, codes, owners))):
            raise InputError(
                "No similar pair has a row of another group to be set against. Give groups= with "
                "two labels or more in a batch, or pairs that do not chain all rows together."
            )
        self._piece = SoftmaxSum(found)

    def piece(self, d: int) -> Piece:
        return self._piece


def _codes(labels: ArrayLike, name: str, similar: Array, n: int) -> Array:
    codes = sampling.label_codes(labels, None, name)
    checks.array(codes, name, (n,))
    if len(split := similar[codes[similar[:, 0]] != codes[similar[:, 1]]]):
        raise InputError(
            f"The similar pair {tuple(split[0].tolist())} has two labels in {name}. Remove the "
            "pair, or give its rows one label."
        )
    return codes


def _batches(
    X: Array, similar: Array, weights: Array, codes: Array, owners: Array
) -> Iterator[Batch]:
    """A batch of one group adds nothing."""
    order = np.lexsort((codes, owners))
    place, starts = np.argsort(order), np.append(0, np.cumsum(np.bincount(owners)))
    keys, merged = np.unique(place[similar] @ [len(X), 1], return_inverse=True)
    pairs, weights = np.column_stack(np.divmod(keys, len(X))), np.bincount(merged, weights)
    for start, stop in zip(starts, starts[1:], strict=False):
        rows, own = order[start:stop], slice(*np.searchsorted(pairs[:, 0], [start, stop]))
        if own.start < own.stop and codes[rows[0]] != codes[rows[-1]]:
            yield Batch(centred(X[rows]), codes[rows], pairs[own] - start, weights[own])


def _listed(X: Array, similar: Array, dissimilar: Array, weights: Array) -> LogSums:
    """Each sum begins with q(i, j) - q(i, j), which is its one."""
    i, k = np.vstack([dissimilar, dissimilar[:, ::-1]]).T
    rivals = sparse.csr_array((np.ones(len(i)), (i, k)), shape=(len(X),) * 2)[similar[:, 0]]
    if not rivals.nnz:
        raise InputError("No similar pair's first row has a dissimilar partner. Give groups=.")
    near = np.repeat(similar, np.diff(rivals.indptr) + 1, axis=0)
    far = np.column_stack(
        [near[:, 0], np.insert(rivals.indices, rivals.indptr[:-1], similar[:, 1])]
    )
    starts = rivals.indptr[:-1] + np.arange(len(similar))
    contrasts = Distances.contrasts(X, near, far)
    contrasts.mix.eliminate_zeros()
    return LogSums(contrasts, np.zeros(len(near)), starts, weights)
