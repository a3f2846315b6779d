"""A member of `MetricSVR`: metrics of growing freedom, each scored on rows that it never saw."""

from dataclasses import dataclass, replace

import numpy as np

from metricopt._support.checks import Array
from metricopt.learning import selection
from metricopt.learning.algorithm import Setup
from metricopt.learning.block_loss import Block, BlockLoss, mapped, thin_factor
from metricopt.learning.descent import Descent
from metricopt.learning.quasi_newton import quasi_newton
from metricopt.learning.ridge import Ridge
from metricopt.learning.scaling import Scaler
from metricopt.learning.solver_choice import fastest
from metricopt.learning.training import Training
from metricopt.learning.view_fit import ViewFit, ViewLearner
from metricopt.learning.warp import Warps

_VIEW_STEPS = 8
WIDE = 90  # With more features than this, selection works forwards.
MIXED_FEATURES = 40  # With more than this, a full matrix has too many entries to learn.


@dataclass(frozen=True, eq=False)
class Level:
    """``selected`` says that it uses only the features which passed selection."""

    freedom: str
    selected: bool
    run: Descent
    residuals: Array

    @property
    def squares(self) -> Array:
        """For each row, over the targets."""
        return (self.residuals**2).reshape(len(self.residuals), -1).sum(axis=1)

    @property
    def name(self) -> str:
        if self.selected:
            return "selected"
        return "isotropic" if self.freedom == "isotropic" else "weighted"


class _Ladder:
    """One member's rows, in scaled units."""

    def __init__(self, setup: Setup, share: Training) -> None:
        self.setup, self.share, self.limits = setup, share, setup.limits(share.deadline)
        self.loss = BlockLoss([Block.of(share)], setup.kernel)
        self.judge = selection.judge([share], setup.kernel)

    def fit(self, start: Array, C: float, freedom: str, loss: BlockLoss | None = None) -> Descent:
        loss, learn_C = loss or self.loss, self.setup.learn_C
        ties = self.setup.layout.ties
        return quasi_newton(loss, start, C, self.limits, freedom, learn_C=learn_C, ties=ties)

    def ridge(self, L: Array, C: float) -> Ridge:
        K = self.setup.kernel(mapped(self.share.X, L))
        return Ridge.trial(K, self.share.y, C, fastest(self.share.solvers.svr), self.share.weights)

    def level(self, freedom: str, selected: bool, run: Descent) -> Level:
        share, L = self.share, thin_factor(run.A)
        across = self.setup.kernel(mapped(share.X_val, L), mapped(share.X, L))
        residuals = self.ridge(L, run.C).residuals(across, share.y_val)
        if share.weights_val is not None:
            residuals = (residuals.T * np.sqrt(share.weights_val)).T
        return Level(freedom, selected, run, residuals)

    def prune(self, run: Descent) -> tuple[Array, float]:
        price = selection.price(self.setup.start)
        L = np.sqrt(np.diag(run.A))
        kept, C = selection.prune(
            self.judge, L, run.C, price, self.share.deadline, self.setup.layout
        )
        return np.diag(run.A) * kept, C if self.setup.learn_C else run.C

    def grow(self) -> tuple[Array, float]:
        """Forward selection: try the most promising features, prune, and repeat."""
        X, start = self.share.X, self.setup.start
        weights, C = np.zeros(len(start)), 10.0 if self.setup.learn_C else self.setup.C
        tried, columns = start == 0, self.setup.layout.columns
        for _ in range(6):
            L = np.sqrt(weights)
            residuals = self.ridge(L, C).leave_one_out()
            gradient = self.judge.slope(L, C).gradient
            new = selection.candidates(X, residuals, gradient, tried | (weights > 0), 10)
            new = np.flatnonzero(np.isin(columns, columns[new]) & ~tried & (weights == 0))
            trial = weights.copy()
            trial[new] = 0.1 * np.median(weights[weights > 0]) if weights.any() else 0.01
            run = self.fit(trial, C, "diagonal", self.judge)
            weights, C = self.prune(run)
            if not weights[new].any() or self.share.deadline.passed:
                break
        return weights, C

    def freest(self, weights: Array, C: float, selected: bool) -> Level:
        freedom = "full" if _can_mix(weights) else "diagonal"
        return self.level(freedom, selected, self.fit(weights, C, freedom))


