"""Constraints that are not a comparison of terms."""

from collections.abc import Iterable
from typing import Any

import cvxpy as cp
import numpy as np

from metricopt._support import checks
from metricopt._support.checks import Array
from metricopt.errors import InfeasibleError, InputError
from metricopt.geometry.linear_map import LinearMap
from metricopt.supervision.pairs import Pairs
from metricopt.terms.base import Comparison, Constraint, Term, as_term, is_plain
from metricopt.terms.distances import differences, linear_expression
from metricopt.terms.hinges import Hinges
from metricopt.terms.losses import supervised_rows


class DistanceBounds(Constraint):
    """Squared distances are at most ``upper`` if similar, and at least ``lower`` if dissimilar.

    Either bound may be left out. The multipliers list the similar pairs first.
    """

    def __init__(
        self, X: Any, pairs: Pairs, *, upper: float | None = None, lower: float | None = None
    ) -> None:
        X = supervised_rows(X, pairs, Pairs)
        self.name, self.n_features = "distance bounds", X.shape[1]
        similar = pairs.similar[: 0 if upper is None else None]
        dissimilar = pairs.dissimilar[: 0 if lower is None else None]
        counts = [len(similar), len(dissimilar)]
        if not sum(counts):
            raise InputError("Give upper with similar pairs, or lower with dissimilar pairs.")
        upper = checks.number(upper or 0, "upper", zero=True)
        lower = checks.number(lower or 0, "lower", zero=True)
        identical = dissimilar[~differences(X, dissimilar).any(axis=1)]
        if lower and len(identical):
            raise InfeasibleError(
                f"The dissimilar pair {tuple(identical[0].tolist())} joins identical points, which "
                "no metric separates. Remove the pair, or use the soft mo.Push."
            )
        V = differences(X, np.vstack([similar, dissimilar]))
        distances = LinearMap.quadratic(V, np.repeat([1.0, -1.0], counts))
        self._rows = Hinges(distances, np.repeat([-upper, lower], counts), np.ones(len(V)))

    def constraints(self, A: Any) -> list[Any]:
        return [linear_expression(self._rows.map, A) <= -self._rows.offset]

    def rows(self, d: int) -> Hinges:
        return self._rows


class EigenvalueBounds(Constraint):
    """Every eigenvalue of A lies between ``lower`` and ``upper``. Either may be left out."""

    def __init__(self, lower: float | None = None, upper: float | None = None) -> None:
        if lower is None and upper is None:
            raise InputError("Give EigenvalueBounds a lower bound, an upper bound, or both.")
        self.name = "eigenvalue bounds"
        self._lower = None if lower is None else checks.number(lower, "lower", zero=True)
        self._upper = None if upper is None else checks.number(upper, "upper")
        if (self._lower or 0) > (self._upper or np.inf):
            raise InfeasibleError(f"lower={lower} exceeds upper={upper}; swap them.")

    def constraints(self, A: Any) -> list[Any]:
        identity = np.eye(A.shape[0])
        above = [] if self._lower is None else [A - self._lower * identity >> 0]
        return above + ([] if self._upper is None else [self._upper * identity - A >> 0])


class ExcludeFeatures(Constraint):
    """The rows and columns of these feature indices are exactly zero."""

    def __init__(self, features: Any) -> None:
        self.name = "excluded features"
        self._features = checks.indices(np.atleast_1d(features), "features", None)

    def constraints(self, A: Any) -> list[Any]:
        features = checks.indices(self._features, "features", A.shape[0])
        return [A[features, :] == 0] if len(features) else []

    def repair(self, A: Array) -> Array:
        kept = ~np.isin(np.arange(len(A)), self._features)
        return A * np.outer(kept, kept) + 0.0


class Rescaled(Constraint):
    """A constraint on A / outer(scale, scale): raw units, seen from a scaled problem."""

    def __init__(self, constraint: Constraint, scale: Array) -> None:
        self.inner, self.scale = constraint, scale
        self.name, self.n_features = constraint.name, constraint.n_features

    def constraints(self, A: Any) -> list[Any]:
        raw = cp.multiply(1 / np.outer(self.scale, self.scale), A)
        return self.inner.constraints(cp.symmetric_wrap(raw))

    def repair(self, A: Array) -> Array:
        units = np.outer(self.scale, self.scale)
        return self.inner.repair(A / units) * units


def as_constraints(values: Any) -> tuple[Constraint, ...]:
    if values is None:
        return ()
    items = values if isinstance(values, Iterable) and not isinstance(values, str) else [values]
    return tuple(map(_as_constraint, items))


def _as_constraint(value: Any) -> Constraint:
    if isinstance(value, Constraint):
        return value
    if isinstance(value, cp.Constraint):
        if all(map(is_plain, value.args)):
            return Constraint(lambda A: value, str(value))
        relation = "==" if isinstance(value, cp.constraints.Equality) else "<="
        return Comparison(as_term(value.args[0]), relation, value.args[1])
    if callable(value) and not isinstance(value, Term):
        return Constraint(value)
    raise InputError(
        f"constraints must be comparisons such as mo.Trace() <= 5, or functions that return "
        f"CVXPY constraints, not {value!r}."
    )
