"""Many squared distances as one CVXPY expression."""

from typing import Any

import cvxpy as cp
import numpy as np

from metricopt._support import checks
from metricopt._support.checks import Array
from metricopt._support.limits import require_memory
from metricopt.errors import InputError
from metricopt.geometry.linear_map import LinearMap

BYTES_PER_COEFFICIENT = 150  # CVXPY's compilation and the solver's factor hold many copies.


def squared_distances(A: Any, X: Any, pairs: Any) -> Any:
    """(x_i - x_j)' A (x_i - x_j) for each pair, in the form that compiles fastest.

    Parameters
    ----------
    A : CVXPY expression or array of shape (n_features, n_features), symmetric
    X : array of shape (n_samples, n_features)
    pairs : array of shape (n_pairs, 2), such as ``pairs.similar``

    Returns
    -------
    CVXPY expression, or array if ``A`` is one, of shape (n_pairs,)
    """
    if hasattr(pairs, "n_samples"):
        raise InputError("pairs must be index pairs; pass pairs.similar or pairs.dissimilar.")
    symbolic = isinstance(A, cp.Expression)
    A = A if symbolic else checks.array(A, "A", (None, None))
    X = checks.array(X, "X", (None, A.shape[0]))
    distances = LinearMap.quadratic(differences(X, checks.indices(pairs, "pairs", len(X), 2)))
    return linear_expression(distances, A) if symbolic else distances(A)


def differences(X: Array, pairs: Array) -> Array:
    return X[pairs[:, 0]] - X[pairs[:, 1]]


def linear_expression(linear_map: LinearMap, A: Any) -> Any:
    """One dense matrix times the upper triangle of A."""
    i, j = np.triu_indices(A.shape[0])
    require_memory(
        float(BYTES_PER_COEFFICIENT) * len(linear_map) * len(i),
        f"A CVXPY model of {len(linear_map):,} distances on {A.shape[0]} features",
        'Sample fewer (n_pairs), reduce the features, or use solver="SCREENING" for hinge losses.',
    )
    return linear_map.features(i, j) @ A[i, j]
