"""Held-out residuals of the final SVR, and the intervals that they give."""

import numpy as np

from metricopt._support import checks
from metricopt._support.checks import Array
from metricopt.geometry.kernels import Kernel
from metricopt.learning.closed_form import RidgeSystem, split_residuals
from metricopt.learning.resampling import Split

CALIBRATION_ROWS = 2000


def held_out_residuals(
    E: Array,
    y: Array,
    kernel: Kernel,
    C: float,
    splits: list[Split] | None,
    rng: np.random.Generator,
) -> Array:
    """On the user's splits, or else leaving out each of up to 2,000 rows in turn."""
    if splits:
        return split_residuals(kernel(E), y, C, splits)
    order = rng.permutation(len(y))
    return RidgeSystem(kernel(E[order]), C).leave_one_out(y[order], min(len(y), CALIBRATION_ROWS))


def half_width(residuals: Array, coverage: float) -> float:
    """The conformal quantile of |residuals|, or the largest if there are too few for it."""
    coverage = checks.number(coverage, "coverage", below=1)
    rank = int(np.ceil((len(residuals) + 1) * coverage))
    return float(np.sort(np.abs(residuals))[min(rank, len(residuals)) - 1])
