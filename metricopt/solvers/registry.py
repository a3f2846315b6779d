"""From what users pass as ``solver=`` to a solver."""

from functools import cache
from typing import Any

import cvxpy as cp
from cvxpy.reductions.solvers.solver import Solver as CvxpyInterface

from metricopt.errors import InputError, UnsupportedSolverError
from metricopt.solvers.barrier import BarrierSolver
from metricopt.solvers.bridge import CvxpySolver
from metricopt.solvers.eigen import EigenSolver
from metricopt.solvers.newton import NewtonSolver
from metricopt.solvers.protocol import Solver
from metricopt.solvers.screening import ScreeningSolver

_STRUCTURED: dict[str, Any] = {
    solver.name: solver
    for solver in (NewtonSolver(), EigenSolver(), BarrierSolver(), ScreeningSolver())
}


@cache
def _installed() -> tuple[str, ...]:
    return tuple(cp.installed_solvers())


def available_solvers(model: Any = None) -> list[str]:
    """The names that ``solver=`` takes here: all of them, or those that can take ``model``."""
    names = [*_STRUCTURED, *_installed()]
    return [name for name in names if model is None or as_solver(name).supports(model)]


def as_solver(solver: Any, options: dict[str, Any] | None = None) -> Solver:
    if isinstance(solver, str):
        name = solver.upper()
        if name not in _STRUCTURED and name not in _installed():
            raise UnsupportedSolverError(
                f"Unknown solver {solver!r}. Use one of {', '.join(available_solvers())}."
            )
        if name not in _STRUCTURED:
            return CvxpySolver(name, options)
        solver = _STRUCTURED[name]
    if isinstance(solver, CvxpyInterface):
        return CvxpySolver(solver, options)
    missing = [member for member in ("name", "supports", "solve") if not hasattr(solver, member)]
    if missing or isinstance(solver, type):
        raise UnsupportedSolverError(
            f"solver must be a name, a CVXPY solver instance, or an instance with name, supports "
            f"and solve; {solver!r} "
            + (f"lacks {', '.join(missing)}." if missing else "is a class.")
        )
    if options:
        raise InputError(f"solver_options are for CVXPY's solvers; {solver.name} takes none.")
    return solver


def why_not(solver: Solver, model: Any) -> str:
    default = "it does not support the model" + "'s cones" * isinstance(solver, CvxpySolver)
    reason = getattr(solver, "scope", default)
    return f"{solver.name} cannot solve this {type(model).__name__}: {reason}."
