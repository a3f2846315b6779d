"""A floor under the gap's size serves an optimum of zero, and must excuse nothing else."""

import cvxpy as cp
import numpy as np
import pytest

import metricopt as mo

AXES = np.vstack([np.zeros(3), np.eye(3)])
APART = mo.Pairs(dissimilar=[(0, 1), (0, 2)], n_samples=4)


def separable(unit):
    rng, y = np.random.default_rng(0), np.repeat([0, 1], 15)
    X = rng.normal(size=(30, 3)) + np.outer(y, [8, 0, 0])
    triplets = [
        (i, (i + 1) % 15 + 15 * y[i], k + 15 * (1 - y[i])) for i in range(30) for k in (1, 4)
    ]
    hinge = mo.Hinge(unit * X, mo.Triplets(triplets, n_samples=30))
    return mo.MetricProblem(3, hinge + 0.01 * mo.Trace()), X[np.transpose(triplets)]


def least_trace(anchors, near, far):
    A = cp.Variable((3, 3), PSD=True)
    squares = [cp.sum(cp.multiply(V @ A, V), axis=1) for V in (anchors - near, anchors - far)]
    return cp.Problem(cp.Minimize(cp.trace(A)), [squares[0] + 1 <= squares[1]]).solve("CLARABEL")


@pytest.mark.long(keep=4)
@pytest.mark.parametrize("solver", [None, "BARRIER", "CLARABEL", "FACTORED", "SCS"])
@pytest.mark.parametrize("unit", [1e2, 1e3, 1e5])
def test_a_light_penalty_is_resolved_beside_a_loss_that_vanishes(unit, solver):
    problem, rows = separable(unit)
    solution = problem.solve(solver, max_iter=5000 if solver == "FACTORED" else None, check="off")
    optimum = 0.01 * least_trace(*rows) / unit**2
    right = solution.objective == pytest.approx(optimum, rel=2e-4, abs=0)
    assert right or not solution.certificate
    assert solution.certificate or unit == 1e5 and solver in ("FACTORED", "SCS")


@pytest.mark.parametrize("weight", [1e6, 1e9, 1e12])
def test_a_heavy_term_hides_no_light_one(weight):
    problem = mo.MetricProblem(3, mo.Trace() + weight * mo.Push(AXES, APART))
    assert problem.certify(A=np.diag([1.0, 1, 0]))
    assert not problem.certify(A=np.diag([1, 1, 0.5]))
    assert not problem.certify(A=np.diag([1 - 1 / weight, 1, 0]))
    assert problem.solve().objective == pytest.approx(2, rel=2e-4)


def test_nor_does_it_when_no_bound_is_at_hand():
    problem = mo.MetricProblem(3, mo.Trace() + 1e12 * mo.Push(AXES, APART))
    assert not problem.certify(A=np.diag([1, 1, 0.5]), dual={})


def held(problem, values):
    problem.variables()[0].value = np.array(values, dtype=float)
    return mo.certify(problem)


def test_an_exact_penalty_in_plain_cvxpy():
    x = cp.Variable(2)
    problem = cp.Problem(cp.Minimize(x[0] + 1e4 * cp.abs(cp.sum(x) - 2e6)), [x >= 1])
    assert held(problem, [1, 2e6 - 1])
    assert not held(problem, [1.5, 2e6 - 1.5])


@pytest.mark.parametrize("weight", [1e8, 1e10])
def test_a_heavy_row_inside_one_term(weight):
    x = cp.Variable(2)
    rows = cp.hstack([weight * (x[0] - 1), x[1] - 1, x[1] - 3])
    problem = cp.Problem(cp.Minimize(cp.norm1(rows)))
    assert held(problem, [1, 2])
    assert not held(problem, [1, 3.01]) and not held(problem, [1, 5])


@pytest.mark.parametrize("weight", [1e8, 1e10])
def test_a_heavy_row_hides_no_light_one_at_an_optimum_of_zero(weight):
    x = cp.Variable(2)
    problem = cp.Problem(cp.Minimize(cp.norm1(cp.hstack([weight * (x[0] - 1), x[1] - 1]))))
    assert held(problem, [1, 1])
    assert not held(problem, [1, 1.01])


