"""The dual of the L2-SVR."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import cvxpy as cp
import numpy as np

from metricopt._support import checks
from metricopt._support.checks import Array
from metricopt._support.limits import require_exact_kernel, require_memory
from metricopt.certificates.certificate import Certificate
from metricopt.certificates.svr import best_intercept, certify_dual, target_scale
from metricopt.errors import InputError
from metricopt.geometry.psd import psd_matrix
from metricopt.geometry.support_system import SupportSystem
from metricopt.models.model import Model, given
from metricopt.models.solution import Solution
from metricopt.solvers.compiled import Outcome


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class SVRSolution(Solution):
    """Predict with ``K_new @ beta + intercept``."""

    beta: Array
    intercept: float
    _keywords = ("beta", "intercept")


def row_weights(sample_weight: Any, n: int) -> Array | None:
    if sample_weight is None:
        return None
    weights = checks.weights(sample_weight, "sample_weight", n)
    if not weights.all():
        raise InputError("sample_weight must be > 0 in a model. Drop the rows of zero weight.")
    return weights


class L2SVRDual(Model[SVRSolution]):
    """minimise  beta'(K + I/C)beta / 2 - y'beta + epsilon |beta|_1  subject to  sum(beta) = 0.

    The intercept is the equality's multiplier. ``certify`` takes ``beta`` and, optionally,
    ``intercept``.

    Parameters
    ----------
    K : array of shape (n, n)
        The plain kernel matrix; the model adds I/C.
    y : array of shape (n,)
    C : float > 0
    epsilon : float >= 0
        Half the width of the tube, in the units of ``y``.
    sample_weight : array of shape (n,), optional
        Multiplies C for each row.
    check_kernel : bool
        False skips copying K and checking that it is symmetric and PSD, which costs about one
        Cholesky factorisation. K must then be a float64 array that you leave unchanged.
    """

    K: Array
    y: Array
    C: float
    epsilon: float
    sample_weight: Array | None
    default_solver = "OSQP"

    def __init__(
        self,
        K: Any,
        y: Any,
        C: float = 1.0,
        epsilon: float = 0.1,
        *,
        sample_weight: Any = None,
        check_kernel: bool = True,
    ) -> None:
        y = checks.array(y, "y", (None,))
        require_exact_kernel(len(y), "Use mo.LandmarkSVR.")
        K = psd_matrix(K, "K") if check_kernel else checks.frozen(K)
        if K.shape != (len(y), len(y)):
            raise InputError(f"K has shape {K.shape} but y has {len(y)} rows; they must match.")
        super().__init__(
            K=K,
            y=y,
            C=checks.number(C, "C"),
            epsilon=checks.number(epsilon, "epsilon", zero=True),
            sample_weight=row_weights(sample_weight, len(y)),
        )
        self._small = len(y) < 500

    def _state(self) -> cp.Problem:
        n = len(self.y)
        require_memory(400.0 * n**2, f"A CVXPY model of {n:,} rows", 'Use solver="NEWTON".')
        beta = cp.Variable(n, name="beta")
        K, y = cp.Parameter((n, n), name="K"), cp.Parameter(n, name="y")
        epsilon = cp.Parameter(nonneg=True, name="epsilon")
        # CVXPY's own PSD check fails on ordinary Gram matrices, so the constructor makes one.
        objective = cp.quad_form(beta, K, assume_PSD=True) / 2 - y @ beta + epsilon * cp.norm1(beta)
        return cp.Problem(cp.Minimize(objective), [cp.sum(beta) == 0])

    def _load(self, problem: cp.Problem) -> None:
        # Unscaled, large targets at large C defeat every solver.
        for name, value in self._scaled.items():
            problem.param_dict[name].save_value(value)

    @cached_property
    def _scaled(self) -> dict[str, Any]:
        s = target_scale(self.y)
        K = (self.K + np.diag(1 / self._costs)) / self._kernel_scale
        return {"K": K, "y": (self.y - self.y.mean()) / s, "epsilon": np.array(self.epsilon / s)}

    def _read(self, solver: str, outcome: Outcome) -> dict[str, Any]:
        problem, s = self._workspace.statement, target_scale(self.y)
        return {"beta": problem.var_dict["beta"].value * s / self._kernel_scale}

    def _judge(self, tol: float, beta: Any = None, intercept: Any = None) -> SVRSolution:  # type: ignore[override]
        beta = given(beta, "beta", self.y.shape)
        b = float(given(intercept, "intercept", ()))
        certificate = Certificate.of_non_finite(tol)
        K_beta = self.K @ beta
        if np.isfinite(K_beta).all() and np.isfinite(beta).all():
            if intercept is None:
                b = best_intercept(self.y - K_beta, self._costs, self.epsilon)
            largest = self.K.diagonal().max()
            certificate = certify_dual(
                K_beta, self.y, self._costs, self.epsilon, largest, beta, b, tol
            )
        return SVRSolution(beta=beta, intercept=b, certificate=certificate)

    @cached_property
    def _costs(self) -> Array:
        return self.C * (np.ones(len(self.y)) if self.sample_weight is None else self.sample_weight)

    @property
    def _kernel_scale(self) -> float:
        return float(self.K.diagonal().max() + 1 / self._costs.max())

    @cached_property
    def _system(self) -> SupportSystem:
        return SupportSystem(self.K, 1 / self._costs)

    def _rebuilt(self, changes: dict[str, Any]) -> Self:
        return super()._rebuilt({"check_kernel": "K" in changes, **changes})

    def _signature(self) -> Any:
        return len(self.y)

    def _automatic(self) -> list[str]:
        return ["NEWTON"]
