"""Any CVXPY problem, as `check` sees it.

A point is judged in the expressions that the user wrote, and multipliers in CVXPY's compiled form.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine.add_expr import AddExpression

from metricopt._support.checks import Array
from metricopt.certificates.check import Scale, fits
from metricopt.conic.breaches import (
    ROUNDING,
    breaches,
    implied_by,
    required_of,
    slack_of,
    violations,
)
from metricopt.conic.compiled import Compiler
from metricopt.conic.distances import distance_in
from metricopt.conic.evaluation import Evaluation, Values
from metricopt.conic.expressions import constant_of, without_constants
from metricopt.conic.ranges import ranges
from metricopt.forms.bound import Bound, dual_residual

_NOISE = 1e-2  # The share of its unit that an entry of an answer counts as, however small it is.
_USUAL = 1e-4  # The tolerance at which a floor allows the error that it was made from.
_LAST_DIGITS = 1e-14  # Any more, and a far origin would hide a real error at a zero optimum.


def conic_bound(
    compiler: Compiler, multipliers: Mapping[str, Any], slack: Array, constant: float
) -> Bound:
    """On the compiled objective less ``constant``."""
    x, y, dialect = (multipliers.get(key) for key in ("x", "y", "dialect"))
    compiled = compiler.in_dialect(dialect) if isinstance(dialect, tuple) else None
    if compiled is None or not (
        fits(x, compiled.conic.c.shape) and fits(y, compiled.conic.h.shape)
    ):
        return Bound()
    value, defect, price = compiled.conic.dual_objective(np.asarray(x), np.asarray(y))
    rest = compiled.conic.offset - constant
    rest *= abs(rest) > 1e-15 * abs(constant)
    return Bound(value + rest, False, dual_residual(defect, whitened=False), slack, price)


def duals_in(multipliers: Mapping[str, Any]) -> Sequence[object]:
    """The duals of the constraints as written. They explain a gap, and have no part in a bound."""
    return duals if isinstance(duals := multipliers.get("duals"), tuple | list) else ()


def _readings(objective: cp.Expression) -> list[cp.Expression]:
    """As written, and as it was before a constant was added at either end."""
    terms = objective.args if isinstance(objective, AddExpression) else []
    ends = [k for k in {0, len(terms) - 1} if len(terms) > 1 and terms[k].is_constant()]
    return [objective, *(AddExpression(terms[:k] + terms[k + 1 :]) for k in ends)]


class ProgramCheck:
    """A minimisation, whose points name its ``variables``."""

    def __init__(self, compiler: Compiler, variables: Mapping[str, cp.Variable]) -> None:
        self.compiler, self.variables, problem = compiler, variables, compiler.problem
        self.varying = without_constants(problem.objective.expr)
        self.terms = (
            self.varying.args if isinstance(self.varying, AddExpression) else [self.varying]
        )
        self._recent: dict[tuple[bytes, ...], ProgramPoint] = {}
        self.readings = _readings(problem.objective.expr)
        self._distances = {k: found for k, t in enumerate(self.terms) if (found := distance_in(t))}
        self.attributes = {each: required_of(each) for each in variables.values()}
        self.domains = implied_by([problem.objective.expr, *problem.constraints])
        stated = (each for group in self.attributes.values() for each in group)
        self.constraints = [*problem.constraints, *stated, *self.domains]

    @property
    def has_nearest_point(self) -> bool:
        return bool(self._distances)

    def at(self, point: Mapping[str, Any]) -> "ProgramPoint | None":
        pairs = self.variables.items()
        if not all(fits(point.get(name), each.shape) for name, each in pairs):
            return None
        values = {each: np.array(point[name], float) for name, each in pairs}
        key = (*self.compiler.parameter_values(), *(each.tobytes() for each in values.values()))
        if key not in self._recent:  # One answer is checked against several proofs in turn.
            self._recent = {**dict([*self._recent.items()][-2:]), key: ProgramPoint(self, values)}
        return self._recent[key]

    def bound(self, multipliers: Mapping[str, Any], answer: "ProgramPoint") -> Bound:
        """With no multipliers, it is zero for an objective that is never negative."""
        if not multipliers:
            return Bound(0.0, True, 0.0, np.zeros(1)) if self.varying.is_nonneg() else Bound()
        pairs = zip(self.compiler.problem.constraints, duals_in(multipliers), strict=False)
        slack = np.array([slack_of(*pair, answer.at) for pair in pairs])
        return conic_bound(self.compiler, multipliers, slack, answer.constant)

    def misplacement(
        self, answer: "ProgramPoint", witness: "ProgramPoint", multipliers: Mapping[str, Any]
    ) -> float:
        """With w |X - V|^2 in the objective, a feasible W is within sqrt(gap / w) of the optimum.

        It applies in so far as the pull towards V is what balances the other terms.
        """
        worst = 0.0
        for k, (variable, difference, power) in self._distances.items():
            own, far = (
                witness.at.value(self.terms[k]).item(),
                np.linalg.norm(witness.at.value(difference)),
            )
            near = np.linalg.norm(witness.values[variable])
            if not 1e-7 * far < near < far or power == 1 and len(self.terms) > 1:
                continue  # The optimum has no size of its own, or the gap already says as much.
            weight, bound = own / far**2 * power / 2, self.bound(multipliers, witness)
            others = sum(abs(witness.at.value(each).item()) for each in self.terms) - own
            gap = max(witness.value - bound.value - witness.rounding - 2e-15 * bound.price, 0)
            moved = np.linalg.norm(answer.values[variable] - witness.values[variable])
            size = near**2 + max(others / weight - 2 * far * near, 0)
            worst = max(worst, (moved + np.sqrt(gap / weight)) ** 2 / size)
        return float(worst)


class ProgramPoint:
    def __init__(self, form: ProgramCheck, values: Values) -> None:
        self.form, self.values, self.at = form, values, Evaluation(values)
        self.value = self.at.value(form.varying).item()

    @cached_property
    def constant(self) -> float:
        return constant_of(self.form.compiler.problem.objective.expr)

    @cached_property
    def rounding(self) -> float:
        return 1e-15 * self.at.sizes()(self.form.varying).item()

    @cached_property
    def breach(self) -> float:
        return max(breaches(self.form.constraints, self.at), default=0.0)

    @cached_property
    def violations(self) -> list[float]:
        """The violation of each of the form's constraints."""
        # In large units that would forgive whole numbers, so there it shrinks to a solver's noise.
        floors = {
            each: np.minimum(_NOISE * unit, np.maximum(_NOISE**2 * unit, 1.0))
            for each, unit in self._units.items()
        }
        found = violations(self.form.constraints, self.at, floors)
        if max(found, default=0.0) <= ROUNDING:
            return found
        widths = self._ranges()
        for each, width in widths.items():
            # One row's constant may be tiny by chance, as a holding is. A range says more.
            unit = np.minimum(width / 10, min(np.abs(self.values[each]).max(initial=0), 1.0))
            floors[each] = np.maximum(floors[each], _NOISE * unit * np.isfinite(width))
        broken = [each for each, own in zip(self.form.constraints, found, strict=True) if own]
        again = iter(violations(broken, self.at, floors, widths))
        return [next(again) if own else own for own in found]

    def _ranges(self) -> Values:
        """Among the points whose objective is worse than this one's by at most its size."""
        compiled = self.form.compiler.in_dialect()
        assert compiled is not None
        conic, x, units = compiled.conic, *map(compiled.point_of, (self.values, self._units))
        # A quadratic part is never negative, so the linear part is under this ceiling too.
        rest = self.constant - conic.offset + 1e-15 * abs(conic.offset)
        ceiling = self.value + self.scale.size + rest
        widths = ranges(conic, np.nan_to_num(np.abs(x) + units), ceiling)
        return {
            each: np.where(width > 0, width, np.inf)  # An entry may have no column.
            for each, width in compiled.values_of(widths, self.values).items()
        }

    @property
    def violation(self) -> float:
        return max(self.violations, default=0.0)

    @cached_property
    def _units(self) -> Values:
        """An entry that no row gives a unit has its variable's, or else the whole problem's."""
        compiled = self.form.compiler.in_dialect()
        assert compiled is not None
        x = np.nan_to_num(compiled.point_of(self.values))
        known = compiled.conic.units(x)
        # A problem whose numbers set no unit at all is read in the units that it was written in.
        whole = np.nanmax([1.0 * np.isnan(known).all(), *np.abs(x), *known])
        units = compiled.values_of(known, self.values)
        return {
            each: np.where(unit > 0, unit, np.max(unit, where=unit > 0, initial=0) or whole)
            for each, unit in units.items()
        }

    @cached_property
    def scale(self) -> Scale:
        at, varying, least = self.at, self.form.varying, 0.4 * self.rounding / _USUAL
        typical = {k: np.maximum(np.abs(v), self._units[k]) for k, v in self.values.items()}
        reach = at.spread(typical, 0.0)
        # A constant may hide inside a term, so its value counts for no more than it can vary: by
        # the answer's own size or, if it has a zero of its own to fall to, by the problem's.
        near = at.spread(
            {k: np.abs(v) + 1e-3 * self._units[k] for k, v in self.values.items()}, 0.0
        )
        limits = ((each, (reach if each.is_nonneg() else near)(each)) for each in self.form.terms)
        own = sum(np.clip(at.value(each), -most, most) for each, most in limits)
        heights = [(np.nan_to_num(own).item(), varying)]
        heights += [(at.value(each).item(), each) for each in self.form.readings]
        height, objective = min(heights, key=lambda each: abs(each[0]))
        # Nothing is relative to zero. If only noise is left, the error may be an absolute one.
        allowed, cancelling = 0.0, max(reach(varying).item(), at.sizes()(objective).item())
        if abs(height) <= _USUAL**2 * cancelling and at.vanishes(objective, self._units, _USUAL):
            allowed = min(_USUAL, _USUAL**2 * cancelling)
            allowed *= abs(height) <= allowed
            if at.vanishes(objective, self._units, _LAST_DIGITS):
                noise = {k: _LAST_DIGITS * v for k, v in typical.items()}
                rounding = at.spread(noise, _LAST_DIGITS)(varying)
                allowed = max(allowed, 2 * abs(height) + rounding.item())
        return Scale(height, allowed / _USUAL, least)
