"""Proximal steps. The square makes each one well posed, if it is feasible."""

from dataclasses import replace

import numpy as np

from problems.benchmarks.soundness import cones, parts, terms
from problems.benchmarks.soundness.base import INFEASIBLE, log_uniform, pick
from problems.benchmarks.soundness.composed import draw_excluded
from problems.benchmarks.soundness.matrix_case import MatrixCase
from problems.benchmarks.soundness.planted import cone_multiplier
from problems.benchmarks.soundness.tables import draw_symmetric, draw_table


def _bare(rng, details):
    table = draw_table(rng)
    cone = cones.full(table.d)
    interior = cone.draw(rng, table.units)
    V = interior + log_uniform(rng, 0.03, 3) * draw_symmetric(rng, table.d) / table.squares
    shared = {"table": table, "cone": cone, "interior": interior}
    return MatrixCase(model="MetricProx", details=details, terms=[], V=V, **shared)


def _shrinkage(rng, case):
    return log_uniform(rng, 1e-3, 3) * pick(rng, np.abs(case.V.diagonal()))


def closed_form(rng):
    case = _bare(rng, "closed form")
    weight = _shrinkage(rng, case) * (rng.random() < 0.85)
    values, vectors = np.linalg.eigh(case.V)
    L = vectors * np.sqrt(np.maximum(values - weight, 0))
    penalty = [weight * terms.trace(len(L))] if weight else []
    return replace(case, terms=penalty, optimum={"A": L @ L.T})


def planted_rows(rng):
    """V is the chosen optimum, plus the penalty's subgradient, less the cone's multiplier."""
    case = _bare(rng, "planted")
    d, squares = case.table.d, case.table.squares
    kept = np.arange(d) != rng.integers(2 * d)
    A = case.cone.draw(rng, case.table.units, definite=False) * np.outer(kept, kept)
    rows, shrink = _shrinkage(rng, case), _shrinkage(rng, case) * (rng.random() < 0.4)
    U = rows * A / np.where(kept, np.linalg.norm(A, axis=1), 1)[:, None]
    S = cone_multiplier(rng, A, squares)
    S *= np.linalg.norm(A) / (np.linalg.norm(S) or 1)
    penalty = [rows * terms.row_sparsity()] + ([shrink * terms.trace(d)] if shrink else [])
    V = A + (U + U.T) / 2 + shrink * np.eye(d) - S
    return replace(case, terms=penalty, V=V, optimum={"A": A})


def composed(rng):
    case = _bare(rng, "composed")
    table = case.table
    if rng.random() < 0.2:
        case.cone = draw_excluded(rng, table, case.cone)
        case.interior = case.interior * case.cone.mask
    definite = not case.cone.excluded
    for _ in range(rng.integers(1, 3)):
        unit = pick(rng, [table.units.min(), pick(rng, table.units)])
        if rng.random() < 0.3:
            term = parts.draw_loss(rng, table)
        else:
            term = parts.draw_penalty(
                rng, table, parts.PENALTIES if definite else parts.NORMS, unit
            )
        case.terms.append(log_uniform(rng, 1e-3, 3) / unit**4 * term)
    count = pick(rng, [0, 1, 1, 2])
    case.constraints = parts.draw_constraints(rng, table, case.interior, count, definite=definite)
    return case


def infeasible(rng):
    case = composed(rng)
    conflict = parts.draw_conflict(rng, case.table, case.interior)
    return replace(case, truth=INFEASIBLE, constraints=conflict)
