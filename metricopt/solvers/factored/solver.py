"""An augmented Lagrangian method on a factor of the matrix. It builds no row of d^2 numbers."""

import numpy as np

from metricopt.forms.composite import Composite
from metricopt.solvers.factored.costs import estimated_seconds
from metricopt.solvers.factored.objective import has_envelope
from metricopt.solvers.factored.rounds import Rounds
from metricopt.solvers.protocol import Candidate, Monitor

_ROUND = 24  # The most iterations between two moves of the anchors.
_MOST_ASKED = 10
_STALL = 200  # Iterations without a fall, after which a function that never changes is given up.


class FactoredSolver:
    """The "FACTORED" solver, for composed problems whose terms have pieces, gradients or proxes."""

    name = "FACTORED"
    scope = "it solves a composed problem whose terms are built in, or have a gradient or a prox"

    def accepts(self, form: object) -> bool:
        return (
            isinstance(form, Composite)
            and all(has_envelope(part.piece) for part in form.total.parts)
            and form.frame.order > 0
        )

    def cost(self, form: Composite) -> float:
        return estimated_seconds(form)

    def solve(self, form: Composite, monitor: Monitor) -> Candidate:
        with np.errstate(all="ignore"):
            try:
                return _descend(Rounds(form, monitor.start, monitor.tol), monitor)
            except (np.linalg.LinAlgError, OverflowError):
                return Candidate(status="diverged")


def _descend(rounds: Rounds, monitor: Monitor) -> Candidate:
    """The error has an outer part, from the envelopes to the pieces, and an inner one."""
    descent, objective = rounds.descent, rounds.objective
    n_iter, asked, since, looked, wanted, before = 0, 0, 0, 0, rounds.first_aim, np.inf
    lowest, progressed = np.inf, 0
    for n_iter in monitor.iterations(20_000 if monitor.last_resort else 2000):
        moved, since, looked = descent.advance(), since + 1, looked + 1
        monitor.report(n_iter, lambda: rounds.candidate(0))
        if moved and since % 2 and not rounds.is_steady:
            continue
        if not descent.point.trace < 1e30 or not np.isfinite(descent.value):
            break
        if descent.value < lowest - 1e-13 * rounds.size:
            lowest, progressed = descent.value, n_iter
        elif rounds.is_steady and n_iter - progressed > _STALL:
            break
        steep = descent.stationarity / rounds.size
        outer, due = objective.shortfall(descent.point) / rounds.size, looked >= rounds.patience
        solved = steep <= max(4 * outer, wanted) or not moved
        if not solved and since < _ROUND and (objective.is_anchored or not due):
            continue
        close = solved and outer <= 0.5 * rounds.goal and not rounds.is_stale
        if not moved or close and (rounds.is_steady or looked >= rounds.patience / 4) or due:
            slopes = objective.slopes(descent.point)
            inner = rounds.inner_gap(slopes) if close or rounds.curved else np.inf
            if rounds.is_steady:
                wanted = min(rounds.steepness_for(inner), 0.8 * steep)
            elif close:
                wanted = min(wanted, steep / 2)
            if inner + outer > rounds.goal and moved:
                if due or not rounds.is_steady:
                    rounds.tune(slopes)
                    looked = 0
            else:
                candidate, looked = rounds.candidate(n_iter), 0
                objective.settle(descent.point)
                if objective.missed <= 0.3 * rounds.goal * rounds.size:
                    if (asked := asked + 1) > _MOST_ASKED or monitor.certifies(candidate):
                        return candidate
                    rounds.tighten()
                rounds.restart()
                if inner > rounds.goal:  # Stuck, at a saddle that only a new column can leave.
                    rounds.tune(objective.slopes(descent.point))
        if solved and not close and before / 2 < outer > objective.missed / rounds.size:
            rounds.softness = max(rounds.softness / 2, 1e-4)
        before, since = outer, 0
        if (
            rounds.is_stale
            or outer > 0.4 * rounds.goal
            or objective.missed > 0.3 * rounds.goal * rounds.size
        ):
            objective.settle(descent.point)
            rounds.restart()
    return rounds.candidate(n_iter)
