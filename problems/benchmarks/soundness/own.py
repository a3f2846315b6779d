"""What a user might write in CVXPY: terms, constraints and extra variables."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import cvxpy as cp
import numpy as np

import metricopt as mo
from problems.benchmarks.soundness.base import ROUNDING, pick
from problems.benchmarks.soundness.constraints import comparison
from problems.benchmarks.soundness.tables import differences, draw_definite
from problems.benchmarks.soundness.terms import Term, distances, magnitudes


def draw_term(rng, table):
    """Convex, never negative, and growing in every direction."""
    squares, prior = table.squares, draw_definite(rng, table.d) / table.d
    weights, largest = table.units**2 * rng.uniform(0.5, 2, table.d), table.units.min() ** 2
    name, number, expression = pick(
        rng,
        [
            (
                "lambda_max",
                lambda A: largest * np.linalg.eigvalsh(A)[-1],
                lambda A: largest * cp.lambda_max(A),
            ),
            ("diag @ w", lambda A: A.diagonal() @ weights, lambda A: cp.diag(A) @ weights),
            (
                "sum_squares",
                lambda A: ((A * squares - prior) ** 2).sum(),
                lambda A: cp.sum_squares(cp.multiply(squares, A) - prior),
            ),
            (
                "norm",
                lambda A: np.linalg.norm(A * squares - prior),
                lambda A: cp.norm(cp.multiply(squares, A) - prior, "fro"),
            ),
            (
                "max abs",
                lambda A: np.abs(A * squares).max(),
                lambda A: cp.max(cp.abs(cp.multiply(squares, A))),
            ),
        ],
    )

    def formula(A):
        return number(A), ROUNDING * (magnitudes(A) * squares).sum()

    return Term(f"own {name}", formula, lambda s: mo.Term(expression, name), rescalable=False)


def draw_oracle(rng, table):
    """A weighted distance from a prior, with a gradient if it is squared, or else with a prox."""
    squares, prior = table.squares, draw_definite(rng, table.d) / table.d

    def shrunk(V, step):
        gaps = V - prior / squares
        return prior / squares + np.sign(gaps) * np.maximum(np.abs(gaps) - step * squares, 0)

    power, atom, oracle = pick(
        rng,
        [
            (2, cp.sum_squares, {"gradient": lambda A: 2 * squares * (A * squares - prior)}),
            (1, lambda M: cp.sum(cp.abs(M)), {"prox": shrunk}),
        ],
    )

    def formula(A):
        value = (np.abs(A * squares - prior) ** power).sum()
        return value, ROUNDING * (magnitudes(A) * squares).sum()

    def state(s):
        return mo.Term(lambda A: atom(cp.multiply(squares, A) - prior), "own", **oracle)

    return Term(f"own with a {next(iter(oracle))}", formula, state, rescalable=False)


def draw_constraint(rng, table, interior):
    term = draw_term(rng, table)
    bound = term(interior) * rng.uniform(1.2, 3)
    constraint = comparison(term, "<=", bound)
    return replace(constraint, state=lambda s: lambda A: term.state(s)(A) <= bound)


@dataclass(frozen=True)
class Extra:
    """A variable called "extra", whose trace is a cost, and which its constraints push up."""

    least: Term  # The cost at the best value of the variable.
    violation: Callable  # Of A and the variable's value.
    state: Callable  # A fresh cost and its constraints.


def draw_extra(rng, table):
    return _radius(table) if rng.random() < 0.5 else _overshoot(table, rng.uniform(0.1, 3))


def _radius(table):
    X, near = table.X, table.pairs.near
    V = differences(X, near)

    def violation(A, radius):
        q, error = distances(V, A)
        return ((q - error).max() - radius) / max(q.max(), abs(radius), 1)

    def state():
        radius = cp.Variable(name="extra")
        return mo.Term(lambda A: radius), [lambda A: mo.squared_distances(A, X, near) <= radius]

    least = Term("own radius", lambda A: tuple(map(np.max, distances(V, A))), None, floor=1e-3)
    return Extra(least, violation, state)


def _overshoot(table, cap):
    """A PSD variable that covers what A has above a cap. Its optimum is often zero."""
    squares, ceiling = table.squares, cap * np.eye(table.d)

    def formula(A):
        values = np.linalg.eigvalsh(A * squares - ceiling)
        return np.maximum(values, 0).sum(), ROUNDING * table.d * np.abs(values).max()

    def violation(A, B):
        lowest = min(np.linalg.eigvalsh(M)[0] for M in (B, B + ceiling - A * squares))
        return -lowest / max(cap, np.abs(B).max(), np.abs(A * squares).max())

    def state():
        B = cp.Variable(squares.shape, symmetric=True, name="extra")
        covers = [lambda A: B >> 0, lambda A: B + ceiling - cp.multiply(squares, A) >> 0]
        return mo.Term(lambda A: cp.trace(B)), covers

    return Extra(Term("own overshoot", formula, None, floor=1e-3 * cap), violation, state)
