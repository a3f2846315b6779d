"""What ``"auto"`` means for the solvers inside the estimators, and who gets their options."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass

import cvxpy as cp
from cvxpy.reductions.solvers.solver import Solver as CvxpySolver

from metricopt.errors import InputError
from metricopt.models.model import Model
from metricopt.models.recording import Callback
from metricopt.models.solution import Result, Solution
from metricopt.solvers.policy import is_auto
from metricopt.solvers.protocol import Candidate

SolverOptions = Mapping[str, object] | None

# Above these sizes CVXPY's solvers fall far behind: see docs/benchmarks.md.
CVXPY_ROWS = 300
CVXPY_FEATURES = 30


@dataclass(frozen=True, eq=False)
class Configured:
    """A CVXPY solver that the user named, with its native options."""

    solver: object
    options: dict[str, object]


@dataclass(frozen=True, eq=False)
class Solvers:
    """For `L2SVRDual`, `MetricProx` and `KernelWeightLP`."""

    svr: object = "auto"
    metric: object = "auto"
    kernel: object = "auto"


def _cvxpy_name(solver: object, installed: list[str]) -> str | None:
    if isinstance(solver, CvxpySolver):
        return str(solver.name()).upper()
    return solver.upper() if isinstance(solver, str) and solver.upper() in installed else None


def with_options(options: SolverOptions, **solvers: object) -> dict[str, object]:
    """The solvers in use, by their parameters' names, each with the options that are for it."""
    if options is None:
        return solvers
    if not isinstance(options, Mapping) or not all(isinstance(key, str) for key in options):
        raise InputError(
            'solver_options must be a dict of options, such as {"alpha": 1.5}, or of such dicts '
            f"by solver name, not {options!r}."
        )
    if not options:
        return solvers
    installed = cp.installed_solvers()
    names = {key: name for key, each in solvers.items() if (name := _cvxpy_name(each, installed))}
    in_use = ", ".join(f"{key}={each!r}" for key, each in solvers.items())
    if not names:
        raise InputError(
            f"solver_options are for a CVXPY solver that you name, but this fit uses {in_use}. "
            f'Name one, such as {next(iter(solvers))}="SCS", or remove solver_options.'
        )
    by_name = _by_solver(options, {*installed, *names.values()})
    if by_name is None:
        by_name = dict.fromkeys(names.values(), options)
    if unused := sorted(by_name.keys() - names.values()):
        raise InputError(
            f"solver_options has options for {', '.join(unused)}, but this fit uses {in_use}. "
            "Keep only the keys of the CVXPY solvers in use, or name that solver."
        )
    return solvers | {
        key: Configured(solvers[key], dict(by_name[name]))
        for key, name in names.items()
        if by_name.get(name)
    }


def _by_solver(
    options: Mapping[str, object], known: set[str]
) -> dict[str, Mapping[str, object]] | None:
    """Each solver's own options, or None if they are flat."""
    # Native options may nest too, but under keys in lower case, such as "highs_options".
    keyed = [
        key
        for key, value in options.items()
        if key.upper() in known or (key.isupper() and isinstance(value, Mapping))
    ]
    if not keyed:
        return None
    by_name = {key.upper(): own for key in keyed if isinstance(own := options[key], Mapping)}
    if len(by_name) < len(options):
        raise InputError(
            f"solver_options has the keys {list(options)}. Give either plain options, or one dict "
            f'for each solver and nothing else, as in {{"{keyed[0]}": {{...}}}}.'
        )
    return by_name


def solve_with(
    model: Model[Result],
    solver: object,
    tol: float | None = None,
    start: Solution | Candidate | None = None,
    check: str = "raise",
    callback: Callback | None = None,
) -> Result:
    options = None
    if isinstance(solver, Configured):
        # Some of CVXPY's interfaces consume nested options, which are the estimator's own.
        options = deepcopy(solver.options)
        solver = solver.solver
    return model.solve(
        solver, tol=tol, start=start, check=check, solver_options=options, callback=callback
    )


def fastest(solver: object) -> object:
    """For an SVR. Only "NEWTON" leaves the factor that leave-one-out errors need."""
    return "NEWTON" if is_auto(solver) else solver


def svr_solver(solver: object, n_rows: int) -> object:
    """None is the model's default solver, with others after it if it fails."""
    return None if is_auto(solver) and n_rows <= CVXPY_ROWS else solver


def metric_solver(solver: object, n_rows: float, n_features: int) -> object:
    small = n_rows <= CVXPY_ROWS and n_features <= CVXPY_FEATURES
    return None if is_auto(solver) and small else solver
