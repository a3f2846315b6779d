"""Candidate directions for a metric made of rank-one bases."""

import numpy as np
from scipy import linalg
from sklearn.covariance import ledoit_wolf

from metricopt._support.checks import Array
from metricopt.geometry.scatter import discriminants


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


def local_discriminants(X: Array, codes: Array, count: int, rng: np.random.Generator) -> Array:
    """Fisher's directions among all rows, and then among each class's nearest to random rows.

    A neighbourhood has few rows for its features, so its scatter is shrunk towards its diagonal.
    """
    X, codes = X[codes >= 0], codes[codes >= 0]
    X = X / (spread := np.where(np.ptp(X, axis=0) > 0, X.std(axis=0), 1.0))
    classes = [X[codes == code] for code in np.unique(codes)]
    found = [_fisher(classes)]
    for turn in range(-(-count // len(found[0])) - 1):
        centre, size = X[rng.integers(len(X))], (10, 20, 50)[turn % 3]
        nearest = (np.argsort(((rows - centre) ** 2).sum(axis=1))[:size] for rows in classes)
        found.append(_fisher([rows[at] for rows, at in zip(classes, nearest, strict=True)]))
    return np.vstack(found)[:count] / spread


def _fisher(classes: list[Array]) -> Array:
    means = np.array([rows.mean(axis=0) for rows in classes])
    centred = np.vstack([rows - mean for rows, mean in zip(classes, means, strict=True)])
    within = ledoit_wolf(centred, assume_centered=True)[0] + 1e-6 * np.eye(means.shape[1])
    return discriminants(np.atleast_2d(np.cov(means.T)), within)[1][: len(classes) - 1]
