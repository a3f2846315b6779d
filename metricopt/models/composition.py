"""The numbers behind a composed problem: its units, its value at a point, and its NumPy form."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np

from metricopt._support.checks import Array
from metricopt.geometry.psd import NULL, balanced_eigh, symmetric_part
from metricopt.models.statement import Statement
from metricopt.solvers.compiled import Compiled
from metricopt.solvers.settings import native_options
from metricopt.terms.base import Constraint, Term, current
from metricopt.terms.formula import Formula
from metricopt.terms.hinges import Hinges
from metricopt.terms.smooth import negative_root
from metricopt.terms.structures import Bases, Diagonal, Frame, Full, Structure


@dataclass(frozen=True, eq=False)
class Explicit:
    """The whole problem in NumPy, as "BARRIER" sees it."""

    formula: Formula
    constraints: list[Hinges]
    frame: Frame


@dataclass(frozen=True, eq=False)
class Evaluation:
    """A point, each weighted term's value there, and the worst relative violation."""

    basis_weights: Array | None
    variables: dict[str, Array]
    values: list[float]
    violation: float
    floor: float  # Gaps are relative to at least this, so that a zero optimum can be certified.


class Composition:
    """A problem at its parameters' present values. ``envelope`` overrides the terms' own."""

    def __init__(
        self,
        d: int,
        objective: Term,
        constraints: tuple[Constraint, ...],
        structure: Structure,
        envelope: Array | None = None,
    ) -> None:
        self.d, self.structure, self._constraints = d, structure, constraints
        parts = objective.parts()
        self.weights = [current(weight) for weight, _ in parts]
        self.formulas = [None if term.opaque else term.formula(d) for _, term in parts]
        self.known = Formula.zero(d)
        for weight, formula in zip(self.weights, self.formulas, strict=True):
            if formula is not None:
                self.known += formula.scaled(weight)
        self.rows = [constraint.rows(d) for constraint in constraints]
        if envelope is not None:
            self.envelope = envelope

    @cached_property
    def envelope(self) -> Array:
        total = self.known.envelope()
        bounded = [rows for rows in self.rows if rows is not None]
        if not self.known.level and any(rows.margin for rows in bounded):
            # Only the constraints give A a size, so the objective only adds its directions.
            own = Formula.of(self.d, *bounded).envelope()
            seen = (np.diag(own) > 0) & (np.diag(total) > 0)
            share = np.median(np.diag(own)[seen] / np.diag(total)[seen]) if seen.any() else 1.0
            values = balanced_eigh(own)[0]
            return own if values[0] > 1e-10 * values[-1] else own + share * total
        return total + Formula.of(self.d, *bounded).envelope()

    def units(self) -> tuple[Array, float]:
        """A typical root of A's diagonal, and a divisor that brings the objective near one."""
        sizes = np.diag(self.envelope)
        sizes = np.where(sizes > 0, sizes, np.median(sizes[sizes > 0]) if sizes.any() else 1.0)
        scale = 1 / np.sqrt(sizes)
        return scale, round_level(self.known.level or self.linear_size(scale) / self.d)

    def linear_size(self, scale: Array) -> float:
        """The size of the built-in terms at diag(scale^2), for when no margins give one."""
        A = np.diag(scale**2)
        curved = sum(abs(part.value(A)) for part in (*self.known.smooth, *self.known.hinges))
        return float(np.abs(np.diag(self.known.linear)) @ scale**2 + curved)

    @cached_property
    def frame(self) -> Frame:
        return self.structure.frame(self.envelope)

    @property
    def all_known(self) -> bool:
        return all(formula is not None for formula in self.formulas)

    @cached_property
    def explicit(self) -> Explicit | None:
        rows = [each for each in self.rows if each is not None]
        if not self.all_known or len(rows) < len(self.rows) or not self.frame.basis.any():
            return None
        square = np.count_nonzero(self.frame.basis.any(axis=0)) == self.d
        general_bases = isinstance(self.structure, Bases) and not isinstance(
            self.structure, Diagonal
        )
        if self.known.log_weight and (general_bases or not square):
            return None
        return Explicit(self.known, rows, self.frame)

    def grows_without_limit(self, A: Array) -> bool:
        """Whether a log det or a square root gains along a direction that nothing else charges.

        The objective then falls more slowly than any line, so no conic ray can prove it. ``A`` is
        where a solver gave up.
        """
        rows = [each for each in self.rows if each is not None]
        if not self.all_known or len(rows) < len(self.rows):
            return False
        rays = [self.frame.matrix(self.frame.identity)] + [A] * bool(np.isfinite(A).all())
        if any(self._falls_along(ray, rows) for ray in rays):
            return True
        if type(self.structure) is not Full:
            return False
        gaining = [part for part in self.known.smooth if part.profile is negative_root]
        others = [part for part in self.known.smooth if part.profile is not negative_root]
        seen = Formula(self.known.linear, smooth=tuple(others), hinges=(*self.known.hinges, *rows))
        values, vectors, s = balanced_eigh(seen.envelope())
        blind = vectors[:, values <= NULL * values[-1]] / s[:, None]
        gains = (np.trace(blind.T @ part.envelope() @ blind) for part in gaining)
        return bool(blind.size and (self.known.log_weight or sum(gains) > 1e-9))

    def _falls_along(self, ray: Array, rows: list[Hinges]) -> bool:
        """Whether it is feasible and still falls steadily, at 1e12 times the natural size."""
        size = np.vdot(self.envelope, ray)
        points = [t * ray / size for t in (1e10, 1e11, 1e12)] if size > 0 else []
        if not points or any(each.arguments(points[-1]).max() > 0 for each in rows):
            return False
        first, second = -np.diff([self.known.value(point) for point in points])
        return bool(np.inf > second > 0.9 * first > 1e-6 * self.known.level)

    def values(self, statement: Statement, A: Array, coordinates: Array) -> list[float]:
        """Each weighted term at A, which the statement already holds."""
        values = []
        for position, (weight, formula) in enumerate(zip(self.weights, self.formulas, strict=True)):
            if formula is not None:
                value = formula.value(A) if weight else 0.0
            else:
                value = float(statement.expressions[position].value)
                if np.isnan(value) and coordinates.ndim == 2:  # Such as sqrt(-1e-17).
                    nudge = 1e-14 * np.trace(coordinates) * np.eye(self.d)
                    statement.variable.save_value(coordinates + nudge)
                    value = float(statement.expressions[position].value)
                    statement.variable.save_value(coordinates)
            values.append(weight * value)
        return values

    def place(
        self,
        statement: Statement,
        A: Array,
        basis_weights: Any,
        variables: Mapping[str, Any] | None,
    ) -> tuple[Array, dict[str, Array]]:
        """Assign the nearest point of the structure, solving for any extra variable not given."""
        structure, scale = self.structure, statement.scale
        if basis_weights is not None and isinstance(structure, Bases):
            coordinates = structure.clip(basis_weights / structure.units(scale))
        else:
            coordinates = structure.coordinates(symmetric_part(A), scale)
        found = {
            name: value for name, value in (variables or {}).items() if name in statement.extra
        }
        if len(found) < len(statement.extra):
            found = _best_variables(statement, coordinates, found)
        statement.assign(coordinates, found)
        return coordinates, statement.variables()

    def evaluate(
        self,
        statement: Statement,
        A: Array,
        basis_weights: Any,
        variables: Mapping[str, Any] | None,
    ) -> Evaluation:
        structure, scale = self.structure, statement.scale
        with np.errstate(all="ignore"):
            coordinates, found = self.place(statement, A, basis_weights, variables)
            nearest, units = structure.matrix(coordinates, scale), np.outer(scale, scale)
            distance = np.linalg.norm((A - nearest) / units) / (np.linalg.norm(A / units) or 1.0)
            values = self.values(statement, nearest, coordinates)
            violation = max(distance, statement.violation(coordinates))
            floor = 1e-3 * (self.known.resolution + np.abs(values).sum())
            if not self.known.resolution:
                floor += 1e-4 * self.linear_size(scale) * np.diag(nearest / units).mean()
            statement.variable.save_value(0 * coordinates)
            for position, expression in statement.expressions.items():
                at_zero = np.nan_to_num(expression.value, posinf=0, neginf=0)
                floor += 1e-4 * abs(self.weights[position] * at_zero)
            statement.variable.save_value(coordinates)
        weights = coordinates * structure.units(scale) if isinstance(structure, Bases) else None
        return Evaluation(weights, found, values, float(violation), float(floor))


