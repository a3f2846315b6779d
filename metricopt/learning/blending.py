"""From the members' levels to one metric."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from metricopt._support.checks import Array
from metricopt._support.parallel import one_blas_thread
from metricopt.learning import selection
from metricopt.learning.algorithm import Setup
from metricopt.learning.block_loss import Block, BlockLoss
from metricopt.learning.cells import ONE_CELL_ROWS, cells, pool, root
from metricopt.learning.levels import WIDE, Level, Member
from metricopt.learning.orchestrator import Aggregate
from metricopt.learning.scaling import Scaler
from metricopt.learning.training import Training

PARSIMONY = 0.5  # The standard errors by which fewer features may lose and still be chosen.
SHARPNESS = 20.0  # A level with 5% more error gets about 1/e of the weight.


@dataclass(frozen=True, eq=False)
class Blend:
    """``weights`` has an entry for each level, and ``errors`` their held-out squared errors.

    ``dropped`` is the share of the trace that each removed feature had before selection.
    """

    A: Array
    C: float
    freedom: str
    selected: bool
    unanimous: Array
    dropped: Array
    weights: Array
    errors: Array


def _standard_error(differences: Array) -> float:
    return float(differences.std() / np.sqrt(len(differences))) + 1e-12


def blend(members: list[list[Level]], *, rescale: bool) -> Blend:
    """Average the members, and the levels by how surely held-out error favours each.

    Levels with and without the dropped features are never mixed, so zeros stay exact; a near tie
    goes to the fewer features. ``rescale`` first gives every matrix the same trace, since the
    loss is nearly flat along a joint change of scale and C.
    """
    by_level = list(zip(*members, strict=True))
    squares = (
        np.array([np.concatenate([each.residuals for each in level]) for level in by_level]) ** 2
    )
    errors, sparse = squares.mean(axis=1), np.array([level.selected for level in members[0]])
    best = int(np.argmin(np.where(sparse, np.inf, errors)))
    if sparse.any():
        rival = int(np.argmin(np.where(sparse, errors, np.inf)))
        margin = PARSIMONY * _standard_error(squares[rival] - squares[best])
        best = rival if errors[rival] <= errors[best] + margin else best
    behind = (errors - errors[best]) / [_standard_error(row - squares[best]) for row in squares]
    weights = softmax(
        np.where(
            sparse == sparse[best],
            -(behind**2) / 2 - SHARPNESS * np.log(errors + 1e-100),
            -np.inf,
        )
    )

    shares = np.tile(weights, len(members)) / len(members)
    runs = [level.run for member in members for level in member]
    traces = np.array([np.trace(run.A) or 1.0 for run in runs])
    factors = np.exp(shares @ np.log(traces)) / traces if rescale else 1.0
    A = np.tensordot(shares * factors, np.array([run.A for run in runs]), 1)
    C = float(np.exp(shares @ np.log([run.C for run in runs])))
    unanimous = np.all([np.diag(level.run.A) > 0 for level in by_level[best]], axis=0)
    unselected = (level.run.A for member in members for level in member[1:] if not level.selected)
    dense = sum((np.diag(each) / (np.trace(each) or 1.0) for each in unselected), np.zeros(len(A)))
    return Blend(
        A,
        C,
        members[0][int(np.argmax(weights))].freedom,
        bool(sparse[best]),
        unanimous,
        dense / (dense.sum() or 1.0) * (np.diag(A) == 0),
        weights,
        errors,
    )


@dataclass(frozen=True, eq=False)
class Blending:
    """`MetricSVR`'s aggregator: blends the levels, then checks the features on more rows."""

    setup: Setup
    scaler: Scaler

    def aggregate(self, members: Sequence[Member], weights: Array, data: Training) -> Aggregate:
        found = blend([member.levels for member in members], rescale=not self.setup.shaped)
        for member in members:
            member.choose(int(np.argmax(found.weights)))
        A, free = found.A, found.freedom != "isotropic" and not self.setup.shaped
        if free and A.any() and not data.deadline.passed:
            with one_blas_thread():
                A = self._checked(found, self.scaler.scaled(pool(data)))
        return Aggregate(self.scaler.to_raw(A), found.C)

    def _checked(self, found: Blend, data: Training) -> Array:
        A, kernel = found.A, self.setup.kernel
        if len(data.y) > ONE_CELL_ROWS and found.selected and len(A) <= WIDE:
            # An effect too faint for a member's rows may be plain on these.
            A = A + 0.1 * np.trace(A) * np.diag(found.dropped)
        L = root(A)
        if found.selected:  # What only some members chose was often chosen for its luck.
            loss = selection.judge(cells(data, L), kernel)
            prices = 2 * selection.price(self.setup.start) * ~found.unanimous
        else:
            loss, prices = BlockLoss([*map(Block.of, cells(data, L))], kernel), np.ones(len(A))
        kept = selection.prune(loss, L, found.C, prices, data.deadline)[0]
        return A * np.outer(kept, kept)
