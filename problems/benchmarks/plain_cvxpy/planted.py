"""Problems built from a chosen optimum and its multipliers, in NumPy and in CVXPY.

Each is drawn in coordinates u where every number is near one. CVXPY gets it in x = units * u, with
each constraint and the objective multiplied by a factor of its own.
"""

from collections.abc import Callable
from dataclasses import dataclass

import cvxpy as cp
import numpy as np

FAMILIES = "LP", "QP", "SOCP", "SDP", "exponential"


@dataclass
class Function:
    """A convex function of u, a subgradient at the optimum, and the same function in CVXPY.

    ``cone`` states factor * (function - limit) <= 0 as a cone, where there is such a way.
    """

    value: Callable
    slope: np.ndarray
    expression: Callable
    cone: Callable | None = None


def linear(rng, best):
    a = rng.normal(size=len(best))
    return Function(lambda u: a @ u, a, lambda u: a @ u)


def _residuals(rng, best):
    A = rng.normal(size=(rng.integers(2, len(best) + 2), len(best))) / np.sqrt(len(best))
    r = rng.normal(size=len(A))
    return A, A @ best - r, r


def norm1(rng, best):
    A, _, r = _residuals(rng, best)
    r = r * (rng.random(len(r)) < 0.6)  # Some are at their kink.
    b, signs = A @ best - r, np.where(r == 0, rng.uniform(-0.8, 0.8, len(r)), np.sign(r))
    return Function(lambda u: np.abs(A @ u - b).sum(), signs @ A, lambda u: cp.norm1(A @ u - b))


def largest(rng, best):
    A, b, r = _residuals(rng, best)
    return Function(lambda u: (A @ u - b).max(), A[r.argmax()], lambda u: cp.max(A @ u - b))


def squares(rng, best):
    A, b, r = _residuals(rng, best)
    return Function(
        lambda u: ((A @ u - b) ** 2).sum(), 2 * r @ A, lambda u: cp.sum_squares(A @ u - b)
    )


def quadratic_form(rng, best):
    A = _residuals(rng, best)[0]
    P = A.T @ A + 0.01 * np.eye(len(best))
    return Function(lambda u: u @ P @ u, 2 * P @ best, lambda u: cp.quad_form(u, P))


def norm2(rng, best):
    A, b, r = _residuals(rng, best)
    return Function(
        lambda u: np.linalg.norm(A @ u - b),
        r @ A / np.linalg.norm(r),
        lambda u: cp.norm(A @ u - b),
        lambda u, limit, factor: cp.SOC(cp.Constant(factor * limit), factor * (A @ u - b)),
    )


def top_eigenvalue(rng, best):
    k = rng.integers(2, 5)
    F = rng.normal(size=(len(best), k, k)) / np.sqrt(2 * len(best))
    F += F.transpose(0, 2, 1)
    Q, tied = np.linalg.qr(rng.normal(size=(k, k)))[0], rng.integers(1, k)
    spectrum = np.where(np.arange(k) < tied, 1.0, rng.uniform(-1, 0.5, k))
    F0 = Q * spectrum @ Q.T - np.tensordot(best, F, 1)
    F0, Z = (F0 + F0.T) / 2, Q[:, :tied] * rng.dirichlet(np.full(tied, 3)) @ Q[:, :tied].T
    sides = 10 ** rng.uniform(-1, 1, k)

    def matrix(u):
        return F0 + cp.reshape(u @ F.reshape(len(F), -1), (k, k), order="C")

    def cone(u, limit, factor):
        return cp.multiply(factor * np.outer(sides, sides), limit * np.eye(k) - matrix(u)) >> 0

    return Function(
        lambda u: np.linalg.eigvalsh(F0 + np.tensordot(u, F, 1))[-1],
        np.tensordot(F, Z),
        lambda u: cp.lambda_max(matrix(u)),
        cone,
    )


def exponential(rng, best):
    a = rng.normal(size=len(best)) / np.sqrt(len(best))
    return Function(
        lambda u: np.exp(a @ (u - best)),
        a,
        lambda u: cp.exp(a @ (u - best)),
        lambda u, limit, factor: cp.ExpCone(a @ (u - best) + np.log(factor), 1, factor * limit),
    )


def log_sum_exp(rng, best):
    A, b, r = _residuals(rng, best)
    return Function(
        lambda u: np.logaddexp.reduce(A @ u - b),
        np.exp(r) @ A / np.exp(r).sum(),
        lambda u: cp.log_sum_exp(A @ u - b),
    )