def test_a_term_keeps_its_size_at_an_answer_near_zero():
    x = cp.Variable(1)
    problem = cp.Problem(cp.Minimize(cp.sum_squares(x + 1)), [x >= 0])
    assert held(problem, [1e-6])
    assert not held(problem, [1e-3])


@pytest.mark.parametrize("start", [1e7, 1.7e9])
@pytest.mark.parametrize("sign", [1, -1])
def test_terms_that_cancel_around_an_offset(start, sign):
    x = cp.Variable(2)
    problem = cp.Problem(cp.Minimize(x[1] - x[0]), [x[0] <= start, x[1] >= start + sign * 60])
    assert held(problem, [start, start + sign * 60])
    for error in (40, 1, -1, -60):
        assert not held(problem, [start, start + sign * 60 + error])


def test_an_optimum_of_zero_passes_with_noise_in_every_term():
    x = cp.Variable(3)
    problem = cp.Problem(cp.Minimize(cp.abs(x[0] - 1) + cp.abs(x[1] - 2) + cp.abs(x[2])))
    certificate = held(problem, [1 + 1e-11, 2 - 1e-11, 1e-11])
    assert certificate.ok and certificate.near_zero and "optimum is zero" in str(certificate)
    assert not held(problem, [1, 2, 0]).near_zero
    assert not held(problem, [1 + 1e-5, 2, 0])
    push = mo.MetricProblem(3, mo.Push(AXES, APART) + mo.Linear(np.diag([0, 0, 1.0])))
    assert push.certify(A=np.diag([1 - 1e-11, 1, 1e-11]))
    assert not push.certify(A=np.diag([1 - 1e-5, 1, 0]))


def test_a_solve_that_gave_no_proof_is_not_repeated(monkeypatch):
    calls = []
    monkeypatch.setattr(mo.MetricProblem, "references", lambda *_: calls.append(1) or ())
    push = mo.MetricProblem(3, mo.Push(AXES, APART) + mo.Linear(np.diag([0, 0, 1.0])))
    assert push.certify(A=np.diag([1 - 1e-11, 1, 1e-11])).near_zero
    assert len(calls) == 1


def test_terms_that_cancel_to_zero_pass():
    x = cp.Variable(2)
    problem = cp.Problem(cp.Minimize(x[1] - x[0]), [x[0] <= 5, x[1] >= 5])
    assert held(problem, [5, 5 + 1e-10]) and held(problem, [5, 5 - 1e-10])
    assert not held(problem, [5, 5 + 1e-5])


def test_what_looks_like_noise_around_zero_is_held_against_a_better_bound():
    V = np.random.default_rng(0).normal(size=(30, 2)) * [1e8, 1]
    targets, x = V.sum(axis=1) + np.sin(np.arange(30)), cp.Variable(2)
    problem = cp.Problem(cp.Minimize(cp.sum_squares(V @ x - targets)))
    assert not held(problem, [1, 1.5])


@pytest.mark.parametrize("solver", ["BARRIER", "FACTORED", "SCS"])
def test_a_divergence_passes_at_its_prior_and_not_beside_it(solver):
    problem = mo.MetricProblem(3, mo.LogDet(prior := np.eye(3) + 1))
    assert problem.solve(solver).certificate and problem.certify(A=prior)
    assert not problem.certify(A=1.001 * prior)


@pytest.mark.parametrize("constant", [0.0, 0.005])
def test_a_better_point_refutes_an_answer_that_would_pass_as_noise_around_zero(constant):
    x = cp.Variable(name="x")
    objective = 500 * cp.power(x, 3) - 0.006 * x + constant
    problem = cp.Problem(cp.Minimize(objective), [x >= 0, 15 * x <= 27])
    assert not held(problem, 0.0)  # The optimum is 8e-6 lower, at 0.002.
    assert held(problem, 0.002)
