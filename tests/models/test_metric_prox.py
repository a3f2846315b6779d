import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import metricopt as mo
from tests import cases

V = cases.symmetric()


@pytest.mark.parametrize("solver", ["SCS", "CLARABEL", "EIGEN"])
@pytest.mark.parametrize("size", [1e-6, 1, 1e6])
@pytest.mark.parametrize("weight", [0, 0.5, 100])
def test_the_trace_shrinks_eigenvalues(solver, size, weight):
    values, vectors = np.linalg.eigh(V)
    solution = mo.MetricProx(size * V, size * weight * mo.Trace()).solve(solver)
    assert_allclose(solution.A / size, (vectors * (values - weight).clip(0)) @ vectors.T, atol=1e-5)


@pytest.mark.parametrize("solver", ["SCS", "CLARABEL"])
@pytest.mark.parametrize("size", [1e-6, 1, 1e6])
def test_row_sparsity_matches_plain_cvxpy_and_removes_a_weak_feature(solver, size):
    target, A = (
        cases.definite(5) * np.outer(*[[3, 3, 3, 3, 0.05]] * 2),
        cp.Variable((5, 5), PSD=True),
    )
    objective = cp.sum_squares(A - target) / 2 + cp.mixed_norm(A, 2, 1)
    expected = cp.Problem(cp.Minimize(objective)).solve("CLARABEL")
    solution = mo.MetricProx(size * target, size * mo.RowSparsity()).solve(solver)
    assert solution.objective / size**2 == pytest.approx(expected, rel=1e-6)
    assert abs(solution.A[4]).max() < 1e-5 * size < solution.A[0, 0]


def test_any_terms_and_constraints_match_plain_cvxpy_as_the_data_change():
    model = mo.MetricProx(V, 0.2 * mo.L1(), [mo.Trace() <= 2, mo.ExcludeFeatures([1])])
    for target in (V, cases.symmetric(seed=1)):
        A, changed = cp.Variable((5, 5), PSD=True), model.with_data(V=target)
        objective = cp.sum_squares(A - target) / 2 + 0.2 * cp.sum(cp.abs(A))
        cp.Problem(cp.Minimize(objective), [cp.trace(A) <= 2, A[1] == 0]).solve("CLARABEL")
        solution = changed.solve()
        assert_allclose(solution.A, A.value, atol=1e-3)
        assert solution.solver == "SCS" and not solution.A[1].any()
        assert changed.cvxpy_problem is model.cvxpy_problem


def test_a_named_solver_that_does_not_apply_is_not_replaced():
    with pytest.raises(mo.UnsupportedSolverError, match="eigenvalues.*SCS"):
        mo.MetricProx(V, mo.RowSparsity()).solve("EIGEN")


def test_a_solver_that_edits_the_minimiser_it_was_given_cannot_move_the_bound():
    model = mo.MetricProx([[2.0, 1.0], [1.0, -1.0]], 0.1 * mo.Trace())
    form = next(each for each in model.forms() if isinstance(each, mo.forms.SpectralProx))
    A = form.minimiser(np.zeros((2, 2)))
    assert model.certify(A=A)
    A *= 2
    assert not model.certify(A=A)
