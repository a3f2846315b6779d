"""Penalties on the matrix itself."""

from typing import Any

import cvxpy as cp
import numpy as np

from metricopt._support import checks
from metricopt.errors import InputError
from metricopt.geometry.linear_map import LinearMap
from metricopt.geometry.psd import inverse_of_prior, symmetric_matrix, symmetric_part
from metricopt.terms import smooth
from metricopt.terms.base import Known
from metricopt.terms.formula import Formula, log_det
from metricopt.terms.hinges import Hinges


def _log_det(A: Any) -> Any:
    """Of the matrix with a balanced diagonal, without which SCS stalls on mixed units."""
    scale = getattr(A, "_metricopt_scale", np.ones(A.shape[0]))
    balanced = cp.symmetric_wrap(cp.multiply(1 / np.outer(scale, scale), A))
    return cp.log_det(balanced) + 2 * np.log(scale).sum()


class Linear(Known):
    """tr(G A), for a square matrix G."""

    curved = False

    def __init__(self, G: Any) -> None:
        G = checks.array(G, "G", (None, None))
        if G.shape[0] != G.shape[1]:
            raise InputError(f"G has shape {G.shape}; pass a square matrix.")
        super().__init__("linear", len(G))
        self._G = symmetric_part(G)

    def expression(self, A: Any) -> Any:
        return cp.sum(cp.multiply(self._G, A))

    def formula(self, d: int) -> Formula:
        return Formula(self._G)


class Trace(Known):
    """tr(A). It favours low rank, but does not remove features."""

    curved = False

    def __init__(self) -> None:
        super().__init__("trace")

    def expression(self, A: Any) -> Any:
        return cp.sum(cp.diag(A))

    def formula(self, d: int) -> Formula:
        return Formula(np.eye(d))


class RowSparsity(Known):
    """The (2,1)-norm: the sum of the Euclidean norms of A's rows. It removes whole features."""

    opaque = True

    def __init__(self) -> None:
        super().__init__("row sparsity")

    def expression(self, A: Any) -> Any:
        return cp.sum(cp.norm(A, 2, axis=1))


class L1(Known):
    """The sum of |A[i, j]|, off the diagonal only if ``diagonal=False``."""

    def __init__(self, *, diagonal: bool = True) -> None:
        super().__init__("l1")
        self._diagonal = bool(diagonal)

    def expression(self, A: Any) -> Any:
        i, j = np.triu_indices(A.shape[0], 1)
        off = 2 * cp.norm1(A[i, j]) if len(i) else cp.Constant(0.0)
        return off + cp.norm1(cp.diag(A)) if self._diagonal else off

    def formula(self, d: int) -> Formula:
        # |a| = 2 [a]+ - a, and the diagonal of a PSD matrix is not negative.
        i, j = np.triu_indices(d, 1)
        hinges = Hinges(LinearMap.entries(d, i, j), np.zeros(len(i)), np.full(len(i), 4.0))
        return Formula((1 + self._diagonal) * np.eye(d) - 1) + Formula.of(d, hinges)


class Frobenius(Known):
    """The squared Frobenius distance ||A - prior||^2. The default prior is zero."""

    def __init__(self, prior: Any = None) -> None:
        self._prior = None if prior is None else symmetric_matrix(prior, "prior")
        super().__init__("frobenius", None if self._prior is None else len(self._prior))

    def expression(self, A: Any) -> Any:
        return cp.sum_squares(A if self._prior is None else A - self._prior)

    def formula(self, d: int) -> Formula:
        i, j = np.triu_indices(d)
        offset = np.zeros(len(i)) if self._prior is None else -self._prior[i, j]
        weights = np.where(i == j, 1.0, 2.0)
        part = smooth.Smooth(LinearMap.entries(d, i, j), offset, weights, smooth.square)
        return Formula.of(d, part)


class NegLogDet(Known):
    """-log det A. It keeps A positive definite."""

    def __init__(self) -> None:
        super().__init__("neg log det")

    def expression(self, A: Any) -> Any:
        return -_log_det(A)

    def formula(self, d: int) -> Formula:
        return Formula(np.zeros((d, d)), log_weight=1.0)


class LogDet(Known):
    """The LogDet divergence tr(A P) - log det(A P) - d, where P is the inverse of the prior.

    It is zero at the prior, which is the identity by default.
    """

    def __init__(self, prior: Any = None) -> None:
        self._inverse = None if prior is None else inverse_of_prior(prior)
        super().__init__("log det", None if self._inverse is None else len(self._inverse))

    def expression(self, A: Any) -> Any:
        formula = self.formula(A.shape[0])
        return cp.sum(cp.multiply(formula.linear, A)) - _log_det(A) + formula.constant

    def formula(self, d: int) -> Formula:
        inverse = np.eye(d) if self._inverse is None else self._inverse
        return Formula(inverse, -log_det(inverse) - d, log_weight=1.0)
