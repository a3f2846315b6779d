"""Newton's method on the primal of the L2-SVR, exact or on landmarks."""

from typing import Any

from metricopt._support.parallel import Deadline
from metricopt.solvers.dual_newton import solve_dual
from metricopt.solvers.protocol import Candidate
from metricopt.solvers.streamed_newton import solve_streamed


class NewtonSolver:
    """The "NEWTON" solver, for `L2SVRDual` and `LandmarkSVR`."""

    name = "NEWTON"
    scope = "it solves L2SVRDual and LandmarkSVR"

    def supports(self, model: Any) -> bool:
        return hasattr(type(model), "_system") or hasattr(model, "_map_blocks")

    def solve(
        self,
        model: Any,
        *,
        tol: float,
        max_iter: int | None,
        time_limit: float | None,
        start: Candidate | None,
    ) -> Candidate:
        method: Any = solve_streamed if hasattr(model, "_map_blocks") else solve_dual
        return method(model, tol, max_iter or 2000, Deadline.after(time_limit), start)
