"""Problems on which a careless certificate passes a wrong answer, or refuses a right one."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_iris

import metricopt as mo

IRIS, LABELS = load_iris(return_X_y=True)
I = np.eye(2)  # noqa: E741
SOLVERS = [None, "BARRIER", "SCS", "CLARABEL"]


def iris_problem(units, n_pairs, penalty):
    X, pairs = IRIS * units, mo.Pairs.from_labels(LABELS, n_pairs, random_state=0)
    return mo.MetricProblem(4, mo.Pull(X, pairs) + mo.Push(X, pairs) + penalty)


def iris_loss(units, n_pairs, A):
    X, pairs = IRIS * units, mo.Pairs.from_labels(LABELS, n_pairs, random_state=0)
    near, far = (X[each[:, 0]] - X[each[:, 1]] for each in (pairs.similar, pairs.dissimilar))
    near, far = (np.einsum("ij,jk,ik->i", V, A, V) for V in (near, far))
    return near.mean() + np.maximum(1 - far, 0).mean()


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(
    ("units", "weight", "petal"),
    [([1e5, 1e5, 1, 1], 0.1, 0.3), ([1e4, 1e4, 1e-3, 1e-3], 1e-7, 3e5)],
)
def test_small_columns_are_used_beside_large_ones(units, weight, petal, solver):
    solution = iris_problem(units, 40, weight * mo.L1()).solve(solver)
    feasible = iris_loss(units, 40, np.diag([0, 0, petal, 0])) + weight * petal
    assert feasible == pytest.approx(0.2364, abs=1e-4)
    assert solution.certificate.proven and solution.certificate.bound <= feasible
    assert iris_loss(units, 40, solution.A) + weight * abs(solution.A).sum() <= feasible


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_tiny_penalty_on_tiny_columns_counts(solver):
    solution = iris_problem(1e-4, 40, 1e-16 * mo.Frobenius()).solve(solver)
    assert solution.objective == pytest.approx(0.2499, abs=1e-4)


@pytest.mark.parametrize("entry", [-0.05, -1e-6])
def test_a_negative_entry_does_not_hide_beside_large_ones(entry):
    solved, fresh = (iris_problem([1e3, 1, 1e-2, 1e-2], 100, 1e-6 * mo.L1()) for _ in range(2))
    A = solved.solve().A.copy()
    A[0, 0] = entry
    assert "primal_feasibility" in fresh.certify(A=A).failures
    assert solved.certify(A=A).residuals == fresh.certify(A=A).residuals


@pytest.mark.parametrize("constant", [0, 1e6, -1e6, 1e12])
def test_a_constant_in_a_users_term_hides_nothing(constant):
    problem = mo.MetricProblem(2, lambda A: cp.sum_squares(A - I) + constant)
    assert not problem.certify(A=5 * I) and not problem.certify(A=1.1 * I)
    assert problem.certify(A=I)


def test_every_row_describes_the_given_answer():
    problem = mo.MetricProblem(2, mo.Frobenius(I) + mo.Term(cp.trace))
    certificate = problem.certify(A=50 * I)
    assert certificate.residuals["stationarity"] > 0.5
    assert certificate.objective == pytest.approx(2 * 49**2 + 100)


def test_a_subclass_is_judged_by_its_own_expression():
    class Doubled(mo.Trace):
        def expression(self, A):
            return 2 * cp.trace(A)

    def distance(A):
        return cp.sum_squares(A - 4 * I) / 2

    problem = mo.MetricProblem(2, Doubled() + distance)
    assert_allclose(problem.solve().A, 2 * I, atol=1e-2)
    assert not problem.certify(A=3 * I)
    prox = mo.MetricProx(4 * I, Doubled())
    assert_allclose(prox.solve().A, 2 * I, atol=1e-2)
    assert not prox.certify(A=3 * I)


def test_a_condition_of_any_name_counts():
    assert not mo.Certificate({"kkt": 5.0}, 1e-6) and mo.Certificate({"kkt": 0.0}, 1e-6)
    assert not mo.Certificate({"gap": np.nan}, 1e-6) and not mo.Certificate({}, 1e-6)


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_strongly_convex_problem_is_not_unbounded(solver):
    prox = mo.MetricProx(np.diag([1, 1e8]), 1e5 * mo.Trace(), [mo.ExcludeFeatures([0])])
    assert_allclose(prox.solve(solver).A, np.diag([0, 1e8 - 1e5]), rtol=1e-4)


@pytest.mark.parametrize("seed", range(20))
def test_osqp_solves_a_low_rank_kernel_at_large_cost(seed):
    rng = np.random.default_rng(seed)
    Z, t = rng.normal(size=(20, 3)), rng.normal(size=20)
    system = np.block([[Z @ Z.T + np.eye(20) / 1000, np.ones((20, 1))], [np.ones(20), 0]])
    beta = np.linalg.solve(system, [*t, 0])[:-1]
    assert_allclose(mo.L2SVRDual(Z @ Z.T, t, 1000, 0).solve("OSQP").beta, beta, atol=0.05)


@pytest.mark.parametrize("solver", [None, "SCS", "CLARABEL"])
def test_an_extra_matrix_may_be_zero_at_the_optimum(solver):
    B = cp.Variable((2, 2), symmetric=True, name="B")
    problem = mo.MetricProblem(2, lambda A: cp.sum_squares(A - I) + cp.trace(B), [lambda A: B >> 0])
    solution = problem.solve(solver)
    assert_allclose(solution.A, I, atol=1e-2)
    assert problem.certify(A=I, variables={"B": 0 * I})
    assert not problem.certify(A=I, variables={"B": -0.1 * I})
    assert not problem.certify(A=I, variables={"B": 0.1 * I})


def test_a_term_may_be_undefined_at_zero():
    problem = mo.MetricProblem(2, lambda A: cp.trace(A) + cp.matrix_frac(np.ones(2), A))
    assert problem.solve().objective == pytest.approx(2 * np.sqrt(2), rel=1e-4)


@pytest.mark.parametrize("w", [np.array([1.0, 3.0]), cp.Parameter(2, value=[1.0, 3.0])])
def test_a_term_may_weigh_the_diagonal(w):
    problem = mo.MetricProblem(2, lambda A: cp.diag(A) @ w + cp.sum_squares(A - 2 * I))
    assert_allclose(problem.solve().A, np.diag([1.5, 0.5]), atol=1e-2)


def test_soft_bounds_resolve_a_distance_far_below_its_bound():
    X, pairs = np.array([[0.0], [1.0]]), mo.Pairs(dissimilar=[[0, 1]], n_samples=2)
    problem = mo.MetricProblem(1, mo.SoftBounds(X, pairs, upper=1, lower=1) + 1e20 * mo.Trace())
    assert problem.certify(A=[[1e-20]]).objective == pytest.approx(np.log(1e20), rel=1e-12)
    assert problem.solve().objective == pytest.approx(np.log(1e20), rel=1e-4)
