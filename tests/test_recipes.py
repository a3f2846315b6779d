"""Each recipe against its paper's problem, written in plain CVXPY and solved by Clarabel."""

import cvxpy as cp
import numpy as np
import pytest
from scipy.spatial.distance import cdist

import metricopt as mo
from tests import cases

X, y = cases.classes(24)
PAIRS = mo.Pairs.from_labels(y, 40, random_state=0)
QUADS = mo.Quadruplets.from_labels(y, 30, random_state=0)
TRIPLETS = mo.Triplets.from_labels(y, 60, random_state=0)
PRIOR = cases.definite()
BASES = np.linalg.qr(np.random.default_rng(0).normal(size=(3, 3)))[0]


def q(A, pairs):
    V = X[pairs[:, 0]] - X[pairs[:, 1]]
    return cp.sum(cp.multiply(V @ A, V), axis=1)


def divergence(A):
    return cp.trace(A @ np.linalg.inv(PRIOR)) - cp.log_det(A)


def mmc(A):
    return -cp.sum(cp.sqrt(q(A, PAIRS.dissimilar))), [cp.sum(q(A, PAIRS.similar)) <= 1]


def diagonal_mmc(A):
    return mmc(A)[0], [*mmc(A)[1], cp.upper_tri(A) == 0]


def itml(A):
    near, far = cp.Variable(20), cp.Variable(20)
    slack = sum(cp.sum(r - cp.log(r) - 1) for r in (near / 1, far / 6))
    return divergence(A) + 0.5 * slack, [q(A, PAIRS.similar) <= near, q(A, PAIRS.dissimilar) >= far]


def lsml(A):
    s, g, far = cp.Variable(30), cp.Variable(30), q(A, QUADS.far)
    roots = [cp.quad_over_lin(g[k], s[k]) <= far[k] for k in range(30)]
    return divergence(A) + cp.mean(s + far - 2 * g), [s >= q(A, QUADS.near), *roots]


def sdml(A):
    contrast = cp.sum(q(A, PAIRS.similar)) - cp.sum(q(A, PAIRS.dissimilar))
    return divergence(A) + 0.002 * contrast + 0.2 * cp.sum(cp.abs(cp.upper_tri(A))), []


def scml(A):
    w = cp.Variable(3, nonneg=True)
    loss = cp.mean(cp.pos(1 + q(A, TRIPLETS.near) - q(A, TRIPLETS.far)))
    return loss + 0.01 * cp.sum(w), [A == BASES.T @ cp.diag(w) @ BASES]


def lmnn(A):
    order = cdist(X, X).argsort()
    near = np.array([(i, j) for i in range(24) for j in order[i][y[order[i]] == y[i]][1:3]])
    triplets = np.array([(i, j, k) for i, j in near for k in np.flatnonzero(y != y[i])])
    hinges = cp.pos(1 + q(A, triplets[:, :2]) - q(A, triplets[:, ::2]))
    return (cp.sum(q(A, near)) + cp.sum(hinges)) / 2, []


def rca(A):
    within = np.mean([np.cov(X[y == label].T, bias=True) for label in range(3)], axis=0)
    return cp.trace(within @ A) - cp.log_det(A), []


def gmml(A):
    far = X[PAIRS.dissimilar[:, 0]] - X[PAIRS.dissimilar[:, 1]]
    prior = cp.trace(A @ np.linalg.inv(PRIOR)) + cp.matrix_frac(np.linalg.cholesky(PRIOR), A)
    return cp.sum(q(A, PAIRS.similar)) + cp.matrix_frac(far.T, A) + 3 * prior, []


RECIPES = {
    gmml: lambda: mo.recipes.gmml(X, PAIRS, alpha=3, prior=PRIOR),
    mmc: lambda: mo.recipes.mmc(X, PAIRS),
    diagonal_mmc: lambda: mo.recipes.mmc(X, PAIRS, diagonal=True),
    itml: lambda: mo.recipes.itml(X, PAIRS, gamma=0.5, bounds=(1, 6), prior=PRIOR),
    lsml: lambda: mo.recipes.lsml(X, QUADS, prior=PRIOR),
    sdml: lambda: mo.recipes.sdml(X, PAIRS, balance=0.002, sparsity=0.1, prior=PRIOR),
    scml: lambda: mo.recipes.scml(X, TRIPLETS, bases=BASES, beta=0.01),
    lmnn: lambda: mo.recipes.lmnn(X, y, 2),
    rca: lambda: mo.recipes.rca(X, y),
}


@pytest.mark.parametrize("solver", ["auto", "CLARABEL", "SCS"])
@pytest.mark.parametrize("plain", RECIPES)
def test_a_recipe_is_the_papers_problem(plain, solver):
    A = cp.Variable((3, 3), PSD=True)
    objective, constraints = plain(A)
    expected = cp.Problem(cp.Minimize(objective), constraints).solve("CLARABEL")
    assert RECIPES[plain]().solve(solver).objective == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("plain", RECIPES)
def test_a_recipe_takes_one_more_term_and_constraint(plain):
    A = cp.Variable((3, 3), PSD=True)
    objective, constraints = plain(A)
    reference = cp.Problem(
        cp.Minimize(objective + 0.1 * cp.mixed_norm(A, 2, 1)), [*constraints, A[0, 0] <= 0.01]
    )
    problem = RECIPES[plain]().with_terms(0.1 * mo.RowSparsity(), [lambda A: A[0, 0] <= 0.01])
    assert problem.solve().objective == pytest.approx(reference.solve("CLARABEL"), rel=1e-4)
