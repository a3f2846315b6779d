"""Criteria that the L2-SVR has in closed form when epsilon is zero, and their derivatives.

With M the inverse of K + I/C on the subspace sum(beta) = 0, beta = M y, and leaving row i out
gives the residual beta[i] / M[i, i]. Each criterion is the log of a mean squared error. It returns
that, and on request the matrix W with d value = <W, d(K + I/C)>.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
from scipy import linalg

from metricopt._support import checks
from metricopt._support.checks import Array
from metricopt._support.limits import row_blocks
from metricopt.geometry.psd import psd_matrix
from metricopt.learning.resampling import Split

_TINY = 1e-100
_SOFT = 0.02  # Rounds off |r| near zero, as a share of the mean square.


def _triangular_inverse(R: Array) -> Array:
    """By halves, which is up to three times as fast as LAPACK's own at these sizes."""
    if len(R) <= 64:
        return linalg.lapack.dtrtri(R, lower=1)[0]
    h, result = len(R) // 2, np.zeros(R.shape, order="F")
    result[:h, :h] = first = _triangular_inverse(R[:h, :h])
    result[h:, h:] = second = _triangular_inverse(R[h:, h:])
    corner = linalg.blas.dtrmm(1.0, first, R[h:, :h], side=1, lower=1)
    result[h:, :h] = linalg.blas.dtrmm(-1.0, second, corner, lower=1, overwrite_b=1)
    return result


class RidgeSystem:
    """One Cholesky factor of K + I/C, and what follows from it."""

    def __init__(self, K: Array, C: float) -> None:
        M = K.copy()
        M.flat[:: len(K) + 1] += 1 / C + 1e-13 * len(K) * K[0, 0]
        self._factor = linalg.cholesky(M.T, lower=True, overwrite_a=True, check_finite=False)
        self._ones = self._inverse(np.ones(len(K)))

    def _inverse(self, rhs: Array) -> Array:
        return linalg.cho_solve((self._factor, True), rhs, check_finite=False)

    def solve(self, y: Array, total: float = 0.0) -> tuple[Array, float]:
        """beta and b with (K + I/C) beta + b = y and sum(beta) = total."""
        intercept = (self._ones @ y - total) / self._ones.sum()
        return self._inverse(y - intercept), float(intercept)

    def log_volume(self) -> float:
        """Minus the log of M's pseudo-determinant, up to a constant."""
        return float(2 * np.log(self._factor.diagonal()).sum() + np.log(self._ones.sum()))

    @cached_property
    def _root(self) -> Array:
        return _triangular_inverse(self._factor)

    def matrix(self) -> Array:
        """M."""
        M, ones = linalg.lapack.dlauum(self._root, lower=1)[0].T, self._ones
        for rows in row_blocks(len(M), 1, 128):  # Mirror the upper triangle, a strip at a time.
            M[rows, rows] += np.triu(M[rows, rows], 1).T
            M[rows.stop :, rows] = M[rows, rows.stop :].T
        return linalg.blas.dger(-1 / ones.sum(), ones, ones, a=M.T, overwrite_a=1).T

    def leave_one_out(self, y: Array, last: int = 0) -> Array:
        """Residuals of all rows or the ``last`` ones, which need only a corner of the factor."""
        rows = slice(-last, None)
        root = _triangular_inverse(self._factor[rows, rows]) if last else self._root
        diagonal = np.einsum("ij,ij->j", root, root) - self._ones[rows] ** 2 / self._ones.sum()
        return self.solve(y)[0][rows] / np.maximum(diagonal, _TINY)


def evidence(
    K: Array, y: Array, C: float, slopes: bool = True, *, held_out: float = 0.0
) -> tuple[float, Any]:
    """-2 / n times the log marginal likelihood, with the scale and the intercept fitted.

    It charges for the model's freedom, and is steady on few rows, but trusts the model. A share
    ``held_out`` of it is replaced by the leave-one-out error, which does not. That is the squared
    mean of |residual|, since a mean of squares would let a few outliers choose the kernel.
    """
    system, free = RidgeSystem(K, C), max(len(y) - 1, 1)
    beta = system.solve(y)[0]
    fit = max(float(y @ beta), _TINY)
    value = (1 - held_out) * float(np.log(fit / free) + system.log_volume() / free)
    if held_out:
        r = system.leave_one_out(y)
        sizes = np.sqrt(r * r + _SOFT * (r @ r) / len(y) + _TINY)
        value += held_out * 2 * float(np.log(sizes.mean()))
    if not slopes:
        return value, None
    M = system.matrix()
    u, W = (1 - held_out) / (2 * fit) * beta, (1 - held_out) / free * M
    if held_out:
        diagonal = np.maximum(M.diagonal(), _TINY)
        w = held_out * (1 / sizes + _SOFT * (1 / sizes).mean()) / (sizes.sum() * diagonal)
        u += M @ (r * w)
        M *= np.abs(r) * np.sqrt(2 * w)
        W += M @ M.T
    W -= np.column_stack([u, beta]) @ np.vstack([beta, u])
    return value, W


def _fits(K: Array, y: Array, C: float, splits: list[Split]) -> Iterator[tuple[Any, ...]]:
    for train, test in splits:
        system, across = RidgeSystem(K[np.ix_(train, train)], C), K[np.ix_(test, train)]
        beta, intercept = system.solve(y[train])
        yield system, across, beta, y[test] - across @ beta - intercept


def split_residuals(K: Array, y: Array, C: float, splits: list[Split]) -> Array:
    return np.concatenate([fit[-1] for fit in _fits(K, y, C, splits)])


def split_error(
    K: Array, y: Array, C: float, slopes: bool = True, *, splits: list[Split]
) -> tuple[float, Any]:
    """The error on the test rows of the splits."""
    total, (left, right) = _TINY, np.zeros((2, len(splits), len(y)))
    for k, (system, across, beta, r) in enumerate(_fits(K, y, C, splits)):
        (train, test), total = splits[k], total + float(r @ r)
        np.add.at(left[k], train, system.solve(r @ across, r.sum())[0])
        np.add.at(left[k], test, -r)
        np.add.at(right[k], train, beta)
    value = float(np.log(total / sum(len(test) for _, test in splits)))
    return value, (2 / total * left.T) @ right if slopes else None


def leave_one_out_residuals(K: Any, y: Any, C: float) -> Array:
    """Each target minus the prediction of the L2-SVR (epsilon = 0) fitted without its row.

    Parameters
    ----------
    K : array of shape (n, n)
    y : array of shape (n,)
    C : float
    """
    y = checks.array(y, "y", (None,))
    checks.count(len(y), "The number of rows", least=2)
    return RidgeSystem(psd_matrix(K, "K", len(y)), checks.number(C, "C")).leave_one_out(y)
