"""Solving a plain CVXPY problem until it is certified, or proven to have no optimum."""

from collections.abc import Iterator, Sequence
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.reductions.solution import Solution as CvxpySolution
from scipy import sparse

from metricopt._support.parallel import Deadline
from metricopt._support.tables import Named, unique_names
from metricopt.certificates.check import stands_in
from metricopt.certificates.faults import domain_name, names_in
from metricopt.certificates.program import ProgramPoint
from metricopt.certificates.proof import Proof
from metricopt.certificates.unsolvable import falls_along, holds_as_written
from metricopt.conic.breaches import breaches, implied_by
from metricopt.conic.dialects import EVERY_CONE
from metricopt.conic.evaluation import Evaluation, Values
from metricopt.errors import (
    InfeasibleError,
    InputError,
    MetricOptError,
    SolverError,
    UnboundedError,
)
from metricopt.models.model import Model
from metricopt.models.plain import PlainProblem
from metricopt.models.solution import ProgramSolution
from metricopt.solvers.bridge import CvxpySolver
from metricopt.solvers.policy import as_solver, is_auto
from metricopt.solvers.proving.conflicts import examined, ray_of, smallest_conflict
from metricopt.solvers.proving.refinement import is_affordable


def solve(
    problem: cp.Problem,
    solver: object = None,
    *,
    tol: float | None = None,
    max_iter: int | None = None,
    time_limit: float | None = None,
    solver_options: dict[str, object] | None = None,
) -> ProgramSolution:
    """Solve a CVXPY problem until its answer is certified, and leave the answer in its variables.

    The constraints get their duals, and the problem its ``value``. After an error it is as it was.

    Parameters
    ----------
    problem : cp.Problem
        Any that follows the DCP rules, with real, continuous variables.
    solver : str or CVXPY solver instance, optional
        A named solver is tightened and given other units, but never replaced. By default, those
        that apply are tried in turn.
    tol : float, default 1e-4
    max_iter, time_limit : optional
        Limits on the solver's own iterations, and in seconds.
    solver_options : dict, optional
        Native options for a named solver.

    Raises
    ------
    InfeasibleError
        With a smallest set of constraints that conflict, each under its ``label`` if it has one.
    UnboundedError
    CertificateError
        If no answer passes, and neither of those is proven.

    Examples
    --------
    >>> import metricopt as mo
    >>> import cvxpy as cp
    >>> x = cp.Variable(name="x")
    >>> floor, cap = (x >= 2).set_label("floor"), (x <= 1).set_label("cap")
    >>> solution = mo.solve(cp.Problem(cp.Minimize(cp.square(x)), [floor]))
    >>> print(round(float(x.value), 3), solution.certificate.ok)
    2.0 True
    >>> try:
    ...     mo.solve(cp.Problem(cp.Minimize(x), [floor, x <= 5, cap]))
    ... except mo.InfeasibleError as error:
    ...     print(error.conflict)
    ('floor', 'cap')
    """
    if isinstance(problem, Model):
        raise InputError("mo.solve takes a cp.Problem. For a model, use model.solve().")
    model = CvxpyProblem(problem, deadline := Deadline.after(time_limit))
    if not solver_options and (found := model.composed(solver, tol, max_iter)) is not None:
        return found
    try:
        solution = model.solve(
            solver,
            tol=tol,
            max_iter=max_iter,
            time_limit=deadline.remaining,
            solver_options=solver_options,
        )
    except SolverError:  # Some crash where they should say that there is no optimum.
        model.explain(model.judge(model.tolerance(tol)))
        raise
    model.unpack(solution, model.duals_of(solution))
    return solution


