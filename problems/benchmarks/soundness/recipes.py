"""The recipes, each beside its documented formula."""

import numpy as np

import metricopt as mo
from problems.benchmarks.soundness import cones, parts, terms
from problems.benchmarks.soundness.base import UNBOUNDED, WELL_POSED, log_uniform, pick
from problems.benchmarks.soundness.constraints import comparison
from problems.benchmarks.soundness.matrix_case import MatrixCase
from problems.benchmarks.soundness.tables import (
    Supervision,
    differences,
    draw_supervision,
    draw_table,
    implied_triplets,
)


def _case(rng, name, table, objective, recipe, cone=None, **more):
    cone = cone or cones.full(table.d)
    interior = cone.draw(rng, table.units)
    shared = {"table": table, "cone": cone, "interior": interior}
    return MatrixCase(details=f"recipes.{name}", terms=objective, recipe=recipe, **shared, **more)


def _divergence(rng, table):
    """A prior, as given and as a matrix, and LD."""
    suited = table.defect == "collinear" or rng.random() < 0.6
    prior = parts.draw_prior(rng, table) if suited else None
    matrix = np.eye(table.d) if prior is None else prior
    return prior, matrix, [terms.linear(terms.balanced_inverse(matrix)), terms.neg_log_det(table.d)]


def mmc(rng):
    table = draw_table(rng, defect="")  # The cost of an unseen direction has no stated formula.
    X, pairs, diagonal = table.X, table.pairs, bool(rng.random() < 0.3)
    budget = terms.loss("Pull", X, pairs, reduction="sum")
    case = _case(
        rng,
        "mmc",
        table,
        [terms.loss("Spread", X, pairs, reduction="sum")],
        lambda: mo.recipes.mmc(X, pairs.stated, diagonal=diagonal),
        cones.diagonal(table.d) if diagonal else None,
        constraints=[comparison(budget, "<=", 1)],
    )
    case.interior /= 2 * budget(case.interior)
    return case


def itml(rng):
    table = draw_table(rng)
    X, pairs, gamma = table.X, table.pairs, log_uniform(rng, 0.1, 10)
    prior, matrix, divergence = _divergence(rng, table)
    q = terms.distances(differences(X, np.column_stack(np.triu_indices(len(X), 1))), matrix)[0]
    upper, lower = np.percentile(q[q > 0], [5, 95])
    bounds = pick(rng, [None, (upper, lower)])
    slack = terms.loss("SoftBounds", X, pairs, reduction="sum", upper=upper, lower=lower)
    return _case(
        rng,
        "itml",
        table,
        [*divergence, gamma * slack],
        lambda: mo.recipes.itml(X, pairs.stated, gamma=gamma, bounds=bounds, prior=prior),
    )


def lsml(rng):
    table = draw_table(rng)
    tuples = draw_supervision(rng, table, ["quadruplets", "triplets"])
    prior, _, divergence = _divergence(rng, table)
    weights = pick(rng, [None, log_uniform(rng, 0.1, 10, len(tuples.near))])
    loss = terms.loss("RootHinge", table.X, tuples, weights, "mean" if weights is None else "sum")
    return _case(
        rng,
        "lsml",
        table,
        [*divergence, loss],
        lambda: mo.recipes.lsml(table.X, tuples.stated, weights=weights, prior=prior),
    )


def sdml(rng):
    table = draw_table(rng)
    X, pairs = table.X, table.pairs
    prior, matrix, divergence = _divergence(rng, table)
    near, far = differences(X, pairs.near), differences(X, pairs.far)
    contrast, L = near.T @ near - far.T @ far, np.linalg.cholesky(matrix)
    spectrum = np.linalg.eigvalsh(L.T @ contrast @ L)
    truth, balance = WELL_POSED, rng.uniform(0.1, 0.9) / np.abs(spectrum).max()
    sparsity = log_uniform(rng, 1e-3, 1) * pick(rng, [1.0, pick(rng, table.units) ** 2])
    if rng.random() < 0.15 and spectrum[0] < -0.1 * spectrum[-1]:
        truth, balance, sparsity = UNBOUNDED, -3 / spectrum[0], 0.0
    return _case(
        rng,
        "sdml",
        table,
        [*divergence, balance * terms.linear(contrast), sparsity * terms.l1(diagonal=False)],
        lambda: mo.recipes.sdml(X, pairs.stated, balance=balance, sparsity=sparsity, prior=prior),
        truth=truth,
    )


def scml(rng):
    table = draw_table(rng)
    triplets = draw_supervision(rng, table, ["triplets"])
    bases = cones.draw_bases(rng, table.units).vectors
    beta = pick(rng, [1e-5, log_uniform(rng, 1e-3, 1) * pick(rng, table.units) ** 2])
    return _case(
        rng,
        "scml",
        table,
        [terms.loss("Hinge", table.X, triplets), beta * terms.trace(table.d)],
        lambda: mo.recipes.scml(table.X, triplets.stated, bases=bases, beta=beta),
        cones.Bases(bases / np.linalg.norm(bases, axis=1, keepdims=True)),
    )


def lmnn(rng):
    """Where Pull is flat the hinges only fall, and reach zero, so the optimum is attained."""
    table, k, push = draw_table(rng), int(rng.integers(1, 3)), rng.uniform(0.1, 0.9)
    triplets = implied_triplets(table, k)
    near = np.unique(triplets.near, axis=0)
    targets = Supervision("pairs", near, near[:0], mo.Pairs(near, n_samples=len(table.Z)))
    pull = terms.loss("Pull", table.X, targets, reduction="sum")
    hinge = terms.loss("Hinge", table.X, triplets, reduction="sum")
    return _case(
        rng,
        "lmnn",
        table,
        [(1 - push) * pull, push * hinge],
        lambda: mo.recipes.lmnn(table.X, table.labels, k, push=push),
    )


def rca(rng):
    table = draw_table(rng, defect="")  # As for mmc.
    X, labels = table.X, table.labels
    centred = X - np.array([X[labels == label].mean(axis=0) for label in labels])
    within = centred.T @ centred / len(X)
    return _case(
        rng,
        "rca",
        table,
        [terms.linear(within), terms.neg_log_det(table.d)],
        lambda: mo.recipes.rca(X, labels),
        optimum={"A": terms.balanced_inverse(within)},
    )


def recipe(rng):
    return pick(rng, [mmc, itml, lsml, sdml, scml, lmnn, rca])(rng)
