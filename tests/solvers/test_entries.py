"""FACTORED on penalties and constraints that read the matrix's own entries or spectrum.

Digits' pixels have very unequal variances, so whitening them leaves such terms ill-conditioned.
"""

import cvxpy as cp
import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer, load_digits, load_iris

import metricopt as mo
from metricopt.solvers.proving import matrix, repair

X, y = load_digits(return_X_y=True)
X, EYE = X[:, :32] / 16, np.eye(32)
TRIPLETS = mo.Triplets.from_labels(y, 2000, random_state=0)
BASE = mo.Hinge(X, TRIPLETS) + 1e-3 * mo.Trace()


@pytest.mark.parametrize("norm, weight", [(cp.normNuc, 3e-3), (cp.norm1, 1e-3)])
def test_a_distance_from_a_prior_takes_few_iterations(norm, weight):
    prior = mo.Term(lambda A: weight * norm(A - 0.1 * EYE))
    solution = mo.MetricProblem(32, BASE + prior).solve("FACTORED", max_iter=400)
    assert solution.certificate.proven


def test_a_direction_that_barely_varies_is_not_frozen_under_a_loss_on_distances():
    rows = X[:300, X.std(axis=0) > 0]
    total = rows.sum(axis=1) + 1e-5 * np.random.default_rng(0).normal(size=300)
    solution = mo.recipes.lmnn(np.c_[rows, total], y[:300]).solve("FACTORED")
    assert solution.certificate.proven
    assert solution.n_iter < 250


def test_a_floor_far_below_the_matrix_does_not_stall_it():
    floor = mo.Constraint(lambda A: [A >> 0.02 * EYE])
    solution = mo.MetricProblem(32, BASE, [floor]).solve("FACTORED", max_iter=1000)
    assert np.linalg.eigvalsh(solution.A)[0] == pytest.approx(0.02, rel=1e-2)


@pytest.mark.parametrize("rows", [lambda A: A >= 0, lambda A: cp.diag(A, 1) == 0])
def test_rows_too_many_to_project_on_still_get_a_feasible_point(rows, monkeypatch):
    monkeypatch.setattr(matrix, "_LARGEST", 0)
    problem = mo.MetricProblem(32, BASE, [mo.Constraint(lambda A: [rows(A)])])
    A = cp.Variable((32, 32))
    A.value = problem.solve("FACTORED", max_iter=1000).certificate.proof.point["A"]
    assert np.max(rows(A).violation()) < 1e-10


@pytest.mark.parametrize("rows", [lambda A: A >= 0, lambda A: A[:10, 10:] == 0])
def test_rows_on_dropped_features_in_any_units_do_not_stall_it(rows):
    X, y = load_breast_cancer(return_X_y=True)
    loss = mo.Hinge(X[:, :20], mo.Triplets.from_labels(y, 2000, random_state=0))
    problem = mo.MetricProblem(20, loss + 5e-3 * mo.Trace(), [mo.Constraint(lambda A: [rows(A)])])
    solution = problem.solve("FACTORED", max_iter=1000)
    assert solution.certificate.proven and solution.n_iter < 1000


def test_no_dear_repair_is_begun_once_time_is_up(monkeypatch):
    sizes, step = [], repair.bounded_step
    monkeypatch.setattr(
        repair, "bounded_step", lambda F, *rest: sizes.append(F.size) or step(F, *rest)
    )
    prior = mo.Term(lambda A: 0.01 * cp.normNuc(A - 0.1 * EYE))
    problem = mo.MetricProblem(32, mo.Hinge(X, TRIPLETS) + prior)
    assert problem.solve("FACTORED", time_limit=1e-6, check="off").timed_out
    late = max(sizes, default=0)
    problem.solve("FACTORED", max_iter=30, check="off")
    assert late <= 3e5 < max(sizes)


def test_a_start_in_other_units_is_no_worse_than_none():
    X, y = load_iris(return_X_y=True)
    triplets = mo.Triplets.from_labels(y, 40, random_state=0)
    first, other = (
        mo.MetricProblem(4, mo.Hinge(X * k, triplets) + 0.01 * mo.Trace()) for k in (1, 3e3)
    )
    found = other.solve("FACTORED", start=first.solve())
    assert found.objective == pytest.approx(other.solve("CLARABEL").objective, rel=1e-3)