class CvxpyProblem(PlainProblem):
    """One that can say why it has no optimum, and can put its answer in the user's variables."""

    def __init__(self, problem: cp.Problem, deadline: Deadline | None = None) -> None:
        super().__init__(problem)
        self._deadline = deadline

    def composed(
        self, solver: object, tol: float | None, max_iter: int | None
    ) -> ProgramSolution | None:
        """By way of its pieces, which gives the structured solvers and a proven bound.

        None if it has none, or if CVXPY's own form had better be tried.
        """
        named = solver is not None and not is_auto(solver)
        if named and isinstance(as_solver(solver), CvxpySolver) or not (twin := self._twin_problem):
            return None
        binding, tol = named or self._is_large, self.tolerance(tol)
        if self._as_written().form.has_nearest_point and not twin.holds_nearest_point:
            if not binding:
                return None
            tol /= 100  # Only the gap then says how near the matrix is.
        try:
            solution, duals = twin.solve(solver, tol, max_iter, self._deadline or Deadline())
        except MetricOptError:
            if binding:
                raise
            return None
        self.unpack(solution, duals)
        return solution

    def duals_of(self, solution: ProgramSolution) -> Sequence[Any]:
        proof = solution.certificate.proof
        return self._as_written().duals(proof.multipliers if proof else {}, solution.dual or {})

    def unpack(self, solution: ProgramSolution, duals: Sequence[Any]) -> None:
        values = {}
        for name, twin in self._variables.items():
            own, value = self._copy.originals[twin], np.array(solution.variables[name])
            values[own.id] = sparse.diags_array(np.diag(value)) if own.attributes["diag"] else value
        with np.errstate(all="ignore"):
            self.problem.unpack(CvxpySolution(cp.OPTIMAL, solution.objective, values, {}, {}))
        for constraint, dual in zip(self.problem.constraints, duals, strict=False):
            parts = dual if isinstance(dual, tuple) else [dual] * len(constraint.dual_variables)
            for variable, part in zip(constraint.dual_variables, parts, strict=False):
                variable.save_value(part)

    def explain(self, solution: ProgramSolution) -> None:
        conic = self.compiler().compiled(EVERY_CONE).conic
        if self._deadline is None or not is_affordable(conic):
            return
        form, proof = self._as_written().form, solution.certificate.proof
        with np.errstate(all="ignore"):
            held = form.at(proof.point) if proof else None
            if held and np.isfinite(solution.certificate.interval[self.maximises]):
                return
            # A solver that diverged has left a point too far out to be of use to anyone.
            if (start := self._feasible_point(self._deadline) or held) is None:
                return
            if (direction := self._fall_from(start, solution, self._deadline)) is None:
                return
        named = {name: (start.values[v], direction[v]) for name, v in self._variables.items()}
        moving = [self._copy.originals[v].name() for v, step in direction.items() if step.any()]
        raise UnboundedError(
            f"The problem is unbounded: the objective can {'rise' if self.maximises else 'fall'} "
            f"without limit by moving {', '.join(moving)}. Add a bound, or check a sign. "
            "The error's point is feasible, and stays so along its direction.",
            point=Named((name, pair[0]) for name, pair in named.items()),
            direction=Named((name, pair[1]) for name, pair in named.items()),
        )

    def _feasible_point(self, deadline: Deadline) -> ProgramPoint | None:
        """Raises if the constraints conflict."""
        stated, form = self._copy.problem, self._as_written().form
        domains = implied_by([stated.objective.expr])
        rows = [*stated.constraints, *domains]
        zero = {each: np.zeros(each.shape) for each in self._variables.values()}
        found = examined(rows, deadline)
        if found.point is not None:
            point = ProgramPoint(form, {k: found.point.values.get(k, v) for k, v in zero.items()})
            return point if stands_in(point) else None
        if found.duals is None:
            return None

        def broken_at(point: ProgramPoint) -> list[int]:
            at = Evaluation({**zero, **point.values})
            return [k for k, breach in enumerate(breaches(rows, at)) if breach > 1e-12]

        chosen = smallest_conflict(
            found.duals, lambda kept: examined([rows[k] for k in kept], deadline), broken_at
        )
        names = [*names_in(self._copy), *(domain_name(self._copy, each) for each in domains)]
        names = unique_names(names[k] for k in chosen)
        own = {v.id: v for k in chosen for v in rows[k].variables() if form.attributes[v]}
        given = ", ".join(self._copy.originals[each].name() for each in own.values())
        raise InfeasibleError(
            f"The problem is infeasible: no point meets {' and '.join(names)}"
            + f", given the attributes of {given}" * bool(given)
            + ". Loosen or drop one of them."
            + " Fewer may conflict: time_limit cut the search short." * deadline.passed,
            conflict=tuple(names),
            proof=Proof(dict(zip(names, chosen.values(), strict=True))),
        )

    def _fall_from(
        self, start: ProgramPoint, solution: ProgramSolution, deadline: Deadline
    ) -> Values | None:
        compiled = self.compiler().compiled(EVERY_CONE)
        if (ray := ray_of(compiled.conic, deadline)) is not None:
            direction = compiled.values_of(ray, start.values)
            return direction if holds_as_written(start, direction) else None
        return next((d for d in self._directions(start, solution) if falls_along(start, d)), None)

    def _directions(self, start: ProgramPoint, solution: ProgramSolution) -> Iterator[Values]:
        """The way that the answer went, with less and less of its noise."""
        went = {v: np.nan_to_num(solution.variables[name]) for name, v in self._variables.items()}
        if size := max(np.abs(each).max() for each in went.values()):
            for noise in (0.0, 1e-6, 1e-2):
                yield {k: v / size * (np.abs(v) > noise * size) for k, v in went.items()}
