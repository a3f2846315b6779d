"""Differentiable sums in NumPy, with the derivatives that structured solvers need."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from metricopt._support.checks import Array
from metricopt.geometry.linear_map import LinearMap

Profile = Callable[[Array], tuple[Array, Array, Array]]  # Value, slope and curvature.
_TINY = 1e-150


def square(z: Array) -> tuple[Array, Array, Array]:
    return z * z, 2 * z, np.full_like(z, 2.0)


def squared_hinge(z: Array) -> tuple[Array, Array, Array]:
    excess = np.maximum(z, 0)
    return excess * excess, 2 * excess, 2.0 * (z > 0)


def logistic(z: Array) -> tuple[Array, Array, Array]:
    slope = expit(z)
    return np.logaddexp(0, z), slope, slope * (1 - slope)


def negative_root(z: Array) -> tuple[Array, Array, Array]:
    root = np.sqrt(np.maximum(z, _TINY))
    return -root, -0.5 / root, 0.25 / root**3


def burg_above(z: Array) -> tuple[Array, Array, Array]:
    """r - log r - 1 where r = 1 + z exceeds one."""
    r = np.maximum(1 + z, 1)
    return r - np.log(r) - 1, 1 - 1 / r, (z > 0) / r**2


def burg_below(z: Array) -> tuple[Array, Array, Array]:
    """r - log r - 1 where r = 1 + z is below one."""
    r = np.clip(1 + z, _TINY, 1)
    return r - np.log(r) - 1, 1 - 1 / r, (z < 0) / r**2


@dataclass(frozen=True, eq=False)
class Smooth:
    """The sum of weights * profile(map(A) + offset)."""

    map: LinearMap
    offset: Array
    weights: Array
    profile: Profile

    def scaled(self, factor: float) -> "Smooth":
        return replace(self, weights=factor * self.weights)

    def envelope(self) -> Array:
        return self.map.envelope(self.weights / self.weights.sum())

    def value(self, A: Array) -> float:
        return float(self.weights @ self.profile(self.map(A) + self.offset)[0])

    def slopes(self, A: Array) -> tuple[float, Array]:
        """The value, and the multipliers whose adjoint is the gradient."""
        value, slope, _ = self.profile(self.map(A) + self.offset)
        return float(self.weights @ value), self.weights * slope

    def curvature(self, A: Array) -> LinearMap:
        """A map whose squared norm is the Hessian."""
        curvature = self.weights * self.profile(self.map(A) + self.offset)[2]
        curved = np.flatnonzero(curvature)
        return self.map.take(curved).scaled(np.sqrt(curvature[curved]))


class RootGaps(Smooth):
    """The sum of weights * [sqrt(a) - sqrt(b)]+^2, where map(A) lists all a, then all b."""

    def _roots(self, A: Array) -> tuple[Array, Array, Array]:
        a, b = np.sqrt(np.maximum(self.map(A), _TINY)).reshape(2, -1)
        return a, b, self.weights[: len(a)] * (a > b)

    def value(self, A: Array) -> float:
        return self.slopes(A)[0]

    def slopes(self, A: Array) -> tuple[float, Array]:
        a, b, weights = self._roots(A)
        slopes = np.concatenate([weights * (1 - b / a), weights * (1 - a / b)])
        return float(weights @ (a - b) ** 2), slopes

    def curvature(self, A: Array) -> LinearMap:
        a, b, weights = self._roots(A)
        # Each summand is homogeneous in (a^2, b^2), so its Hessian has rank one.
        active = np.flatnonzero(weights * (b > _TINY**0.25))
        size = np.sqrt(weights / (2 * a * b))
        mix = self.map.scaled(np.concatenate([size * b / a, -size * a / b])).mix
        return replace(self.map, mix=mix[active] + mix[len(a) + active])
