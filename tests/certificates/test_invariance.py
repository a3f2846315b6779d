"""A verdict belongs to the answer: not to its units, its objective's scale, or the model's past."""

import numpy as np
import pytest

import metricopt as mo
from tests import cases

X, PAIRS = cases.paired()
OBJECTIVES = {
    "hinges": lambda X: mo.Pull(X, PAIRS) + mo.Push(X, PAIRS),
    "smooth": lambda X: mo.Logistic(X, PAIRS) + mo.Pull(X, PAIRS),
    "gain": lambda X: mo.Pull(X, PAIRS) + mo.Spread(X, PAIRS),
}


@pytest.fixture(params=OBJECTIVES)
def objective(request):
    return OBJECTIVES[request.param]


def answers(objective):
    A = mo.MetricProblem(3, objective(X)).solve(tol=1e-7).A
    return [(A, True), (1.1 * A, False), (A - 0.01 * np.diag(np.diag(A)), False), (0 * A, False)]


@pytest.mark.parametrize("units", [[1e-6] * 3, [1e6, 1, 1e-6], [1e-6, 1e5, 1e5]])
def test_column_units(objective, units):
    problem = mo.MetricProblem(3, objective(X * units))
    for A, optimal in answers(objective):
        assert problem.certify(A=A / np.outer(units, units)).ok == optimal


@pytest.mark.parametrize(("factor", "constant"), [(1e-9, 0), (1e9, 0), (1, 1e9), (1e-3, -1e3)])
def test_a_factor_and_a_constant(objective, factor, constant):
    problem = mo.MetricProblem(3, factor * objective(X) + constant)
    for A, optimal in answers(objective):
        assert problem.certify(A=A).ok == optimal


def test_what_was_solved_before(objective):
    used = mo.MetricProblem(3, objective(X))
    used.solve("SCS", max_iter=3, check="off")
    used.certify(A=1e9 * np.eye(3))
    used.solve("CLARABEL")
    for A, _ in answers(objective):
        assert used.certify(A=A) == mo.MetricProblem(3, objective(X)).certify(A=A)


@pytest.mark.parametrize("scale", [1e-6, 1e-2, 1, 1e6])
def test_any_multipliers_give_a_true_bound(objective, scale):
    problem, rng = mo.MetricProblem(3, objective(X * [1e4, 1, 1e-4])), np.random.default_rng(0)
    best = problem.solve(tol=1e-7)
    multipliers = best.dual["multipliers"]
    for _ in range(5):
        noisy = multipliers + scale * rng.normal(size=multipliers.shape)
        certificate = problem.certify(A=1.1 * best.A, dual={**best.dual, "multipliers": noisy})
        assert certificate.bound <= best.objective and not certificate


def nearly_collinear(residue):
    X, y = cases.classes(200, 3)
    X = np.column_stack([X, X[:, 0] + X[:, 1] + 1e-7 * residue(y)])
    pairs = mo.Pairs.from_labels(y, 300, random_state=0)
    return mo.MetricProblem(4, mo.Pull(X, pairs) + mo.Push(X, pairs))


def test_columns_collinear_up_to_rounding_pass_unproven():
    solution = nearly_collinear(lambda y: np.random.default_rng(5).normal(size=len(y))).solve()
    assert not solution.certificate.proven and "not proven" in str(solution.certificate)


def test_labels_hidden_between_collinear_columns_are_not_overlooked():
    solution = nearly_collinear(lambda y: y).solve(check="off")
    assert solution.objective < 1e-3 or not solution.certificate


def test_a_kernel_that_rounding_made_indefinite_is_solved_only_while_convex():
    Z, t = cases.regression()
    K = (Z @ Z.T).astype(np.float32)
    assert mo.L2SVRDual(K, t, C=1.0).solve().certificate.proven
    with pytest.raises(mo.InputError, match="C"):
        mo.L2SVRDual(K, t, C=1e12).solve()


def test_a_constant_column_gets_no_slack_from_a_weak_penalty():
    padded = np.column_stack([X, np.ones(len(X))])
    problem = mo.MetricProblem(4, OBJECTIVES["hinges"](padded) + 1e-8 * mo.Trace())
    A = np.pad(problem.solve().A[:3, :3], (0, 1))
    assert problem.certify(A=A)
    A[3, 3] = -0.1 * A.max()
    assert "primal_feasibility" in problem.certify(A=A).failures
