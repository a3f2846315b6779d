"""Symmetric and positive semidefinite matrices, whatever the units of their rows."""

from typing import Any

import numpy as np
from scipy import linalg

from metricopt._support import checks
from metricopt._support.checks import Array
from metricopt._support.limits import row_blocks
from metricopt.errors import InputError

NULL = 1e-12  # Eigenvalues below this share of the largest are rounding error.


def symmetric_part(M: Array) -> Array:
    return (M + M.T) / 2


def project_psd(M: Array) -> Array:
    """The nearest PSD matrix to a symmetric one, in the Frobenius norm."""
    if np.isfinite(M).all() and not linalg.lapack.dpotrf(M, lower=True, clean=False)[1]:
        return M  # Cholesky says so in a twentieth of the time.
    values, vectors = np.linalg.eigh(M)
    if values[0] >= 0:
        return M
    return symmetric_part((vectors * np.maximum(values, 0)) @ vectors.T)


def balanced_eigh(M: Array) -> tuple[Array, Array, Array]:
    """``values, vectors, s`` with M = diag(s) vectors diag(values) vectors' diag(s).

    Balancing the diagonal first keeps a feature near 1 accurate beside one near 100,000.
    """
    s = np.sqrt(np.abs(np.diag(M)))
    s = np.where(s > 0, s, s.max() or 1.0)
    # A feature that meets no other is its own eigenvector, which spares a wide metric the work.
    coupled = np.flatnonzero(np.count_nonzero(M, axis=0) > (np.diag(M) != 0))
    if len(coupled) == len(M):
        return *np.linalg.eigh(M / np.outer(s, s)), s
    values, vectors, block = np.diag(M) / s**2, np.eye(len(M)), np.ix_(coupled, coupled)
    values[coupled], vectors[block] = np.linalg.eigh(M[block] / np.outer(s[coupled], s[coupled]))
    order = np.argsort(values, kind="stable")
    values, vectors = values[order], vectors[:, order]
    return values, vectors, s


def factor(A: Array) -> Array:
    """A square L with L'L = A, its largest balanced direction first."""
    values, vectors, s = balanced_eigh(A)
    L = (vectors * np.sqrt(np.maximum(values, 0))).T[::-1] * s
    return L * (np.diag(A) > 0)


def log_det(A: Array) -> float:
    """Minus infinity unless A is positive definite."""
    values, _, s = balanced_eigh(A)
    return float(np.log(values).sum() + 2 * np.log(s).sum()) if values[0] > 0 else -np.inf


def log_det_and_inverse(A: Array) -> tuple[float, Array]:
    """Minus infinity and zeros, unless A is positive definite."""
    root, failed = linalg.lapack.dpotrf(A, lower=True)
    if failed or not np.isfinite(root).all():
        return -np.inf, np.zeros_like(A)
    half = linalg.lapack.dtrtri(root, lower=True)[0]
    return 2 * float(np.log(np.diag(root)).sum()), half.T @ half


def square_matrix(values: Any, name: str, size: int | None = None, copy: bool = True) -> Array:
    M = checks.array(values, name, (size, size), copy=copy)
    if M.shape[0] != M.shape[1]:
        raise InputError(f"{name} has shape {M.shape}; pass a square matrix.")
    return M


def symmetric_matrix(values: Any, name: str, size: int | None = None) -> Array:
    M = square_matrix(values, name, size, copy=False)
    largest = max(M.max(), -M.min())
    result = np.empty_like(M, order="C")
    for rows in row_blocks(len(M), len(M), 2**17):
        mirror = M[:, rows].T.copy()
        np.add(M[rows], mirror, out=result[rows])
        if np.abs(M[rows] - mirror).max() > 1e-6 * largest:
            raise InputError(f"{name} is not symmetric (asymmetric). Pass ({name} + {name}.T) / 2.")
    result /= 2
    return checks.frozen(result)


def psd_matrix(values: Any, name: str, size: int | None = None) -> Array:
    """A symmetric matrix that is PSD up to single-precision rounding."""
    M = symmetric_matrix(values, name, size)
    if not _is_definite_after(M, 1e-6):
        raise _indefinite(M, name)
    return M


def psd_deficit(M: Array, name: str) -> float:
    """What the diagonal of a matrix that `psd_matrix` accepts lacks, beyond double rounding."""
    if _is_definite_after(M, 1e-14):
        return 0.0
    if not _is_definite_after(M, 1e-6):
        raise _indefinite(M, name)
    return max(0.0, -_lowest(M))


def _is_definite_after(M: Array, rounding: float) -> bool:
    shifted = M.copy()
    shifted.flat[:: len(M) + 1] += rounding * np.sqrt(len(M)) * np.abs(np.diag(M)).max() + 1e-300
    return not linalg.lapack.dpotrf(shifted.T, lower=True, overwrite_a=True, clean=False)[1]


def _lowest(M: Array) -> float:
    return float(linalg.eigvalsh(M, subset_by_index=(0, 0))[0])


def _indefinite(M: Array, name: str) -> InputError:
    return InputError(
        f"{name} is indefinite: its smallest eigenvalue is {_lowest(M):.3g}. Pass a positive "
        "semidefinite matrix, for example by clipping the negative eigenvalues to zero."
    )


def inverse_of_prior(prior: Any) -> Array:
    values, vectors, s = balanced_eigh(symmetric_matrix(prior, "prior"))
    if values[0] <= NULL * values[-1]:
        raise InputError("prior must be positive definite. Add a small multiple of the identity.")
    return symmetric_part((vectors / values) @ vectors.T) / np.outer(s, s)
