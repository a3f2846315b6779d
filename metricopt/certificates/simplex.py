"""Optimality of a linear program over a simplex."""

import numpy as np

from metricopt._support.checks import Array
from metricopt.certificates.certificate import Certificate


def certify_simplex(
    costs: Array, total: float, weights: Array, multiplier: float, tol: float
) -> Certificate:
    """For min costs @ weights with sum(weights) = total and weights >= 0.

    The reduced costs are defined by stationarity, so that condition cannot fail and is left out.
    """
    size = float(np.abs(costs).max()) or 1.0
    reduced = costs + multiplier
    objective, bound = float(costs @ weights), total * min(-multiplier, costs.min())
    residuals = {
        "primal_feasibility": max(abs(weights.sum() - total), -weights.min()) / total,
        "dual_feasibility": max(0, -reduced.min()) / size,
        "complementarity": np.abs(reduced) @ np.abs(weights) / (total * size),
        "gap": abs(objective - bound) / (total * size),
    }
    return Certificate(residuals, tol, objective, bound, proven=True)
