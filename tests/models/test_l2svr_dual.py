import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVR

import metricopt as mo
from tests import cases

X, y = cases.regression(40)
K = rbf_kernel(X, gamma=0.4)
HARD = {
    **{f"C={C:g}": (K, y, C, 0.1) for C in (1e-3, 1, 1e3, 1e6)},
    **{f"epsilon={e:g}": (K, y, 10, e) for e in (0, 1, 0.499 * np.ptp(y), 10)},
    **{f"targets*{s:g}": (K, s * y, 1e3, s * 0.1) for s in (1e-6, 1e6)},
    "duplicates": (rbf_kernel(X[np.arange(40) % 20]), y, 1e3, 0.1),
    "constant": (K, np.full(40, 7.0), 10, 0),
    "offset": (K, y + 1e6, 10, 0.1),
}


@pytest.mark.parametrize("solver", mo.available_solvers(cases.svr()))
@pytest.mark.parametrize("case", HARD)
def test_every_solver_agrees_and_certifies(case, solver):
    reference, solution = (mo.L2SVRDual(*HARD[case]).solve(name) for name in ("NEWTON", solver))
    gram, targets = HARD[case][:2]
    assert solution.solver == solver and solution.certificate.ok
    assert solution.objective == pytest.approx(
        reference.objective, rel=1e-6, abs=1e-6 * targets.var() + 1e-12
    )
    assert_allclose(gram @ solution.beta, gram @ reference.beta, atol=1e-4 * targets.std() + 1e-9)


@pytest.mark.parametrize("solver", ["OSQP", "NEWTON"])
@pytest.mark.parametrize(("C", "epsilon"), [(0.1, 0.0), (10, 0.1), (100, 0.5)])
def test_it_matches_libsvm_on_the_shifted_kernel(solver, C, epsilon):
    peer = SVR(kernel="precomputed", C=1e9, epsilon=epsilon, tol=1e-9).fit(K + np.eye(40) / C, y)
    solution = mo.L2SVRDual(K, y, C, epsilon).solve(solver)
    assert_allclose(K @ solution.beta + solution.intercept, peer.predict(K), atol=1e-5)


@pytest.mark.parametrize("solver", ["OSQP", "NEWTON"])
def test_gram_matrices_that_fail_cvxpys_own_check(solver):
    points, targets = cases.regression(200, 2)
    assert mo.L2SVRDual(rbf_kernel(points, gamma=0.5), targets).solve(solver).certificate
    assert mo.L2SVRDual(points[:100] @ points[:100].T, targets[:100]).solve(solver).certificate


def test_newton_certifies_at_a_large_C_and_is_quick_when_warm():
    model = cases.svr(400, C=1e6)
    cold = model.solve("NEWTON")
    assert model.with_data(C=1.01e6).solve("NEWTON").n_iter <= 3 < cold.n_iter


def test_new_data_reuses_the_compiled_problem_and_leaves_the_old_model_alone():
    model = cases.svr()
    before, changed = model.solve(), model.with_data(C=100.0, y=2 * y)
    assert changed.cvxpy_problem is model.cvxpy_problem
    assert_allclose(
        changed.solve().beta, mo.L2SVRDual(K, 2 * y, 100.0).solve("NEWTON").beta, atol=1e-4
    )
    assert model.cvxpy_problem._cache.param_prog is not None  # CVXPY keeps this only if DPP.
    assert before.solver == "OSQP" and model.certify(**before.answer)
    with pytest.raises(AttributeError, match="with_data"):
        model.C = 3


def test_solved_models_and_solutions_pickle_and_stay_read_only():
    model = cases.svr()
    model, solution = pickle.loads(pickle.dumps((model, model.solve())))
    assert model.solve().objective == pytest.approx(solution.objective)
    for array in (solution.beta, model.K):
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 0


def test_models_that_share_a_problem_are_safe_across_threads():
    model, grid = cases.svr(), np.logspace(-1, 3, 12)
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda C: model.with_data(C=C).solve().objective, grid))
    assert_allclose(found, [cases.svr(C=C).solve("NEWTON").objective for C in grid], rtol=1e-6)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"K": K * np.nan}, "K has NaN"),
        ({"y": y[:-1]}, "must match"),
        ({"K": np.triu(K)}, "K is not symmetric"),
        ({"K": K - np.eye(40)}, "K is indefinite"),
        ({"C": 0}, "C must be"),
        ({"epsilon": -1}, "epsilon must be"),
        ({"gamma": 1}, "it takes K, y"),
    ],
)
def test_bad_data_names_the_argument(changes, message):
    with pytest.raises(ValueError, match=message):
        cases.svr().with_data(**changes)
