"""The L2-SVR on a kernel matrix."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import optimize

from metricopt._support.checks import Array
from metricopt.geometry.support_system import SupportSystem


@dataclass(frozen=True, eq=False)
class KernelQP:
    """minimise  beta'(K + diag(1 / costs))beta / 2 - y'beta + epsilon |beta|_1,  sum(beta) = 0.

    An answer is ``beta`` and, optionally, ``intercept``. K + deficit * I is PSD.
    """

    K: Array
    y: Array
    costs: Array
    epsilon: float
    deficit: float = 0.0

    @cached_property
    def system(self) -> SupportSystem:
        """The linear system on a support set, which keeps its factor."""
        return SupportSystem(self.K, 1 / self.costs)

    @cached_property
    def scale(self) -> float:
        return target_scale(self.y)

    def bound(self, beta: Array, K_beta: Array, intercept: float) -> float:
        """Minus the primal objective, which is a proven bound at any beta and intercept."""
        # The deficit moves from the ridge to the kernel, which leaves the problem as it is.
        K_beta, costs = K_beta + self.deficit * beta, 1 / (1 / self.costs - self.deficit)
        outside = excess(self.y - intercept - K_beta, self.epsilon)
        return -float(beta @ K_beta + costs @ outside**2) / 2


def excess(r: Array, epsilon: float) -> Array:
    """The signed part of each residual that lies outside the tube."""
    return r - np.minimum(np.maximum(r, -epsilon), epsilon)


def target_scale(y: Array) -> float:
    """The standard deviation, or the magnitude of a target that is constant up to rounding."""
    largest, centred = float(np.abs(y).max()), y - y.sum() / len(y)
    deviation = math.sqrt(centred @ centred / len(y))
    return deviation if deviation > 1e-14 * largest else largest or 1.0


def best_intercept(r: Array, costs: Array, epsilon: float) -> float:
    """The b that minimises the loss of r - b: the middle of the range, if many do."""
    low, high = float(r.min()), float(r.max())
    if high - low <= 2 * epsilon:
        return (low + high) / 2
    return optimize.brentq(
        lambda b: costs @ excess(r - b, epsilon), low, high, xtol=1e-16 * (high - low), disp=False
    )
