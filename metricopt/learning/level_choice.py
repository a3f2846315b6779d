"""`MetricSVR`'s aggregator: from the members' levels to one metric."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from metricopt._support.checks import Array
from metricopt._support.parallel import one_blas_thread
from metricopt.learning import selection
from metricopt.learning.algorithm import Setup
from metricopt.learning.block_loss import Block, BlockLoss, thin_factor
from metricopt.learning.cells import FEW_ROWS, cells, pool, root
from metricopt.learning.levels import WIDE, Member
from metricopt.learning.orchestrator import Aggregate
from metricopt.learning.scaling import Scaler
from metricopt.learning.training import Training

PARSIMONY = 0.5  # The standard errors by which fewer features may lose and still be chosen.


def best_level(members: Sequence[Member]) -> str:
    """The one of least error on the members' held-out rows. A near tie goes to fewer features."""
    squares = {
        name: np.concatenate([member.named[name].squares for member in members])
        for name in members[0].named
    }
    best = min(squares, key=lambda name: squares[name].mean())
    if "selected" not in squares:
        return best
    return "selected" if is_near_tie(squares["selected"] - squares[best]) else best


def is_near_tie(behind: Array) -> bool:
    """Or a win, for what has these excess errors on each row."""
    return bool(behind.mean() <= PARSIMONY * behind.std() / len(behind) ** 0.5)


@dataclass(frozen=True, eq=False, kw_only=True)
class ChosenLevel(Aggregate):
    members: Sequence[Member]


@dataclass(frozen=True, eq=False)
class MeanAtBestLevel:
    """Averages the members at their best level, then checks the features on more rows."""

    setup: Setup
    scaler: Scaler

    def aggregate(self, members: Sequence[Member], weights: Array, data: Training) -> Aggregate:
        name = best_level(members)
        for member in members:
            member.choose(member.named[name])
        runs = [member.level.run for member in members]
        A = np.tensordot(weights, np.array([run.A for run in runs]), 1)
        C = float(np.exp(weights @ np.log([run.C for run in runs])))
        if name != "isotropic" and not self.setup.shaped and A.any() and not data.deadline.passed:
            with one_blas_thread():
                A = self._checked(A, C, members, self.scaler.scaled(pool(data)))
        return ChosenLevel(self.scaler.to_raw(A), C, members=members)

    def _checked(self, A: Array, C: float, members: Sequence[Member], data: Training) -> Array:
        kernel, selected = self.setup.kernel, members[0].level.selected
        if len(data.y) > FEW_ROWS and selected and len(A) <= WIDE:
            # An effect too faint for a member's rows may be plain on these.
            before = sum(np.diag(member.named["weighted"].run.A) for member in members)
            A = A + 0.1 * np.trace(A) * np.diag(before * (np.diag(A) == 0)) / np.sum(before)
        found, L = cells(data, root(A)), thin_factor(A)
        if selected:  # What only some members chose was often chosen for its luck.
            unanimous = np.all([np.diag(member.level.run.A) > 0 for member in members], axis=0)
            loss = selection.judge(found, kernel)
            prices = 2 * selection.price(self.setup.start) * ~unanimous
        else:
            loss, prices = BlockLoss([*map(Block.of, found)], kernel), np.ones(len(A))
        kept = selection.prune(loss, L, C, prices, data.deadline, self.setup.layout)[0]
        return A * np.outer(kept, kept)
