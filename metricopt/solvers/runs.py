"""One run of a CVXPY solver, which leaves the process and the compiled problem as they were."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout, suppress
from copy import copy
from importlib import import_module
from io import TextIOBase
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.problems.problem import SolverStats
from cvxpy.reductions.solution import Solution as CvxpySolution
from cvxpy.reductions.solvers.solver import Solver as Interface

from metricopt._support.checks import Array
from metricopt.conic.compiled import Compiled, Compiler, Outcome
from metricopt.conic.dialects import Alias
from metricopt.conic.rescaling import Rescaling
from metricopt.errors import InputError, SolverError
from metricopt.solvers.settings import SETTINGS, Options, Settings, family_of

_OSQP_UPDATES = "eps_abs", "eps_rel", "max_iter", "time_limit", "polishing"
# These take their options through a global of this module.
_GLOBAL_OPTIONS = {"CVXOPT": "cvxopt.solvers", "GLPK": "cvxopt.solvers", "GLPK_MI": "cvxopt.glpk"}
_global_options_lock = threading.Lock()


def stand_in(interface: Interface, stock: bool) -> Interface:
    """What CVXPY is given as ``solver=``. A user's own instance still does its own work.

    CVXPY infers wrong variable bounds for some valid problems, so bounds are always passed as rows.
    It also overlooks the rows that some atoms compile to.
    """
    changes: dict[str, object] = {"BOUNDED_VARIABLES": False, "DIR_CONE_KINDS": frozenset()}
    changes["REQUIRES_CONSTR"] = False
    proxy, name = copy(interface), interface.name()
    if stock:
        salvage = dict.fromkeys(SETTINGS.get(name, Settings()).salvage, cp.OPTIMAL_INACCURATE)
        statuses = "STATUS_MAP_LP" if name == "CBC" else "STATUS_MAP"
        changes |= {statuses: getattr(interface, statuses) | salvage} if salvage else {}
    else:
        changes |= {each: getattr(interface, each) for each in ("solve_via_data", "invert")}
    vars(proxy).update(changes, name=lambda: Alias(f"{name} "))
    return proxy


def run(
    compiler: Compiler,
    interface: Interface,
    options: Options,
    warm: bool,
    units: Rescaling | None = None,
) -> Outcome:
    """Solve, and put the answer in the problem's variables if there is one."""
    original, family = compiler.compiled(interface), family_of(interface)
    compiled = original.with_data(units.applied(original.conic)) if units else original
    name, options = interface.name().strip(), dict(options)
    verbose = bool(options.pop("verbose", False))
    # OSQP cannot change most options after its set-up.
    set_up = {k: v for k, v in options.items() if family == "OSQP" and k not in _OSQP_UPDATES}
    # Options persist in a solver's cache, and OSQP keeps a stale kernel there unless it is DPP.
    kind = interface, sorted(options), set_up, None if compiled.reusable else compiled
    warm, compiler.last_run = warm and compiler.last_run == kind, None
    if warm:
        options = {key: value for key, value in options.items() if key not in set_up}
    compiled.inverse[-1].solver_options = dict(options)
    data = dict(compiled.data)  # Some interfaces overwrite its entries.
    try:
        with (
            nullcontext() if verbose else _quiet(),
            _global_options_kept(family),
            np.errstate(all="ignore"),
        ):
            raw = compiled.chain.solve_via_data(compiler.problem, data, warm, verbose, options)
        if _interrupted(family, raw):
            raise KeyboardInterrupt
        inner = interface.invert(raw, compiled.inverse[-1])  # Only once: MOSEK's frees its task.
    except BaseException as error:
        if not isinstance(error, Exception) and type(error).__name__ != "PanicException":
            raise
        if isinstance(error, TypeError | ValueError) or isinstance(error.__context__, ValueError):
            raise Rejected(f"{name} rejected its data or solver_options: {error}") from error
        raise SolverError(f"{name} failed: {error}") from error
    compiler.last_run = kind

    found = next(iter((inner.primal_vars or {}).values()), None)
    solved = inner.status in cp.settings.SOLUTION_PRESENT
    if not solved and family in ("CLARABEL", "SCS"):  # Their ray, which CVXPY leaves out.
        found = raw["x"] if family == "SCS" else raw.x
    # Some interfaces append variables of their own, for the cones.
    x = None if found is None else np.array(found, dtype=float).ravel()[: compiled.unknowns]
    solved = solved and x is not None and bool(np.isfinite(x).all())
    duals = {
        key: np.array(dual) for key, dual in (inner.dual_vars or {}).items() if dual is not None
    }
    suspect = not SETTINGS.get(family or "", Settings()).sound_duals
    if suspect and x is not None and not _balanced(compiled, x, duals):
        duals = {}  # A good answer can then be certified by another solver's bound.
    y = None
    if units and x is not None:
        x, y = units.restored(x), compiled.multipliers(duals)
        y = None if y is None else units.level * (y @ units.rows)
        duals = {} if y is None else original.duals(y)
    if solved:
        inner.primal_vars, inner.dual_vars = dict.fromkeys(inner.primal_vars, x), duals
        solution = _unpack(compiler.problem, original, inner)
        vars(compiler.problem)["_solver_stats"] = SolverStats.from_dict(solution.attr, name)
    n_iter = int(inner.attr.get("num_iters") or 0)
    return Outcome(inner.status, n_iter, solved, original, x, duals, y)


