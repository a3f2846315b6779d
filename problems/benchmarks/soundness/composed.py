"""Composed problems that are well posed, infeasible or unbounded by construction."""

from dataclasses import replace

import numpy as np

from problems.benchmarks.soundness import cones, own, parts, terms
from problems.benchmarks.soundness.base import INFEASIBLE, UNBOUNDED, log_uniform, pick
from problems.benchmarks.soundness.matrix_case import MatrixCase
from problems.benchmarks.soundness.tables import differences, draw_symmetric, draw_table


def draw_excluded(rng, table, cone):
    """The cone without one feature. A column that tells all distinct rows apart is kept."""
    others = [k for k in range(table.d) if k != (table.odd - 1) % table.d]
    return replace(cone, excluded=(pick(rng, others),))


def well_posed(rng):
    """Something grows at least linearly, or caps A, and nothing else falls that fast."""
    table = draw_table(rng)
    cone, anchor = cones.draw_cone(rng, table.units), pick(rng, ["pull", "cap"] + ["penalty"] * 3)
    if cone.name != "bases" and rng.random() < 0.1:
        cone = draw_excluded(rng, table, cone)
    interior, definite = cone.draw(rng, table.units), not cone.excluded
    penalties = parts.PENALTIES if definite else parts.NORMS
    objective, limits = [parts.draw_loss(rng, table, parts.REPELLING)], []
    if rng.random() < 0.35:
        objective.append(log_uniform(rng, 0.1, 10) * parts.draw_loss(rng, table))
    if anchor == "pull" or rng.random() < 0.3:
        objective.append(log_uniform(rng, 0.03, 3) * parts.spanning_pull(rng, table))
    if anchor == "cap":
        limits.append(parts.draw_cap(rng, table, interior))
        if rng.random() < 0.3 and table.defect != "collinear":
            objective.append(terms.linear(draw_symmetric(rng, table.d) * table.squares))
    for _ in range((anchor == "penalty") + (rng.random() < 0.15)):
        objective.append(log_uniform(rng, 1e-3, 3) * parts.draw_penalty(rng, table, penalties))
    # Pull does not see a constant or collinear direction, so nothing may reward one.
    blind = anchor == "pull" and bool(table.defect)
    if not blind and rng.random() < 0.07:
        objective.append(log_uniform(rng, 1e-3, 1) * table.units.min() ** 2 * terms.l1(False))
    if not blind and definite and table.defect != "collinear" and rng.random() < 0.1:
        objective.append(log_uniform(rng, 1e-2, 1) * terms.neg_log_det(table.d))
    count = pick(rng, [0, 0, 0, 1, 1, 2])
    limits += parts.draw_constraints(rng, table, interior, count, blind, definite)
    return MatrixCase(
        details="composed",
        table=table,
        cone=cone,
        interior=interior,
        terms=objective,
        constraints=limits,
    )


def with_own(rng):
    case, kind = well_posed(rng), pick(rng, ["term", "constraint", "variable"])
    if kind == "term":
        case.terms.append(log_uniform(rng, 1e-2, 3) * own.draw_term(rng, case.table))
    elif kind == "constraint":
        case.constraints.append(own.draw_constraint(rng, case.table, case.interior))
    else:
        case.extra = own.draw_extra(rng, case.table)
    return replace(case, built_in=False, details=f"own {kind}")


def with_oracle(rng):
    case = well_posed(rng)
    case.terms.append(log_uniform(rng, 1e-2, 3) * own.draw_oracle(rng, case.table))
    return replace(case, built_in=False, details="own oracle")


def with_softmax(rng):
    case = well_posed(rng)
    table = case.table
    similar = table.pairs.near[np.equal(*table.labels[table.pairs.near].T)]
    case.terms.append(log_uniform(rng, 0.1, 10) * terms.softmax(table.X, similar, table.labels))
    return replace(case, details="softmax")


def infeasible(rng):
    case = well_posed(rng)
    conflict = parts.draw_conflict(rng, case.table, case.interior)
    return replace(case, truth=INFEASIBLE, constraints=case.constraints + conflict)


def unbounded(rng):
    """The objective falls along multiples of the interior point, or along a constant column."""
    kind = pick(rng, ["linear", "linear", "root", "log", "constant column"])
    table = draw_table(rng, "constant" if kind == "constant column" else None)
    if kind == "constant column":
        cone = cones.draw_cone(rng, table.units, ["full", "diagonal", "block-diagonal"])
    else:
        cone = cones.draw_cone(rng, table.units)
    interior = cone.draw(rng, table.units)
    objective = [parts.draw_loss(rng, table, ["Push"])]
    if kind == "linear":
        far = differences(table.X, table.pairs.far)
        rising, reward = parts.draw_positive_linear(rng, table), terms.linear(-far.T @ far)
        objective += [rising, -rng.uniform(2, 5) * rising(interior) / reward(interior) * reward]
    elif kind == "root":
        objective.append(parts.draw_loss(rng, table, ["Spread"]))
    else:
        objective.append(log_uniform(rng, 0.1, 1) * terms.neg_log_det(table.d))
        objective += [parts.spanning_pull(rng, table)] * (kind == "constant column")
    limits = [parts.at_least(rng, parts.draw_positive_linear(rng, table), interior)]
    return MatrixCase(
        details=kind,
        truth=UNBOUNDED,
        table=table,
        cone=cone,
        interior=interior,
        terms=objective,
        constraints=limits[: int(rng.random() < 0.3)],
    )


def disguised(rng, case):
    """The same problem, with a positive factor and a constant on its objective."""
    factor = log_uniform(rng, 1e-6, 1e6) if rng.random() < 0.6 else 1.0
    constant = factor * pick(rng, [-1, 1]) * log_uniform(rng, 1, 1e6) * (rng.random() < 0.2)
    return replace(case, factor=float(factor), constant=float(constant))
