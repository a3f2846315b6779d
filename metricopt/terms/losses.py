"""Losses on pairs, triplets and quadruplets. Below, q is a squared distance under A.

Every loss takes ``weights``, one for each pair or tuple that it uses, and ``reduction``: "mean"
(weighted) or "sum".
"""

from typing import Any

import cvxpy as cp
import numpy as np

from metricopt._support import checks
from metricopt._support.checks import Array
from metricopt._support.limits import require_memory
from metricopt.errors import InputError
from metricopt.geometry.linear_map import LinearMap
from metricopt.supervision.comparisons import ImpliedTriplets, Quadruplets, Triplets
from metricopt.supervision.pairs import Pairs
from metricopt.supervision.sampling import require_rows
from metricopt.terms import smooth
from metricopt.terms.base import Known
from metricopt.terms.distances import differences, linear_expression
from metricopt.terms.formula import Formula
from metricopt.terms.hinges import AnyHinges, Hinges, ImpliedHinges
from metricopt.terms.penalties import Linear

Supervision = Pairs | Triplets | Quadruplets


def supervised_rows(X: Any, supervision: Any, kinds: Any = (Pairs, Triplets, Quadruplets)) -> Array:
    X = checks.array(X, "X", (None, None))
    require_rows(supervision, len(X), "pairs" if kinds is Pairs else "supervision", kinds)
    if not isinstance(supervision, ImpliedTriplets):
        size = len(supervision)
        require_memory(32.0 * size * X.shape[1], f"A term on {size:,} pairs", "Lower n_pairs.")
    return X


def loss_weights(weights: Any, size: int, reduction: str, needs: str) -> Array:
    if not size:
        raise InputError(f"{needs}, and there are none. Add some, or leave the term out.")
    weights = checks.weights(weights, "weights", size)
    mean = checks.choice(reduction, "reduction", ("mean", "sum")) == "mean"
    return weights / weights.sum() if mean else weights


def near_pairs(supervision: Supervision) -> Array:
    return supervision.similar if isinstance(supervision, Pairs) else supervision.near


def far_pairs(supervision: Supervision) -> Array:
    return supervision.dissimilar if isinstance(supervision, Pairs) else supervision.far


class Pull(Linear):
    """The mean of q over similar pairs, or over the near pairs of triplets or quadruplets."""

    def __init__(
        self, X: Any, supervision: Supervision, *, weights: Any = None, reduction: str = "mean"
    ) -> None:
        V = differences(supervised_rows(X, supervision), near_pairs(supervision))
        weights = loss_weights(weights, len(V), reduction, "Pull needs similar pairs")
        super().__init__((V.T * weights) @ V)
        self.name = "pull"


class HingeSum(Known):
    """A sum of hinges: the kind of term that "SCREENING" reduces."""

    def __init__(self, name: str, n_features: int, hinges: AnyHinges) -> None:
        super().__init__(name, n_features)
        self.hinges = hinges

    def expression(self, A: Any) -> Any:
        listed = self.hinges.listed
        return listed.weights @ cp.pos(linear_expression(listed.map, A) + listed.offset)

    def formula(self, d: int) -> Formula:
        return Formula.of(d, self.hinges)


class Push(HingeSum):
    """The mean of [margin - q]+ over dissimilar pairs, or far pairs."""

    def __init__(
        self,
        X: Any,
        supervision: Supervision,
        margin: float = 1.0,
        *,
        weights: Any = None,
        reduction: str = "mean",
    ) -> None:
        V = differences(supervised_rows(X, supervision), far_pairs(supervision))
        weights = loss_weights(weights, len(V), reduction, "Push needs dissimilar pairs")
        offset = np.full(len(V), checks.number(margin, "margin", zero=True))
        super().__init__("push", V.shape[1], Hinges(LinearMap.quadratic(V, -1.0), offset, weights))


class _MarginLoss(Known):
    """A function of the violation z of each pair or tuple."""

    label: str

    def __init__(
        self,
        X: Any,
        supervision: Supervision,
        margin: float = 1.0,
        *,
        threshold: float = 2.0,
        weights: Any = None,
        reduction: str = "mean",
    ) -> None:
        X = supervised_rows(X, supervision)
        Known.__init__(self, self.label, X.shape[1])
        margin = checks.number(margin, "margin", zero=True)
        needs, size = f"{type(self).__name__} needs pairs or tuples", len(supervision)
        self.hinges: AnyHinges
        if isinstance(supervision, ImpliedTriplets) and weights is None:
            loss_weights(None, min(size, 1), reduction, needs)
            weight = 1 / size if reduction == "mean" else 1.0
            self.hinges = ImpliedHinges(X - X.mean(axis=0), supervision, margin, weight)
            return
        weights = loss_weights(weights, size, reduction, needs)
        if isinstance(supervision, Pairs):
            both = supervision.similar, supervision.dissimilar
            signs = np.repeat([1.0, -1.0], list(map(len, both)))
            violations = LinearMap.quadratic(differences(X, np.vstack(both)), signs)
            offset = margin - signs * checks.number(threshold, "threshold", zero=True)
        else:
            violations = LinearMap.contrasts(X, supervision.near, supervision.far)
            offset = np.full(size, margin)
        self.hinges = Hinges(violations, offset, weights)

    def _violations(self, A: Any) -> Any:
        return linear_expression(self.hinges.listed.map, A) + self.hinges.listed.offset

    def _smooth(self, d: int, profile: smooth.Profile) -> Formula:
        listed = self.hinges.listed
        return Formula.of(d, smooth.Smooth(listed.map, listed.offset, listed.weights, profile))


class Hinge(_MarginLoss, HingeSum):
    """The mean of [z]+.

    For triplets and quadruplets, z = margin + q(near) - q(far). For a similar pair,
    z = margin + q - threshold, and for a dissimilar one, z = margin - q + threshold; ``weights``
    lists the similar pairs first.
    """

    label = "hinge"


class SquaredHinge(_MarginLoss):
    """The mean of [z]+^2, with z as in `Hinge`."""

    label = "squared hinge"

    def expression(self, A: Any) -> Any:
        roots = np.sqrt(self.hinges.listed.weights)
        return cp.sum_squares(cp.multiply(roots, cp.pos(self._violations(A))))

    def formula(self, d: int) -> Formula:
        return self._smooth(d, smooth.squared_hinge)


class Logistic(_MarginLoss):
    """The mean of log(1 + exp(z)), with z as in `Hinge`."""

    label = "logistic"

    def expression(self, A: Any) -> Any:
        return self.hinges.listed.weights @ cp.logistic(self._violations(A))

    def formula(self, d: int) -> Formula:
        return self._smooth(d, smooth.logistic)
