"""The losses of MMC, ITML and LSML. They take ``weights`` and ``reduction`` like the others."""

from typing import Any

import cvxpy as cp
import numpy as np

from metricopt._support import checks
from metricopt.geometry.linear_map import LinearMap
from metricopt.supervision.comparisons import Quadruplets, Triplets
from metricopt.supervision.pairs import Pairs
from metricopt.terms import smooth
from metricopt.terms.base import Known
from metricopt.terms.distances import differences, linear_expression
from metricopt.terms.formula import Formula
from metricopt.terms.losses import Supervision, far_pairs, loss_weights, supervised_rows


class Spread(Known):
    """Minus the mean of sqrt(q) over dissimilar pairs, or far pairs."""

    def __init__(
        self, X: Any, supervision: Supervision, *, weights: Any = None, reduction: str = "mean"
    ) -> None:
        V = differences(supervised_rows(X, supervision), far_pairs(supervision))
        super().__init__("spread", V.shape[1])
        weights = loss_weights(weights, len(V), reduction, "Spread needs dissimilar pairs")
        apart = V.any(axis=1)  # Identical points add zero, at an infinite slope.
        self._distances, self._weights = LinearMap.quadratic(V[apart]), weights[apart]

    def expression(self, A: Any) -> Any:
        return -self._weights @ cp.sqrt(linear_expression(self._distances, A))

    def formula(self, d: int) -> Formula:
        zeros = np.zeros_like(self._weights)
        part = smooth.Smooth(self._distances, zeros, self._weights, smooth.negative_root)
        return Formula.of(d, part)


class SoftBounds(Known):
    """The mean of r - log r - 1 over pairs, which is ITML's slack with the slack solved for.

    For a similar pair r = max(q / upper, 1), and for a dissimilar one r = min(q / lower, 1).
    A dissimilar pair of identical points would cost infinity under every matrix, and is left out.
    """

    def __init__(
        self,
        X: Any,
        pairs: Pairs,
        upper: float,
        lower: float,
        *,
        weights: Any = None,
        reduction: str = "mean",
    ) -> None:
        X = supervised_rows(X, pairs, Pairs)
        super().__init__("soft bounds", X.shape[1])
        weights = loss_weights(weights, len(pairs), reduction, "SoftBounds needs pairs")
        sides = (
            (pairs.similar, checks.number(upper, "upper"), smooth.burg_above),
            (pairs.dissimilar, checks.number(lower, "lower"), smooth.burg_below),
        )
        self._sides = []
        for (indices, bound, profile), share in zip(
            sides, np.split(weights, [len(pairs.similar)]), strict=True
        ):
            V = differences(X, indices)
            used = V.any(axis=1) & (share > 0)
            if used.any():
                ratios = LinearMap.quadratic(V[used] / np.sqrt(bound))
                self._sides.append(
                    smooth.Smooth(ratios, -np.ones(len(ratios)), share[used], profile)
                )

    def expression(self, A: Any) -> Any:
        total = cp.Constant(0.0)
        for side in self._sides:
            ratio = linear_expression(side.map, A)
            if side.profile is smooth.burg_below:
                # r - log r - 1 falls until r = 1, so a free slack below q / lower is enough.
                slack = ratio - cp.Variable(ratio.shape, nonneg=True, name="_slack")
            else:
                slack = ratio + cp.Variable(ratio.shape, nonneg=True, name="_slack")
            total = total + side.weights @ (slack - cp.log(slack) - 1)
        return total

    def formula(self, d: int) -> Formula:
        return Formula.of(d, *self._sides)


class RootHinge(Known):
    """The mean of [sqrt(q(near)) - sqrt(q(far))]+^2 over triplets or quadruplets."""

    def __init__(
        self,
        X: Any,
        supervision: Triplets | Quadruplets,
        *,
        weights: Any = None,
        reduction: str = "mean",
    ) -> None:
        X = supervised_rows(X, supervision, (Triplets, Quadruplets))
        super().__init__("root hinge", X.shape[1])
        weights = loss_weights(weights, len(supervision), reduction, "RootHinge needs tuples")
        near, far = differences(X, supervision.near), differences(X, supervision.far)
        apart = far.any(axis=1)  # A far pair of identical points leaves just q(near).
        self._linear = (near[~apart].T * weights[~apart]) @ near[~apart]
        self._near, self._far, self._weights = near[apart], far[apart], weights[apart]

    def expression(self, A: Any) -> Any:
        total = cp.sum(cp.multiply(self._linear, A))
        if not len(self._weights):
            return total
        near, far = (linear_expression(LinearMap.quadratic(V), A) for V in (self._near, self._far))
        # (sqrt(s) - sqrt(far))^2, minimised over s >= near, with the root as a geometric mean.
        s = near + cp.Variable(near.shape, nonneg=True, name="_slack")
        root = cp.geo_mean(cp.vstack([s, far]), axis=0)
        return total + self._weights @ (s + far - 2 * root)

    def formula(self, d: int) -> Formula:
        both, weights = np.vstack([self._near, self._far]), np.tile(self._weights, 2)
        gaps = smooth.RootGaps(LinearMap.quadratic(both), 0 * weights, weights, smooth.square)
        return Formula(self._linear) + Formula.of(d, gaps)