def _can_mix(weights: Array) -> bool:
    return 1 < int(np.count_nonzero(weights)) <= MIXED_FEATURES


def freedom_of(A: Array, scale: Array) -> str:
    """On many rows the final metric is refined, and may outgrow its members."""
    A = A * np.outer(scale, scale)
    weights = np.diag(A)[np.diag(A) > 0]
    if np.abs(A - np.diag(np.diag(A))).max() > 1e-9 * A.max():
        return "full"
    return "isotropic" if np.allclose(weights, weights[:1], rtol=1e-6, atol=0) else "diagonal"


def pilot(setup: Setup, data: Training) -> Descent:
    """The best isotropic metric and C. They vary little with the rows, so members share them."""
    return _Ladder(setup, data).fit(setup.start, setup.C, "isotropic")


def climb(setup: Setup, isotropic: Descent, share: Training) -> list[Level]:
    """The same levels, in the same order, for every member."""
    ladder = _Ladder(setup, share)
    diagonal = ladder.fit(np.diag(isotropic.A), isotropic.C, "diagonal")
    if setup.descent != "lbfgs" or setup.shaped:
        start = setup.starting_at(np.diag(diagonal.A), diagonal.C)
        final = ladder.level("full", False, start.descend(ladder.loss, share))
        # The isotropic level ignores the user's terms, so with those it is no candidate.
        return [final] if setup.shaped else [ladder.level("isotropic", False, isotropic), final]
    wide = len(np.unique(setup.layout.columns[setup.start > 0])) > WIDE
    weights, C = ladder.grow() if wide else ladder.prune(diagonal)
    if _can_mix(np.diag(diagonal.A)):
        every = ladder.freest(np.diag(diagonal.A), diagonal.C, False)
    else:
        every = ladder.level("diagonal", False, diagonal)
    if np.count_nonzero(weights) == np.count_nonzero(setup.start):
        chosen = replace(every, selected=True)
    else:
        chosen = ladder.freest(weights, C, True)
    return [ladder.level("isotropic", False, isotropic), every, chosen]


class Member:
    """A member's metric at each level. The attributes are those of the chosen level."""

    def __init__(self, levels: list[Level], scaler: Scaler, views: dict[str, ViewFit]) -> None:
        self.levels, self._scaler, self.views = levels, scaler, views
        self.choose(min(levels, key=lambda level: level.squares.sum()))

    def choose(self, level: Level) -> None:
        self.chosen = self.levels.index(level)
        self._matrix, self.C_ = self._scaler.to_raw(level.run.A), level.run.C
        # Only the last level steps through the metric solver.
        vars(self).update(level.run.report(), metric_solver_=self.levels[-1].run.metric_solver)

    @property
    def named(self) -> dict[str, Level]:
        """Older files have two levels of a name, of which the later is today's."""
        return {level.name: level for level in self.levels}

    @property
    def level(self) -> Level:
        return self.levels[getattr(self, "chosen", -1)]  # Older files lack it.

    def residuals(self) -> Array:
        """On its validation rows, in raw units."""
        return self._scaler.y_scale * self.level.residuals

    def get_mahalanobis_matrix(self) -> Array:
        return np.array(self._matrix)


@dataclass(frozen=True, eq=False)
class Climbers:
    """`MetricSVR`'s learner."""

    setup: Setup
    scaler: Scaler
    isotropic: Descent
    views: dict[str, ViewLearner]
    warps: Warps

    def fit_member(self, data: Training) -> Member:
        levels = climb(self.setup, self.isotropic, self.scaler.scaled(data))
        rows = replace(data, y=self.warps(data.y.reshape(len(data.y), -1)))
        limits = replace(
            self.setup.limits(data.deadline), max_iter=min(self.setup.max_iter, _VIEW_STEPS)
        )
        views = {
            name: learner.fit(rows, limits)
            for name, learner in self.views.items()
            if not data.deadline.passed
        }
        return Member(levels, self.scaler, views)
