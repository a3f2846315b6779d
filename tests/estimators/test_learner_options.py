"""NCA, LFDA and GMML against their definitions, and the options that the learners share."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg
from scipy.spatial.distance import cdist, pdist
from sklearn.base import clone
from sklearn.datasets import load_iris, load_wine
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.exceptions import ConvergenceWarning
from sklearn.neighbors import NeighborhoodComponentsAnalysis
from sklearn.preprocessing import scale

import metricopt as mo
from tests import cases
from tests.estimators.every import each

X, y = cases.classes(45)
PAIRS = mo.Pairs.from_labels(y, 40, random_state=0)
TRIPLETS = mo.Triplets.from_labels(y, 40, random_state=0)


def matrix(model, rows=X, **supervision):
    return clone(model).fit(rows, **supervision or {"y": y}).get_mahalanobis_matrix()


def scatter(pairs):
    V = X[pairs[:, 0]] - X[pairs[:, 1]]
    return V.T @ V


@pytest.mark.parametrize("balance", [0.2, 0.5, 0.9])
def test_gmml_is_the_weighted_geometric_mean(balance):
    root = linalg.sqrtm(scatter(PAIRS.similar))
    middle = linalg.fractional_matrix_power(root @ scatter(PAIRS.dissimilar) @ root, balance)
    model = mo.GMML(balance=balance, tol=1e-9).fit(X, pairs=PAIRS)
    assert_allclose(root @ model.get_mahalanobis_matrix() @ root, middle, rtol=1e-3, atol=1e-3)
    assert model.certificate_.proven


@pytest.mark.parametrize("rank", [None, 2])
def test_nca_is_scikit_learns_in_any_unit(rank):
    rows, labels = load_iris(return_X_y=True)
    peer = NeighborhoodComponentsAnalysis(rank, max_iter=5).fit(rows := scale(rows), labels)
    with pytest.warns(ConvergenceWarning, match="max_iter=5"):
        ours = mo.NCA(rank, max_iter=5).fit(1e4 * rows, labels)
    assert_allclose(pdist(ours.transform(1e4 * rows)), pdist(peer.transform(rows)), atol=1e-6)
    assert not hasattr(ours, "certificate_") and ours.n_iter_ == 5


def test_nca_starts_from_a_map_in_raw_units():
    start, units = cases.definite()[:2], np.array([100, 1, 0.1])
    one = mo.NCA(2, init=start, scale=True).fit(X, y).transform(X)
    other = mo.NCA(2, init=start / units, scale=True).fit(X * units, y).transform(X * units)
    assert_allclose(pdist(one), pdist(other), atol=1e-3)


@pytest.mark.parametrize("embedding", ["weighted", "plain", "orthonormalized"])
def test_lfda_is_its_definition(embedding):
    rows, labels, n = X[:40], y[:40], 40
    same, D = labels[:, None] == labels, cdist(rows, rows)
    reach, sizes = np.sort(np.where(same, D, np.inf))[:, 7], same.sum(axis=1)
    affinity, V = np.exp(-(D**2) / np.outer(reach, reach)), rows[:, None] - rows
    between, within = (
        np.einsum("ij,ijk,ijl->kl", W, V, V) / (2 * n)
        for W in (np.where(same, affinity * (1 / n - 1 / sizes), 1 / n), same * affinity / sizes)
    )
    values, vectors = linalg.eigh(between, within, subset_by_index=(1, 2))
    maps = {"weighted": vectors * values**0.5, "plain": vectors}
    expected = maps.get(embedding, linalg.orth(vectors))
    found = mo.LFDA(2, embedding=embedding).fit(rows, labels).transform(rows)
    assert_allclose(pdist(found), pdist(rows @ expected), atol=1e-8)


def test_mmc_at_full_rank_keeps_every_direction_and_most_of_the_spread():
    plain, full = (matrix(mo.MMC(full_rank=each), pairs=PAIRS) for each in (False, True))
    assert 1 / np.linalg.cond(plain) < 1e-4 and 1 / np.linalg.cond(full) > 0.02
    assert mo.Spread(X, PAIRS)(full) / mo.Spread(X, PAIRS)(plain) > 0.5
    assert cases.q(full, X, PAIRS.similar).sum() == pytest.approx(1, rel=1e-3)


@each(
    [mo.MMC(full_rank=True), mo.ITML(), mo.SDML(), mo.GMML(), mo.LSML(), mo.SCML(bases=np.eye(3))]
)
def test_a_weight_is_so_many_copies(estimator):
    counts = np.arange(40) % 4
    if hasattr(estimator, "n_pairs"):
        near, far = np.split(counts, [20])
        copies = np.repeat(PAIRS.similar, near, 0), np.repeat(PAIRS.dissimilar, far, 0)
        name, once, repeated = "pairs", PAIRS, mo.Pairs(*copies, n_samples=45)
    else:
        repeated = mo.Triplets(np.repeat(TRIPLETS.indices, counts, 0), n_samples=45)
        name, once = "triplets", TRIPLETS
    weighted = clone(estimator).fit(X, weights=counts, **{name: once})
    expected = clone(estimator).fit(X, **{name: repeated})
    assert weighted.solution_.objective == pytest.approx(expected.solution_.objective, rel=2e-4)
    assert weighted.threshold_ == pytest.approx(expected.threshold_, rel=0.02)


def test_lmnn_weighs_hinges_and_pulls():
    triplets = mo.Triplets([(0, 3, 1), (0, 3, 2), (1, 4, 0)], n_samples=45)
    near, far = (cases.q(np.eye(3), X, each) for each in (triplets.near, triplets.far))
    expected = near @ [1, 2, 5] + np.maximum(1 + near - far, 0) @ [2, 4, 5]
    problem = mo.recipes.lmnn(X, triplets, weights=[2, 4, 5])
    assert problem.objective(np.eye(3)) == pytest.approx(expected / 2)


@pytest.mark.parametrize(
    ("learner", "given", "factor"),
    [(mo.LMNN, {"pairs": PAIRS}, 9), (mo.MMC, {"triplets": TRIPLETS}, np.sqrt(3))],
)
def test_weights_follow_tuples_into_another_kind(learner, given, factor):
    plain, heavy = (learner(random_state=0).fit(X, weights=w, **given) for w in (None, [3] * 40))
    assert heavy.solution_.objective == pytest.approx(factor * plain.solution_.objective, rel=1e-3)


def test_a_random_prior_follows_the_seed():
    one, again, other = (
        matrix(mo.ITML(prior="random", gamma=1e-9, random_state=k)) for k in (0, 0, 1)
    )
    assert_array_equal(one, again)
    assert np.abs(one - other).max() > 0.1 and np.linalg.eigvalsh(one)[0] > 0


def test_itml_keeps_the_bounds_that_it_used():
    found = mo.ITML(scale=True, random_state=0).fit(X, y).bounds_
    assert_allclose(found, np.percentile(pdist(scale(X), "sqeuclidean"), [5, 95]))


def test_the_first_lda_basis_is_near_fishers_direction():
    rows, labels = cases.classes(200, k=2)
    rows = rows @ cases.definite()
    A = mo.SCML(bases="lda", n_bases=1, random_state=0).fit(rows, labels).components_[0]
    fisher = LinearDiscriminantAnalysis().fit(rows, labels).coef_[0]
    assert abs(np.corrcoef(rows @ A, rows @ fisher)[0, 1]) > 0.98


@each([mo.ITML(random_state=0), mo.LMNN(), mo.NCA(), mo.MLKR()])
def test_verbose_reports_and_changes_nothing(estimator, capsys):
    quiet = matrix(estimator)
    assert capsys.readouterr() == ("", "")
    assert_allclose(matrix(clone(estimator).set_params(verbose=True)), quiet, atol=1e-3)
    shown = "".join(capsys.readouterr()).lower()
    assert "objective" in shown or "mlkr" in shown


@pytest.mark.parametrize(
    ("model", "given", "message"),
    [
        (mo.ITML(), {"y": y, "weights": np.ones(45)}, "weights are for tuples"),
        (mo.ITML(), {"pairs": PAIRS, "weights": [1, 2]}, "weights has shape"),
        (mo.RCA(), {"pairs": PAIRS, "weights": range(40)}, "cannot weigh"),
        (mo.GMML(prior="covariance"), {"y": y}, "no effect at alpha=0"),
        (mo.GMML(), {"pairs": mo.Pairs(PAIRS.similar, n_samples=45)}, "dissimilar pairs"),
        (mo.SCML(bases="lda"), {"triplets": TRIPLETS}, "needs class labels"),
        (mo.SCML(bases=np.eye(3), n_bases=5), {"y": y}, "no effect"),
        (mo.LFDA(embedding="orthonormalized"), {"y": y}, "Set n_components"),
        (mo.NCA(init="lda"), {"y": y}, "at most 2"),
        (mo.NCA(), {"pairs": mo.Pairs([(0, 1), (1, 2)], n_samples=45)}, "chain into 1"),
    ],
)
def test_bad_settings_are_named(model, given, message):
    with pytest.raises(mo.InputError, match=message):
        model.fit(X, **given)


@each([mo.SDML(), mo.ITML(), mo.GMML(), mo.LFDA(), mo.KernelLearner(n_pairs=50, step=1.0)])
def test_raw_wine_gets_a_warning_that_names_scale(estimator):
    rows, labels = (each[::7] for each in load_wine(return_X_y=True))
    with pytest.warns(UserWarning, match="scale=True"):
        clone(estimator).fit(rows, labels)


def test_units_that_cannot_hurt_get_no_warning():
    rows, labels = load_wine(return_X_y=True)
    rare = np.column_stack([2 * X, np.eye(45)[:, :5]])
    with warnings.catch_warnings(action="error"):
        for model in (mo.RCA(), mo.MMC(), mo.SDML(scale=True), mo.ITML(prior="covariance")):
            assert model.fit(rows, labels).certificate_.ok
        assert mo.SDML().fit(rare, y).certificate_.ok
