"""Any CVXPY solver, behind the solver protocol."""

from typing import Any, Protocol

import cvxpy as cp

from metricopt._support.parallel import Deadline
from metricopt.errors import InputError
from metricopt.solvers.compiled import Compiled, Outcome, interface_for
from metricopt.solvers.protocol import Candidate
from metricopt.solvers.settings import SETTINGS, Options, native_options


class CvxpyModel(Protocol):
    _precision: float  # The first precision to ask of a solver, as a share of ``tol``.

    @property
    def cvxpy_problem(self) -> cp.Problem: ...

    def _read(self, solver: str, outcome: Outcome) -> dict[str, Any]:
        """The answer now in the problem's variables, in the model's own units."""

    def _accepts(self, candidate: Candidate, tol: float) -> bool: ...

    def _rescale(self, candidate: Candidate) -> bool:
        """Restate the problem in the units of a failed answer, if they are very different."""


class CvxpySolver:
    """Runs a CVXPY solver, tightening it until the certificate passes or a limit is reached."""

    def __init__(self, solver: Any, options: Options | None = None) -> None:
        self._solver, self._options = solver, dict(options or {})
        self.name: str = solver if isinstance(solver, str) else solver.name()

    def supports(self, model: CvxpyModel) -> bool:
        problem = model.cvxpy_problem
        if vars(problem).get("_metricopt_interfaces", {}).get(self._solver) is not None:
            return True
        return interface_for(problem, self._solver) is not None

    def compile(self, model: CvxpyModel) -> Compiled:
        return Compiled.latest(model.cvxpy_problem, self._solver)

    def solve(
        self,
        model: CvxpyModel,
        *,
        tol: float,
        max_iter: int | None,
        time_limit: float | None,
        start: Candidate | None,
    ) -> Candidate:
        settings = SETTINGS.get(self.name)
        if settings is None and (max_iter, time_limit) != (None, None):
            raise InputError(f"Pass {self.name}'s limits in solver_options, under its own names.")
        precisions = [tol] if settings is None else settings.precisions(tol * model._precision)
        if max_iter is None and settings is not None:
            budget = settings.default_iterations
        else:
            budget = max_iter
        deadline, used, rescales = Deadline.after(time_limit), 0, 2
        warm, best = start is not None, None
        compiled, remaining = self.compile(model), list(precisions)
        while remaining:
            left = budget if budget is None or max_iter is None else budget - used
            options = native_options(
                self.name, remaining.pop(0), left, deadline.remaining, self._options
            )
            outcome = compiled.run(options, warm=warm)
            used += outcome.n_iter
            answer = model._read(self.name, outcome) if outcome.solved else {}
            if answer or best is None:
                best = Candidate(**answer, n_iter=used, status=outcome.status)
            if answer and model._accepts(best, tol):
                break
            if deadline.passed or max_iter is not None and used >= max_iter:
                break
            if answer and rescales and model._rescale(best):
                compiled, remaining, rescales = self.compile(model), list(precisions), rescales - 1
            elif not answer or outcome.n_iter == left:
                break
            warm = True
        assert best is not None
        return best
