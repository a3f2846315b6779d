"""The scatters of local Fisher discriminant analysis."""

import numpy as np

from metricopt._support.checks import Array
from metricopt._support.limits import row_blocks
from metricopt.geometry.kernels import scatter, squared_euclidean


def local_scatters(X: Array, codes: Array, n_neighbors: int) -> tuple[Array, Array]:
    """Between and within classes, over the number of rows.

    Each is half the sum of w (x_i - x_j)(x_i - x_j)' over i and j. In a class of m rows out of n,
    with affinity a, w is a (1/n - 1/m) and a / m. Across classes it is 1/n and zero.
    """
    n, X = len(X), X - X.mean(axis=0)
    between, within = X.T @ X, np.zeros((X.shape[1], X.shape[1]))
    for code in np.unique(codes):
        rows = X[codes == code]
        m, rows = len(rows), rows - rows.mean(axis=0)
        local = _affinity_scatter(rows, min(n_neighbors, m - 1))
        between += local * (1 / n - 1 / m) - rows.T @ rows * (m / n)
        within += local / m
    return between / n, within / n


def _affinity_scatter(X: Array, k: int) -> Array:
    """With a = exp(-|x_i - x_j|^2 / (s_i s_j)), where s is the distance to the kth neighbour."""
    blocks, ones = list(row_blocks(len(X), len(X))), np.ones(len(X))
    reach = np.sqrt(
        np.concatenate([np.partition(squared_euclidean(X[at], X), k)[:, k] for at in blocks])
    )
    total = np.zeros((X.shape[1], X.shape[1]))
    for at in blocks:
        widths = np.outer(reach[at], reach)
        ratios = np.full_like(widths, np.inf)  # A row with k copies has no affinity to others.
        np.divide(squared_euclidean(X[at], X), widths, out=ratios, where=widths > 0)
        total += scatter(X[at], X, np.exp(-ratios), ones[at], ones)
    return total / 2
