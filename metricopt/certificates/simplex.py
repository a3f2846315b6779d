"""Optimality of weights on a simplex."""

import numpy as np

from metricopt._support.checks import Array
from metricopt.certificates.certificate import Certificate, ratio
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


def certify_blend(rows: Array, weights: Array, tol: float) -> Certificate:
    """Of |rows @ w|^2. For any u, no w on the simplex gets below (min(rows' u) / |u|)^2.

    The answer's own errors are the best u, once each predictor's breach of its condition is taken
    out of them; without that, one huge predictor would turn rounding into a gap.
    """
    errors, sizes = rows @ weights, np.linalg.norm(rows, axis=0)
    objective, directions = float(errors @ errors), rows / sizes.clip(1e-300)
    breaches = (objective - rows.T @ errors) / sizes.clip(1e-300) * (sizes > 0)
    near = breaches > -(tol**0.5) * objective**0.5
    mended = errors + np.linalg.lstsq(directions[:, near].T, breaches[near].clip(0))[0]
    bound = 0.0
    for u in (errors, mended):
        reach = rows.T @ u / (np.linalg.norm(u) or 1.0) - 1e-15 * len(rows) ** 0.5 * sizes
        bound = max(bound, float(reach.min().clip(0)) ** 2)
    # A weight that is negative within the tolerance can matter, if its predictor is huge.
    feasible = rows @ (weights.clip(0) / (weights.clip(0).sum() or 1.0))
    gap = max(abs(objective - bound), float(feasible @ feasible) - bound)
    residuals = {
        "primal_feasibility": max(abs(weights.sum() - 1), -weights.min()),
        "gap": ratio(gap, max(bound, 1e-3 * sizes.min() ** 2)),
    }
    return Certificate(residuals, tol, objective, bound, proven=True)
