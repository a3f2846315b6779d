"""The eigenvectors of a kernel matrix."""

import numpy as np
from scipy import linalg

from metricopt._support.checks import Array

_NULL = 1e-10


def leading_eigenpairs(K: Array, count: int | None = None) -> tuple[Array, Array]:
    """At most ``count`` eigenvalues, largest first, and their vectors as columns.

    Numerically null eigenvectors are dropped: they are arbitrary, and do not extend to new rows.
    """
    n = len(K)
    subset = None if count is None or count > n // 4 else (n - count, n - 1)
    values, vectors = linalg.eigh(K, subset_by_index=subset)
    keep = np.flatnonzero(values > _NULL * max(values[-1], 0))[::-1][:count]
    vectors = vectors[:, keep]
    signs = np.sign(vectors[np.abs(vectors).argmax(axis=0), np.arange(len(keep))])
    return values[keep], vectors * signs
