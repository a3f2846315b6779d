"""Inputs on which the learners of release 0.1.0 failed."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_iris, make_classification, make_moons
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

import metricopt as mo
from tests import cases
from tests.estimators.every import FROM_LABELS, each

X, y = load_iris(return_X_y=True)


def error(rows, labels, n_training, k, *steps):
    model = make_pipeline(*steps, KNeighborsClassifier(k))
    model.fit(rows[:n_training], labels[:n_training])
    return 1 - model.score(rows[n_training:], labels[n_training:])


def test_a_learned_kernel_is_not_much_worse_than_its_features():
    rows, labels = make_moons(1200, noise=0.15, random_state=0)
    rows = np.hstack([rows, np.random.default_rng(0).normal(size=(1200, 3))])
    learner = mo.KernelLearner(n_pairs=500, random_state=0)
    assert error(rows, labels, 200, 1, learner) < error(rows, labels, 200, 1) + 0.02


def test_osqp_solves_the_margin_lp():
    ours, simplex = (
        mo.KernelLearner("margin_lp", solver=name, random_state=0).fit(X, y)
        for name in ("OSQP", "auto")
    )
    assert ours.solution_.objective == pytest.approx(simplex.solution_.objective, rel=2e-4)


@pytest.mark.parametrize("labels", [y, np.array(["a", "b", "c"])[y]])
def test_an_integer_cv_gives_every_member_every_class(labels):
    seen = []

    def learner(rows, own):
        seen.append(np.unique(own, return_counts=True)[1])
        return mo.recipes.rca(rows, own)

    mo.MetricBagging(learner, 3, cv=3).fit(X, labels)
    assert np.shape(seen) == (3, 3) and np.ptp(seen) <= 1


@each(FROM_LABELS)
def test_no_tuples_is_an_input_error(estimator):
    with pytest.raises(mo.InputError, match="pair"):
        estimator.fit(X, pairs=mo.Pairs(n_samples=150))


def test_no_triplets_and_no_pairs_for_a_recipe_are_input_errors():
    with pytest.raises(mo.InputError, match="no triplets"):
        mo.SDML().fit(X, triplets=mo.Triplets([], n_samples=150))
    with pytest.raises(mo.InputError, match="needs pairs"):
        mo.recipes.sdml(X, mo.Pairs(n_samples=150))


def test_lmnn_takes_over_a_hundred_features():
    rows, labels = make_classification(200, 122, n_informative=20, n_classes=3, random_state=0)
    assert mo.LMNN(1, tol=1e-2).fit(rows, labels).certificate_.ok


def test_rca_whitens_a_single_chunk():
    A = mo.RCA(unlabeled=-1).fit(X, np.where(y == 0, 0, -1)).get_mahalanobis_matrix()
    assert_allclose(A @ np.cov(X[:50].T, bias=True), np.eye(4), atol=1e-3)


def test_mlkr_warns_only_when_it_stops_early():
    with pytest.warns(ConvergenceWarning, match="max_iter=2"):
        mo.MLKR(max_iter=2).fit(X, y)
    with warnings.catch_warnings(action="error"):
        assert mo.MLKR(max_iter=1000).fit(X, y).n_iter_ < 1000


def test_mlkr_classifies_iris_as_well_as_its_features():
    knn = KNeighborsClassifier(3)
    learned, plain = (cross_val_score(m, X, y).mean() for m in (make_pipeline(mo.MLKR(), knn), knn))
    assert learned >= plain


def test_the_learner_that_is_advised_for_few_wide_rows_does_little_harm():
    options = {"n_informative": 60, "n_redundant": 0, "n_classes": 3, "random_state": 0}
    rows, labels = make_classification(1100, 60, **options)
    assert error(rows, labels, 100, 3, mo.ITML(random_state=0)) < error(rows, labels, 100, 3) + 0.03


def test_bounds_by_pair_work_and_a_foreign_dual_is_explained():
    pairs, upper = mo.Pairs.from_labels(y, 20, random_state=0), np.linspace(0.1, 1, 10)
    problem = mo.MetricProblem(4, mo.Frobenius(np.eye(4)), mo.DistanceBounds(X, pairs, upper=upper))
    assert (cases.q(problem.solve().A, X, pairs.similar) / upper).max() == pytest.approx(1, 1e-3)
    with pytest.raises(mo.InputError, match="dual"):
        problem.certify(A=np.eye(4), dual=np.eye(4))
