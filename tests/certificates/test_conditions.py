"""Each condition can fail, and wrong answers do."""

from pathlib import Path

import cvxpy as cp
import numpy as np
import pytest

import metricopt as mo
from tests import cases

ALL = {"primal_feasibility", "dual_feasibility", "stationarity", "complementarity", "gap"}
X, PAIRS = cases.paired()
MODELS = {
    "svr": cases.svr,
    "trace": lambda: mo.MetricProx(cases.symmetric(), 0.5 * mo.Trace()),
    "rows": lambda: mo.MetricProx(cases.symmetric(), 0.5 * mo.RowSparsity()),
    "constrained": lambda: mo.MetricProx(cases.symmetric(), 0.5 * mo.L1(), [mo.Trace() <= 2]),
    "lp": lambda: mo.KernelWeightLP(mo.Kernel.of("rbf")(X), PAIRS),
    "landmarks": lambda: mo.LandmarkSVR(*cases.regression(), cases.regression()[0][:9], 10.0),
    "composed": lambda: mo.MetricProblem(3, mo.Pull(X, PAIRS) + mo.Push(X, PAIRS)),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_bare_answer_passes_and_a_perturbed_one_does_not(name):
    model, rng = MODELS[name](), np.random.default_rng(0)
    key, value = next(iter(model.solve().answer.items()))
    assert MODELS[name]().certify(**{key: value})
    for _ in range(4):
        noise = rng.normal(size=value.shape) * abs(value).max() * 100 * model.default_tol
        assert not model.certify(**{key: value + noise + noise.T})
    assert not model.certify(**{key: value * np.nan})
    assert not model.certify(**{key: value * 1e200})
    with pytest.raises(mo.InputError, match="shape"):
        model.certify(**{key: value[:-1]})


def test_each_condition_of_the_svr_can_fail():
    model = cases.svr()
    good = model.solve()
    assert set(model.certify(beta=good.beta + 0.01).failures) == ALL
    moved = model.certify(beta=good.beta, intercept=good.intercept + 0.01)
    assert "stationarity" in moved.failures and "primal_feasibility" not in moved.failures


def test_each_condition_of_the_prox_and_the_lp_can_fail():
    prox, lp = MODELS["trace"](), MODELS["lp"]()
    assert set(prox.certify(A=prox.solve().A - 0.1 * np.eye(5)).failures) == ALL
    weights = np.full(len(lp.costs), 1.0)
    assert set(lp.certify(kernel_weights=weights, multiplier=0.0).failures) == ALL - {
        "stationarity"
    }


def test_each_condition_of_the_landmark_svr_can_fail():
    model = MODELS["landmarks"]()
    good = model.solve()
    failures = model.certify(beta=1.5 * good.beta, intercept=good.intercept + 1).failures
    assert set(failures) == {"dual_feasibility", "stationarity", "gap"}


def test_each_condition_of_a_composed_problem_can_fail():
    model = MODELS["composed"]()
    good = model.solve()
    assert set(model.certify(A=good.A - np.eye(3), dual=good.dual).failures) == ALL - {
        "dual_feasibility"
    }
    unbounded = mo.MetricProblem(2, mo.Linear(np.diag([1.0, -1e-3])))
    nothing = {"multipliers": np.empty(0)}
    assert "dual_feasibility" in unbounded.certify(A=np.zeros((2, 2)), dual=nothing).failures


def test_the_prox_fails_an_asymmetric_matrix_and_a_multiplier_that_is_too_long():
    model = MODELS["rows"]()
    good, twist = model.solve(), np.triu(np.ones((5, 5)), 1)
    assert "primal_feasibility" in model.certify(A=good.A + 1e-3 * (twist - twist.T)).failures
    assert "dual_feasibility" in model.certify(A=good.A, dual=3 * good.dual).failures


def test_a_fault_in_the_cone_that_buys_objective_is_not_small():
    problem = mo.MetricProblem(2, mo.Frobenius(np.eye(2)) + mo.Term(lambda A: 1e3 * A[0, 0]))
    assert problem.certify(A=np.diag([0.0, 1]))
    assert "primal_feasibility" in problem.certify(A=np.diag([-3e-7, 1])).failures


@pytest.mark.parametrize("limit", [mo.Trace() <= 0.5, lambda A: cp.trace(A) <= 0.5])
def test_a_broken_constraint_fails(limit):
    free = MODELS["composed"]().solve().A
    problem = mo.MetricProblem(3, mo.Pull(X, PAIRS) + mo.Push(X, PAIRS), [limit])
    assert "primal_feasibility" in problem.certify(A=free / np.trace(free)).failures


def test_a_small_step_that_was_not_taken_fails():
    V = cases.definite(5)
    assert "stationarity" in mo.MetricProx(V, 1e-4 * mo.RowSparsity()).certify(A=V).failures


@pytest.mark.parametrize(
    ("name", "solver"),
    [("svr", "OSQP"), ("svr", "SCS"), ("svr", "NEWTON"), ("rows", "SCS"), ("lp", "CLARABEL")]
    + [("composed", solver) for solver in ("SCS", "CLARABEL", "BARRIER")],
)
def test_an_answer_that_stopped_early_is_rejected(name, solver):
    with pytest.raises(mo.CertificateError, match="not certified") as caught:
        MODELS[name]().solve(solver, max_iter=1)
    assert not caught.value.solution.certificate
    with pytest.warns(mo.CertificateWarning):
        MODELS[name]().solve(solver, max_iter=1, check="warn")
    assert not MODELS[name]().solve(solver, max_iter=1, check="off").certificate.ok


@pytest.mark.parametrize("solver", ["SCS", "CLARABEL", "BARRIER", "SCREENING"])
def test_another_problems_multipliers_prove_nothing(solver):
    other = mo.MetricProblem(3, 3 * mo.Pull(X, PAIRS) + mo.Push(X, PAIRS)).solve(solver)
    assert not MODELS["composed"]().certify(**other.answer)


def test_evidence_saved_in_format_1_is_replaced_by_a_new_bound():
    old = mo.load(Path(__file__).parents[1] / "saved/v1/LMNN.metricopt").solution_.dual
    model = MODELS["composed"]()
    A = model.solve().A
    assert model.certify(A=A, dual=old) and not model.certify(A=1.1 * A, dual=old)
