"""Short programs written against release 0.1.0, on public names only. They pass there too."""

import pickle

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone, is_regressor
from sklearn.metrics.pairwise import rbf_kernel

import metricopt as mo

rng = np.random.default_rng(0)
X, labels = rng.normal(size=(36, 3)), np.arange(36) % 3
X[:, 0] += 1.5 * labels
y, K = np.sin(X[:, 0]) + 0.5 * X[:, 1], rbf_kernel(X, gamma=0.4)
V = np.array([[2.0, 1.0, 0.0], [1.0, -1.0, 0.5], [0.0, 0.5, 1.0]])
A = np.array([[1.0, 0.2, 0.0], [0.2, 0.5, 0.1], [0.0, 0.1, 0.3]])
pairs = mo.Pairs.from_labels(labels, 60, random_state=0)
triplets = mo.Triplets.from_labels(labels, 60, random_state=0)
METRIC_FIELDS = "A metric term_values multipliers variables basis_weights"
# The model, its data, a change to them, and its solution's own fields, the answer first.
MODELS = [
    (mo.L2SVRDual, {"K": K, "y": y, "C": 10.0, "epsilon": 0.1}, {"C": 1.0}, "beta intercept"),
    (
        mo.LandmarkSVR,
        {"X": X, "y": y, "landmarks": X[:8], "C": 10.0, "epsilon": 0.1},
        {"epsilon": 0.3},
        "beta intercept",
    ),
    (mo.MetricProx, {"V": V, "penalty": 0.3 * mo.Trace()}, {"V": 2 * V}, METRIC_FIELDS),
    (
        mo.MetricProblem,
        {"n_features": 3, "objective": mo.Pull(X, pairs) + mo.Push(X, pairs)},
        {"constraints": [mo.Trace() <= 0.01]},
        METRIC_FIELDS,
    ),
    (
        mo.KernelWeightLP,
        {"K": K, "pairs": pairs, "total": 1.0},
        {"total": 2.0},
        "kernel_weights eigenvectors K",
    ),
]
each_model = pytest.mark.parametrize(
    ("kind", "data", "change", "fields"), MODELS, ids=[row[0].__name__ for row in MODELS]
)


def q(index_pairs):
    differences = X[index_pairs[:, 0]] - X[index_pairs[:, 1]]
    return np.einsum("ki,ij,kj->k", differences, A, differences)


def missing(thing, names):
    return [name for name in names.split() if not hasattr(thing, name)]


@each_model
def test_an_answer_goes_back_to_certify(kind, data, change, fields):
    model = kind(**data)
    solution, key = pickle.loads(pickle.dumps(model.solve())), fields.split()[0]
    assert isinstance(solution, mo.Solution) and not missing(solution, fields)
    assert solution.solver in mo.available_solvers(model) and isinstance(solution.n_iter, int)
    assert model.certify(**solution.answer) and kind(**data).certify(**solution.answer)
    assert kind(**data).certify(**{key: getattr(solution, key)}).ok
    assert mo.testing.assert_optimal(model, solution).ok
    wrong = {key: 1.5 * getattr(solution, key)}
    assert not model.certify(**wrong) and model.certify(**wrong).failures
    assert not model.certify(**{key: np.nan * wrong[key]})
    with pytest.raises(AssertionError):
        mo.testing.assert_optimal(model, **wrong)
    with pytest.raises(mo.InputError):
        model.certify(**{key: wrong[key][:-1]})
    with pytest.raises(AttributeError):
        solution.solver = "mine"
    with pytest.raises(ValueError, match="read-only"):
        getattr(solution, key)[0] = 0

    certificate = solution.certificate
    assert certificate.failures == {} and certificate.objective == solution.objective
    assert certificate.worst == max(certificate.residuals.values()) <= certificate.tol
    assert certificate.tol == (1e-4 if kind is mo.MetricProblem else 1e-6)
    assert certificate.bound == pytest.approx(solution.objective, rel=1e-3)
    assert "gap" in certificate.residuals


