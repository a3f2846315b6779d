"""Newton's method for the exact L2-SVR."""

import numpy as np

from metricopt._support.checks import Array
from metricopt.forms.kernel_qp import KernelQP, excess
from metricopt.solvers.protocol import Candidate, Monitor

_PATIENCE = 3


def exact_step(
    slope: float, curvature: float, r: Array, change: Array, costs: Array, epsilon: float
) -> float:
    """The t in [0, 1] that minimises slope t + curvature t^2 / 2 + the loss of r - t change."""

    def derivative(t: float) -> float:
        return slope + t * curvature - (costs * change) @ excess(r - t * change, epsilon)

    low, high = derivative(0.0), derivative(1.0)
    if high <= 0 or low >= 0:  # The second is rounding, at the optimum.
        return 1.0
    # The derivative is linear between the points at which a residual crosses the tube's edge.
    with np.errstate(all="ignore"):
        kinks = np.concatenate([(r - epsilon) / change, (r + epsilon) / change])
    points = np.concatenate([[0.0], np.sort(kinks[(kinks > 0) & (kinks < 1)]), [1.0]])
    first, last = 0, len(points) - 1
    while last - first > 1:
        middle = (first + last) // 2
        if (value := derivative(points[middle])) < 0:
            first, low = middle, value
        else:
            last, high = middle, value
    return float(points[first] + (points[last] - points[first]) * low / (low - high))


def _solve_ridge(form: KernelQP, monitor: Monitor) -> Candidate:
    """With no tube every row is in the support, and further steps only refine the first."""
    every, b = np.ones(len(form.y), dtype=bool), float(form.y[0])
    beta, residual = np.zeros(len(every)), form.y - b
    for n_iter in monitor.iterations(4):
        step, shift = form.system.solve(every, residual, -beta.sum())
        beta, b = beta + step, b + shift
        monitor.report(n_iter, found := Candidate(beta=beta, intercept=b, n_iter=n_iter))
        residual = form.y - b - beta / form.costs - form.K @ beta
        if np.abs(residual).max() <= 1e-3 * monitor.tol * form.scale:
            break
    return found


def solve_dual(form: KernelQP, monitor: Monitor) -> Candidate:
    """Guess beta's signs, solve the linear system on that support, and read off new signs.

    Full steps are several times quicker, and are taken while ever fewer signs change. After that,
    a line search on the primal stops it from cycling.
    """
    if form.epsilon == 0:
        return _solve_ridge(form, monitor)
    K, costs, epsilon = form.K, form.costs, form.epsilon
    centre = form.y.mean()
    y, goal = form.y - centre, 1e-3 * monitor.tol * form.scale
    beta, b, K_beta = np.zeros(len(y)), 0.0, np.zeros(len(y))
    if np.ptp(y) <= 2 * epsilon:
        flat = Candidate(beta=beta, intercept=centre + (y.min() + y.max()) / 2, n_iter=1)
        monitor.report(1, flat)
        return flat
    # After the kernel changes, the old signs are a far better guess than the old residuals.
    old = np.asarray([] if monitor.start is None else monitor.start.answer.get("beta"))
    signs = np.sign(old if old.shape == y.shape else excess(y, epsilon))
    n_iter, refinements, fewest, patience = 0, 0, len(y) + 1, _PATIENCE
    for n_iter in monitor.iterations(2000):
        support = signs != 0
        step, shift = -beta * ~support, 0.0
        if support.any():
            # Solving for a correction also refines the answer, which large C needs.
            kept = beta + step
            residual = y - b - epsilon * signs - kept / costs - (K @ kept if step.any() else K_beta)
            correction, shift = form.system.solve(support, residual, -kept.sum())
            step = step + correction
        K_step = K @ step
        r = y - b - K_beta
        t = 1.0
        if patience <= 0:
            t = exact_step(beta @ K_step, step @ K_step, r, K_step + shift, costs, epsilon)
        beta, b, K_beta = beta + t * step, b + t * shift, K_beta + t * K_step
        monitor.report(n_iter, Candidate(beta=beta, intercept=b + centre))
        outside = excess(y - b - K_beta, epsilon)
        settled = t == 1 and np.array_equal(np.sign(outside), signs)
        refinements += settled
        if t == 1 and np.abs(beta / costs - outside).max() <= goal or refinements > 3:
            break
        following = np.sign(outside)
        if patience > 0:
            changes = int(np.count_nonzero(following != signs))
            fewest, patience = min(fewest, changes), _PATIENCE if changes < fewest else patience - 1
        signs = following
    return Candidate(beta=beta, intercept=b + centre, n_iter=n_iter)
