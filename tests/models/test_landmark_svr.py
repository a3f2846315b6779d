import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import Ridge
from sklearn.metrics.pairwise import rbf_kernel

import metricopt as mo
from tests import cases

X, y = cases.regression(80)


@pytest.mark.parametrize("kernel", ["rbf", "laplace"])
@pytest.mark.parametrize(("C", "epsilon"), [(1e-3, 0.1), (10, 0), (10, 0.3), (1e5, 0.1), (1, 9)])
def test_with_every_row_a_landmark_it_is_the_exact_model(kernel, C, epsilon):
    K, weights = mo.Kernel.of(kernel)(X), np.linspace(0.5, 2, 80)
    exact = mo.L2SVRDual(K, y, C, epsilon, sample_weight=weights).solve("NEWTON")
    found = mo.LandmarkSVR(X, y, X, C, epsilon, kernel=kernel, sample_weight=weights).solve()
    assert_allclose(K @ found.beta + found.intercept, K @ exact.beta + exact.intercept, atol=1e-5)
    assert found.objective == pytest.approx(-exact.objective)


@pytest.mark.parametrize("solver", ["OSQP", "SCS", "CLARABEL"])
def test_cvxpys_solvers_agree_with_the_streamed_one(solver):
    model = mo.LandmarkSVR(X, y, X[np.arange(16) % 12], 10.0, 0.2, metric=0.3 * np.eye(3))
    assert model.solve(solver).objective == pytest.approx(model.solve().objective, rel=1e-6)


def test_without_a_tube_it_is_ridge_regression_on_nystrom_features():
    rows, targets = cases.regression(5000)
    model = mo.LandmarkSVR(rows, targets, rows[:30], 10.0, 0.0, n_jobs=2)
    features, solution = (
        Nystroem(gamma=1, n_components=30).fit(rows[:30]).transform(rows),
        model.solve(),
    )
    predicted = rbf_kernel(rows, rows[:30], gamma=1) @ solution.beta + solution.intercept
    assert_allclose(predicted, Ridge(0.1).fit(features, targets).predict(features), atol=1e-8)
    without = Ridge(0.1).fit(features[:-1], targets[:-1]).predict(features[-1:])
    assert_allclose(
        model.form.leave_one_out(*solution.answer.values(), np.array([4999])), targets[-1] - without
    )
