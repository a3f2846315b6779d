from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import metricopt as mo
from tests import cases
from tests.clock import Ascent, Timed, prox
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


def test_a_profile_counts_only_what_is_certified_in_time(clock, ax):
    solvers = [Timed(clock, "a", 1, 6, 99, 99), Timed(clock, "$ ^_$", 4, 2, 5, OSError()), "NEWTON"]
    table = mo.compare_solvers([prox()] * 4, solvers, time_limit=50)
    assert [line.get_xydata().tolist() for line in mo.plot.profile(table, ax=ax).lines] == [
        [[1, 0.25], [3, 0.5], [8, 0.5]],
        [[1, 0.5], [4, 0.75], [8, 0.75]],
        [[1, 0], [8, 0]],
    ]


def test_a_curve_is_the_gap_to_the_optimum_against_time(clock, ax):
    optimum = prox().solve("CLARABEL", tol=1e-9).objective
    solution = prox().solve(Ascent(clock), history=True)
    [line] = mo.plot.convergence(solution, ax=ax).lines
    expected = [(row.iteration, row.objective / optimum - 1) for row in solution.history]
    assert_allclose(line.get_xydata(), expected, atol=1e-8)
    assert ax.get_ylabel() == "relative gap" and not ax.collections


def test_curves_say_what_came_from_budgets_and_what_failed(ax):
    model = cases.svr()
    cut = model.solve("SCS", max_iter=4, check="off", history=True)
    mo.plot.convergence({"_$ ^_$": model.solve("NEWTON", history=True), "cut": cut}, ax=ax)
    names = [text.get_text().replace("\\", "").strip() for text in ax.get_legend().get_texts()]
    assert names == ["_$ ^_$", "cut (from budgets)"] and len(ax.collections) == 1
    assert (ax.lines[1].get_ydata() >= [row.violation for row in cut.history]).all()


def test_a_gap_to_zero_is_absolute(ax):
    solution = mo.MetricProx(cases.definite()).solve("SCS", history=True)
    assert mo.plot.convergence([solution], ax=ax).get_ylabel() == "gap"
    assert ax.lines[0].get_ydata()[-1] < 1e-9


def test_an_answer_with_no_bound_is_not_drawn_as_converged(ax):
    solution = prox().solve(Ascent(), history=True, max_iter=2, check="off")
    rows = tuple(replace(row, bound=np.nan) for row in solution.history)
    mo.plot.convergence(replace(solution, history=replace(solution.history, rows=rows)), ax=ax)
    assert "estimated" in ax.get_ylabel() and ax.lines[0].get_ydata().min() > 1e-4


def test_a_suite_has_a_panel_for_each_problem_and_a_colour_for_each_solver():
    problems = {"dual": cases.svr(), "prox": prox(), "none": mo.MetricProblem(2, mo.Trace())}
    table = mo.compare_solvers(problems, ["NEWTON", Ascent()], history=True)
    grid = mo.plot.convergence(table, ax=Figure().subplots(3))
    grid[0].figure.draw_without_rendering()
    drawn = {ax.get_title(): [line.get_color() for line in ax.lines] for ax in grid}
    assert drawn == {"dual": ["C0"], "prox": ["C1"], "none": []}
    for draw in (mo.plot.convergence, mo.plot.comparison):
        with pytest.raises(mo.InputError, match=r"table\['dual'\]"):
            draw(table, ax=grid[0])


def test_curves_need_a_history():
    for source in (prox().solve(), [], mo.compare_solvers(prox(), "SCS")):
        with pytest.raises(mo.InputError, match="history=True"):
            mo.plot.convergence(source)
