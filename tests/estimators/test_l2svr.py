import numpy as np
from numpy.testing import assert_allclose
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score

import metricopt as mo
from tests import cases

X, y = cases.regression(60)
NEW = cases.regression(20, seed=1)[0]


def test_a_metric_a_function_and_a_precomputed_kernel_agree():
    metric = mo.Metric(cases.definite())

    def kernel(first, second):
        return rbf_kernel(metric.transform(first), metric.transform(second), gamma=1)

    expected = mo.L2SVR(kernel="precomputed").fit(kernel(X, X), y).predict(kernel(NEW, X))
    for options in ({"metric": metric}, {"metric": metric.A}, {"kernel": kernel}):
        assert_allclose(mo.L2SVR(**options).fit(X, y).predict(NEW), expected, atol=1e-5)
    assert cross_val_score(mo.L2SVR(kernel="precomputed"), kernel(X, X), y).mean() > 0.5


def test_a_weight_is_repeated_rows():
    weights = np.arange(60) % 3
    repeated = mo.L2SVR().fit(X.repeat(weights, axis=0), y.repeat(weights))
    assert_allclose(mo.L2SVR().fit(X, y, weights).predict(NEW), repeated.predict(NEW), atol=1e-5)


def test_lists_are_searched_as_scikit_learn_would():
    grid, options = {"C": [0.1, 10, 1000], "gamma": [0.01, 1, 100]}, {"epsilon": 0, "scale": False}
    peer = GridSearchCV(
        mo.L2SVR(solver="NEWTON", **options), grid, scoring="neg_mean_squared_error", cv=KFold(3)
    )
    ours = mo.L2SVR(cv=KFold(3), **grid, **options).fit(X, y)
    assert {"C": ours.C_, "gamma": ours.gamma_} == peer.fit(X, y).best_params_


def test_auto_takes_cvxpy_for_few_rows_and_newton_for_many():
    assert [mo.L2SVR().fit(*cases.regression(n)).solver_ for n in (60, 400)] == ["OSQP", "NEWTON"]
