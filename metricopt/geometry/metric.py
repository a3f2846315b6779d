"""The Mahalanobis metric."""

from functools import cached_property
from typing import Any

import numpy as np

from metricopt._support import checks
from metricopt._support.checks import Array
from metricopt.errors import InputError
from metricopt.geometry.psd import factor, psd_matrix


class Metric:
    """The distance sqrt((x - z)' A (x - z)).

    Parameters
    ----------
    A : array of shape (n_features, n_features)
        Symmetric and positive semidefinite. It may be singular.

    Examples
    --------
    >>> import metricopt as mo
    >>> metric = mo.Metric([[9, 0], [0, 16]])
    >>> print(round(metric.distance([0, 0], [1, 1]), 3))
    5.0
    """

    def __init__(self, A: Any) -> None:
        self._A = psd_matrix(A.A if isinstance(A, Metric) else A, "metric")

    @property
    def A(self) -> Array:
        return checks.frozen(self._A)

    @property
    def n_features(self) -> int:
        return len(self._A)

    @cached_property
    def components(self) -> Array:
        """L of shape (n_features, n_features), with A = L'L."""
        return checks.frozen(factor(self._A))

    def transform(self, X: Any) -> Array:
        """Map rows to the space in which this metric is Euclidean."""
        return checks.array(X, "X", (None, self.n_features)) @ self.components.T

    def distance(self, x: Any, z: Any, squared: bool = False) -> Any:
        """The distance between two points, matching rows of two arrays, or one point and many.

        Examples
        --------
        >>> import metricopt as mo
        >>> mo.Metric([[4, 0], [0, 1]]).distance([0, 0], [[1, 0], [0, 3]], squared=True).tolist()
        [4.0, 9.0]
        """
        first, second = (
            checks.array(each, name, (None,) * (np.ndim(each) > 1) + (self.n_features,))
            for each, name in ((x, "x"), (z, "z"))
        )
        if first.size != second.size and self.n_features not in (first.size, second.size):
            raise InputError(f"x has {len(first)} rows and z has {len(second)}. Match them.")
        distances = np.linalg.norm((first - second) @ self.components.T, axis=-1)
        return distances**2 if checks.flag(squared, "squared") else distances

    def __repr__(self) -> str:
        return f"Metric(n_features={self.n_features}, trace={np.trace(self._A):.4g})"


def principal_components(A: Array, covariance: Array) -> Array:
    """L with A = L'L whose rows are in order of the variance that they give the data."""
    L = factor(A)
    used, rank = L[L.any(axis=1)], np.count_nonzero(L.any(axis=1))
    L = np.zeros_like(L)
    L[:rank] = np.linalg.eigh(used @ covariance @ used.T)[1].T[::-1] @ used
    loadings = L * np.sqrt(np.diag(covariance))
    leading = loadings[np.arange(len(L)), np.abs(loadings).argmax(axis=1)]
    return L * np.where(leading < 0, -1.0, 1.0)[:, None]
