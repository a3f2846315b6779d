"""Every estimator, at quick settings."""

import pytest
from sklearn.base import clone, is_regressor

import metricopt as mo
from tests import cases

FAST = {"svr_solver": "NEWTON", "metric_solver": "EIGEN", "max_iter": 3, "random_state": 0}
REGRESSORS = [
    mo.L2SVR(),
    mo.SVRML(**FAST),
    mo.BagSVRML(2, **FAST),
    mo.MetricBagging(mo.SVRML(**FAST), 2, random_state=0),
    mo.MetricSVR(2, max_iter=2, random_state=0),
    mo.MLKR(max_iter=10, random_state=0),
]
FROM_LABELS = [
    mo.KernelLearner(n_pairs=100, n_components=5, random_state=0),
    mo.ContrastiveMetric(alpha=1e-3, random_state=0),
    *(learner(n_pairs=100, random_state=0) for learner in (mo.MMC, mo.ITML, mo.SDML)),
    mo.LSML(n_quadruplets=100, random_state=0),
    mo.SCML(n_neighbors=2, n_impostors=3, random_state=0),
    mo.LMNN(random_state=0),
    mo.RCA(random_state=0),
    mo.GMML(n_pairs=100, random_state=0),
    mo.NCA(tol=1e-2, random_state=0),
    mo.LFDA(random_state=0),
]
ESTIMATORS = [*REGRESSORS, mo.MetricSVC(2, max_iter=2, random_state=0), *FROM_LABELS]


def each(estimators):
    return pytest.mark.parametrize("estimator", estimators, ids=lambda one: type(one).__name__)


def data(estimator, n=45, d=3):
    return cases.regression(n, d) if is_regressor(estimator) else cases.classes(n, d)


def output(estimator, X):
    """Predictions, or squared distances to the first row, which no rotation changes."""
    if is_regressor(estimator):
        return estimator.predict(X)
    E = estimator.transform(X)
    return ((E - E[0]) ** 2).sum(axis=1)


def fit_output(estimator, X, y):
    return output(clone(estimator).fit(X, y), X)
