import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import metricopt as mo
from tests import cases
from tests.estimators.every import FAST

X, y = cases.regression()
TABLE = pd.DataFrame(X * [100, 1, 1], columns=["age", "$ in ^_$", "dose"])


@pytest.fixture(scope="module")
def model():
    return mo.BagSVRML(2, **FAST).fit(TABLE, y)


@pytest.fixture
def ax():
    figure = Figure()
    yield figure.subplots()
    figure.draw_without_rendering()  # Fails if a column's name is read as mathematics.


def labels(ax):
    return [label.get_text().replace("\\", "") for label in ax.get_yticklabels()]


def test_the_heat_map_is_labelled_and_free_of_units(model, ax):
    assert mo.plot.metric(model, ax=ax) is ax and labels(ax) == [*TABLE]
    spread = TABLE.std(ddof=0).to_numpy()
    assert_allclose(
        ax.images[0].get_array(), model.get_mahalanobis_matrix() * np.outer(spread, spread)
    )


def test_importances_are_sorted_under_their_names(model, ax):
    mo.plot.importances(model, ax=ax)
    expected = pd.Series(model.feature_importances_, TABLE.columns).sort_values()
    assert labels(ax) == [*expected.index]
    assert_allclose([bar.get_width() for bar in ax.patches], expected)


def test_convergence_has_a_line_for_each_member(model, ax):
    drawn = [[*line.get_ydata()] for line in mo.plot.convergence(model, ax=ax).lines]
    assert drawn == [[step.cost for step in history] for history in model.history_]


@pytest.mark.parametrize("colours", [None, y, np.where(y > 0, "_high", "low")])
def test_the_embedding_shows_every_row(model, ax, colours):
    points = np.vstack(
        [each.get_offsets() for each in mo.plot.embedding(model, TABLE, colours, ax=ax).collections]
    )
    assert_allclose(np.sort(points, axis=0), np.sort(model.transform(TABLE)[:, :2], axis=0))


def test_a_comparison_shows_each_verdict(ax):
    mo.plot.comparison(mo.compare_solvers(cases.svr(), ["NEWTON", "EIGEN"]), ax=ax)
    verdicts = dict(zip(labels(ax), [text.get_text() for text in ax.texts], strict=True))
    assert verdicts == {"NEWTON": "certified", "EIGEN": "not applicable"}


@pytest.mark.parametrize("positions", [None, X[:4]])
def test_the_pair_graph_has_a_line_for_each_pair(ax, positions):
    mo.plot.pairs(mo.Pairs([(0, 1), (2, 3)], [(0, 2)], n_samples=4), positions, ax=ax)
    assert [len(lines.get_segments()) for lines in ax.collections[:2]] == [1, 2]


def test_an_unfitted_model_is_refused():
    with pytest.raises(mo.InputError, match="fitted"):
        mo.plot.importances(mo.LMNN())
