"""Constraints that are not a comparison of terms."""

from collections.abc import Iterable

import cvxpy as cp
import numpy as np
from numpy.typing import ArrayLike

from metricopt._support import checks
from metricopt._support.checks import Array
from metricopt.errors import InfeasibleError, InputError
from metricopt.geometry.linear_map import Distances
from metricopt.pieces.base import Restriction
from metricopt.pieces.rescaled import InRawUnits
from metricopt.pieces.restrictions import Inequalities, SpectrumBounds, ZeroRows
from metricopt.supervision.pairs import Pairs
from metricopt.terms.base import Comparison, Constraint, Term, as_term, exact_restriction, is_plain
from metricopt.terms.distances import differences
from metricopt.terms.losses import supervised_rows


class DistanceBounds(Constraint):
    """Squared distances are at most ``upper`` if similar, and at least ``lower`` if dissimilar.

    Either bound may be left out. The multipliers list the similar pairs first.
    """

    def __init__(
        self, X: ArrayLike, pairs: Pairs, *, upper: float | None = None, lower: float | None = None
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
        distances = Distances.of(V, np.repeat([1.0, -1.0], counts))
        self._piece = Inequalities(distances, np.repeat([-upper, lower], counts))

    def piece(self, d: int) -> Restriction:
        return self._piece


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

    def piece(self, d: int) -> Restriction:
        return SpectrumBounds(d, self._lower, self._upper)


class ExcludeFeatures(Constraint):
    """The rows and columns of these feature indices are exactly zero."""

    def __init__(self, features: ArrayLike) -> None:
        self.name = "excluded features"
        self._features = checks.indices(np.atleast_1d(features), "features", None)

    def piece(self, d: int) -> Restriction:
        return ZeroRows(checks.indices(self._features, "features", d))


class Rescaled(Constraint):
    """A constraint on A / outer(scale, scale): raw units, seen from a scaled problem."""

    def __init__(self, constraint: Constraint, scale: Array) -> None:
        self.inner, self.scale = constraint, scale
        self.name, self.n_features = constraint.name, constraint.n_features

    def constraints(self, A: cp.Expression) -> list[cp.Constraint]:
        raw = cp.multiply(1 / np.outer(self.scale, self.scale), A)
        return self.inner.constraints(cp.symmetric_wrap(raw))

    def piece(self, d: int) -> Restriction | None:
        inner = exact_restriction(self.inner, d)
        return None if inner is None else InRawUnits(inner, self.scale)


def as_constraints(values: object) -> tuple[Constraint, ...]:
    if values is None:
        return ()
    items = values if isinstance(values, Iterable) and not isinstance(values, str) else [values]
    return tuple(map(_as_constraint, items))


def _as_constraint(value: object) -> Constraint:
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