def round_level(size: float) -> float:
    """Ordinary objectives are left alone, so that ``cvxpy_problem.value`` is the objective."""
    return 1.0 if not 0 < size < np.inf or 1e-2 <= size <= 1e2 else float(size)


def _best_variables(
    statement: Statement, coordinates: Array, fixed: dict[str, Any]
) -> dict[str, Any]:
    """The extra variables that minimise the objective with the matrix held fixed."""
    extra = {variable.id for variable in statement.extra.values()}
    pins = [statement.extra[name] == value for name, value in fixed.items()]
    tied = [c for c in statement.flat_constraints if extra & {v.id for v in c.variables()}]
    # A penalty, not an equality, so that rounding in the matrix cannot make this infeasible.
    drift = (
        1e4 * cp.sum(cp.abs(statement.variable - coordinates)) / (np.abs(coordinates).max() or 1)
    )
    for penalty, held in ((0.0, [statement.variable == coordinates]), (drift, [])):
        objective = cp.Minimize(statement.objective(known=False) + penalty)
        compiled = Compiled(cp.Problem(objective, pins + tied + held), "CLARABEL")
        if compiled.run(native_options("CLARABEL", 1e-9, None, None, {}), warm=False).solved:
            return statement.variables()
    return {name: np.full(variable.shape, np.nan) for name, variable in statement.extra.items()}
