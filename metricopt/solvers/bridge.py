"""Any CVXPY solver, as a solver of programs."""

from functools import cache

from cvxpy.problems.problem_form import ProblemForm
from cvxpy.reductions.solvers import defines
from cvxpy.reductions.solvers.solver import Solver as Interface

from metricopt._support.limits import require_memory
from metricopt.errors import InputError, SolverError
from metricopt.forms.compiled import Compiler, Outcome
from metricopt.forms.program import Program, Size
from metricopt.solvers.protocol import Candidate, Monitor
from metricopt.solvers.runs import Rejected, run, stand_in
from metricopt.solvers.settings import SETTINGS, Options, Settings, family_of

_PATIENCE = 4000  # First-order iterations after which other units, or another solver, are likelier.
_RESTATEMENTS = 4


@cache
def _stock_interfaces(name: str) -> list[Interface]:
    found = (defines.SOLVER_MAP_CONIC.get(name), defines.SOLVER_MAP_QP.get(name))
    return [stand_in(interface, stock=True) for interface in found if interface is not None]


def estimated_seconds(family: str | None, size: Size) -> float:
    """Rough, but it orders the solvers as their measured times do."""
    n, rows, block = size.unknowns, size.rows, size.order * (size.order + 1) // 2
    factorising = rows * n**2 + n**3 / 3 * bool(rows)
    if family == "HIGHS" and size.linear:
        return 0.01 + factorising / 1e9
    if family in ("SCS", "OSQP"):
        seconds = 0.03 + factorising / 2e9 + 3000 * (4 * rows * n + 10 * size.order**3) / 2e9
        return seconds * (2 if family == "OSQP" else 1)
    return (0.02 + 20 * (rows * n**2 + (n + block) ** 3 / 3) / 5e9) * (
        10 if family == "HIGHS" else 1
    )


class CvxpySolver:
    """Runs a CVXPY solver, tightening it until the certificate passes or a limit is reached."""

    scope = "it does not support the model's cones"

    def __init__(self, solver: str | Interface, options: Options | None = None) -> None:
        self._key, self._options = solver, dict(options or {})
        named = isinstance(solver, str)
        self._interfaces = _stock_interfaces(solver) if named else [stand_in(solver, stock=False)]
        self.name: str = solver if isinstance(solver, str) else solver.name()
        self._family = family_of(self._interfaces[0]) if self._interfaces else None
        self.settings = SETTINGS.get(self._family or "", Settings())

    def accepts(self, form: object) -> bool:
        return isinstance(form, Program) and self._interface(form.compiler()) is not None

    def cost(self, form: object) -> float:
        return estimated_seconds(self._family, form.size) if isinstance(form, Program) else 0.0

    def _interface(self, compiler: Compiler) -> Interface | None:
        if self._key not in compiler.interfaces:
            form = ProblemForm(compiler.problem)
            preferred = self._interfaces[:: -1 if form.has_quadratic_objective() else 1]
            compiler.interfaces[self._key] = next((i for i in preferred if i.can_solve(form)), None)
        return compiler.interfaces[self._key]

    def compile(self, form: Program) -> None:
        if self._family == "CLARABEL":
            order = form.size.order
            what, fix = (
                f"CLARABEL on an SDP of dimension {order}",
                'Use solver="SCS" or structure="diagonal".',
            )
            require_memory(50 * (order * (order + 1) / 2) ** 2, what, fix)
        compiler = form.compiler()
        compiler.compiled(self._interface(compiler))

    def run(
        self,
        compiler: Compiler,
        precision: float,
        max_iter: int | None = None,
        seconds: float | None = None,
        warm: bool = False,
        typical_dual: float = 1.0,
    ) -> Outcome:
        options = self.settings.options(precision, max_iter, seconds, self._options)
        if self._family == "SCS":
            options.setdefault("scale", min(0.1, max(4 * typical_dual, 0.002)))
        if self._family == "OSQP" and not ProblemForm(compiler.problem).has_quadratic_objective():
            options.setdefault(
                "adaptive_rho_tolerance", 10
            )  # On an LP its step size never settles.
        try:
            return run(compiler, self._interface(compiler), options, warm and self.settings.resumes)
        except Rejected as error:
            raise (InputError if self._options else SolverError)(str(error)) from error

    def solve(self, form: Program, monitor: Monitor) -> Candidate:
        settings, limit = self.settings, monitor.max_iter
        if limit is not None and not settings.iterations or monitor.time_left and not self._family:
            raise InputError(f"Pass {self.name}'s limits in solver_options, under its own names.")
        self.compile(form)
        precisions = settings.precisions(monitor.tol * form.precision)
        remaining, restatements = list(precisions), _RESTATEMENTS if form.restate else 0
        best, worst, used = Candidate(), float("inf"), 0
        warm, hasty = monitor.start is not None, bool(restatements) or not monitor.last_resort
        while remaining:
            left = limit or settings.budget
            left = left and left - used
            if left and hasty and settings.usual >= 1:
                left = min(left, _PATIENCE)
            try:
                outcome = self.run(
                    form.compiler(), remaining[0], left, monitor.time_left, warm, form.typical_dual
                )
            except SolverError:
                if not best.answer:
                    raise
                break
            used, warm = used + outcome.n_iter, True
            answer = form.read(outcome) if outcome.solved else {}
            candidate = Candidate(**answer, n_iter=used, status=outcome.status)
            certificate = monitor.judge(candidate, monitor.tol)
            if certificate.worst <= worst or not best.answer:
                best, worst = candidate, certificate.worst
            spent = used >= (limit or settings.budget or used + 1)
            if certificate.ok or monitor.deadline.passed or spent:
                break
            if restatements and form.restate and form.restate(answer):
                remaining, restatements = list(precisions), restatements - 1
            elif not answer:
                break
            elif outcome.n_iter != left:
                remaining.pop(0)
            elif hasty and monitor.last_resort:
                hasty = False
            else:
                break
        best.n_iter = used
        return best
