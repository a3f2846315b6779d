"""A violation within the tolerance must not pass on multipliers that were fitted to it."""

import cvxpy as cp
import numpy as np
import pytest

import metricopt as mo

x, y = cp.Variable(name="x"), cp.Variable(name="y")
S = cp.Variable((2, 2), PSD=True, name="S")


@pytest.mark.parametrize(
    ("gain", "constraints", "answer"),
    [
        (y, lambda: [y <= 1e6 * x, x <= 0, y <= 1], {x: 1e-6, y: 1}),
        (y, lambda: [x + y / 1e4 <= 1, x >= 1, y <= 1], {x: 1, y: 1}),
        (y, lambda: [x + y / 1e6 <= 1, x >= 1, y <= 1], {x: 1, y: 1}),
        (
            S[0, 1],
            lambda: [S[0, 0] == 0, S[1, 1] <= 1e6, S[0, 1] <= 1],
            {S: [[1e-6, 1], [1, 1e6]]},
        ),
    ],
)
def test_a_gain_of_one_does_not_pass_where_none_is_feasible(gain, constraints, answer):
    for variable, value in answer.items():
        variable.value = np.array(value, dtype=float)
    assert not mo.certify(cp.Problem(cp.Maximize(gain), constraints()))


def weighted(*diagonal):
    return mo.Linear(np.diag(diagonal))


def test_a_matrix_below_the_optimum_does_not_pass():
    constraints = [weighted(1, 1e-5) <= 1 + 0.5e-5, weighted(1, 0) >= 1, weighted(0, 1) <= 1]
    problem = mo.MetricProblem(2, weighted(0, -1), constraints)
    assert not problem.certify(A=np.eye(2))
    assert problem.certify(A=np.diag([1, 0.5]))


@pytest.mark.parametrize("side", [1, -1])
def test_a_violation_that_scaling_mends_needs_no_solve(side):
    bound = mo.Trace() <= 2 if side > 0 else mo.Trace() >= 2
    problem = mo.MetricProblem(2, mo.Frobenius((1 + side / 2) * np.eye(2)), [bound])
    certificate = problem.certify(A=(1 + side * 1e-6) * np.eye(2))
    assert certificate and certificate.residuals["primal_feasibility"] > 0
    assert not certificate.bound_solver


@pytest.mark.parametrize("bulk", [1e2, 1e3])
def test_a_large_objective_does_not_shrink_a_violation(bulk):
    z = cp.Variable()
    problem = cp.Problem(cp.Minimize(y + bulk * z), [x <= y, x >= 1, z >= 1])
    x.value, z.value, y.value = 1.0, 1.0, 1.0
    assert mo.certify(problem)
    y.value = 0.998
    assert "primal_feasibility" in mo.certify(problem).failures
