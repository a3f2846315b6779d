"""Choosing C and the kernel's width on held-out error."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np

from metricopt._support import checks
from metricopt._support.checks import Array
from metricopt.geometry.kernels import Kernel
from metricopt.learning.resampling import Split
from metricopt.solvers.policy import is_auto

PAPER_GRID = tuple(10.0**power for power in range(-3, 4))
FINE_GRID = tuple(np.logspace(-2, 6, 17))
SEARCH_ROWS = 1000


def candidates(setting: Any, name: str, automatic: Sequence[float]) -> tuple[float, ...]:
    """From "auto", a number, or a list of numbers."""
    if is_auto(setting):
        return tuple(automatic)
    values = setting if np.ndim(setting) == 1 and len(setting) else [setting]
    return tuple(sorted(checks.number(value, name) for value in values))


def held_out_errors(
    K: Array,
    y: Array,
    grid: Sequence[float],
    splits: list[Split] | None,
    weights: Array | None = None,
) -> Array:
    """The mean squared error at each C (epsilon = 0): on ``splits``, or leaving one out.

    One eigendecomposition serves the whole grid, and every split that trains on all other rows.
    """
    root = np.ones(len(y)) if weights is None else np.sqrt(weights)
    total, every = np.zeros(len(grid)), np.arange(len(y))
    folds = all(np.array_equal(np.sort(np.concatenate(split)), every) for split in splits or [])
    for train, test in [(every, None)] if folds else splits or []:
        w = root[train]
        values, vectors = np.linalg.eigh(K[np.ix_(train, train)] * np.outer(w, w))
        inverse = 1 / (values.clip(0)[:, None] + 1 / np.asarray(grid))
        ones, targets = (vectors @ (inverse * (v @ vectors)[:, None]) for v in (w, w * y[train]))
        intercept = (w @ targets) / (w @ ones)
        beta, ones = targets - ones * intercept, ones / np.sqrt(w @ ones)
        if test is not None:
            errors = K[np.ix_(test, train)] @ (w[:, None] * beta) + intercept - y[test, None]
            total += root[test] ** 2 @ errors**2
        elif not splits:
            diagonal = vectors**2 @ inverse - ones**2
            total += ((beta / np.maximum(diagonal, 1e-300)) ** 2).sum(axis=0)
        else:
            for (_, fold), k in product(splits, range(len(grid))):
                half = vectors[fold] * np.sqrt(inverse[:, k])
                corner = half @ half.T - np.outer(ones[fold, k], ones[fold, k])
                total[k] += (np.linalg.solve(corner, beta[fold, k]) ** 2).sum()
    return total / (sum(len(test) for _, test in splits) if splits else len(y))


def best_C(
    K: Array,
    y: Array,
    grid: Sequence[float],
    splits: list[Split] | None,
    weights: Array | None = None,
) -> tuple[float, float]:
    """The smallest C of least error, and that error."""
    errors = held_out_errors(K, y, grid, splits, weights) if len(y) > 1 else np.zeros(len(grid))
    best = int(np.argmax(errors <= errors.min() * (1 + 1e-9)))
    return float(grid[best]), float(errors[best])


def best_width(
    E: Array,
    y: Array,
    kernel: Kernel,
    grid: Sequence[float],
    splits: list[Split] | None,
    weights: Array | None = None,
    *,
    widths: Sequence[float] = (),
) -> tuple[float, float]:
    """The factor on the squared distances between rows of E, and the C, of least error.

    Without ``widths`` it searches from 0.001 to 10, and refines the best twice.
    """

    def trial(width: float) -> tuple[float, float, float]:
        C, error = best_C(kernel(E * width**0.5), y, grid, splits, weights)
        return error, width, C

    if len(widths) == len(grid) == 1:
        return widths[0], grid[0]
    best = min(map(trial, widths or (0.001, 0.01, 0.1, 1.0, 10.0)))
    for step in () if widths else (10**0.5, 10**0.25):
        best = min(best, trial(best[1] / step), trial(best[1] * step))
    return best[1:]
