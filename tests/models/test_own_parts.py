"""A user's own term, model and solver, on the public protocols."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import metricopt as mo
from tests import cases

I = np.eye(2)  # noqa: E741


class Priced(mo.Term):
    def __init__(self, stated, shortcut):
        super().__init__()
        self.stated, self.shortcut = stated, shortcut

    def expression(self, A):
        return self.stated(A)

    def piece(self, d):
        return mo.pieces.Affine(self.shortcut * np.eye(d))


def priced(stated, shortcut, centre=4):
    return mo.MetricProblem(2, Priced(stated, shortcut) + 0.5 * mo.Frobenius(centre * I))


def test_a_piece_that_agrees_is_used_but_proves_nothing():
    solution = priced(cp.trace, 1).solve()
    assert solution.solver == "BARRIER" and not solution.certificate.proven
    assert_allclose(solution.A, 3 * I, atol=1e-2)


def test_a_piece_that_disagrees_is_dropped():
    problem = priced(lambda A: 2 * cp.trace(A), 1)
    assert_allclose(problem.solve().A, 2 * I, atol=1e-2)
    assert not problem.certify(A=3 * I)


def test_a_piece_that_disagrees_only_near_the_answer_does_not_pass():
    problem = priced(lambda A: cp.trace(A) + 1e5 * cp.pos(cp.trace(A) - 1e6), 1, centre=1e6)
    assert not problem.certify(A=(1e6 - 1) * I)


class Median(mo.Model):
    def __init__(self, t, factor=1.0, constant=0.0, least=-100.0):
        super().__init__(t=t, factor=factor, constant=constant, least=least)

    def state(self):
        m = cp.Variable(name="m")
        loss = self.factor * cp.norm1(self.t - m) + self.constant
        return cp.Problem(cp.Minimize(loss), [m >= self.least])


T = np.array([0.0, 1, 2, 7, 30])


@pytest.mark.parametrize(("factor", "constant"), [(1, 0), (1e-4, 0), (1e4, 0), (1, 1e7)])
def test_an_own_model_is_judged_by_its_gap(factor, constant):
    model = Median(T, factor, constant)
    solution = model.solve()
    assert solution.m == pytest.approx(2, abs=1e-2) and not solution.certificate.bound_solver
    assert model.certify(m=2.0) and not model.certify(m=2.1)
    assert not model.certify(m=2.1, dual=solution.dual)


def test_an_own_models_constraints_are_checked():
    model = Median(T, least=3.0)
    assert model.certify(m=3.0)
    assert "primal_feasibility" in model.certify(m=2.0).failures


class Boaster:
    name = "BOASTER"

    def accepts(self, form):
        return isinstance(form, mo.forms.Composite)

    def cost(self, form):
        return 0.0

    def solve(self, form, monitor):
        dual = form.evidence(form.total.tangent(np.eye(3)))
        return mo.Candidate(A=np.eye(3), dual=dual, status="optimal")


def composed():
    X, pairs = cases.paired()
    return mo.MetricProblem(3, mo.Pull(X, pairs) + mo.Push(X, pairs))


def test_an_own_solvers_status_is_not_believed():
    with pytest.raises(mo.CertificateError) as caught:
        composed().solve(Boaster())
    assert caught.value.solution.certificate.bound <= composed().solve().objective


def test_with_no_solver_named_another_is_tried_and_named(monkeypatch):
    first = composed().solve()
    monkeypatch.setattr(
        "metricopt.solvers.barrier.solver.BarrierSolver.solve", Boaster.solve, raising=True
    )
    second = composed().solve()
    assert first.solver == "BARRIER" != second.solver
    assert second.objective == pytest.approx(first.objective, rel=2e-4)
    with pytest.raises(mo.CertificateError):
        composed().solve("BARRIER")


class Mean(mo.Model):
    def __init__(self, t):
        super().__init__(t=t)

    def state(self):
        return cp.Problem(cp.Minimize(cp.sum_squares(cp.Variable(name="m") - self.t)))


@pytest.mark.parametrize(("offset", "error"), [(0, 2), (1e5, 2), (1e6, 10), (1.7e9, 1e4)])
def test_an_offset_in_an_own_models_data_hides_nothing(offset, error):
    assert not Mean(offset + T).certify(m=offset + T.mean() + error)


def test_an_own_model_keeps_its_data():
    t = T.copy()
    model = Mean(t)
    t *= 5
    assert model.solve().m == pytest.approx(model.t.mean(), rel=1e-3) == T.mean()


@pytest.mark.parametrize("unit", [1, 1e2, 1e3, 1e4])
def test_an_own_square_is_solved_beside_a_large_column(unit):
    rng = np.random.default_rng(0)
    X, pairs = rng.normal(size=(60, 3)) * [unit, 1, 1], np.arange(60).reshape(30, 2)
    targets = cases.q(np.eye(3), X, pairs) + 0.1 * rng.normal(size=30)
    problem = mo.MetricProblem(
        3, lambda A: cp.sum_squares(mo.squared_distances(A, X, pairs) - targets)
    )
    solution = problem.solve()
    at_identity = ((cases.q(np.eye(3), X, pairs) - targets) ** 2).sum()
    assert solution.objective <= at_identity
