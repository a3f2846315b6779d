"""The rows on which the last stages of `MetricSVR` work: more than a member sees."""

import numpy as np

from metricopt._support.checks import Array
from metricopt.learning.training import Training

POOL_ROWS = 20_000  # The most rows that cells are cut from.
FEW_ROWS = 1000  # Up to here all rows are used, in cells of at most half this size.
CELL_ROWS, MAX_CELLS = 160, 64  # Many small cells cover the data better than a few large ones.


def pool(data: Training) -> Training:
    """Cells would cut across the user's splits, so with those there is only one."""
    return data.sample(FEW_ROWS if data.splits else POOL_ROWS)


def cells(data: Training, L: Array) -> list[Training]:
    """All the rows if they are few, or else cells of nearby ones, cut at medians.

    A random sample is sparser than the data, and would favour too smooth a kernel.
    """
    size = FEW_ROWS // 2 if len(data.X) <= FEW_ROWS else CELL_ROWS
    if len(data.X) <= size or data.splits:
        return [data]
    E, found, rng = data.X @ L.T, [np.arange(len(data.X))], data.rng(6)
    while len(found[0]) > size:
        halves = []
        for rows in found:
            centred = E[rows] - E[rows].mean(axis=0)
            widest = np.linalg.eigh(centred.T @ centred)[1][:, -1]
            widest *= np.sign(widest[np.abs(widest).argmax()])
            keys = (centred @ widest).astype(np.float32)  # So that rounding cannot break ties.
            halves += np.array_split(rows[np.argsort(keys, kind="stable")], 2)
        found = halves
    stride = max(1, len(found) // MAX_CELLS)
    return [data.subset(found[at + rng.integers(stride)]) for at in range(0, len(found), stride)]


def root(A: Array) -> Array:
    """The factor with a row for each feature in use that stays closest to those features."""
    used = np.diag(A) > 0
    s = np.sqrt(np.diag(A)[used])
    values, vectors = np.linalg.eigh(A[np.ix_(used, used)] / np.outer(s, s))
    L = np.zeros((len(s), len(A)))
    L[:, used] = (vectors * np.sqrt(values.clip(0))) @ vectors.T * s
    return L
