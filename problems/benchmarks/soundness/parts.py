"""Random terms and constraints for a table."""

import numpy as np

from problems.benchmarks.soundness import constraints, terms
from problems.benchmarks.soundness.base import log_uniform, pick
from problems.benchmarks.soundness.tables import differences, draw_definite, draw_supervision

REPELLING = ("Push", "Push", "Hinge", "Hinge", "SquaredHinge", "Logistic", "Spread", "SoftBounds")
LOSSES = (*REPELLING, "Pull", "RootHinge", "RootHinge")
NORMS = ("Trace", "Trace", "Linear", "L1", "RowSparsity", "Frobenius")
PENALTIES = (*NORMS, "LogDet")


def draw_loss(rng, table, names=LOSSES, supervision=None):
    name, options = pick(rng, names), {}
    kinds = ["pairs", "triplets", "quadruplets"]
    kinds += ["implied triplets"] * (name == "Hinge" or rng.random() < 0.1)
    kinds = {"SoftBounds": kinds[:1], "RootHinge": kinds[1:3]}.get(name, kinds)
    supervision = supervision or draw_supervision(rng, table, kinds)
    if name == "SoftBounds":
        options = {"upper": rng.uniform(0.3, 2), "lower": rng.uniform(2, 6)}
    elif name not in ("Pull", "Spread", "RootHinge") and rng.random() < 0.3:
        options = {"margin": log_uniform(rng, 0.1, 5)}
        if name != "Push":
            options["threshold"] = options["margin"] * rng.uniform(1, 4)
    if rng.random() < 0.25:
        options["weights"] = log_uniform(rng, 0.1, 10, terms.n_costs(name, supervision))
    reduction = pick(rng, ["mean", "mean", "sum"])
    return terms.loss(name, table.X, supervision, reduction=reduction, **options)


def spanning_pull(rng, table):
    """It grows in every direction that any loss can see."""
    return draw_loss(rng, table, ["Pull"], table.pairs)


def suited_linear(rng, table):
    return terms.linear(draw_definite(rng, table.d) * table.squares)


def draw_prior(rng, table):
    return draw_definite(rng, table.d) / table.squares / table.d


def draw_penalty(rng, table, names=PENALTIES, unit=None):
    """It grows in every direction. Unless it is told the unit, it may suit one column or none."""
    name, d = pick(rng, names), table.d
    if name == "Linear":
        return suited_linear(rng, table)
    if name == "LogDet":
        # Along a collinear direction, doubles cannot hold the optimum for an unsuited prior.
        suited = unit is not None or table.defect == "collinear" or rng.random() < 0.6
        return terms.log_det(d, draw_prior(rng, table) if suited else None)
    unit = unit or pick(rng, [1.0, pick(rng, table.units), pick(rng, table.units)])
    if name == "Frobenius":
        prior = pick(rng, [None, np.eye(d) / unit**2, draw_prior(rng, table)])
        return unit**4 * terms.frobenius(prior)
    plain = {"Trace": terms.trace(d), "L1": terms.l1(), "RowSparsity": terms.row_sparsity()}
    return unit**2 * plain[name]


def draw_positive_linear(rng, table, data_only=False):
    options = [spanning_pull(rng, table)]
    options += [] if data_only else [terms.trace(table.d), suited_linear(rng, table)]
    return pick(rng, options)


def at_most(rng, term, interior):
    value = term(interior)
    room = max(abs(value), 100 * term.weight * min(term.floor, 0.01))
    return constraints.comparison(term, "<=", value + room * rng.uniform(0.1, 0.9))


def at_least(rng, term, interior):
    return constraints.comparison(term, ">=", term(interior) * rng.uniform(0.2, 0.9))


def separated(table, interior):
    """The dissimilar pairs that the interior point keeps apart, and their distances."""
    q = terms.distances(differences(table.X, table.pairs.far), interior)[0]
    return table.pairs.far[q > 1e-3 * q.max()], q[q > 1e-3 * q.max()]


def draw_distance_bounds(rng, table, interior):
    near, (far, q) = table.pairs.near, separated(table, interior)
    upper = terms.distances(differences(table.X, near), interior)[0].max() * rng.uniform(1.1, 2)
    lower = q.min() * rng.uniform(0.3, 0.9)
    limits = pick(rng, [(upper, None), (None, lower), (upper, lower)])
    return constraints.distance_bounds(table.X, near, far, *limits)


def ceiling(rng, interior):
    return np.linalg.eigvalsh(interior)[-1] * rng.uniform(1.2, 3)


def draw_eigenvalue_bounds(rng, interior):
    lower = rng.uniform(0.1, 0.8) / np.linalg.eigvalsh(terms.balanced_inverse(interior))[-1]
    return constraints.eigenvalue_bounds(lower, pick(rng, [None, ceiling(rng, interior)]))


def draw_cap(rng, table, interior):
    """A constraint that makes the feasible set bounded."""
    if rng.random() < 0.25:
        return constraints.eigenvalue_bounds(upper=ceiling(rng, interior))
    return at_most(rng, draw_penalty(rng, table, NORMS, 1.0), interior)


def draw_constraints(rng, table, interior, count, data_only=False, definite=True):
    """The interior point meets each, and the inequalities strictly. At most one is an equality."""
    kinds = ["<=", ">=", "==", "loss", "distances"]
    if not data_only:
        kinds += ["cap"] + ["eigenvalues", "divergence"] * definite
    found = []
    for kind in rng.choice(kinds, count, replace=False):
        if kind == "distances":
            found.append(draw_distance_bounds(rng, table, interior))
        elif kind == "eigenvalues":
            found.append(draw_eigenvalue_bounds(rng, interior))
        elif kind == "cap":
            found.append(draw_cap(rng, table, interior))
        elif kind == "divergence":
            found.append(at_most(rng, draw_penalty(rng, table, ["LogDet"], 1.0), interior))
        elif kind == "loss":
            found.append(at_most(rng, draw_loss(rng, table, REPELLING), interior))
        else:
            term = draw_positive_linear(rng, table, data_only)
            if kind == "==":
                found.append(constraints.comparison(term, "==", term(interior)))
            else:
                found.append((at_most if kind == "<=" else at_least)(rng, term, interior))
    return found


def draw_conflict(rng, table, interior):
    """Constraints that miss each other by a factor of two or more."""
    X, term, ratio = table.X, draw_positive_linear(rng, table), rng.uniform(2, 10)
    value, (far, q) = term(interior), separated(table, interior)
    lower = 1 / table.units.max() ** 2
    compare, bounds = constraints.comparison, constraints.distance_bounds
    return pick(
        rng,
        [
            [compare(term, pick(rng, ["<=", "=="]), value), compare(term, ">=", ratio * value)],
            [compare(term, pick(rng, ["<=", "=="]), -value)],
            [bounds(X, far[:1], far, q[0], ratio * q[0])],
            [
                bounds(X, far[:1], far, lower=ratio * q[0]),
                compare(terms.linear(np.outer(*[differences(X, far)[0]] * 2)), "<=", q[0]),
            ],
            [
                constraints.eigenvalue_bounds(lower),
                compare(terms.trace(table.d), "<=", table.d * lower / ratio),
            ],
        ],
    )
