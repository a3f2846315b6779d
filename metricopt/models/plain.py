"""A plain CVXPY problem, as a model and as an answer to judge."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np

from metricopt._support import checks
from metricopt._support.checks import Array
from metricopt._support.tables import Named
from metricopt.certificates.certificate import Certificate
from metricopt.certificates.faults import Inquiry
from metricopt.errors import InputError, SolverError, TooLargeError
from metricopt.forms.completion import completed
from metricopt.forms.copied import Copy, held_by
from metricopt.models.as_written import AsWritten, require_convex
from metricopt.models.model import Model
from metricopt.models.solution import ProgramSolution


def certify(
    problem: cp.Problem, *, tol: float | None = None, time_limit: float | None = 60.0
) -> Certificate:
    """Judge the values now in a CVXPY problem's variables, whatever its status says.

    The problem is left as it was. Its duals give the bound if they can. If not, a copy is solved
    for one, and ``bound_solver`` names the solver.

    Parameters
    ----------
    problem : cp.Problem
        Any that follows the DCP rules, with real, continuous variables.
    tol : float, default 1e-4
    time_limit : float or None
        In seconds, for that solve. Without a bound, the certificate is false.

    Returns
    -------
    Certificate
        ``faults`` names the constraints and variables that fail it. For ``cp.Maximize``,
        ``objective`` is as you wrote it, and ``bound`` lies above.
    """
    if isinstance(problem, Model):
        raise InputError("A model holds no answer. Use model.certify(**solution.answer).")
    model = PlainProblem(problem)
    time_limit = None if time_limit is None else checks.number(time_limit, "time_limit")
    with np.errstate(all="ignore"):  # A wild answer fails; it does not warn.
        return model.certify_held(model.tolerance(tol), time_limit)


class PlainProblem(Model[ProgramSolution]):
    """It works on a copy, and reports the objective and its bound in the problem's own sense."""

    problem: cp.Problem

    def __init__(self, problem: cp.Problem) -> None:
        if not isinstance(problem, cp.Problem):
            raise InputError(f"problem must be a cp.Problem, not {type(problem).__name__}.")
        if not problem.variables():
            raise InputError("The problem has no variables, so there is nothing to optimise.")
        require_convex(problem, "The problem")
        if unset := [each.name() for each in problem.parameters() if held_by(each) is None]:
            raise InputError(f"The parameter {', '.join(unset)} has no value. Set its .value.")
        super().__init__(problem=problem)

    @property
    def maximises(self) -> bool:  # type: ignore[override]
        return isinstance(self.problem.objective, cp.Maximize)

    @cached_property
    def _copy(self) -> Copy:
        return Copy.of(self.problem)

    @cached_property
    def _variables(self) -> dict[str, cp.Variable]:
        return AsWritten(self.compiler(), "the problem").variables

    def state(self) -> cp.Problem:
        return self._copy.problem

    def keywords(self) -> list[str]:
        return [*self._variables, "dual"]

    def judge(self, tol: float, **answer: Any) -> ProgramSolution:  # type: ignore[override]
        solution = super().judge(tol, **answer)
        if not self.maximises:
            return solution
        own = solution.certificate
        return replace(
            solution, certificate=replace(own, objective=-own.objective, bound=-own.bound)
        )

    def certify_held(self, tol: float, time_limit: float | None) -> Certificate:
        """Of the values and duals that the user's problem holds."""
        answer, written = self._held(), self.problem.constraints
        values = {self._variables[name]: value for name, value in answer.items()}
        evidence: Mapping[str, Any] = Named()
        if finite := all(np.isfinite(value).all() for value in answer.values()):
            duals = [each.dual_value for each in written] + [None] * len(self._copy.stated_by)
            evidence = completed(self.compiler(), values, duals)
        certificate, optimum = self.judge(tol, **answer, dual=evidence).certificate, None
        if "primal_feasibility" in certificate.failures:  # No bound could save it.
            if finite and not certificate.has_bound:
                broken = {"primal_feasibility": certificate.residuals["primal_feasibility"]}
                none = np.inf if self.maximises else -np.inf
                certificate = replace(certificate, residuals=broken, bound=none)
        elif not certificate.ok and (solved := self._solved(tol, time_limit)):
            second = self.judge(tol, **answer, dual=solved.dual or Named()).certificate
            if (
                second.has_bound
                and (solved.certificate.worst <= tol or second.ok)
                or not certificate.has_bound
            ):
                certificate, evidence = second, solved.dual or Named()
            if solved.certificate.worst <= tol:
                optimum = {self._variables[name]: each for name, each in solved.variables.items()}
            certificate = replace(certificate, bound_solver=solved.solver)
        if certificate.ok:
            return certificate
        inquiry = Inquiry(self._copy, written, values)
        faults = inquiry.faults(certificate, evidence.get("duals", ()), optimum)
        return replace(certificate, faults=faults)

    def _held(self) -> dict[str, Array]:
        answer = {}
        for name, twin in self._variables.items():
            variable = self._copy.originals[twin]
            if (value := held_by(variable)) is None:
                status = self.problem.status
                fix = f"Its solver said {status!r}" if status else "Call problem.solve() first"
                raise InputError(
                    f"The variable {variable.name()} has no value, so the problem holds no answer "
                    f"to judge. {fix}; or give each variable a .value."
                )
            answer[name] = value
        return answer

    def _solved(self, tol: float, time_limit: float | None) -> ProgramSolution | None:
        with suppress(SolverError, TooLargeError):
            return self.solve(tol=tol / 10, time_limit=time_limit, check="off")
        return None
