"""What ``"auto"`` means for the solvers inside the estimators."""

from typing import Any

from metricopt.errors import CertificateError
from metricopt.models.model import Model

# Above these sizes CVXPY's solvers fall far behind: see docs/benchmarks.md.
CVXPY_ROWS = 300
CVXPY_FEATURES = 30


def is_auto(value: Any) -> bool:
    return isinstance(value, str) and value.lower() == "auto"


def svr_solvers(solver: Any, n_rows: int) -> tuple[Any, ...]:
    if not is_auto(solver):
        return (solver,)
    return ("OSQP", "NEWTON") if n_rows <= CVXPY_ROWS else ("NEWTON",)


def metric_solvers(solver: Any, n_rows: float, n_features: int) -> tuple[Any, ...]:
    if not is_auto(solver):
        return (solver,)
    return ("SCS", "auto") if n_rows <= CVXPY_ROWS and n_features <= CVXPY_FEATURES else ("auto",)


def solve_in_turn(model: Model[Any], solvers: tuple[Any, ...]) -> Any:
    """The first certified solution. A named solver comes alone, so it is never replaced."""
    for solver in solvers[:-1]:
        try:
            return model.solve(solver, max_iter=4000)
        except CertificateError:
            continue
    return model.solve(solvers[-1])
