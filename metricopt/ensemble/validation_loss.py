"""The validation error of an L2-SVR as a function of its metric, and the gradient."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from metricopt._support import checks
from metricopt._support.checks import Array
from metricopt._support.limits import require_exact_kernel
from metricopt.certificates.certificate import Certificate
from metricopt.ensemble.residual_loss import residual_loss
from metricopt.ensemble.solver_choice import solve_with
from metricopt.geometry.kernels import Kernel, scatter
from metricopt.geometry.psd import factor, symmetric_matrix
from metricopt.models.l2svr_dual import L2SVRDual, row_weights
from metricopt.models.workspace import Workspace


@dataclass(frozen=True, eq=False)
class Slope:
    """A loss at one metric and C, its derivatives, and the SVR solve behind it."""

    value: float
    gradient: Array
    log_C_gradient: float
    certificate: Certificate | None = None
    solver: str = ""


class ValidationLoss:
    """The error on validation rows of the L2-SVR fitted under a metric.

    Each evaluation costs one warm SVR solve and O(n^2 d) more: the gradient comes from one adjoint
    solve with the SVR's own factor, and the derivative of K with respect to A is never formed.

    Parameters
    ----------
    X, y : arrays of shape (n, d) and (n,)
    X_val, y_val : arrays of shape (p, d) and (p,)
    C, epsilon : float
        In the units given; nothing is scaled.
    kernel : "rbf", "matern", "matern52", "laplace", a mapping of them to weights, or a Kernel
    loss : function, optional
        From the CVXPY vector of residuals, y_val less the predictions, to a loss for each or to
        their total, such as ``cp.huber``. The default is the mean square.
    solver : for `L2SVRDual`
    sample_weight, weight_val : arrays, optional
        The first multiplies C for each row, and the second weighs the validation errors.

    References
    ----------
    Zou, Wang, Chen and Chen, "Bagging-like metric learning for support vector regression".

    Examples
    --------
    >>> import metricopt as mo
    >>> import numpy as np
    >>> X = np.random.default_rng(0).normal(size=(80, 2))
    >>> loss = mo.ValidationLoss(X[:40], np.sin(X[:40, 0]), X[40:], np.sin(X[40:, 0]))
    >>> value, gradient = loss.value_and_gradient(np.eye(2))
    >>> print(gradient[1, 1] > 0)  # Weight on the idle feature raises the error.
    True
    """

    def __init__(
        self,
        X: Any,
        y: Any,
        X_val: Any,
        y_val: Any,
        C: float = 1.0,
        epsilon: float = 0.1,
        *,
        kernel: Any = "rbf",
        loss: Any = None,
        solver: Any = "NEWTON",
        sample_weight: Any = None,
        weight_val: Any = None,
    ) -> None:
        X = checks.array(X, "X", (None, None))
        X_val = checks.array(X_val, "X_val", (None, X.shape[1]))
        require_exact_kernel(max(len(X), len(X_val)), "Use fewer rows (max_samples).", copies=5)
        self._y = checks.array(y, "y", (len(X),))
        self._y_val = checks.array(y_val, "y_val", (len(X_val),))
        self._X, self._X_val = X - X.mean(axis=0), X_val - X.mean(axis=0)
        self._C, self._epsilon = checks.number(C, "C"), checks.number(epsilon, "epsilon", zero=True)
        self._kernel = Kernel.of(kernel)
        self._solver, self._weights = solver, row_weights(sample_weight, len(X))
        shares = checks.weights(weight_val, "weight_val", len(X_val))
        self._loss = residual_loss(loss, shares / shares.sum())
        self._workspace = Workspace()  # The compiled problem and warm start, without the kernel.

    @property
    def n_rows(self) -> int:
        return len(self._y_val)

    def value(self, A: Any) -> float:
        return self.value_and_gradient(A)[0]

    def value_and_gradient(self, A: Any) -> tuple[float, Array]:
        """The loss, and its symmetric gradient with respect to the PSD matrix A."""
        slope = self.slope(
            factor(symmetric_matrix(getattr(A, "A", A), "A", self._X.shape[1])), self._C
        )
        return slope.value, slope.gradient

    def slope(self, L: Array, C: float) -> Slope:
        # At A = L'L.
        X, X_val, embedded = self._X, self._X_val, self._X @ L.T
        K, P = self._kernel.evaluate(embedded, None, slopes=True)
        model = L2SVRDual(
            K, self._y, C, self._epsilon, sample_weight=self._weights, check_kernel=False
        )
        model.workspace = self._workspace
        solution = solve_with(model, self._solver)
        beta = solution.beta
        support = np.abs(self._y - K @ beta - solution.intercept) >= self._epsilon
        K_val, P_val = self._kernel.evaluate(X_val @ L.T, embedded, slopes=True)
        value, slopes = self._loss(self._y_val - K_val @ beta - solution.intercept)
        g, u = -slopes, np.zeros(len(beta))
        if support.any():
            u, _ = model.form.system.solve(support, g @ K_val, g.sum())
        gradient = scatter(X, X, P, u, beta) - scatter(X_val, X, P_val, g, beta)
        by_C = float(u @ (beta if self._weights is None else beta / self._weights) / C)
        return Slope(value, gradient, by_C, solution.certificate, solution.solver)
