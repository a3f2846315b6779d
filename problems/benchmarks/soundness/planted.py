"""Problems built from a chosen optimum and its multipliers."""

import numpy as np

from problems.benchmarks.soundness import cones, parts, terms
from problems.benchmarks.soundness.base import log_uniform, pick
from problems.benchmarks.soundness.constraints import comparison
from problems.benchmarks.soundness.matrix_case import MatrixCase
from problems.benchmarks.soundness.tables import draw_table


def gradient(term, A, squares):
    """By central differences in standardised units. At a norm's kink it is a subgradient."""
    G, step = np.zeros_like(A), 1e-6
    for i, j in zip(*np.triu_indices(len(A)), strict=True):
        E = np.zeros_like(A)
        E[i, j] = E[j, i] = step / squares[i, j]
        G[i, j] = G[j, i] = (term(A + E) - term(A - E)) / (2 * E.sum())
    return G


def cone_multiplier(rng, A, squares):
    """A PSD matrix whose product with A is zero."""
    values, vectors = np.linalg.eigh(A * squares)
    null = vectors[:, values < 1e-12]
    L = null * rng.uniform(0.3, 1.5, null.shape[1])
    return L @ L.T * squares


def planted(rng):
    """A linear term makes the chosen point stationary.

    A cap or a log det keeps the problem bounded, whatever the rounding in that term.
    """
    table = draw_table(rng)
    cone, anchor = cones.draw_cone(rng, table.units), pick(rng, ["<=", "==", "slack", "log det"])
    interior = cone.draw(rng, table.units)
    A = cone.draw(rng, table.units, definite=anchor == "log det")
    objective, limits, active = [parts.draw_loss(rng, table, parts.REPELLING)], [], []
    if rng.random() < 0.5:
        objective.append(parts.draw_loss(rng, table))
    if rng.random() < 0.5 and table.units.max() < 10 * table.units.min():
        objective.append(0.3 * parts.draw_penalty(rng, table, parts.NORMS, table.units.min()))
    if anchor == "log det":
        options = [terms.neg_log_det(table.d), terms.log_det(table.d, parts.draw_prior(rng, table))]
        objective.append(log_uniform(rng, 0.03, 1) * pick(rng, options))
    else:
        budget = parts.suited_linear(rng, table)
        A = A * budget(interior) / budget(A) * (1 if anchor == "==" else rng.uniform(1.3, 3))
        bound = budget(A) * (2 if anchor == "slack" else 1)
        limits.append(comparison(budget, "==" if anchor == "==" else "<=", bound))
        sign = {"<=": 1, "==": pick(rng, [-1, 1]), "slack": 0}[anchor]
        active.append((sign * log_uniform(rng, 0.1, 3), budget))
    other = parts.draw_loss(rng, table)
    if rng.random() < 0.5 and other(interior) + 0.2 * abs(other(A)) + 0.01 < other(A) < np.inf:
        limits.append(comparison(other, "<=", other(A)))
        active.append((log_uniform(rng, 0.1, 3), other))
    lagrangian = [(1.0, term) for term in objective] + active
    if not _smooth_at(table, A):
        return planted(rng)
    slope = sum(weight * gradient(term, A, table.squares) for weight, term in lagrangian)
    objective.append(terms.linear(cone_multiplier(rng, A, table.squares) - slope))
    return MatrixCase(
        details="planted",
        table=table,
        cone=cone,
        interior=interior,
        terms=objective,
        constraints=limits,
        optimum={"A": A},
    )


def _smooth_at(table, A):
    """Whether distinct rows are far enough apart for differences of roots and logarithms."""
    V = (table.X[:, None] - table.X).reshape(-1, table.d)
    return terms.distances(V[V.any(axis=1)], A)[0].min() > 1e-4
