"""Candidate directions for a metric made of rank-one bases."""

import numpy as np
from scipy import linalg

from metricopt._support.checks import Array


def triplet_directions(near: Array, far: Array, count: int, rng: np.random.Generator) -> Array:
    """For small random batches of triplets, the directions that best stretch far against near.

    Half the batches are the triplets of one neighbourhood in the list, which gives local
    directions. The axes are always included.
    """
    d = near.shape[1]
    pooled = near.T @ near / len(near)
    variances = np.diag(pooled + far.T @ far / len(far))
    ridge = 0.1 * pooled + np.diag(1e-3 * np.where(variances > 0, variances, 1))
    found, size = [np.eye(d)], min(len(near), 20 * d)
    each = max(2, d // 8 - 4)  # A batch costs d^3, so with many features it yields more.
    for batch in range(-(-(count - d) // each)):
        start = rng.integers(len(near) - size + 1)
        rows = (
            np.arange(start, start + size)
            if batch % 2
            else rng.integers(len(near), size=size // 4 + 1)
        )
        within, between = (V.T @ V / len(rows) for V in (near[rows], far[rows]))
        found.append(linalg.eigh(between, within + ridge)[1].T[-each:])
    return np.vstack(found)[: max(count, d)]
