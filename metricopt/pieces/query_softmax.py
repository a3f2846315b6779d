"""The softmax of relevant documents, in blocks, so that no queries x documents array is built."""

from copy import copy

import cvxpy as cp
import numpy as np

from metricopt._support.checks import Array
from metricopt.geometry.batches import ProductBatch, Sweep
from metricopt.geometry.lift import Lift
from metricopt.geometry.linear_map import LinearMap
from metricopt.geometry.outer_sum import OuterSum
from metricopt.pieces.base import Growth, Minorant
from metricopt.pieces.log_sums import log_sums
from metricopt.pieces.operand import Operand, require_coefficients
from metricopt.pieces.tangential import TangentialLoss


class QuerySoftmaxSum(TangentialLoss):
    """The batch's loss at the matrix W whose entries ``map`` reads."""

    def __init__(self, batch: ProductBatch, map: LinearMap) -> None:
        super().__init__(batch.anchors.shape[1], batch.n_scores)
        self.batch, self.map, self._total = batch, map, float(batch.pairs.sum())
        self.level = self._total * float(np.log(len(batch.candidates)))
        self.resolution = float(batch.pairs.data.min())
        self._sweeps = dict[bytes, Sweep]()

    def composed_with(self, lift: Lift) -> "QuerySoftmaxSum":
        lifted = copy(self)
        lifted.map = lift.of_map(self.map)
        return lifted

    def exact(self, W: Array) -> Sweep:
        """The last one is kept, since a certificate asks for a value and a tangent at one point."""
        if (key := W.tobytes()) not in self._sweeps:
            self._sweeps = {key: self.batch.sweep(W.reshape(self.d, self.d), exact=True)}
        return self._sweeps[key]

    def value(self, A: Array) -> float:
        return float(self.exact(self.map(A)).value)

    def value_and_gradient(self, A: Array) -> tuple[float, Array]:
        found = self.batch.sweep(self.map(A).reshape(self.d, self.d))
        return found.value, self.map.adjoint(found.gradient.ravel())

    def seen(self, A: Array) -> Array:
        return self.map(A)

    def plane(self, entries: Array, scale: Array) -> Minorant:
        found = self.exact(entries)
        if not np.isfinite(found.gradient).all():
            return Minorant(OuterSum.stack([], len(scale)), -np.inf)
        slope = self.map.outer_sum(found.gradient.ravel(), scale)
        return Minorant(slope, found.constant, rounding=10 * self.level)

    def growth(self, level: float, d: int) -> Growth:
        sides = self.batch.anchors, self.batch.candidates
        left, right = (np.sqrt(np.einsum("nd,nd->d", X, X) / len(X)) for X in sides)
        shares = np.outer(left, right).ravel() * self._total / max(level, self.level)
        root = self.map.bounding_root(shares)
        return Growth([self.map.covering(shares, np.ones(d)) if root is None else root])

    def expression(self, A: Operand) -> cp.Expression:
        what = f"a softmax over {self.n_cells:,} scores"
        require_coefficients(self.n_cells * (self.d**2 + 20), what)
        batch, entries = self.batch, A.apply(self.map)
        (i, k), pairs = batch.negatives().T, batch.pairs.tocoo()
        used = np.isin(pairs.row, i)

        def scores(i: Array, k: Array) -> cp.Expression:
            products = batch.anchors[i][:, :, None] * batch.candidates[k][:, None, :]
            return products.reshape(len(i), -1) @ entries

        anchors, starts = np.unique(i, return_index=True)
        others = log_sums(scores(i, k) + batch.margins.toarray()[i, k], starts)
        own = scores(pairs.row[used], pairs.col[used])
        return pairs.data[used] @ cp.logistic(others[anchors.searchsorted(pairs.row[used])] - own)
