"""A base kernel's eigenvectors, extended to new rows by the Nystrom formula."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.spatial.distance import pdist
from sklearn.metrics import pairwise_kernels

from metricopt._support.checks import Array
from metricopt._support.limits import row_blocks
from metricopt.errors import InputError
from metricopt.geometry.kernels import SHAPES, Kernel
from metricopt.geometry.psd import psd_matrix
from metricopt.geometry.spectrum import leading_eigenpairs


def saved_kernel(setting: Any) -> Any:
    """The kernel function of a loaded model, which the user must have set again."""
    if not callable(setting):
        raise InputError("A kernel function is not saved. Restore it with set_params(kernel=...).")
    return setting


@dataclass(frozen=True)
class BaseKernel:
    """One of our shapes, one of scikit-learn's kernels by name, or a function of two arrays."""

    kind: Any
    gamma: float

    @classmethod
    def fit(cls, kind: Any, gamma: float | None, rows: Array) -> "BaseKernel":
        if gamma is None:
            squared = pdist(rows[:: -(-len(rows) // 2000)], "sqeuclidean")
            gamma = 0.3 / float(np.median(squared[squared > 0])) if squared.any() else 1.0
        return cls(kind, gamma)

    def __call__(self, X: Array, Z: Array) -> Array:
        if callable(self.kind):
            return np.asarray(self.kind(X, Z), dtype=float)
        if self.kind in SHAPES:
            return Kernel((self.kind,), widths=(self.gamma,))(X, Z)
        return pairwise_kernels(X, Z, self.kind, filter_params=True, gamma=self.gamma)

    def restored(self, setting: Any) -> "BaseKernel":
        """With the function that a file could not hold, if it was one."""
        whole = isinstance(self.kind, str) or callable(self.kind)
        return self if whole else replace(self, kind=saved_kernel(setting))


@dataclass(frozen=True, eq=False)
class BaseKernelSum:
    kernels: tuple[BaseKernel, ...]
    weights: tuple[float, ...]

    def __call__(self, X: Array, Z: Array) -> Array:
        parts = zip(self.weights, self.kernels, strict=True)
        return np.asarray(sum(weight * kernel(X, Z) for weight, kernel in parts if weight))

    def restored(self, setting: Any) -> "BaseKernelSum":
        matching = isinstance(setting, list | tuple) and len(setting) == len(self.kernels)
        parts = zip(self.kernels, setting if matching else [None] * len(self.kernels), strict=True)
        return replace(self, kernels=tuple(kernel.restored(own) for kernel, own in parts))


@dataclass(frozen=True, eq=False)
class Eigenbasis:
    """``vectors(X)`` is kernel(X, rows) @ projection - shift: the eigenvectors, on ``rows``."""

    kernel: BaseKernel | BaseKernelSum
    rows: Array
    values: Array
    projection: Array
    shift: Array

    @classmethod
    def fit(
        cls, kernel: BaseKernel | BaseKernelSum, rows: Array, count: int | None, center: bool
    ) -> "Eigenbasis":
        K = psd_matrix(kernel(rows, rows), "kernel", len(rows))
        means = K.mean(axis=0) * bool(center)
        values, vectors = leading_eigenpairs(K - means - means[:, None] + means.mean(), count)
        real = values > 1e-13 * np.trace(K)  # Centring leaves rounding error of the original size.
        values, projection = values[real], vectors[:, real] / values[real]
        projection -= projection.mean(axis=0) * bool(center)
        return cls(kernel, rows, values, projection, means @ projection)

    def vectors(self, X: Array) -> Array:
        blocks = row_blocks(len(X), len(self.rows))
        return (
            np.vstack([self.kernel(X[b], self.rows) @ self.projection for b in blocks]) - self.shift
        )

    def mixed(self, mixing: Array) -> "Eigenbasis":
        """The basis whose vectors are these times ``mixing``."""
        return replace(self, projection=self.projection @ mixing, shift=self.shift @ mixing)