@each_model
def test_with_data_is_a_new_model_and_leaves_the_old(kind, data, change, fields):
    model = kind(**data)
    before = model.solve()
    changed = model.with_data(**change).solve(start=before).objective
    assert changed == pytest.approx(kind(**{**data, **change}).solve().objective, rel=1e-3)
    assert changed != pytest.approx(before.objective, rel=1e-2)
    assert model.solve("CLARABEL").objective == pytest.approx(before.objective, rel=1e-3)
    assert isinstance(model.cvxpy_problem, cp.Problem) and not missing(model, " ".join(data))
    with pytest.raises(AttributeError):
        setattr(model, *next(iter(change.items())))
    with pytest.raises(mo.InputError):
        model.with_data(unknown=1)


def test_terms_add_scale_and_evaluate():
    pull, push = q(pairs.similar).mean(), np.maximum(1 - q(pairs.dissimilar), 0).mean()
    hinges = np.maximum(1 + q(triplets.near) - q(triplets.far), 0)
    assert mo.Hinge(X, triplets, reduction="sum")(A) == pytest.approx(hinges.sum())
    total = mo.Pull(X, pairs) + 2 * mo.Push(X, pairs) - mo.Trace() / 4 + mo.L1() * 0.5
    assert total(A) == pytest.approx(pull + 2 * push - np.trace(A) / 4 + np.abs(A).sum() / 2)
    assert [(weight, type(term)) for weight, term in total.parts()] == [
        (1, mo.Pull),
        (2, mo.Push),
        (-0.25, mo.Trace),
        (0.5, mo.L1),
    ]
    assert sum([mo.Trace(), mo.Frobenius(np.eye(3))])(A) == pytest.approx(
        np.trace(A) + ((A - np.eye(3)) ** 2).sum()
    )
    assert mo.Term(cp.lambda_max, "top")(A) == pytest.approx(np.linalg.eigvalsh(A)[-1])
    assert_allclose(mo.squared_distances(cp.Constant(A), X, pairs.similar).value, q(pairs.similar))


def test_own_terms_constraints_and_variables_are_reported_by_name():
    radius = cp.Variable(name="radius")
    problem = mo.MetricProblem(3, mo.Push(X, pairs).named("apart"), [mo.Trace() <= 0.5])
    within = mo.Constraint(lambda A: mo.squared_distances(A, X, pairs.similar) <= radius, "within")
    own = 0.01 * radius + mo.Term(cp.lambda_max, name="top") / 10
    solution = problem.with_terms(own, [within]).solve()
    assert sum(solution.term_values.values()) == pytest.approx(solution.objective)
    assert solution.term_values["top"] == pytest.approx(np.linalg.eigvalsh(solution.A)[-1] / 10)
    assert solution.term_values["apart"] == pytest.approx(mo.Push(X, pairs)(solution.A))
    assert [*solution.multipliers] == ["trace <= 0.5", "within"]
    assert solution.multipliers[0] == solution.multipliers["trace <= 0.5"]
    distances = solution.metric.distance(*X[pairs.similar.T])
    assert solution.variables["radius"] == pytest.approx(distances.max() ** 2, rel=1e-2)


def test_structures_and_a_path():
    weight = cp.Parameter(nonneg=True)
    objective = mo.Hinge(X, triplets) + weight * mo.Trace()
    light, heavy = mo.MetricProblem(3, objective, structure="diagonal").path(weight, [0.01, 0.5])
    assert np.trace(heavy.A) < np.trace(light.A) and weight.value is None
    assert_allclose(light.A, np.diag(light.basis_weights))
    near = mo.Frobenius(A)
    blocks = mo.MetricProblem(3, near, structure=mo.BlockDiagonal([[0, 1], [2]])).solve().A
    assert not blocks[2, :2].any() and blocks[0, 1] == pytest.approx(0.2, abs=1e-2)
    assert not mo.MetricProblem(3, near, [mo.ExcludeFeatures([1])]).solve().A[1].any()
    assert mo.MetricProblem(3, near, structure=mo.Bases(V[:2])).solve().basis_weights.shape == (2,)


