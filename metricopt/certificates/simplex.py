"""Optimality of weights on a simplex."""

import numpy as np

from metricopt._support.checks import Array
from metricopt.certificates.certificate import Certificate
from metricopt.forms.weighting import HingeWeighting, LinearWeighting


def certify_simplex(
    form: LinearWeighting, weights: Array, multiplier: float, tol: float
) -> Certificate:
    """The reduced costs are defined by stationarity, so that condition cannot fail.

    Under a cap, a negative reduced cost is the cap's multiplier, so dual feasibility cannot either.
    """
    costs, total, cap = form.costs, form.simplex.total, form.simplex.cap
    reduced, objective = costs + multiplier, float(costs @ weights)
    residuals = {"primal_feasibility": form.simplex.violation(weights)}
    if np.isinf(cap):
        residuals["dual_feasibility"] = max(0, -reduced.min()) / form.unit
        bound, slack = total * min(-multiplier, costs.min()), weights
    else:
        bound = cap * reduced.clip(max=0).sum() - total * multiplier
        slack = np.where(reduced < 0, cap - weights, weights)
    residuals["complementarity"] = np.abs(reduced) @ np.abs(slack) / (total * form.unit)
    residuals["gap"] = abs(objective - bound) / (total * form.unit)
    return Certificate(residuals, tol, objective, bound, proven=True)


def certify_hinges(
    form: HingeWeighting, weights: Array, multipliers: Array, tol: float
) -> Certificate:
    """The gap is the sum of the complementary slacknesses, so they have no row of their own."""
    loss, bound = form.loss(weights), form.bound(multipliers)
    # A weight that is negative within the tolerance can matter, if its kernel is huge.
    feasible = form.loss(form.simplex.repaired(weights))
    # One pair at the threshold costs this much, which keeps a zero optimum certifiable.
    size = max(bound, form.working_margin / len(multipliers))
    residuals = {
        "primal_feasibility": form.simplex.violation(weights),
        "dual_feasibility": np.abs(multipliers - form.repaired(multipliers)).mean(),
        "gap": max(abs(loss - bound), feasible - bound) / size,
    }
    return Certificate(residuals, tol, loss + form.constant, bound + form.constant, proven=True)
