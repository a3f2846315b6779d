"""Each constraint in NumPy, beside the call that states it."""

import operator
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

import metricopt as mo
from problems.benchmarks.soundness.base import ROUNDING
from problems.benchmarks.soundness.tables import differences
from problems.benchmarks.soundness.terms import distances

_RELATIONS = {"<=": operator.le, ">=": operator.ge, "==": operator.eq}


@dataclass(frozen=True)
class Constraint:
    """``excess(A)`` is the violation and its rounding error, relative to the constraint's size."""

    name: str
    excess: Callable
    state: Callable
    rescalable: bool = True
    multiple: Callable | None = None  # For an equality, the multiple of A that meets it.

    def holds(self, A):
        excess, error = self.excess(A)
        return excess + error <= (0 if self.multiple is None else 100 * ROUNDING)


def comparison(term, relation, bound):
    """An equality needs a linear term that is positive on the cone."""
    bound = float(bound)

    def excess(A):
        value, error = term.evaluate(A)
        if not np.isfinite(value):
            return np.inf, error
        over = {"<=": value - bound, ">=": bound - value, "==": abs(value - bound)}[relation]
        size = max(abs(bound), abs(value), term.weight * term.floor)
        return over / size, error / size

    return Constraint(
        f"{term} {relation} {bound:.2g}",
        excess,
        lambda s: _RELATIONS[relation](term.stated(s), bound),
        term.rescalable,
        (lambda A: bound / term(A)) if relation == "==" else None,
    )


def distance_bounds(X, near, far, upper=None, lower=None):
    sides = [(differences(X, near), upper, 1), (differences(X, far), lower, -1)]

    def excess(A):
        rows = []
        for V, bound, sign in sides:
            if bound is not None:
                q, error = distances(V, A)
                rows.append(np.array([sign * (q - bound), error]) / np.maximum(bound, np.abs(q)))
        return tuple(np.hstack(rows).max(axis=1))

    def state(s):
        pairs = mo.Pairs(near, far, n_samples=len(X))
        return mo.DistanceBounds(X / s, pairs, upper=upper, lower=lower)

    return Constraint(f"DistanceBounds({_limits(lower, upper)})", excess, state)


def eigenvalue_bounds(lower=None, upper=None):
    def excess(A):
        overs = [] if upper is None else [np.linalg.eigvalsh(A)[-1] / upper - 1]
        if lower is not None:
            roots = np.sqrt(np.maximum(np.abs(A.diagonal()), lower))
            balanced = (A - lower * np.eye(len(A))) / np.outer(roots, roots)
            overs.append(-np.linalg.eigvalsh(balanced)[0])
        return max(overs), ROUNDING * len(A)

    name = f"EigenvalueBounds({_limits(lower, upper)})"
    return Constraint(name, excess, lambda s: mo.EigenvalueBounds(lower, upper), rescalable=False)


def _limits(lower, upper):
    return ", ".join("None" if limit is None else f"{limit:.2g}" for limit in (lower, upper))
