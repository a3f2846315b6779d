"""One CVXPY problem, compiled for one solver and run once."""

import io
import threading
import warnings
from contextlib import nullcontext, redirect_stdout
from dataclasses import dataclass
from functools import cache
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.problems.problem import SolverStats
from cvxpy.problems.problem_form import ProblemForm
from cvxpy.reductions.solvers import defines
from scipy import sparse

from metricopt._support.checks import Array
from metricopt._support.limits import require_memory
from metricopt.certificates.conic import ConicForm
from metricopt.errors import InputError, SolverError
from metricopt.solvers.settings import SETTINGS, Options


@cache
def _interfaces(name: str) -> list[Any]:
    """The solver's conic interface, then its QP one, as it has them.

    CVXPY infers wrong variable bounds for some valid problems, and passes them to solvers that
    take bounds, which then report wrong optima or infeasibility. So those are declared not to.
    """
    found = []
    for interface in (defines.SOLVER_MAP_CONIC.get(name), defines.SOLVER_MAP_QP.get(name)):
        if interface is not None and interface.BOUNDED_VARIABLES:
            changes = {"BOUNDED_VARIABLES": False, "name": lambda self: f"{name}_ROWS"}
            interface = type(name, (type(interface),), changes)()
        if interface is not None:
            found.append(interface)
    return found


def interface_for(problem: cp.Problem, solver: Any) -> Any:
    """What to give CVXPY as ``solver=``, or None if the solver cannot take the problem."""
    form = ProblemForm(problem)
    interfaces = _interfaces(solver) if isinstance(solver, str) else [solver]
    for interface in interfaces[:: -1 if form.has_quadratic_objective() else 1]:
        if interface.can_solve(form):
            return interface.name() if interface.name() in cp.settings.SOLVERS else interface
    return None


@dataclass(frozen=True, eq=False)
class Outcome:
    """``x`` and ``y`` are the compiled problem's point, or the ray that a failure came with."""

    status: str
    n_iter: int
    solved: bool
    x: Array | None
    y: Array | None


class Compiled:
    """The problem's data at its parameters' present values. CVXPY caches the compilation."""

    def __init__(self, problem: cp.Problem, solver: Any) -> None:
        self.problem, self.name = problem, solver if isinstance(solver, str) else solver.name()
        known = vars(problem).setdefault("_metricopt_interfaces", {})
        if solver not in known:
            known[solver] = interface_for(problem, solver)
            self._require_memory()
        # The default backend is several times slower on dense rows; large parameters need COO.
        large = sum(parameter.size for parameter in problem.parameters()) >= 1000
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            self._data, self._chain, self._inverse = problem.get_problem_data(
                known[solver], canon_backend="COO" if large else "SCIPY", solver_opts={}
            )

    @classmethod
    def latest(cls, problem: cp.Problem, solver: Any) -> "Compiled":
        """The same, but reused if the parameters have not changed since the last call."""
        key = solver, [np.asarray(each.value).tobytes() for each in problem.parameters()]
        if vars(problem).get("_metricopt_latest", (None,))[0] != key:
            vars(problem)["_metricopt_latest"] = key, cls(problem, solver)
        return vars(problem)["_metricopt_latest"][1]

    def _require_memory(self) -> None:
        orders = [c.shape[0] for c in self.problem.constraints if isinstance(c, cp.constraints.PSD)]
        if self.name == "CLARABEL" and orders:
            entries = sum((k * (k + 1) / 2) ** 2 for k in orders)
            what = f"CLARABEL on an SDP of dimension {max(orders)}"
            require_memory(50 * entries, what, 'Use solver="SCS" or structure="diagonal".')

    def run(self, options: Options, *, warm: bool) -> Outcome:
        """Solve, and put the answer in the problem's variables if there is one."""
        # Options persist in a solver's cache, and OSQP keeps a stale kernel there unless DPP.
        fixed = sorted(options)
        warm &= vars(self.problem).get("_metricopt_options") == fixed
        warm &= self.problem._cache.param_prog is not None
        vars(self.problem)["_metricopt_options"] = fixed
        options = dict(options)
        verbose = options.pop("verbose", False)
        if warm and self.name == "OSQP" and self.name in self.problem._solver_cache:
            options.pop("sigma")  # Fixed at set-up.
        self._inverse[-1].solver_options = dict(options)
        # OSQP and SCS print even when told not to. Redirecting is not safe from other threads.
        quiet = not verbose and threading.current_thread() is threading.main_thread()
        try:
            with redirect_stdout(io.StringIO()) if quiet else nullcontext():
                raw = self._chain.solve_via_data(self.problem, self._data, warm, verbose, options)
        except (TypeError, ValueError, cp.SolverError) as error:
            if isinstance(error, cp.SolverError) and not isinstance(error.__context__, ValueError):
                raise SolverError(f"{self.name} failed: {error}") from error
            raise InputError(f"{self.name} rejected its data or solver_options: {error}") from error
        if _interrupted(self.name, raw):
            raise KeyboardInterrupt
        return self._outcome(raw)

    def _outcome(self, raw: Any) -> Outcome:
        inner = self._chain.solver.invert(raw, self._inverse[-1])
        solved = inner.status in cp.settings.SOLUTION_PRESENT
        x = next(iter(inner.primal_vars.values())) if solved else None
        if x is None and self.name in ("CLARABEL", "SCS"):
            x = raw["x"] if self.name == "SCS" else raw.x
        y = None
        if self.name in SETTINGS and inner.dual_vars:
            rows = self._inverse[-1]["eq_constr"] + self._inverse[-1]["other_constr"]
            y = np.concatenate([np.ravel(inner.dual_vars[row.id]) for row in rows])
        x = None if x is None else np.array(x, dtype=float).ravel()
        solved = solved and x is not None and bool(np.isfinite(x).all())
        if solved:
            solution = self._chain.invert(raw, self._inverse)
            with np.errstate(all="ignore"):
                self.problem.unpack(solution)
            self.problem._solver_stats = SolverStats.from_dict(solution.attr, self.name)
        return Outcome(inner.status, int(inner.attr.get("num_iters") or 0), solved, x, y)

    def conic_form(self) -> ConicForm:
        data = self._data
        if "F" in data:
            c, blocks = data["q"], [(data["A"], data["b"]), (data["F"], data["G"])]
        else:
            c, blocks = data["c"], [(data["A"], data["b"]), (data.get("G"), data.get("h"))]
        blocks = [(M, h) for M, h in blocks if M is not None and h is not None]
        M = blocks[0][0] if len(blocks) == 1 else sparse.vstack([M for M, _ in blocks])
        h = np.concatenate([h for _, h in blocks])
        offset = float(self._inverse[-1]["offset"])
        return ConicForm(data.get("P"), c, offset, M, h, data["dims"], self.name == "CLARABEL")


def _interrupted(name: str, raw: Any) -> bool:
    """OSQP and SCS catch Ctrl-C themselves, and CVXPY would report it as a solver failure."""
    if name == "OSQP":
        return "interrupt" in raw.info.status.lower()
    return name == "SCS" and raw["info"]["status_val"] == -5
