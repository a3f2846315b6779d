"""Convex functions of one number z, each with its derivatives, conjugate and CVXPY form."""

from abc import ABC, abstractmethod

import cvxpy as cp
import numpy as np
from scipy import special

from metricopt._support.checks import Array

TINY = 1e-150


class Profile(ABC):
    """Its slopes fill the range ``slopes``. If ``degree`` is set, f(cz) = c^degree f(z).

    A margin is measured from the argument ``knee``.
    """

    slopes: tuple[float, float]
    degree: float | None = None
    knee = 0.0
    takes_negatives = True
    never_negative = True

    @abstractmethod
    def value(self, z: Array) -> Array: ...

    @abstractmethod
    def slope(self, z: Array) -> Array: ...

    @abstractmethod
    def curvature(self, z: Array) -> Array: ...

    @abstractmethod
    def conjugate(self, slope: Array) -> Array:
        """The least c such that slope * z - c lies below it."""

    @abstractmethod
    def total(self, z: cp.Expression, weights: Array) -> cp.Expression:
        """weights @ f(z)."""

    def bounded(
        self, z: cp.Expression, weights: Array
    ) -> tuple[cp.Expression, list[cp.Constraint]]:
        """`total` through a variable. The first constraint's dual is weights * slope."""
        t = cp.Variable(z.shape)
        return self.total(t, weights), [z <= t if self.slopes[0] >= 0 else z == t]

    def reach(self, cost: Array | float) -> Array | float:
        """About how far z can move before the value changes by ``cost``."""
        return cost ** (1 / (self.degree or 1))


class Kinked(Profile):
    """max(low * z, high * z)."""

    degree = 1

    def __init__(self, low: float, high: float) -> None:
        self.slopes = low, high

    def value(self, z: Array) -> Array:
        return z * self.slope(z)

    def slope(self, z: Array) -> Array:
        return np.where(z > 0, self.slopes[1], np.where(z < 0, self.slopes[0], 0.0))

    def curvature(self, z: Array) -> Array:
        return np.zeros_like(z)

    def conjugate(self, slope: Array) -> Array:
        return np.zeros_like(slope)

    def total(self, z: cp.Expression, weights: Array) -> cp.Expression:
        low, high = self.slopes
        return weights @ cp.maximum(low * z if low else 0, z if high == 1 else high * z)

    def bounded(
        self, z: cp.Expression, weights: Array
    ) -> tuple[cp.Expression, list[cp.Constraint]]:
        if self.slopes != (0, 1):
            return super().bounded(z, weights)
        t = cp.Variable(z.shape)
        return weights @ t, [z <= t, t >= 0]


class Square(Profile):
    slopes, degree = (-np.inf, np.inf), 2

    def value(self, z: Array) -> Array:
        return self.slope(z) ** 2 / 4

    def slope(self, z: Array) -> Array:
        return 2 * z

    def curvature(self, z: Array) -> Array:
        return np.full_like(z, 2.0)

    def conjugate(self, slope: Array) -> Array:
        return slope**2 / 4

    def total(self, z: cp.Expression, weights: Array) -> cp.Expression:
        return cp.sum_squares(cp.multiply(np.sqrt(weights), z))

    def bounded(
        self, z: cp.Expression, weights: Array
    ) -> tuple[cp.Expression, list[cp.Constraint]]:
        root = cp.Variable(z.shape)  # The square of a bare variable needs no further one.
        t = cp.multiply(1 / np.sqrt(weights), root)
        return cp.sum_squares(root), [z <= t if self.slopes[0] >= 0 else z == t]


class SquaredHinge(Square):
    slopes = 0.0, np.inf

    def slope(self, z: Array) -> Array:
        return 2 * np.maximum(z, 0)

    def curvature(self, z: Array) -> Array:
        return 2.0 * (z > 0)

    def total(self, z: cp.Expression, weights: Array) -> cp.Expression:
        return super().total(cp.pos(z), weights)


class Logistic(Profile):
    slopes = 0.0, 1.0

    def value(self, z: Array) -> Array:
        return np.logaddexp(0, z)

    def slope(self, z: Array) -> Array:
        return special.expit(z)

    def curvature(self, z: Array) -> Array:
        return special.expit(z) * special.expit(-z)

    def conjugate(self, slope: Array) -> Array:
        return special.xlogy(slope, slope) + special.xlog1py(1 - slope, -slope)

    def total(self, z: cp.Expression, weights: Array) -> cp.Expression:
        return weights @ cp.logistic(z)


class NegativeRoot(Profile):
    """-sqrt(z)."""

    slopes, degree, never_negative, takes_negatives = (-np.inf, 0.0), 0.5, False, False

    def value(self, z: Array) -> Array:
        return -np.sqrt(np.maximum(z, 0))

    def slope(self, z: Array) -> Array:
        return -0.5 / np.sqrt(np.maximum(z, TINY))

    def curvature(self, z: Array) -> Array:
        return 0.25 / np.maximum(z, TINY) ** 1.5

    def conjugate(self, slope: Array) -> Array:
        return 0.25 / np.abs(slope)

    def total(self, z: cp.Expression, weights: Array) -> cp.Expression:
        return -weights @ cp.sqrt(z)


class Burg(Profile):
    """r - log r - 1, for r = max(z, 1) if ``above`` and r = min(z, 1) if not."""

    knee = 1.0  # An offset of -1 would round a tiny ratio away.

    def __init__(self, above: bool) -> None:
        self._above, self.slopes = above, (0.0, 1.0) if above else (-np.inf, 0.0)

    def _ratio(self, z: Array) -> Array:
        return np.maximum(z, 1) if self._above else np.clip(z, TINY, 1)

    def value(self, z: Array) -> Array:
        r = self._ratio(z)
        return np.where(r > TINY, r - 1 - np.log(r), np.inf)

    def slope(self, z: Array) -> Array:
        return 1 - 1 / self._ratio(z)

    def curvature(self, z: Array) -> Array:
        return (self.slope(z) != 0) / self._ratio(z) ** 2

    def conjugate(self, slope: Array) -> Array:
        return -np.log1p(-np.minimum(slope, 1 - 1e-16))

    def total(self, z: cp.Expression, weights: Array) -> cp.Expression:
        # z - log z falls until z = 1 and then rises, so a free slack on one side is enough.
        slack = cp.Variable(z.shape, nonneg=True, name="_slack")
        moved = z + slack if self._above else z - slack
        return weights @ (moved - 1 - cp.log(moved))


HINGE = Kinked(0.0, 1.0)
"""max(z, 0)."""
ABSOLUTE = Kinked(-1.0, 1.0)
"""|z|."""
SQUARE = Square()
"""z^2."""
SQUARED_HINGE = SquaredHinge()
"""max(z, 0)^2."""
LOGISTIC = Logistic()
"""log(1 + exp(z))."""
NEGATIVE_ROOT = NegativeRoot()
BURG_ABOVE = Burg(above=True)
BURG_BELOW = Burg(above=False)