def test_each_failure_has_its_error():
    with pytest.raises(mo.NonConvexError):
        mo.MetricProblem(3, -1 * mo.Frobenius())
    with pytest.raises(mo.InfeasibleError):
        mo.MetricProblem(3, mo.Trace(), [mo.Trace() <= 1, mo.Trace() >= 2]).solve()
    with pytest.raises(mo.UnboundedError):
        mo.MetricProblem(3, -1 * mo.Trace()).solve()
    with pytest.raises(mo.UnsupportedSolverError):
        mo.L2SVRDual(K, y, 10.0, 0.1).solve("EIGEN")
    with pytest.raises(mo.CertificateError) as caught:
        mo.L2SVRDual(K, y, 10.0, 0.1).solve("SCS", max_iter=2)
    assert not caught.value.solution.certificate
    with pytest.warns(mo.CertificateWarning):
        mo.L2SVRDual(K, y, 10.0, 0.1).solve("SCS", max_iter=2, check="warn")


class Direct:
    name = "DIRECT"

    def __init__(self, factor=1.0):
        self.factor, self.calls = factor, []

    def supports(self, model):
        return isinstance(model, mo.L2SVRDual) and model.epsilon == 0

    def solve(self, model, *, tol, max_iter, time_limit, start):
        self.calls.append((tol, max_iter, time_limit, start))
        n = len(model.y)
        ridge = np.diag(1 / (model.C * np.ones(n)))
        system = np.block([[model.K + ridge, np.ones((n, 1))], [np.ones(n), 0]])
        *beta, intercept = self.factor * np.linalg.solve(system, [*model.y, 0])
        return mo.Candidate(beta=beta, intercept=intercept, n_iter=7, status="done")


def test_a_solver_of_ones_own_gets_the_limits_and_a_start():
    model, solver = mo.L2SVRDual(K, y, 10.0, 0.0), Direct()
    assert isinstance(solver, mo.Solver)
    first = model.solve(solver)
    assert (first.solver, first.n_iter) == ("DIRECT", 7)
    assert solver.calls == [(1e-6, None, None, None)]
    model.with_data(C=1.0).solve(solver, tol=1e-5, max_iter=9, time_limit=600)
    tol, max_iter, time_limit, start = solver.calls[1]
    assert (tol, max_iter) == (1e-5, 9) and 0 < time_limit <= 600
    assert isinstance(start, mo.Candidate)
    assert_array_equal(start.beta, first.beta)
    for given in (first, mo.Candidate(beta=first.beta)):
        model.solve(solver, start=given)
        assert_array_equal(solver.calls[-1][3].beta, first.beta)
    with pytest.raises(mo.CertificateError, match="DIRECT"):
        model.solve(Direct(1.1))
    with pytest.raises(mo.UnsupportedSolverError, match="DIRECT"):
        model.with_data(epsilon=0.1).solve(solver)
    assert mo.testing.check_solver(Direct())
    with pytest.raises(AssertionError):
        mo.testing.check_solver(Direct(1.1))


def test_a_comparison_has_a_row_for_each_solver():
    table = mo.compare_solvers(mo.L2SVRDual(K, y, 10.0, 0.0), ["OSQP", "EIGEN", Direct(1.1)])
    statuses = {"OSQP": "certified", "EIGEN": "not applicable", "DIRECT": "not certified"}
    assert {row.solver: row.status for row in table} == statuses and len(table) == 3
    row = table["OSQP"]
    assert row.solution.certificate and not row.reason and row.compile_time >= 0 < row.solve_time
    assert table["EIGEN"].solution is None and table["EIGEN"].reason and table["DIRECT"].reason
    frame = table.to_frame()
    columns = [
        "solver",
        "status",
        "objective",
        "worst_residual",
        "n_iter",
        "compile_time",
        "solve_time",
        "reason",
    ]
    assert [name for name in frame.columns if name in columns] == columns
    assert [*frame["solver"]] == [*statuses] and frame["objective"][0] == row.solution.objective


