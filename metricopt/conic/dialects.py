"""The dialects that CVXPY compiles a problem to: which cones a solver takes, and in what form."""

import cvxpy as cp
from cvxpy.reductions.solvers.conic_solvers.conic_solver import ConicSolver
from cvxpy.reductions.solvers.conic_solvers.scs_conif import SCS
from cvxpy.reductions.solvers.solver import Solver as Interface

_CONES = {
    cone.__name__: cone
    for cone in (*SCS.SUPPORTED_CONSTRAINTS, cp.constraints.PSD, cp.constraints.PowConeND)
}


def dialect_of(interface: Interface) -> tuple[str, ...]:
    """What decides the rows that CVXPY compiles a problem to. Multipliers belong to one dialect."""
    cones = (cone.__name__ for cone in interface.SUPPORTED_CONSTRAINTS if cone.__name__ in _CONES)
    flags = {"quadratic": interface.supports_quad_obj(), "SOC of three": interface.SOC_DIM3_ONLY}
    return *sorted(cones), *(flag for flag, holds in flags.items() if holds)


class Alias(str):
    """A solver's name and a space, as CVXPY refuses an instance that has one of its own names.

    ``cp.perspective`` looks the solver up again, by its name in upper case.
    """

    def upper(self) -> str:
        return self.strip().upper()


class Listener(SCS):
    """Compiles as a solver of some dialect would have it, and never solves."""

    def __init__(self, dialect: tuple[str, ...]) -> None:
        self.SUPPORTED_CONSTRAINTS = [_CONES[name] for name in dialect if name in _CONES]
        self.SOC_DIM3_ONLY, self._quadratic = "SOC of three" in dialect, "quadratic" in dialect
        if "PSD" in dialect:  # Whole matrices, where SCS has triangles.
            self.PSD_TRIANGLE_KIND = self.PSD_SQRT2_SCALING = None

    REQUIRES_CONSTR = False

    def name(self) -> str:
        return Alias("SCS ")

    def supports_quad_obj(self) -> bool:
        return self._quadratic

    apply = ConicSolver.apply


# It takes each kind of constraint as it was written, so that a user's duals fit its rows.
EVERY_CONE = Listener((*(name for name in _CONES if name != "SvecPSD"), "quadratic"))
