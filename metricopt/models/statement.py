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
        self.A._metricopt_scale = scale  # For terms that are better stated in these units.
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
    def balanced(self) -> list[list[tuple[Any, Any]]]:
        """Each constraint divided by its size, where solvers would not notice it, and that size."""
        held = self.variable.value
        self.variable.save_value(next(self._probes(np.ones(self.variable.shape))))
        with np.errstate(all="ignore"):
            result = [[_balanced(each) for each in group] for group in self.constraints]
        self.variable.save_value(held)
        return result

    @cached_property
    def problem(self) -> cp.Problem:
        constraints = [each for group in self.balanced for each, _ in group]
        return cp.Problem(cp.Minimize(self.objective()), [*self.cone, *constraints])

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

        def scaled(dual: Any, size: Any) -> Any:
            if isinstance(dual, list):
                return tuple(scaled(part, size) for part in dual)
            return None if dual is None else self.level * np.array(dual) / size

        groups = (
            [scaled(each.dual_value, size) for each, size in group] for group in self.balanced
        )
        return tuple(group[0] if len(group) == 1 else tuple(group) for group in groups)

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
        sizes = [_magnitude(each) for each, _ in broken]
        for probe in self._probes(coordinates):
            self.variable.save_value(probe)
            sizes = [
                np.fmax(size, _magnitude(pair[0])) for size, pair in zip(sizes, broken, strict=True)
            ]
        self.variable.save_value(coordinates)
        return max(
            float(np.max(error / np.maximum(size, 1e-300)))
            for (_, error), size in zip(broken, sizes, strict=True)
        )


def _balanced(constraint: Any) -> tuple[Any, Any]:
    kinds = cp.constraints.Inequality | cp.constraints.Equality | cp.constraints.PSD
    if not isinstance(constraint, kinds) or any(side.value is None for side in constraint.args):
        return constraint, 1.0
    size = _magnitude(constraint)
    size = np.where((size > 0) & (size < 1e-2) | (size > 1e2) & (size < np.inf), size, 1.0)
    if (size == 1).all():
        return constraint, 1.0
    return type(constraint)(*(cp.multiply(1 / size, side) for side in constraint.args)), size


def _magnitude(constraint: Any) -> Any:
    """What a violation is relative to: the bound if a non-zero constant, else the sides."""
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
