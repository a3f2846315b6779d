"""A user's own model, in raw units: curved costs whose prices are set to plant the optimum."""

from dataclasses import dataclass

import cvxpy as cp
import numpy as np

import metricopt as mo
from problems.benchmarks.soundness.base import ROUNDING, Case, Score, log_uniform, nudge, pick

# On x > 0, with c of x's size: the function, its slope, and the same in CVXPY.
CURVES = {
    "inv_pos": (lambda x, c: 1 / x, lambda x, c: -(x**-2), lambda x, c: cp.inv_pos(x)),
    "sqrt": (lambda x, c: -np.sqrt(x), lambda x, c: -0.5 / np.sqrt(x), lambda x, c: -cp.sqrt(x)),
    "cube": (lambda x, c: x**3, lambda x, c: 3 * x**2, lambda x, c: cp.power(x, 3)),
    "square": (lambda x, c: (x - c) ** 2, lambda x, c: 2 * (x - c), lambda x, c: cp.square(x - c)),
    "abs": (lambda x, c: abs(x - c), lambda x, c: np.sign(x - c), lambda x, c: cp.abs(x - c)),
    "exp": (lambda x, c: np.exp(x / c), lambda x, c: np.exp(x / c) / c, lambda x, c: cp.exp(x / c)),
    "log": (lambda x, c: -np.log(x / c), lambda x, c: -1 / x, lambda x, c: -cp.log(x / c)),
}


class Budgeted(mo.Model):
    def __init__(self, case):
        super().__init__(case=case)

    def state(self):
        case, x = self.case, cp.Variable(len(self.case.curves), name="x")
        each = enumerate(zip(case.weights, case.curves, case.centres, strict=True))
        costs = sum(weight * CURVES[name][2](x[k], c) for k, (weight, name, c) in each)
        objective, over = costs + case.prices @ x + case.constant, case.shares @ x - case.budget
        if case.fine:
            return cp.Problem(cp.Minimize(objective + case.fine * cp.pos(over)), [x >= 0])
        return cp.Problem(cp.Minimize(objective), [case.shares @ x <= case.budget, x >= 0])


@dataclass(kw_only=True, repr=False)
class ProgramCase(Case):
    model: str = "own Model"
    built_in: bool = False
    curves: list
    weights: np.ndarray
    centres: np.ndarray
    prices: np.ndarray
    shares: np.ndarray
    budget: float
    fine: float  # If not zero, the budget is an exact penalty of this weight.

    def build(self):
        return Budgeted(self)

    def score(self, answer):
        each = zip(self.curves, answer["x"], self.centres, strict=True)
        costs = self.weights * [CURVES[name][0](x, c) for name, x, c in each]
        over = self.shares @ answer["x"] - self.budget
        terms = np.append(costs, [self.prices @ answer["x"], self.fine * max(over, 0)])
        sizes = np.abs(costs).sum() + np.abs(self.prices) @ np.abs(answer["x"])
        error = ROUNDING * (sizes + self.fine * self.budget * (over > -ROUNDING * self.budget))
        return Score(terms.sum(), error, max(abs(terms.sum()), 1e-5 * sizes))

    def violations(self, answer):
        x = answer["x"]
        over = 0 if self.fine else self.shares @ x / self.budget - 1
        return [(over, "the budget"), (-min(x / self.centres), "sign")]

    def feasible(self):
        return self.optimum

    def repairs(self, answer):
        x = np.abs(answer["x"])
        return [{"x": x * min(1, self.budget / (self.shares @ x))}]

    def perturbations(self, answer, rng):
        x = answer["x"]
        one = pick(rng, np.eye(len(x)))
        return [
            ("scaled", {"x": x * (1 + nudge(rng))}),
            ("one entry scaled", {"x": x * (1 + nudge(rng) * one)}),
            ("one entry far off", {"x": x * log_uniform(rng, 1e-3, 1e3) ** one}),
        ]


def program(rng):
    n, level = rng.integers(1, 6), log_uniform(rng, 1e-6, 1e6)
    curves, x = [pick(rng, list(CURVES)) for _ in range(n)], log_uniform(rng, 1e-6, 1e6, n)
    centres, shares = x * log_uniform(rng, 0.3, 3, n), log_uniform(rng, 1e-3, 1e3) / x
    slopes = np.array([CURVES[name][1](*at) for name, *at in zip(curves, x, centres, strict=True)])
    weights = level * rng.uniform(0.3, 3, n) / np.abs(slopes * x)
    binding = rng.random() < 0.6
    multiplier = binding * level * rng.uniform(0.1, 2) / (shares @ x)
    return ProgramCase(
        details=f"{', '.join(curves)} at {x}; level {level:.2g}",
        constant=level * pick(rng, [0, 0, 1e3, -1e6]),
        optimum={"x": x},
        curves=curves,
        weights=weights,
        centres=centres,
        prices=-weights * slopes - multiplier * shares,
        shares=shares,
        budget=shares @ x * (1 if binding else log_uniform(rng, 2, 1e4)),
        fine=multiplier * log_uniform(rng, 2, 1e9) * (rng.random() < 0.3),
    )
