"""Optimality of the L2-SVR."""

import numpy as np

from metricopt._support.checks import Array
from metricopt.certificates.certificate import Certificate, ratio
from metricopt.forms.kernel_qp import KernelQP, excess, target_scale
from metricopt.forms.landmark_qp import LandmarkQP, Sweep


def certify_dual(
    form: KernelQP, beta: Array, K_beta: Array, intercept: float, tol: float
) -> Certificate:
    """The KKT conditions.

    The gap alone accepts most slightly wrong answers, so every condition is required. ``unit``
    is the size of an entry of beta; as a floor, it keeps a zero optimum certifiable.
    """
    y, costs, epsilon = form.y, form.costs, form.epsilon
    s = form.scale
    unit = s / (form.K.diagonal().max() + 1 / costs.max())
    r = y - intercept - K_beta
    outside, subgradient = excess(r, epsilon), r - beta / costs
    norm, beyond = np.abs(beta).sum(), excess(subgradient, epsilon)
    # Centring y changes nothing when sum(beta) = 0, and avoids cancellation.
    dual = beta @ (K_beta + beta / costs) / 2 - (y - y.sum() / len(y)) @ beta + epsilon * norm
    bound = form.bound(beta, K_beta, intercept)
    size = abs(dual) + s * unit
    residuals = {
        "primal_feasibility": abs(beta.sum()) / (norm + unit),
        "dual_feasibility": np.abs(beyond).max() / s,
        "stationarity": np.abs(beta / costs - outside).max() / s,
        "complementarity": (epsilon * norm - beta @ subgradient.clip(-epsilon, epsilon)) / size,
        "gap": abs(dual - bound) / size,
    }
    residuals = {key: abs(value) for key, value in residuals.items()}
    return Certificate(residuals, tol, dual, bound, np.isfinite(bound))


def certify_primal(form: LandmarkQP, coef: Array, sweep: Sweep, tol: float) -> Certificate:
    """The multipliers are costs * the excess of the residuals. Features have norms near one."""
    costs, s = form.costs, target_scale(form.y)
    unit = s / (1 + 1 / costs.max())
    beta = costs * excess(sweep.r, form.epsilon)
    primal, gap = (coef @ coef + beta @ (beta / costs)) / 2, form.gap(coef, sweep)
    size = np.abs(beta).sum() + unit
    residuals = {
        "dual_feasibility": abs(beta.sum()) / size,
        "stationarity": ratio(np.abs(coef - sweep.pull).max(), np.abs(coef).max() + size),
        "gap": gap / (primal + s * unit),
    }
    bound = primal - gap - 1e-15 * (primal + gap)
    return Certificate(residuals, tol, primal, bound, np.isfinite(bound))
