"""Optimality of the L2-SVR."""

import numpy as np
from scipy import optimize

from metricopt._support.checks import Array
from metricopt.certificates.certificate import Certificate, ratio


def excess(r: Array, epsilon: float) -> Array:
    """The signed part of each residual that lies outside the tube."""
    return r - np.clip(r, -epsilon, epsilon)


def target_scale(y: Array) -> float:
    """The standard deviation, or the magnitude of a target that is constant up to rounding."""
    largest = float(np.abs(y).max())
    return float(y.std()) if y.std() > 1e-14 * largest else largest or 1.0


def best_intercept(r: Array, costs: Array, epsilon: float) -> float:
    """The b that minimises the loss of r - b: the middle of the range, if many do."""
    low, high = float(r.min()), float(r.max())
    if high - low <= 2 * epsilon:
        return (low + high) / 2
    return optimize.brentq(
        lambda b: costs @ excess(r - b, epsilon), low, high, xtol=1e-16 * (high - low), disp=False
    )


def certify_dual(
    K_beta: Array,
    y: Array,
    costs: Array,
    epsilon: float,
    largest_diagonal: float,
    beta: Array,
    intercept: float,
    tol: float,
) -> Certificate:
    """The KKT conditions, where ``costs`` is C for each row.

    The gap alone accepts most slightly wrong answers, so every condition is required. ``unit``
    is the size of an entry of beta; as a floor, it keeps a zero optimum certifiable.
    """
    s = target_scale(y)
    unit = s / (largest_diagonal + 1 / costs.max())
    r = y - intercept - K_beta
    outside, subgradient = excess(r, epsilon), r - beta / costs
    norm = np.abs(beta).sum()
    # Centring y changes nothing when sum(beta) = 0, and avoids cancellation.
    dual = beta @ (K_beta + beta / costs) / 2 - (y - y.mean()) @ beta + epsilon * norm
    primal = (beta @ K_beta + costs @ outside**2) / 2
    size = abs(dual) + s * unit
    residuals = {
        "primal_feasibility": abs(beta.sum()) / (norm + unit),
        "dual_feasibility": np.abs(excess(subgradient, epsilon)).max() / s,
        "stationarity": np.abs(beta / costs - outside).max() / s,
        "complementarity": (epsilon * norm - beta @ subgradient.clip(-epsilon, epsilon)) / size,
        "gap": abs(primal + dual) / size,
    }
    return Certificate({key: abs(value) for key, value in residuals.items()}, tol, dual, -primal)


def certify_primal(
    coef: Array, pull: Array, r: Array, costs: Array, epsilon: float, y: Array, tol: float
) -> Certificate:
    """For |coef|^2 / 2 + the loss of r = y - features @ coef - intercept, with rows of norm <= 1.

    The dual point is beta = costs * excess(r), and ``pull`` is features' @ beta.
    """
    s = target_scale(y)
    unit = s / (1 + 1 / costs.max())
    beta = costs * excess(r, epsilon)
    primal = (coef @ coef + beta @ (beta / costs)) / 2
    gap = ((coef - pull) ** 2).sum() / 2
    size = np.abs(beta).sum() + unit
    residuals = {
        "dual_feasibility": abs(beta.sum()) / size,
        "stationarity": ratio(np.abs(coef - pull).max(), np.abs(coef).max() + size),
        "gap": gap / (primal + s * unit),
    }
    return Certificate(residuals, tol, primal, primal - gap)
