"""CVXPY code in awkward units, and objectives that nearly vanish. Optima are in closed form."""

import cvxpy as cp
import numpy as np
import pytest

import metricopt as mo

I = np.eye(2)  # noqa: E741


class Scalar(mo.Model):
    def __init__(self, objective, constraint=None, attributes=None):
        super().__init__(objective=objective, constraint=constraint, attributes=attributes)

    def state(self):
        x = cp.Variable(name="x", **(self.attributes or {}))
        constraints = [self.constraint(x)] if self.constraint else []
        return cp.Problem(cp.Minimize(self.objective(x)), constraints)


# The model, its optimal x and value, and an x that is feasible but not optimal.
SCALARS = {
    "large reciprocal": (Scalar(cp.inv_pos, lambda x: x <= 1e5), 1e5, 1e-5, 3e4),
    "small reciprocal": (Scalar(lambda x: x, lambda x: cp.inv_pos(x) <= 1e7), 1e-7, 1e-7, 5e-5),
    "priced reciprocal": (Scalar(lambda x: cp.inv_pos(x) + 1e-10 * x), 1e5, 2e-5, 1.4e4),
    "large ball": (Scalar(lambda x: x, lambda x: cp.square(x) <= 1e12), -1e6, -1e6, -3e3),
    "large exponential": (Scalar(cp.exp, lambda x: x >= 25), 25, np.exp(25), 25.01),
    "square held at zero": (Scalar(lambda x: cp.square(x + 1), lambda x: x >= 0), 0, 1, 0.01),
    "lasso at zero": (Scalar(lambda x: cp.square(x - 1) + 5 * cp.abs(x)), 0, 1, 0.01),
    "kink at zero": (Scalar(lambda x: cp.abs(x) - 5 + x / 2), 0, -5, 1e-9),
    "kink with a hidden constant": (Scalar(lambda x: cp.maximum(x + 1, 1 - x)), 0, 1, 1e-6),
}


@pytest.mark.parametrize("name", SCALARS)
def test_an_own_model_is_solved_and_judged_in_any_units(name):
    model, x, value, wrong = SCALARS[name]
    assert model.solve().objective == pytest.approx(value, rel=1e-4, abs=0)
    assert model.certify(x=x)
    assert not model.certify(x=wrong)


@pytest.mark.parametrize("solver", ["CLARABEL", "SCS"])
@pytest.mark.parametrize("weight", [1, 1e6])
def test_a_reciprocal_of_a_large_entry_is_solved(weight, solver):
    term = mo.Term(lambda A: cp.sum(cp.inv_pos(cp.diag(A))))
    problem = mo.MetricProblem(2, weight * term, [mo.Trace() <= 2e6])
    assert problem.solve(solver).objective == pytest.approx(weight * 2e-6, rel=1e-4)
    assert problem.certify(A=1e6 * I)
    assert not problem.certify(A=3e5 * I)


def far_prior(size):
    return mo.MetricProblem(2, mo.Frobenius(size * I), [mo.Trace() >= 2 * size + 1])


@pytest.mark.parametrize(("size", "error"), [(1e4, 1e-4), (1e6, 1e-2)])
def test_a_large_value_at_zero_does_not_excuse_a_gap(size, error):
    assert far_prior(size).solve().objective == pytest.approx(0.5, rel=error)
    assert not far_prior(size).certify(A=(size + 0.6) * I)


@pytest.mark.parametrize("size", [1e4, 1e6])
def test_a_slight_violation_that_buys_the_whole_objective_is_not_slight(size):
    assert "primal_feasibility" in far_prior(size).certify(A=size * I).failures
    prior = np.diag([size, 1.0])
    capped = mo.MetricProblem(2, mo.Frobenius(prior), [mo.Trace() <= size + 0.5])
    assert "primal_feasibility" in capped.certify(A=prior).failures


@pytest.mark.parametrize(
    "limit", [{"constraint": lambda x: x >= 1e5 + 1}, {"attributes": {"bounds": [1e5 + 1, 2e5]}}]
)
def test_the_same_in_an_own_model(limit):
    model = Scalar(lambda x: cp.square(x - 1e5), **limit)
    assert "primal_feasibility" in model.certify(x=1e5).failures
    assert model.certify(x=1e5 + 1)


@pytest.mark.parametrize("solver", [None, "CLARABEL", "SCS"])
def test_a_zero_optimum_is_still_certified(solver):
    root = np.random.default_rng(0).normal(size=(4, 2))
    solution = mo.MetricProblem(4, mo.Frobenius(root @ root.T)).solve(solver)
    np.testing.assert_allclose(solution.A, root @ root.T, atol=1e-6)


def test_a_complex_model_is_refused_by_name():
    with pytest.raises(mo.InputError, match="real and imaginary"):
        Scalar(cp.abs, attributes={"complex": True}).solve()


@pytest.mark.parametrize("claim", [mo.InfeasibleError, mo.UnboundedError])
def test_a_solvers_claim_that_there_is_no_optimum_is_checked(claim):
    class Quitter:
        name = "quitter"

        def supports(self, model):
            return True

        def solve(self, model, **limits):
            raise claim("It looks that way.")

    with pytest.raises(mo.CertificateError, match=r"it said '(infeasible|unbounded)'"):
        far_prior(1).solve(Quitter())
    with pytest.raises(mo.InfeasibleError, match="no PSD matrix"):
        mo.MetricProblem(2, mo.Trace(), [mo.Trace() <= -1]).solve(Quitter())