def test_supervision_and_geometry():
    assert pairs.n_samples == triplets.n_samples == 36 and triplets.indices.shape == (60, 3)
    assert (np.diff(labels[pairs.similar]) == 0).all() and np.diff(labels[pairs.dissimilar]).all()
    assert mo.Quadruplets.from_pairs(pairs, 5, random_state=0).indices.shape == (5, 4)
    assert mo.Pairs([(0, 1), (1, 2)], [(0, 2)], n_samples=3).contradictions() == [[0, 1, 2]]
    assert_allclose(mo.Metric(A).components.T @ mo.Metric(A).components, A, atol=1e-12)
    kernel = mo.Kernel(("rbf",), (2.0,), (0.4,))
    assert (kernel.shapes, kernel.weights, kernel.widths) == (("rbf",), (2.0,), (0.4,))
    assert_allclose(kernel(X, X), 2 * K)


METRIC = "components_ feature_importances_ n_iter_ "
SOLVED = "solution_ certificate_ "
DESCENT = "history_ stationarity_ stop_reason_ svr_solver_ metric_solver_ C_ n_landmarks_ "
ENSEMBLE = "estimators_ weights_ stop_reason_ certificate_ "
ESTIMATORS = [
    (mo.L2SVR(), SOLVED + "C_ gamma_ solver_ n_landmarks_"),
    (mo.SVRML(max_iter=2), METRIC + SOLVED + DESCENT),
    (mo.BagSVRML(2, max_iter=2), METRIC + SOLVED + DESCENT + ENSEMBLE),
    (mo.MetricSVR(2, max_iter=3), METRIC + SOLVED + DESCENT + ENSEMBLE + "freedom_ kernel_"),
    (mo.MetricBagging(mo.RCA(), 2), METRIC + ENSEMBLE),
    (mo.MLKR(max_iter=5), METRIC),
    (mo.KernelLearner(n_pairs=60, n_components=4), SOLVED + "solver_ gamma_ n_landmarks_"),
    *(
        (kind(), METRIC + SOLVED + "threshold_ solver_")
        for kind in (mo.LMNN, mo.ITML, mo.LSML, mo.MMC, mo.RCA, mo.SCML, mo.SDML)
    ),
]


@pytest.mark.parametrize(
    ("estimator", "names"), ESTIMATORS, ids=[type(row[0]).__name__ for row in ESTIMATORS]
)
def test_a_fitted_estimator_has_its_documented_attributes(estimator, names):
    model = clone(estimator).set_params(random_state=0)
    assert model.fit(X, y if is_regressor(model) else labels) is model
    assert not missing(model, names) and model.n_features_in_ == 3
    if "certificate_" in names:
        assert isinstance(model.certificate_, mo.Certificate) and model.certificate_.ok
    if "components_" in names:
        L = model.components_
        assert_allclose(model.get_mahalanobis_matrix(), L.T @ L, atol=1e-9)
        assert model.feature_importances_.sum() == pytest.approx(1)
        distance = np.linalg.norm(L @ (X[0] - X[1]))
        assert model.pair_distance(X[None, :2])[0] == pytest.approx(distance)
        assert model.get_metric()(X[0], X[1]) == pytest.approx(distance)
    if "history_" in names:
        step = (model.history_[0] if "estimators_" in names else model.history_)[-1]
        fields = "cost loss stationarity step_size C svr_certificate metric_certificate"
        assert not missing(step, fields)
    if "freedom_" in names:
        lower, upper = model.predict_interval(X).T
        assert (lower < model.predict(X)).all() and (model.predict(X) < upper).all()
