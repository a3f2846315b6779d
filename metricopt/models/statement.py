"""Terms and constraints bound to one CVXPY matrix variable, in chosen units."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np

from metricopt._support.checks import Array
from metricopt._support.tables import unique_names
from metricopt.errors import InputError, NonConvexError
from metricopt.terms.base import Constraint, Term, Weight
from metricopt.terms.structures import Structure


class Statement:
    """The matrix is scaled by ``scale`` on both sides, and the objective is divided by ``level``.

    Users' functions are called once. Built-in terms become expressions only when `problem` is
    needed, which it never is for a structured solver.
    """

    def __init__(
        self,
        parts: list[tuple[Weight, Term]],
        constraints: tuple[Constraint, ...],
        structure: Structure,
        scale: Array,
        level: float,
    ) -> None:
        self._parts, self.structure, self.scale, self.level = parts, structure, scale, level
        self.variable, self.A, self.cone = structure.variable(scale)
        self.expressions: dict[int, Any] = {}
        for position, (weight, term) in enumerate(parts):
            if term.opaque:
                self.expressions[position] = self._scalar(term)
            _require_convex(weight, term, self.expressions.get(position))
        self.constraints = [self._checked(constraint) for constraint in constraints]
        leaves = [*self.expressions.values(), *(c for group in self.constraints for c in group)]
        extra = {v.id: v for leaf in leaves for v in leaf.variables() if v is not self.variable}
        if any(v.attributes["boolean"] or v.attributes["integer"] for v in extra.values()):
            raise NonConvexError("Integer and boolean variables are not convex. Relax them.")
        names = unique_names(variable.name() for variable in extra.values())
        self.extra = dict(zip(names, extra.values(), strict=True))
        self.parameters = [parameter for leaf in leaves for parameter in leaf.parameters()]

    def _scalar(self, term: Term) -> Any:
        expression = term.expression(self.A)
        expression = expression.expression(self.A) if isinstance(expression, Term) else expression
        if not isinstance(expression, cp.Expression) or not expression.is_scalar():
            raise InputError(
                f"The term {term.name!r} must return a scalar CVXPY expression, not "
                f"{expression!r}. Reduce it with cp.sum, cp.mean or cp.max."
            )
        return cp.sum(expression) if expression.shape else expression

    def _checked(self, constraint: Constraint) -> list[Any]:
        group = constraint.constraints(self.A)
        for each in group:
            if not isinstance(each, cp.Constraint):
                raise InputError(
                    f"The constraint {constraint.name!r} must return CVXPY constraints, such as "
                    f"cp.diag(A) <= 1, not {type(each).__name__}."
                )
            if not each.is_dcp():
                raise NonConvexError(
                    f"The constraint {constraint.name!r} is not convex. Write it as convex <= "
                    "concave, or affine == affine."
                )
        return group

    def objective(self, known: bool = True) -> Any:
        """The weighted sum; without the built-in terms unless ``known``."""
        total = cp.Constant(0.0)
        for position, (weight, term) in enumerate(self._parts):
            if position in self.expressions:
                total = total + weight * self.expressions[position]
            elif known:
                total = total + weight * term.expression(self.A)
        return total if self.level == 1 else total / self.level

    @property
    def flat_constraints(self) -> list[Any]:
        return [each for group in self.constraints for each in group]

    @cached_property
    def problem(self) -> cp.Problem:
        return cp.Problem(cp.Minimize(self.objective()), [*self.cone, *self.flat_constraints])

    def assign(self, coordinates: Array, variables: Mapping[str, Array]) -> None:
        self.variable.save_value(coordinates)
        for name, variable in self.extra.items():
            variable.save_value(np.asarray(variables[name], dtype=float))

    def variables(self) -> dict[str, Array]:
        """The extra variables' present values."""
        return {
            name: np.full(variable.shape, np.nan)
            if variable.value is None
            else np.array(variable.value)
            for name, variable in self.extra.items()
        }

    def multipliers(self) -> tuple[Any, ...]:
        """For each constraint an array, or a tuple of them if it has several parts."""

        def scaled(dual: Any) -> Any:
            if isinstance(dual, list):
                return scaled(dual[0]) if len(dual) == 1 else tuple(map(scaled, dual))
            return None if dual is None else self.level * np.array(dual)

        return tuple(scaled([each.dual_value for each in group]) for group in self.constraints)

    def _probes(self, coordinates: Array) -> Iterator[Array]:
        """Generic points of the cone, as large as this one."""
        rng, size = np.random.default_rng(0), np.abs(coordinates).max()
        for _ in range(2):
            root = rng.uniform(0.5, 1.5, coordinates.shape)
            probe = root if root.ndim == 1 else root @ root.T / len(root) + np.diag(root[0])
            yield probe * size / probe.max()

    def violation(self, coordinates: Array) -> float:
        """The largest relative violation at the assigned point, of constraints and domains."""
        domains = [each for expression in self.expressions.values() for each in expression.domain]
        domains += [each for variable in self.extra.values() for each in variable.domain]
        checked = self.flat_constraints + domains
        errors = [np.nan_to_num(np.abs(each.residual), nan=np.inf) for each in checked]
        broken = [(each, error) for each, error in zip(checked, errors, strict=True) if error.any()]
        if not broken:
            return 0.0
        sizes = [_magnitude(each, error) for each, error in broken]
        for probe in self._probes(coordinates):
            self.variable.save_value(probe)
            sizes = [
                np.fmax(size, _magnitude(*pair)) for size, pair in zip(sizes, broken, strict=True)
            ]
        self.variable.save_value(coordinates)
        return max(
            float(np.max(error / np.maximum(size, 1e-300)))
            for (_, error), size in zip(broken, sizes, strict=True)
        )


def _magnitude(constraint: Any, error: Array) -> Any:
    """What a violation is relative to: the bound where it is a non-zero constant, else the sides."""
    sides = [np.abs(np.nan_to_num(side.value)) for side in constraint.args]
    if not isinstance(constraint, cp.constraints.Inequality | cp.constraints.Equality):
        return max(side.max() for side in sides)
    size = np.maximum(*sides)
    bound = sum(
        value for value, side in zip(sides, constraint.args, strict=True) if side.is_constant()
    )
    return np.where(np.asarray(bound) > 0, bound, size.max() if size.size > 1 else size)


def _require_convex(weight: Weight, term: Term, expression: Any) -> None:
    if expression is not None:
        convex, usable = (weight * expression).is_convex(), expression.is_dcp()
    else:
        convex, usable = not term.curved or cp.Expression.cast(weight).is_nonneg(), True
    if convex:
        return
    if not usable:
        fix = "CVXPY cannot tell its curvature; rewrite it with CVXPY's atoms (the DCP rules)."
    elif isinstance(weight, cp.Expression) and not weight.is_nonneg():
        fix = "Its weight may be negative; use cp.Parameter(nonneg=True)."
    else:
        fix = "With its weight it is concave; minimise its negative, or change the weight's sign."
    raise NonConvexError(f"The term {term.name!r} is not convex. {fix}")
