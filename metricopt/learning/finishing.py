"""The last steps of `MetricSVR`, on more rows than a member sees: features, scales and kernel."""

from dataclasses import replace

import numpy as np

from metricopt._support.checks import Array
from metricopt._support.parallel import Deadline
from metricopt.geometry.kernels import Kernel
from metricopt.geometry.psd import factor
from metricopt.learning import selection
from metricopt.learning.algorithm import Setup
from metricopt.learning.blending import Blend
from metricopt.learning.block_loss import Block, BlockLoss
from metricopt.learning.descent import Limits
from metricopt.learning.kernel_fit import fit_kernel
from metricopt.learning.levels import MIXED_FEATURES, WIDE
from metricopt.learning.quasi_newton import quasi_newton
from metricopt.learning.resampling import Split
from metricopt.learning.search import best_C

POOL_ROWS = 20_000  # The most rows that neighbourhoods are cut from.
ONE_BLOCK_ROWS = 1000
BLOCK_ROWS, MAX_BLOCKS = 160, 64  # Many small cells cover the data better than a few large ones.
MIXTURE = Kernel(("rbf", "matern", "laplace"), (0.45, 0.45, 0.1), (1.0, 1.0, 1.0))


def neighbourhoods(E: Array, rng: np.random.Generator) -> list[Array]:
    """Cells of nearby rows, from median cuts across the widest direction.

    A random sample is sparser than the data, and would favour too smooth a kernel.
    """
    cells = [np.arange(len(E))]
    while len(cells[0]) > BLOCK_ROWS:
        halves = []
        for rows in cells:
            centred = E[rows] - E[rows].mean(axis=0)
            widest = np.linalg.eigh(centred.T @ centred)[1][:, -1]
            widest *= np.sign(widest[np.abs(widest).argmax()])
            keys = (centred @ widest).astype(np.float32)  # So that rounding cannot break ties.
            halves += np.array_split(rows[np.argsort(keys, kind="stable")], 2)
        cells = halves
    stride = max(1, len(cells) // MAX_BLOCKS)
    return [cells[start + rng.integers(stride)] for start in range(0, len(cells), stride)]


def _root(A: Array) -> Array:
    """The factor with a row for each feature in use that stays closest to those features."""
    used = np.diag(A) > 0
    s = np.sqrt(np.diag(A)[used])
    values, vectors = np.linalg.eigh(A[np.ix_(used, used)] / np.outer(s, s))
    L = np.zeros((len(s), len(A)))
    L[:, used] = (vectors * np.sqrt(values.clip(0))) @ vectors.T * s
    return L


def finish(
    Z: Array,
    t: Array,
    splits: list[Split] | None,
    blend: Blend,
    setup: Setup,
    start: Kernel,
    deadline: Deadline,
    rng: np.random.Generator,
) -> tuple[Array, Kernel, float]:
    """The metric, kernel and C, all in scaled units."""
    A, C = blend.A, blend.C
    if deadline.passed or not A.any():
        return A, setup.kernel, C
    local = len(t) > ONE_BLOCK_ROWS
    if local and blend.selected and len(A) <= WIDE:
        # An effect too faint for a member's rows may be plain on these.
        A = A + 0.1 * np.trace(A) * np.diag(blend.dropped)
    L = _root(A)
    cells = neighbourhoods(Z @ L.T, rng) if local else [np.arange(len(t))]
    blocks = [Block.of(Z[rows], t[rows], splits) for rows in cells]
    if blend.freedom != "isotropic" and not setup.shaped:
        loss, prices = BlockLoss(blocks, setup.kernel), np.ones(len(A))
        if blend.selected:  # What only some members chose was often chosen for its luck.
            loss = selection.judge([(Z[rows], t[rows], splits) for rows in cells], setup.kernel)
            prices = 2 * selection.price(setup.start) * ~blend.unanimous
        kept = selection.prune(loss, L, C, prices, deadline)[0]
        A = A * np.outer(kept, kept)
        L = _root(A)
    limits = Limits(25, 0.3 / sum(map(len, cells)), deadline)
    if local and setup.descent == "lbfgs":
        # With more rows, fine detail along some directions becomes worth resolving.
        embedded = [replace(block, X=block.X @ L.T) for block in blocks]
        freedom = "full" if 1 < len(L) <= MIXED_FEATURES else "diagonal"
        run = quasi_newton(
            BlockLoss(embedded, start), np.ones(len(L)), C, limits, freedom, learn_C=setup.learn_C
        )
        L, C = factor(run.A) @ L, run.C
        A = L.T @ L
    kernel, C = fit_kernel(blocks, L, start, C, limits, learn_C=setup.learn_C)
    if setup.learn_C and not local and not splits and not deadline.passed:
        # The robust criterion may interpolate an outlier, which ruins its neighbours' predictions.
        smoother = (C * np.logspace(-4, 0, 9)).tolist()
        C = best_C(kernel(blocks[0].X @ L.T), blocks[0].y, smoother, None)[0]
    return A, kernel, C
