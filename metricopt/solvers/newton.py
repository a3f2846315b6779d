"""Newton's method on the primal of the L2-SVR, exact or on landmarks."""

from metricopt.forms.kernel_qp import KernelQP
from metricopt.forms.landmark_qp import LandmarkQP
from metricopt.solvers.dual_newton import solve_dual
from metricopt.solvers.protocol import Candidate, Monitor
from metricopt.solvers.streamed_newton import solve_streamed


class NewtonSolver:
    """The "NEWTON" solver, for `L2SVRDual` and `LandmarkSVR`."""

    name = "NEWTON"
    scope = "it solves L2SVRDual and LandmarkSVR"

    def accepts(self, form: object) -> bool:
        return isinstance(form, KernelQP | LandmarkQP)

    def cost(self, form: KernelQP | LandmarkQP) -> float:
        unknowns = len(form.y) if isinstance(form, KernelQP) else len(form.nystrom.kept)
        return len(form.y) * unknowns**2 / 2e10

    def solve(self, form: KernelQP | LandmarkQP, monitor: Monitor) -> Candidate:
        if isinstance(form, KernelQP):
            return solve_dual(form, monitor)
        return solve_streamed(form, monitor)
