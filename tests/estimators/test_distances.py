"""The ways to name pairs, what a distance is made of, thresholds and scorers."""

import pickle
from itertools import permutations

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import metrics
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import NearestNeighbors
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import metricopt as mo
from tests import cases
from tests.estimators.every import each

X, y = cases.classes(45)
MODEL = mo.RCA().fit(X, y)
TABLE, TARGET = cases.table(60)
CLASSES = TARGET > np.median(TARGET)


@each([mo.RCA(), mo.KernelLearner(n_pairs=100, metric=None, scale=True), mo.ColumnMetric()])
@pytest.mark.filterwarnings("error")
def test_every_way_to_name_pairs_of_a_raw_table_agrees(estimator):
    model, cells = estimator.fit(TABLE, CLASSES), TABLE.to_numpy()
    ends = np.column_stack([np.full(60, 3), np.arange(60)])
    expected = model.pair_distance(TABLE.iloc[ends[:, 0]], TABLE)
    if hasattr(model, "transform"):
        E = model.transform(TABLE)
        assert_allclose(expected, np.linalg.norm(E - E[3], axis=1), atol=1e-9)
    for arguments in (
        (cells[ends],),
        (cells[ends].tolist(),),
        (TABLE.iloc[3], TABLE),
        (TABLE, list(cells[3])),
        (TABLE[3:4], pl.from_pandas(TABLE)),
        (TABLE, mo.Pairs(ends[:9], ends[9:], n_samples=60)),
    ):
        assert_allclose(model.pair_distance(*arguments), expected, atol=1e-9)
        assert_allclose(model.pair_score(*arguments), -expected, atol=1e-9)
        if hasattr(model, "explain_distance"):
            parts = model.explain_distance(*arguments)
            assert parts.shape == (60, 7)
            assert_allclose(parts.sum(axis=1), expected**2, atol=1e-9)


def test_a_part_is_the_shapley_value_of_the_users_column():
    table = TABLE[["size", "colour", "weight", "sold"]]
    model, (first, second) = mo.RCA().fit(table, CLASSES), table.to_numpy()[[0, 5]]
    orders, expected = list(permutations(range(4))), np.zeros(4)
    for order in orders:
        steps = [np.where(np.isin(range(4), order[:k]), second, first) for k in range(5)]
        expected[list(order)] += np.diff(model.pair_distance([(first, z) for z in steps]) ** 2)
    assert_allclose(model.explain_distance(first, second)[0], expected / len(orders))


def test_the_metric_as_a_function_squares_broadcasts_and_reads_raw_rows():
    q = cases.q(MODEL.get_mahalanobis_matrix(), X, [(0, k) for k in range(45)])
    assert MODEL.get_metric()(X[0], X[1], squared=True) == pytest.approx(q[1])
    assert_allclose(MODEL.get_metric()(X[0], X), np.sqrt(q))
    assert_allclose(MODEL.pair_distance(sparse.csr_array(X), X[0]), np.sqrt(q), atol=1e-12)
    model = mo.RCA().fit(TABLE, CLASSES)
    distance = pickle.loads(pickle.dumps(model.get_metric()))
    expected = model.pair_distance(TABLE[:1], TABLE[1:2])[0]
    assert distance(TABLE.iloc[0], TABLE.iloc[1], squared=True) == pytest.approx(expected**2)
    found = NearestNeighbors(metric=MODEL.get_metric()).fit(X).kneighbors(X[:1])[0]
    assert_allclose(found[0] ** 2, np.sort(q)[:5])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((X[:4], X[:5]), "4 and 5 rows"),
        ((X, [(0, 1)]), "2 features"),
        ((X[0, :2], X), "2 values"),
        ((X,), r"\(n, 2, 3\)"),
        ((mo.Pairs([(0, 1)], n_samples=45),), "table first"),
        ((X, mo.Pairs([(0, 1)], n_samples=9)), "n_samples=9"),
        ((X, mo.Triplets([(0, 1, 2)], n_samples=45)), "not Triplets"),
    ],
)
def test_pairs_that_cannot_be_read_are_explained(arguments, message):
    with pytest.raises(mo.InputError, match=message):
        MODEL.pair_distance(*arguments)


def at_least(floor, kept, sought):
    return lambda same, found: sought(same, found) if kept(same, found) >= floor else -1


@pytest.mark.parametrize(
    ("aim", "merit"),
    [
        ({}, metrics.balanced_accuracy_score),
        ({"strategy": "accuracy"}, metrics.accuracy_score),
        ({"strategy": "f_beta"}, metrics.f1_score),
        ({"beta": 3}, lambda *labels: metrics.fbeta_score(*labels, beta=3)),
        ({"min_precision": 0.6}, at_least(0.6, metrics.precision_score, metrics.recall_score)),
        ({"min_recall": 0.8}, at_least(0.8, metrics.recall_score, metrics.precision_score)),
    ],
)
def test_no_cut_beats_the_threshold(aim, merit):
    rows = (X + np.outer(y, [1, 0, 0]))[:9].round()  # Distances tie.
    model, pairs = mo.RCA().fit(rows, y[:9]), mo.Pairs.from_labels(y[:9], None)
    same, distances = np.arange(36) < 9, model.pair_distance(rows, pairs)
    found = model.calibrate_threshold(rows, pairs, **aim).predict_pairs(rows, pairs)
    best = max(merit(same, distances <= cut) for cut in np.unique(distances))
    assert merit(same, found) == pytest.approx(best) and best > 0


def test_aims_that_conflict_or_cannot_be_met_are_named():
    pairs = mo.Pairs([(0, 1)], [(2, 2)], n_samples=45)
    with pytest.raises(mo.InputError, match="both accuracy and min_recall"):
        MODEL.calibrate_threshold(X, pairs, strategy="accuracy", min_recall=0.5)
    with pytest.raises(mo.InputError, match="up to 1"):
        MODEL.calibrate_threshold(X, pairs, min_precision=90)
    with pytest.warns(UserWarning, match="at 0.5"):
        mo.RCA().fit(X, y).calibrate_threshold(X, pairs, min_precision=0.9)


@pytest.mark.parametrize(
    ("score", "kind"),
    [(mo.triplet_accuracy, mo.Triplets), (mo.quadruplet_accuracy, mo.Quadruplets)],
)
def test_a_scorer_counts_the_tuples_in_order(score, kind):
    tuples, A = kind.from_labels(y, 200, random_state=0), MODEL.get_mahalanobis_matrix()
    expected = np.mean(cases.q(A, X, tuples.near) < cases.q(A, X, tuples.far))
    assert score(MODEL, X, tuples) == score(MODEL, X[tuples.indices]) == pytest.approx(expected)
    assert score(make_pipeline(MODEL), X, tuples) == pytest.approx(expected)
    assert score(FunctionTransformer(np.zeros_like), X, y) == 0.5
    grid = {"gamma": [1e-9, 1]}
    search = GridSearchCV(mo.ITML(n_pairs=100, random_state=0), grid, scoring=score, cv=2)
    assert search.fit(X, y).best_params_ == {"gamma": 1}
