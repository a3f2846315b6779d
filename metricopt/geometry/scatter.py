"""Scatter matrices of differences between rows, and their geometric means."""

import numpy as np
from scipy import linalg

from metricopt._support.checks import Array
from metricopt.geometry.psd import symmetric_part


def fill_null(scatter: Array, X: Array, count: float) -> Array:
    """Add variance to a scatter of ``count`` differences in the directions where it has none.

    That is a millionth of a feature's variance; or all of it where no row of X varies either, so
    that such a direction does not dominate distances to new rows.
    """
    s = np.where(np.ptp(X, axis=0) > 0, X.std(axis=0), 1.0)
    values, vectors = np.linalg.eigh(scatter / np.outer(s, s) / count)
    null = vectors[:, values <= 1e-11 * max(values[-1], 1)]
    spread = ((X - X[0]) / s - ((X - X[0]) / s).mean(axis=0)) @ null
    variances, rotation = np.linalg.eigh(spread.T @ spread / len(X))
    null = null @ rotation * s[:, None]
    return scatter + count * (null * np.where(variances > 1e-9, 1e-6, 1.0)) @ null.T


def discriminants(between: Array, within: Array) -> tuple[Array, Array]:
    """Ratios of the two scatters, largest first, and their directions: rows with v'Wv = 1."""
    s = np.sqrt(np.diag(within))
    values, vectors = linalg.eigh(between / np.outer(s, s), within / np.outer(s, s))
    return np.maximum(values[::-1], 0), vectors.T[::-1] / s


def from_inverse_towards(S: Array, D: Array, t: float) -> Array:
    """The point at t on the geodesic from the inverse of S (0) to D (1). Both are definite."""
    s = np.sqrt(np.diag(S))
    root = np.linalg.cholesky(S / np.outer(s, s)) * s[:, None]
    other = np.linalg.cholesky(D / np.outer(s, s)) * s[:, None]
    # The singular values of the factors' product keep twice the digits of S D's eigenvalues.
    vectors, values, _ = linalg.svd(root.T @ other, lapack_driver="gesvd")
    half = linalg.solve_triangular(root.T, vectors * values**t)
    return symmetric_part(half @ half.T)
