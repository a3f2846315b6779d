"""The problems of the learners from pairs: GMML, MMC at full rank, and `ColumnMetric`'s."""

from dataclasses import dataclass, replace

import cvxpy as cp
import numpy as np
from scipy import optimize
from scipy.special import expit

import metricopt as mo
from problems.benchmarks.soundness import cones, parts, terms
from problems.benchmarks.soundness.base import ROUNDING, log_uniform, pick
from problems.benchmarks.soundness.constraints import comparison
from problems.benchmarks.soundness.matrix_case import MatrixCase
from problems.benchmarks.soundness.tables import differences, draw_table


def _weighted(rng, table):
    """Weights as given, those of each kind, and the two scatters."""
    near, far = (differences(table.X, each) for each in (table.pairs.near, table.pairs.far))
    given = pick(rng, [None, log_uniform(rng, 0.1, 10, len(near) + len(far))])
    a, b = np.split(np.ones(len(near) + len(far)) if given is None else given, [len(near)])
    return given, (a, b), near.T * a @ near, far.T * b @ far


def _case(rng, name, table, objective, recipe, cone, kind=MatrixCase, **more):
    shared = {"table": table, "cone": cone, "interior": cone.draw(rng, table.units)}
    return kind(details=name, terms=objective, recipe=recipe, **shared, **more)


def _geometric_mean(S, D):
    """The A with A S A = D."""
    s = np.sqrt(S.diagonal())
    left, right = np.linalg.cholesky(S / np.outer(s, s)), np.linalg.cholesky(D / np.outer(s, s))
    vectors, values, _ = np.linalg.svd((left.T * s**2) @ right)
    half = np.linalg.solve(left.T, vectors * np.sqrt(values)) / s[:, None]
    return half @ half.T


def gmml(rng):
    table = draw_table(rng, defect="")  # The cost of an unseen direction has no stated formula.
    weights, _, S, D = _weighted(rng, table)
    alpha, prior = 0.0, None
    ranks = (np.linalg.matrix_rank(each / table.squares) for each in (S, D))
    if rng.random() < 0.5 or min(ranks) < table.d:
        alpha, prior = log_uniform(rng, 0.01, 10), parts.draw_prior(rng, table)
        S, D = S + alpha * terms.balanced_inverse(prior), D + alpha * prior
    case = _case(
        rng,
        "recipes.gmml",
        table,
        [terms.linear(S), terms.inverse_trace(D)],
        lambda: mo.recipes.gmml(
            table.X, table.pairs.stated, alpha=alpha, prior=prior, weights=weights
        ),
        cones.full(table.d),
    )
    # Any definite matrix is feasible, so rounding in the closed form cannot make it unsound.
    return replace(case, interior=_geometric_mean(S, D))


def full_rank_mmc(rng):
    table = draw_table(rng, defect="")
    X, pairs, d = table.X, table.pairs, table.d
    weights, (near, far), S, _ = _weighted(rng, table)
    budget = terms.loss("Pull", X, pairs, near, "sum")
    spread = terms.loss("Spread", X, pairs, far, "sum")
    weight = -spread(terms.balanced_inverse(S) / d) / (2 * d)
    case = _case(
        rng,
        "recipes.mmc, full rank",
        table,
        [spread, weight * terms.neg_log_det(d)],
        lambda: mo.recipes.mmc(X, pairs.stated, full_rank=True, weights=weights),
        cones.full(d),
        constraints=[comparison(budget, "<=", 1)],
    )
    case.interior /= 2 * budget(case.interior)
    return case


def _logistic(V, signs, weights, threshold=None):
    """At the given threshold, or at the best."""

    def formula(A):
        q, doubt = terms.distances(V, A)
        b = threshold
        if not np.isfinite(q).all():
            return np.inf, np.inf
        if b is None:
            reach = 50 + 1e-9 * np.abs(q).max()
            ends = q.min() - reach, q.max() + reach
            b = optimize.bisect(
                lambda b: (weights * signs) @ expit(signs * (q - b)), *ends, maxiter=2000
            )
        z, doubt = signs * (q - b), doubt + ROUNDING * abs(b)
        return weights @ np.logaddexp(0, z), (weights * expit(z + doubt)) @ doubt

    return terms.Term("Logistic(threshold)", formula, None, floor=1e-4, rescalable=False)


@dataclass(kw_only=True, repr=False)
class ThresholdCase(MatrixCase):
    """Its first term is the loss at the best threshold, unless an answer has its own."""

    rows: tuple

    def _threshold(self, answer):
        return (answer.get("variables") or {}).get("threshold")

    def fixes_objective(self, answer):
        return self._threshold(answer) is not None

    def score(self, answer):
        given = self._threshold(answer)
        loss = _logistic(*self.rows, None if given is None else float(given))
        return MatrixCase.score(replace(self, terms=[loss, *self.terms[1:]]), answer)


def learned_threshold(rng):
    table, alpha = draw_table(rng), log_uniform(rng, 0.01, 10)
    X, pairs = table.X, table.pairs
    given, (near, far), _, _ = _weighted(rng, table)
    signs = np.repeat([1.0, -1.0], [len(near), len(far)])
    rows = differences(X, np.vstack([pairs.near, pairs.far])), signs, np.r_[near, far]

    def state():
        b = cp.Variable(name="threshold")
        loss = mo.Logistic(X, pairs.stated, 0.0, threshold=b, weights=given, reduction="sum")
        return mo.MetricProblem(table.d, loss + alpha * mo.Frobenius(), structure="diagonal")

    objective, cone = [_logistic(*rows), alpha * terms.frobenius()], cones.diagonal(table.d)
    return _case(rng, "learned threshold", table, objective, state, cone, ThresholdCase, rows=rows)


def from_pairs(rng):
    return pick(rng, [gmml, full_rank_mmc, learned_threshold])(rng)
