"""The contrastive loss, in blocks, so that no n x n array is built."""

from collections.abc import Sequence
from copy import copy
from functools import cached_property

import cvxpy as cp
import numpy as np

from metricopt._support.checks import Array
from metricopt.geometry.batches import DistanceBatch, sweep
from metricopt.geometry.distances import Distances
from metricopt.geometry.frame import compressed
from metricopt.geometry.lift import Lift
from metricopt.geometry.outer_sum import OuterSum
from metricopt.geometry.pair_graph import whitening
from metricopt.pieces.base import Growth, Minorant
from metricopt.pieces.log_sums import log_sums
from metricopt.pieces.operand import Operand, require_coefficients
from metricopt.pieces.tangential import TangentialLoss


class SoftmaxSum(TangentialLoss):
    """The sum over pairs (i, j) of weight * log(1 + sum(exp(q(i, j) - q(i, k))))."""

    lift: Lift | None = None

    def __init__(self, batches: Sequence[DistanceBatch]) -> None:
        super().__init__(batches[0].candidates.shape[1], sum(b.n_scores for b in batches))
        self.batches, self._total = batches, sum(b.pairs.sum() for b in batches)
        self.level = float(sum(b.pairs.sum() * np.log(len(b.candidates)) for b in batches))
        self.resolution = float(min(b.pairs.data.min() for b in batches))
        self._values, self._tangents = dict[bytes, float](), dict[bytes, Minorant]()

    def composed_with(self, lift: Lift) -> "SoftmaxSum":
        lifted = copy(self)
        lifted.lift = lift
        return lifted

    def seen(self, A: Array) -> Array:
        return A if self.lift is None else self.lift(A)

    def value(self, A: Array) -> float:
        M = self.seen(A)
        if (key := M.tobytes()) not in self._values:
            self._values = {key: sum(batch.value(M) for batch in self.batches)}
        return self._values[key]

    def value_and_gradient(self, A: Array) -> tuple[float, Array]:
        found = sweep(self.batches, self.seen(A))
        return found.value, self.lift.adjoint(found.gradient) if self.lift else found.gradient

    def plane(self, entries: Array, scale: Array) -> Minorant:
        if (key := entries.tobytes()) not in self._tangents:
            self._tangents = {key: self._tangent_at(entries.reshape(self.d, self.d))}
        own = self._tangents[key]
        slope = own.slope if self.lift is None else self.lift.outer_sum(own.slope)
        return Minorant(slope, own.constant, rounding=own.rounding)

    def _tangent_at(self, M: Array) -> Minorant:
        (basis, back), M = whitening(self._root), (M + M.T) / 2
        constant, largest, sums = 0.0, 0.0, np.zeros((2, len(back), len(back)))
        for batch in self.batches:
            slopes, white = batch.slopes(M, batch.blocks(), exact=True), batch.candidates @ basis
            both = batch.scatters(slopes, white, (-1.0, 1.0))
            constant, sums = constant + both[0].constant, sums + [each.gradient for each in both]
            # The sums are made of rows, not differences, so equal rows leave rounding in them too.
            largest += 4 * both[0].pull * np.einsum("nd,nd->n", white, white).max()
        if not np.isfinite(sums).all():
            return Minorant(OuterSum.stack([], self.d), -np.inf)
        slope = OuterSum.within(sums[0], sums[1], largest, back)[0]
        return Minorant(slope, constant, rounding=10 * self.level)

    @cached_property
    def _root(self) -> Array:
        """A square root of the rows' scatter."""
        root = np.empty((0, self.d))
        for batch in self.batches:
            root = compressed(np.vstack([root, batch.candidates]))
        return root

    @cached_property
    def _differences(self) -> Array:
        """A root of the mean scatter of two rows' difference."""
        root = self._root * np.sqrt(2 / sum(len(batch.candidates) for batch in self.batches))
        return root if self.lift is None else self.lift.root(root)

    def growth(self, level: float, d: int) -> Growth:
        return Growth([self._differences * np.sqrt(self._total / max(level, self.level))])

    def spread(self) -> Array:
        return (self._differences**2).sum(axis=0)

    def charged(self, scale: Array) -> Array:
        return self._differences

    def expression(self, A: Operand) -> cp.Expression:
        require_coefficients(
            self.n_cells * (A.frame.n_coordinates + 20),
            f"a softmax over {self.n_cells:,} distances",
        )
        total = cp.Constant(0.0)
        for batch in self.batches:
            negatives, X = batch.negatives(), batch.candidates
            pairs = batch.pairs.tocoo()
            used = np.isin(pairs.row, negatives[:, 0])
            maps = (
                Distances.of(X, 1.0, np.column_stack(pairs.coords)[used]),
                Distances.of(X, -1.0, negatives),
            )
            near, far = (
                A.apply(m if self.lift is None else self.lift.of_distances(m)) for m in maps
            )
            anchors, starts = np.unique(negatives[:, 0], return_index=True)
            others = log_sums(far, starts)[np.searchsorted(anchors, pairs.row[used])]
            total += pairs.data[used] @ cp.logistic(near + others)
        return total
