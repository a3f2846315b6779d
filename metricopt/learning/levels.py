"""A member of `MetricSVR`: metrics of growing freedom, each scored on rows that it never saw."""

from dataclasses import dataclass, replace

import numpy as np

from metricopt._support.checks import Array
from metricopt._support.parallel import Deadline
from metricopt.geometry.psd import factor
from metricopt.learning import selection
from metricopt.learning.algorithm import Setup
from metricopt.learning.bagging import Share
from metricopt.learning.block_loss import Block, BlockLoss
from metricopt.learning.closed_form import RidgeSystem
from metricopt.learning.descent import Descent, Loss
from metricopt.learning.quasi_newton import quasi_newton
from metricopt.learning.resampling import Split
from metricopt.solvers.policy import is_auto

PRUNING_ROUNDS = 3
WIDE = 64  # With more features than this, selection works forwards.
MIXED_FEATURES = 40  # With more than this, a full matrix has too many entries to learn.


@dataclass(frozen=True, eq=False)
class Level:
    """``selected`` says that it uses only the features which passed selection."""

    freedom: str
    selected: bool
    run: Descent
    residuals: Array


class _Ladder:
    """One member's rows, in scaled units."""

    def __init__(self, setup: Setup, share: Share) -> None:
        self.setup, self.share, self.limits = setup, share, setup.limits(share.deadline)
        self.closed = BlockLoss([Block.of(share.X, share.y, share.splits)], setup.kernel)
        self.loss: Loss = self.closed
        self.judge = selection.judge([(share.X, share.y, share.splits)], setup.kernel)
        if not is_auto(setup.svr_solver):  # A named solver solves every step's SVR.
            order = np.random.default_rng(share.seed).permutation(len(share.y))
            train, test = share.splits[-1] if share.splits else (order[::2], order[1::2])
            test = test if len(test) else train
            halves = share.X[train], share.y[train], share.X[test], share.y[test]
            self.loss = setup.validation_loss(*halves)

    def fit(self, start: Array, C: float, freedom: str, loss: Loss | None = None) -> Descent:
        options = {"learn_C": self.setup.learn_C}
        return quasi_newton(loss or self.loss, start, C, self.limits, freedom, **options)  # type: ignore[arg-type]

    def level(self, freedom: str, selected: bool, run: Descent) -> Level:
        share, kernel, L = self.share, self.setup.kernel, factor(run.A)
        E = share.X @ L.T
        beta, intercept = RidgeSystem(kernel(E), run.C).solve(share.y)
        residuals = share.y_val - kernel(share.X_val @ L.T, E) @ beta - intercept
        return Level(freedom, selected, run, residuals)

    def prune(self, run: Descent) -> tuple[Array, float]:
        price = selection.price(self.setup.start)
        L = selection.diagonal_factor(np.diag(run.A))
        kept, C = selection.prune(self.judge, L, run.C, price, self.share.deadline)
        return np.diag(run.A) * kept, C if self.setup.learn_C else run.C

    def shrink(self, run: Descent) -> tuple[Array, float]:
        """Backward selection: prune, let the others adapt, and repeat."""
        for _ in range(PRUNING_ROUNDS):
            weights, C = self.prune(run)
            if np.array_equal(weights, np.diag(run.A)):
                break
            run = self.fit(weights, C, "diagonal", self.judge)
        return np.diag(run.A), run.C

    def grow(self) -> tuple[Array, float]:
        """Forward selection: try the most promising features, prune, and repeat."""
        X, y, start = self.share.X, self.share.y, self.setup.start
        weights, C = np.zeros(len(start)), 10.0 if self.setup.learn_C else self.setup.C
        tried = start == 0
        for _ in range(6):
            L = selection.diagonal_factor(weights)
            residuals = RidgeSystem(self.setup.kernel(X @ L.T), C).leave_one_out(y)
            gradient = np.diag(self.judge._slope(L, C).gradient)
            new = selection.candidates(X, residuals, gradient, tried | (weights > 0), 10)
            trial = weights.copy()
            trial[new] = 0.1 * np.median(weights[weights > 0]) if weights.any() else 0.01
            run = self.fit(trial, C, "diagonal", self.judge)
            weights, C = self.prune(run)
            if not weights[new].any() or self.share.deadline.passed:
                break
        return weights, C

    def above(self, diagonal: Descent, selected: bool) -> list[Level]:
        """A diagonal level, and the full one that starts from it."""
        levels, weights = [self.level("diagonal", selected, diagonal)], np.diag(diagonal.A)
        if 1 < np.count_nonzero(weights) <= MIXED_FEATURES:
            return [*levels, self.level("full", selected, self.fit(weights, diagonal.C, "full"))]
        return [*levels, replace(levels[0], freedom="full")]


def pilot(
    setup: Setup, Z: Array, t: Array, splits: list[Split] | None, deadline: Deadline
) -> Setup:
    """The setup, starting from the best isotropic metric and C."""
    loss = BlockLoss([Block.of(Z, t, splits)], setup.kernel)
    run = quasi_newton(
        loss, setup.start, setup.C, setup.limits(deadline), "isotropic", learn_C=setup.learn_C
    )
    return setup.starting_at(np.diag(run.A), run.C)


def climb(setup: Setup, share: Share) -> list[Level]:
    """The same levels, in the same order, for every member."""
    ladder = _Ladder(setup, share)
    stepped = setup.descent != "lbfgs" or setup.shaped
    isotropic = ladder.fit(setup.start, setup.C, "isotropic", ladder.closed)
    diagonal = ladder.fit(
        np.diag(isotropic.A), isotropic.C, "diagonal", ladder.closed if stepped else None
    )
    if stepped:
        start = setup.starting_at(np.diag(diagonal.A), diagonal.C)
        final = ladder.level(
            "full", False, start.descend(ladder.loss, len(share.y), share.deadline)
        )
        # The other levels ignore the user's terms, so with those they are no candidates.
        others = [] if setup.shaped else [("isotropic", isotropic), ("diagonal", diagonal)]
        return [*(ladder.level(name, False, each) for name, each in others), final]
    if np.count_nonzero(setup.start) > WIDE:
        weights, C = ladder.grow()
    else:
        weights, C = ladder.shrink(diagonal)
    every = ladder.above(diagonal, False)
    if np.count_nonzero(weights) == np.count_nonzero(setup.start):
        chosen = [replace(level, selected=True) for level in every]
    else:
        chosen = ladder.above(ladder.fit(weights, C, "diagonal"), True)
    return [ladder.level("isotropic", False, isotropic), *every, *chosen]