def _balanced(compiled: Compiled, x: Array, duals: dict[int, Array]) -> bool:
    """Whether these can be the duals at all. How good they are is for the certificate to say."""
    conic, y = compiled.conic, compiled.multipliers(duals)
    if y is None:
        return False
    gradient = conic.c + conic.P @ x
    size = np.max(np.abs(conic.c) + np.abs(y) @ abs(conic.M))
    return bool(np.abs(gradient + conic.cones.inside(y) @ conic.M).max() <= 1e-3 * size)


class Rejected(InputError):
    """A solver raised on its input, which is the user's doing only if they gave it options."""


def unpack_ray(problem: cp.Problem, outcome: Outcome) -> bool:
    """Put the ray of a failed run in the problem's variables and duals, if it came with one."""
    if outcome.x is None:
        return False
    x: Array = np.nan_to_num(outcome.x)
    duals = {key: np.nan_to_num(dual) for key, dual in outcome.duals.items()}
    _unpack(problem, outcome.compiled, CvxpySolution(cp.OPTIMAL_INACCURATE, 0.0, {0: x}, duals, {}))
    return True


def _unpack(problem: cp.Problem, compiled: Compiled, solution: CvxpySolution) -> CvxpySolution:
    for each in problem.constraints:
        for dual in each.dual_variables:
            dual.save_value(None)
    with np.errstate(all="ignore"):
        solution = compiled.inverted(solution)
        # Only the objective's value is then missing: the point lies outside its domain.
        with suppress(np.linalg.LinAlgError, ValueError):
            problem.unpack(solution)
    return solution


def _interrupted(family: str | None, raw: Any) -> bool:
    """These catch Ctrl-C themselves, and CVXPY would report it as a solver failure."""
    if family == "OSQP":
        return "interrupt" in raw.info.status.lower()
    if family in ("ECOS", "ECOS_BB"):
        return bool(raw["info"]["exitFlag"] == -4)
    return family == "SCS" and raw["info"]["status_val"] == -5


@contextmanager
def _global_options_kept(family: str | None) -> Iterator[None]:
    """CVXPY puts them back itself, but not after every error, and not safely across threads."""
    if family not in _GLOBAL_OPTIONS:
        yield
        return
    with _global_options_lock:
        options = import_module(_GLOBAL_OPTIONS[family]).options
        before = dict(options)
        try:
            yield
        finally:
            options.clear()
            options.update(before)


class _OtherThreadsOnly(TextIOBase):
    def __init__(self) -> None:
        self._stream = sys.stdout

    def write(self, text: str) -> int:
        main = threading.current_thread() is threading.main_thread()
        return len(text) if main else self._stream.write(text)


@contextmanager
def _quiet() -> Iterator[None]:
    """OSQP and SCS print even when told not to. Only one thread can safely swap the stream."""
    main = threading.current_thread() is threading.main_thread()
    with redirect_stdout(_OtherThreadsOnly()) if main else nullcontext():
        yield
