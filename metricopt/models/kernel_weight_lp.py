"""The kernel weight LP of Hajiabadi, "Learning a Kernel Matrix Using Some Similar and Dissimilar
pairs"."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import cvxpy as cp
import numpy as np
from numpy.typing import ArrayLike

from metricopt._support import checks
from metricopt._support.checks import Array
from metricopt._support.limits import require_exact_kernel
from metricopt.certificates.certificate import Certificate
from metricopt.certificates.simplex import certify_simplex
from metricopt.errors import InputError
from metricopt.forms.compiled import Outcome
from metricopt.forms.program import Answer, Program, Size
from metricopt.geometry.psd import psd_matrix
from metricopt.geometry.spectrum import leading_eigenpairs
from metricopt.models.as_written import given
from metricopt.models.model import Model
from metricopt.models.solution import Solution
from metricopt.supervision.pairs import Pairs
from metricopt.supervision.sampling import require_rows


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class KernelWeightSolution(Solution):
    """A weight for each column of ``eigenvectors``."""

    kernel_weights: Array
    multiplier: float
    eigenvectors: Array
    keywords = ("kernel_weights", "multiplier")

    @property
    def K(self) -> Array:
        """The learned Gram matrix."""
        return (self.eigenvectors * self.kernel_weights) @ self.eigenvectors.T


class KernelWeightLP(Model[KernelWeightSolution]):
    """minimise  sum(w[k] v[k]'(L_S - L_D)v[k])  subject to  sum(w) = total,  w >= 0.

    The v[k] are the eigenvectors of K that are not numerically null, largest eigenvalue first,
    and L_S and L_D are the Laplacians of the similar and dissimilar pairs. The learned kernel is
    sum(w[k] v[k] v[k]'). An LP ends at a vertex, so it has rank one. ``certify`` takes
    ``kernel_weights`` and, optionally, the equality's ``multiplier``.

    Parameters
    ----------
    K : array of shape (n, n)
    pairs : Pairs
    total : float > 0
    n_components : int, optional
        Use only this many leading eigenvectors.
    eigenvectors : array of shape (n, k), optional
        Use these, and pass ``K=None``.
    """

    K: Array | None
    pairs: Pairs
    total: float
    n_components: int | None
    eigenvectors: Array
    default_solver, default_tol = "HIGHS", 1e-6

    def __init__(
        self,
        K: ArrayLike | None,
        pairs: Pairs,
        total: float = 1.0,
        *,
        n_components: int | None = None,
        eigenvectors: ArrayLike | None = None,
    ) -> None:
        if n_components is not None:
            checks.count(n_components, "n_components")
        if eigenvectors is None:
            rows = (*getattr(K, "shape", ()), 0)[0]
            require_exact_kernel(rows, "Use mo.KernelLearner, which has n_landmarks.", copies=5)
            K = psd_matrix(K, "K")
            if not K.any():
                raise InputError("K is zero, so it has no eigenvectors to weight.")
            eigenvectors = leading_eigenpairs(K, n_components)[1]
        eigenvectors = checks.array(eigenvectors, "eigenvectors", (None, None))
        require_rows(pairs, len(eigenvectors), "pairs", Pairs)
        if not len(pairs):
            raise InputError("pairs is empty. Give at least one similar or dissimilar pair.")
        total = checks.number(total, "total")
        super().__init__(
            K=K, pairs=pairs, total=total, n_components=n_components, eigenvectors=eigenvectors
        )

    @cached_property
    def costs(self) -> Array:
        """v'(L_S - L_D)v for each eigenvector."""
        similar, dissimilar = self.pairs.laplacians()
        V = self.eigenvectors
        return checks.frozen(np.einsum("nk,nk->k", V, (similar - dissimilar) @ V))

    def state(self) -> cp.Problem:
        w = cp.Variable(len(self.costs), name="w")
        costs = cp.Parameter(len(self.costs), name="costs")
        return cp.Problem(cp.Minimize(costs @ w), [cp.sum(w) == 1, w >= 0])

    def load(self, problem: cp.Problem) -> None:
        problem.param_dict["costs"].value = self.costs / (np.abs(self.costs).max() or 1.0)

    def program(self) -> Program:
        return Program(self.compiler, self.read, Size(len(self.costs), 1, linear=True))

    def read(self, outcome: Outcome) -> Answer:
        shares = self.compiler().problem.var_dict["w"].value
        return {"kernel_weights": self.total * np.maximum(shares, 0)}

    def judge(  # type: ignore[override]
        self,
        tol: float,
        kernel_weights: ArrayLike | None = None,
        multiplier: ArrayLike | None = None,
    ) -> KernelWeightSolution:
        weights = given(kernel_weights, "kernel_weights", self.costs.shape)
        nu = float(-self.costs.min() if multiplier is None else given(multiplier, "multiplier", ()))
        certificate = Certificate.of_non_finite(tol)
        if np.isfinite([*weights, nu]).all():
            certificate = certify_simplex(self.costs, self.total, weights, nu, tol)
        return KernelWeightSolution(
            kernel_weights=weights,
            multiplier=nu,
            eigenvectors=self.eigenvectors,
            certificate=certificate,
        )

    def rebuilt(self, changes: dict[str, object]) -> Self:
        stale = {"eigenvectors": None} if {"K", "n_components"} & set(changes) else {}
        return super().rebuilt({**stale, **changes})

    def signature(self) -> Hashable:
        return self.eigenvectors.shape[1]
