"""Each of the four parts replaced in turn, and the count of solves."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LinearRegression
from sklearn.neighbors import KNeighborsClassifier

import metricopt as mo
from metricopt.geometry.support_system import SupportSystem
from tests import cases
from tests.estimators.every import ESTIMATORS, FAST, data, each

X, y = cases.regression(60)
NEW = cases.regression(20, seed=1)[0]
ENSEMBLES = [mo.BagSVRML(2, **FAST), mo.MetricSVR(2, max_iter=3, random_state=0)]


class Halves:
    def draw(self, data, member):
        return np.arange(member, len(data.X), 2), np.arange(1 - member, len(data.X), 2)


class Seen:
    """Members that are the rows that they were given, with a metric that a model found."""

    def fit_member(self, data):
        member = mo.Metric(mo.MetricProx(np.cov(data.X.T)).solve("EIGEN").A)
        member.data = data
        return member


class First:
    def aggregate(self, members, weights, data):
        return mo.Aggregate(members[0].get_mahalanobis_matrix())


class Line:
    def finish(self, aggregate, data):
        return LinearRegression().fit(data.X, data.y)


def fit(estimator, **parameters):
    return type(estimator)(**estimator.get_params(deep=False) | parameters).fit(X, y)


def test_a_resampler_and_a_learner_of_ones_own():
    model = mo.MetricBagging(Seen(), 2, resampling=Halves()).fit(X, y)
    for k, member in enumerate(model.estimators_):
        assert_array_equal(member.data.y, y[k::2])
        assert_array_equal(member.data.X_val, X[1 - k :: 2])
    assert_allclose(model.get_mahalanobis_matrix(), (np.cov(X[::2].T) + np.cov(X[1::2].T)) / 2)
    assert [(row.model, row.solver, row.count) for row in model.solves_] == [
        ("MetricProx", "EIGEN", 2)
    ]


def test_a_member_under_ones_own_resampler_is_svrml_on_those_rows():
    member = mo.BagSVRML(1, C=10.0, scale=False, resampling=Halves(), **FAST).fit(X, y)
    alone = mo.SVRML(10.0, scale=False, **FAST).fit(X[::2], y[::2], X_val=X[1::2], y_val=y[1::2])
    assert_allclose(member.get_mahalanobis_matrix(), alone.get_mahalanobis_matrix(), atol=1e-9)


@each(ENSEMBLES)
def test_an_aggregator_of_ones_own(estimator):
    model = fit(estimator, aggregation=First(), resampling=Halves())
    assert_allclose(model.get_mahalanobis_matrix(), model.estimators_[0].get_mahalanobis_matrix())
    assert model.certificate_ and model.score(X, y) > 0.5


@each(ENSEMBLES)
def test_a_finisher_of_ones_own(estimator):
    model = fit(estimator).set_params(finish=Line()).fit(X, y)
    assert_allclose(model.predict(NEW), LinearRegression().fit(X, y).predict(NEW))
    assert not hasattr(model, "solution_") and model.transform(X).shape == X.shape


def test_a_finisher_may_classify():
    class Vote:
        def finish(self, aggregate, data):
            return KNeighborsClassifier(1).fit(data.X, data.y)

    rows, labels = cases.classes(60)
    names = np.array([*"abc"])[labels]
    model = mo.MetricBagging(mo.RCA(), 2, finish=Vote()).fit(rows, names)
    assert_array_equal(model.predict(rows), names)


def test_members_that_only_predict_are_averaged():
    class Lines:
        def fit_member(self, data):
            return LinearRegression().fit(data.X, data.y)

    model = mo.MetricBagging(Lines(), 2, resampling=Halves(), aggregation="prediction").fit(X, y)
    halves = [LinearRegression().fit(X[k::2], y[k::2]).predict(NEW) for k in (0, 1)]
    assert_allclose(model.predict(NEW), np.mean(halves, axis=0))


@pytest.mark.parametrize("resampling", ["subsample", "bootstrap", "disjoint", Halves()])
@pytest.mark.parametrize("cv", [None, 3, [(np.arange(40), np.arange(40, 60))]])
def test_no_member_sees_a_row_that_the_lp_reads(resampling, cv):
    class Watched(mo.KernelWeighting):
        def aggregate(self, members, weights, data):
            reserved.extend(data.y[data.reserved])
            return super().aggregate(members, weights, data)

    reserved = []
    model = mo.MetricBagging(Seen(), 2, resampling=resampling, cv=cv, aggregation=Watched())
    for member in model.fit(X, y).estimators_:
        assert len(member.data.y) > 5 and len(member.data.y_val) > 5
        assert not {*member.data.y, *member.data.y_val} & {*reserved}
    assert len(reserved) == 12 if cv is None else reserved == y[40:].tolist()


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"aggregation": "mean"}, "'kernel', or an object with aggregate"),
        ({"aggregation": First}, "an object with aggregate"),
        ({"resampling": Line()}, "an object with draw"),
        ({"finish": "svr"}, "an object with finish"),
        ({"aggregation": type("Bare", (), {"aggregate": lambda *_: np.eye(3)})()}, "mo.Aggregate"),
        ({"resampling": type("Far", (), {"draw": lambda *_: ([60], [0])})()}, "out of range"),
    ],
)
def test_a_bad_part_is_named(parameters, message):
    with pytest.raises(mo.InputError, match=message):
        fit(ENSEMBLES[0], **parameters)


@pytest.mark.parametrize(
    ("estimator", "name"),
    [
        (mo.MetricSVR(1, metric_solver="SCS"), "metric_solver"),
        (mo.BagSVRML(1, kernel_solver="SCS", **FAST), "kernel_solver"),
    ],
)
def test_a_solver_with_nothing_to_solve_is_pointed_out(estimator, name):
    with pytest.warns(UserWarning, match=f"{name} has no effect"):
        named = fit(estimator, random_state=0).predict(NEW)
    assert_array_equal(named, fit(estimator, random_state=0, **{name: "auto"}).predict(NEW))


@each(ENSEMBLES)
def test_pairs_that_nothing_reads_are_pointed_out(estimator):
    with pytest.warns(UserWarning, match="pairs has no effect"):
        fit(estimator).fit(X, y, pairs=mo.Pairs.from_targets(y, 20))


@each([*ESTIMATORS, mo.BagSVRML(2, aggregation="kernel", max_iter=2), mo.L2SVR("auto")])
def test_every_solve_is_listed_and_every_factorisation_belongs_to_one(estimator, monkeypatch):
    def solve(model, *arguments, **keywords):
        solution = original(model, *arguments, **keywords)
        found.setdefault((type(model).__name__, solution.solver), []).append(
            solution.certificate.worst
        )
        systems.append(getattr(getattr(model, "form", None), "system", None))
        return solution

    def created(system, *arguments):
        made.append(system)
        create(system, *arguments)

    found, systems, made, original, create = {}, [], [], mo.Model.solve, SupportSystem.__init__
    monkeypatch.setattr(mo.Model, "solve", solve)
    monkeypatch.setattr(SupportSystem, "__init__", created)
    solves = type(estimator)(**estimator.get_params(deep=False)).fit(*data(estimator)).solves_
    listed = {(row.model, row.solver): (row.count, row.worst) for row in solves}
    found.pop(("Restricted", "BARRIER"), None)  # A step inside one solve by "SCREENING".
    assert listed == {key: (len(each), max(each)) for key, each in found.items()}
    assert all(row.seconds > 0 for row in solves) and {*made} <= {*systems}


@each(ENSEMBLES)
def test_the_workers_solves_are_counted(estimator):
    one, two = (
        [(r.model, r.count, r.worst) for r in fit(estimator, n_jobs=n).solves_] for n in (1, 2)
    )
    assert one == two


def test_uncertified_trials_are_said_plainly():
    class Unsteady:
        name, supports, calls = "unsteady", bool, 0

        def solve(self, model, **limits):
            self.calls += 1
            return mo.Candidate(
                beta=model.rebuilt({}).solve("NEWTON").beta * (1 + 0.01 * (self.calls == 3))
            )

    solves = mo.MetricSVR(1, max_iter=2, svr_solver=Unsteady()).fit(X, y).solves_
    assert [(row.solver, row.uncertified) for row in solves] == [("unsteady", 1)]
    assert solves[0].worst > 1e-4 and "1 NOT certified" in repr(solves)
