import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.base import clone

import metricopt as mo
from tests import cases
from tests.estimators.every import ESTIMATORS, data

seeds = st.integers(0, 10**6)


def powers(low, high):
    return st.floats(low, high).map(lambda power: 10.0**power)


@st.composite
def duals(draw):
    X, y = cases.regression(draw(st.integers(2, 25)), seed=draw(seeds))
    K, unit = mo.Kernel.of("rbf")(draw(powers(-2, 1)) * X), draw(powers(-6, 6))
    return mo.L2SVRDual(K, unit * y, draw(powers(-3, 6)), unit * draw(st.floats(0, 2)))


@st.composite
def proxes(draw):
    penalty, unit = draw(st.sampled_from([mo.Trace(), mo.RowSparsity()])), draw(powers(-6, 6))
    V = cases.symmetric(draw(st.integers(1, 5)), draw(seeds))
    return mo.MetricProx(unit * V, unit * draw(powers(-3, 1)) * penalty)


@st.composite
def composed(draw):
    X, pairs = cases.paired(30, seed=draw(seeds))
    loss = draw(st.sampled_from([mo.Push, mo.Hinge, mo.SquaredHinge, mo.Logistic]))
    penalty = draw(st.sampled_from([mo.Trace, mo.L1, mo.RowSparsity, mo.LogDet, mo.Frobenius]))
    objective = draw(powers(-3, 3)) * (
        loss(X * draw(powers(-1, 1)), pairs) + draw(powers(-3, 0)) * penalty()
    )
    return mo.MetricProblem(3, objective, structure=draw(st.sampled_from(["full", "diagonal"])))


@settings(max_examples=100)
@given(duals() | proxes() | composed(), st.data())
def test_any_solvers_verdict_and_bound_hold_up(model, choices):
    solver = choices.draw(st.sampled_from(mo.available_solvers(model)))
    solution = model.solve(
        solver, max_iter=choices.draw(st.sampled_from([1, 10, 50, 2000])), check="off"
    )
    best, (key, answer) = model.solve(), next(iter(solution.answer.items()))
    if solution.certificate.proven:
        assert solution.certificate.bound <= best.objective + 1e-6 * abs(best.objective)
    if solution.certificate:
        assert model.certify(**{key: answer}, tol=10 * model.default_tol)
    else:  # A refusal needs a cause: this answer with its own multipliers fails afresh too.
        assert not model.with_data().certify(**solution.answer)


@settings(max_examples=50)
@given(composed(), seeds, powers(-4, 0))
def test_a_clearly_worse_matrix_never_passes(problem, seed, size):
    best = problem.solve()
    A = best.A + size * (np.trace(best.A) + 1e-3) * np.diag(np.random.default_rng(seed).random(3))
    worse = problem.objective(A) > best.objective + 1e-3 * abs(best.objective)
    assert not (worse and problem.certify(A=A)) and not (
        worse and problem.certify(A=A, dual=best.dual)
    )


@settings(max_examples=100)
@given(duals(), seeds, powers(-6, 0))
def test_a_clearly_worse_beta_never_passes(model, seed, size):
    best, move = model.solve("NEWTON"), np.random.default_rng(seed).normal(size=len(model.y))
    unit = model.y.std() / (1 + 1 / model.C)
    beta = best.beta + size * (abs(best.beta).max() + unit) * (move - move.mean())
    value = (
        beta @ (model.K @ beta + beta / model.C) / 2
        - model.y @ beta
        + model.epsilon * abs(beta).sum()
    )
    worse = value - best.objective > 1e-5 * (abs(best.objective) + unit * model.y.std())
    assert not (worse and model.certify(beta=beta))


@given(seeds, st.lists(powers(-6, 6), min_size=4, max_size=4), st.sampled_from(ESTIMATORS[:3]))
def test_predictions_do_not_depend_on_units(seed, units, estimator):
    X, y = cases.regression(30, seed=seed)
    scaled = clone(estimator).fit(X * units[:3], y * units[3]).predict(X * units[:3])
    assert_allclose(scaled / units[3], clone(estimator).fit(X, y).predict(X), atol=1e-4)


@given(
    st.sampled_from([e for e in ESTIMATORS if hasattr(e, "get_metric")]),
    st.integers(9, 30),
    st.integers(1, 6),
)
def test_every_metric_is_psd(estimator, n, d):
    A = clone(estimator).fit(*data(estimator, n, d)).get_mahalanobis_matrix()
    assert_allclose(A, A.T)
    assert np.linalg.eigvalsh(A)[0] >= -1e-12 * np.trace(A)
