"""Fitting the weights and widths of a sum of kernel shapes, and C, on a fixed metric."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy import optimize
from scipy.special import softmax

from metricopt._support.checks import Array
from metricopt._support.limits import row_blocks
from metricopt.geometry.kernels import Kernel, squared_euclidean
from metricopt.learning.block_loss import Block
from metricopt.learning.descent import LOG_C_RANGE, Limits

MIXTURE = Kernel(("rbf", "matern", "laplace"), (0.45, 0.45, 0.1), (1.0, 1.0, 1.0))


def minimise(
    evaluate: Callable[[Array], tuple[float, Array]],
    x: Array,
    bounds: Sequence[tuple[float | None, float | None]],
    limits: Limits,
    scale: float = 1.0,
) -> Array:
    """L-BFGS-B, until three steps gain at most ``limits.tol``. ``scale`` sets the first step."""
    values: list[float] = []

    def scaled(x: Array) -> tuple[float, Array]:
        value, gradient = evaluate(x)
        return scale * value, scale * gradient

    def watch(intermediate_result: optimize.OptimizeResult) -> None:
        values.append(intermediate_result.fun / scale)
        if limits.deadline.passed or len(values) > 3 and values[-4] - values[-1] <= limits.tol:
            raise StopIteration

    options = {"maxiter": limits.max_iter, "maxls": 6, "ftol": 0, "gtol": 1e-6}
    method = {"jac": True, "method": "L-BFGS-B", "options": options}
    return optimize.minimize(scaled, x, bounds=bounds, callback=watch, **method).x


def _criterion(x: Array, shapes: tuple[str, ...], block: Block, D: Array) -> tuple[float, Array]:
    """x holds log C, the shapes' log-widths, then their logits."""
    C, widths, weights = np.exp(x[0]), np.exp(x[1 : 1 + len(shapes)]), softmax(x[-len(shapes) :])
    K, strips = np.empty_like(D), []
    # Symmetry halves the work: each strip starts at the diagonal.
    for rows in row_blocks(len(D), len(D), 2**15):
        strip = D[rows, rows.start :]
        pieces = [
            Kernel((shape,), widths=(width,)).profile(strip, slopes=True)
            for shape, width in zip(shapes, widths, strict=True)
        ]
        K[rows, rows.start :] = sum(w * piece[0] for w, piece in zip(weights, pieces, strict=True))
        K[rows.stop :, rows] = K[rows, rows.stop :].T
        strips.append((rows, pieces))
    value, W, by_log_C, _ = block.criterion(K, block.y, C)
    by_weight, by_width = np.zeros((2, len(shapes)))
    for rows, pieces in strips:
        folded = W[rows, rows.start :].copy()
        folded[:, rows.stop - rows.start :] += W[rows.stop :, rows].T
        stretched = folded * D[rows, rows.start :]
        by_weight += [np.vdot(folded, values) for values, _ in pieces]
        by_width -= [np.vdot(stretched, slopes) for _, slopes in pieces]
    by_logit = weights * (by_weight - weights @ by_weight)
    return value, np.concatenate([[by_log_C], weights * by_width, by_logit])


def fit_kernel(
    blocks: list[Block], L: Array, start: Kernel, C: float, limits: Limits, *, learn_C: bool
) -> tuple[Kernel, float]:
    """The kernel of ``start``'s shapes, and the C, that score best on the blocks."""
    shapes, n = start.shapes, sum(len(block.y) for block in blocks)
    # Widths are fitted as multiples of the start's, so that the metric's own scale is no matter.
    unit = start.widths[0]
    L = L * unit**0.5
    distances = [squared_euclidean(block.X @ L.T, block.X @ L.T) for block in blocks]
    first = np.log([C, *np.divide(start.widths, unit), *start.weights])

    def evaluate(x: Array) -> tuple[float, Array]:
        move = x - first
        value, gradient = 0.02 * move @ move / n, 0.04 * move / n  # A faint pull keeps x finite.
        for block, D in zip(blocks, distances, strict=True):
            part, slopes = _criterion(x, shapes, block, D)
            value, gradient = value + len(D) / n * part, gradient + len(D) / n * slopes
        return value, gradient

    C_range = LOG_C_RANGE if learn_C else (first[0], first[0])
    bounds = [C_range, *[(-40, 20)] * len(shapes), *[(None, 20)] * len(shapes)]
    x = minimise(evaluate, first, bounds, limits)
    weights, widths = softmax(x[-len(shapes) :]).clip(1e-30), np.exp(x[1 : 1 + len(shapes)])
    fitted = Kernel(shapes, tuple(weights.tolist()), tuple((unit * widths).tolist()))
    return fitted, float(np.exp(x[0])) if learn_C else C