def negative_log(rng, best):
    A, _, r = _residuals(rng, best)
    b = A @ best - np.exp(r / 2)
    return Function(
        lambda u: -np.log(A @ u - b).sum(),
        -np.exp(-r / 2) @ A,
        lambda u: -cp.sum(cp.log(A @ u - b)),
    )


# What each family may have in its objective, and in its constraints.
PARTS = {
    "LP": ([linear, linear, norm1, largest], [linear, linear, linear, norm1, largest]),
    "QP": ([squares, quadratic_form], [linear]),
    "SOCP": ([linear, norm2, squares], [norm2, norm2, squares]),
    "SDP": ([linear, top_eigenvalue], [top_eigenvalue]),
    "exponential": ([linear, exponential, log_sum_exp, negative_log], [exponential, log_sum_exp]),
}


class Planted:
    """The problem of a seed. A linear term in the objective makes ``best`` stationary."""

    def __init__(self, seed):
        rng = self._rng = np.random.default_rng(seed)
        self.family, n = FAMILIES[seed % len(FAMILIES)], rng.integers(2, 7)
        self._decades = rng.integers(1, 5)
        self.nonneg = rng.random() < 0.4
        best = self.best = rng.uniform(0.3, 2, n) * (1 if self.nonneg else rng.choice([-1, 1], n))
        if self.nonneg:
            best[1:] *= rng.random(n - 1) < 0.6
        terms, limits = PARTS[self.family]
        self.term = rng.choice(terms)(rng, best)
        slope = self.term.slope - rng.uniform(0.3, 2, n) * (best == 0)

        # Every constraint has room along one direction, so that multipliers exist with margin.
        inwards = np.where(best == 0, 1.0, rng.normal(size=n))
        self.rows = []
        for make in [*rng.choice(limits, rng.integers(1, 4)), *[linear] * rng.integers(0, n)]:
            g = make(rng, best)
            active = g.value(best + 1e-3 * inwards) < g.value(best) - 5e-5
            self.rows.append((g, g.value(best) + (not active) * rng.uniform(0.3, 2)))
            slope = slope + active * rng.uniform(0.3, 2) * g.slope
        self.E = rng.normal(size=(rng.integers(0, 2), n))
        self.E -= np.outer(self.E @ inwards, inwards) / (inwards @ inwards)
        self.prices = -slope - rng.normal(size=len(self.E)) @ self.E
        self.units = self._factor(n)

    def _factor(self, size=None):
        return 10 ** self._rng.uniform(-self._decades, self._decades, size)

    def state(self):
        """The ``cp.Problem``, and its variable x."""
        rng, style = self._rng, self._rng.integers(3)
        signs = {"nonneg": True} if self.nonneg and style == 0 else {}
        box = [(0 if self.nonneg else -5) * self.units, 5 * self.units]
        x = cp.Variable(
            len(self.best), name="x", **signs, **({"bounds": box} if style == 1 else {})
        )
        u = cp.multiply(1 / self.units, x)
        constraints = [] if style == 1 else [x <= box[1]] + [x >= box[0]] * (not signs)
        for g, limit in self.rows:
            factor = self._factor()
            as_cone = g.cone and rng.random() < 0.6
            constraints.append(
                g.cone(u, limit, factor) if as_cone else factor * g.expression(u) <= factor * limit
            )
        if len(self.E):
            E = self._factor() * self.E
            constraints.append(E @ u == E @ self.best)
        level, prices = self._factor(), self.prices
        if rng.random() < 0.3:
            prices = cp.Parameter(len(prices), value=prices)
        cost = level * self.term.expression(u) + level * (prices @ u)
        cost += level * rng.choice([0, 0, 1e3])
        objective = cp.Minimize(cost) if rng.random() < 0.7 else cp.Maximize(-cost)
        return cp.Problem(objective, constraints), x

    def error(self, x):
        """The objective's relative distance from the optimum, or the worst violation if larger."""
        u = x / self.units
        if not np.isfinite(u).all():
            return np.inf
        parts = np.array([self.term.value(self.best), self.prices @ self.best])
        gap = abs(self.term.value(u) + self.prices @ u - parts.sum())
        violations = [
            *((g.value(u) - limit) / max(1, abs(limit)) for g, limit in self.rows),
            *np.abs(self.E @ (u - self.best)),
            *(np.abs(u) / 5 - 1),
            *(-u * self.nonneg),
        ]
        worst = np.max([gap / max(abs(parts.sum()), 1e-3 * np.abs(parts).sum()), *violations])
        return float(np.nan_to_num(worst, nan=np.inf, posinf=np.inf))
