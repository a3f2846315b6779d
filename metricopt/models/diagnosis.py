"""Proof that a composed problem is infeasible or unbounded, and the likely cause."""

from typing import Any

import cvxpy as cp
import numpy as np

from metricopt.errors import InfeasibleError, UnboundedError
from metricopt.models.statement import Statement
from metricopt.solvers.compiled import Compiled
from metricopt.solvers.settings import native_options


def _proves(problem: cp.Problem, claim: str) -> bool:
    """Whether a solver produces a ray that checks out. Its status only says where to look."""
    order = max(variable.shape[0] for variable in problem.variables() if variable.shape)
    for name in ("CLARABEL", "SCS") if order <= 50 else ("SCS",):
        compiled = Compiled(cp.Problem(problem.objective, problem.constraints), name)
        outcome = compiled.run(native_options(name, 1e-8, 5000, None, {}), warm=False)
        if outcome.status == cp.OPTIMAL:
            return False
        ray = outcome.y if claim == cp.INFEASIBLE else outcome.x
        if outcome.status.startswith(claim) and ray is not None and np.isfinite(ray).all():
            form = compiled.conic_form()
            if (form.proves_infeasible if claim == cp.INFEASIBLE else form.proves_unbounded)(ray):
                return True
    return False


def raise_if_infeasible(statement: Statement, names: list[str]) -> None:
    """Name a set of constraints that conflict, none of which can be dropped."""

    def conflict(groups: dict[str, list[Any]]) -> bool:
        constraints = [*statement.cone, *(each for group in groups.values() for each in group)]
        return bool(groups) and _proves(cp.Problem(cp.Minimize(0), constraints), cp.INFEASIBLE)

    groups = ([each for each, _ in group] for group in statement.balanced)
    culprits = dict(zip(names, groups, strict=True))
    if not conflict(culprits):
        return
    for name in names:
        rest = {key: group for key, group in culprits.items() if key != name}
        culprits = rest if conflict(rest) else culprits
    raise InfeasibleError(
        f"The problem is infeasible: no PSD matrix ({statement.structure!r}) meets "
        f"{' and '.join(map(repr, culprits))}. Loosen a bound, or make it a soft term."
    )


def raise_if_unbounded(statement: Statement, falling: list[str]) -> None:
    if _proves(statement.problem, cp.UNBOUNDED):
        raise unbounded(falling)


def unbounded(falling: list[str]) -> UnboundedError:
    cause = " or ".join(map(repr, falling)) or "a term"
    return UnboundedError(
        f"The problem is unbounded: {cause} can fall without limit as the matrix grows. Lower its "
        "weight, or add a penalty or a constraint such as mo.Trace() <= 10."
    )
