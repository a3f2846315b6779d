"""Answers to a problem that has a variable of the user's beside its matrix."""

import cvxpy as cp
import numpy as np
import pytest

import metricopt as mo
from tests import cases

X, PAIRS = cases.paired()


@pytest.fixture
def solved():
    b = cp.Variable(name="b")
    objective = mo.Hinge(X, PAIRS, threshold=b) + 0.01 * mo.Trace()
    problem = mo.MetricProblem(X.shape[1], objective, [mo.Trace() <= 0.05])
    return b, problem, problem.solve()


def test_a_value_is_judged_under_its_name_or_its_variable_and_never_ignored(solved):
    b, problem, solution = solved
    for key in ("b", b):
        assert problem.certify(A=solution.A, variables={key: solution.variables["b"]})
        assert not problem.certify(A=solution.A, variables={key: 99.0})
    for model in (problem, mo.MetricProblem(X.shape[1], mo.Trace()), mo.MetricProx(solution.A)):
        with pytest.raises(mo.InputError, match="variables has 'B'"):
            model.certify(A=solution.A, variables={"B": 99.0})


def test_multipliers_that_are_not_judged_are_not_passed_in_silence(solved):
    _, problem, solution = solved
    with pytest.warns(mo.CertificateWarning, match="only the answer"):
        assert problem.certify(A=solution.A, multipliers={"trace <= 0.05": -5.0})


def test_the_objective_asks_for_its_value_which_certify_leaves_alone(solved):
    b, problem, solution = solved
    assert problem.certify(A=solution.A)
    for term in (problem.objective, mo.Term(lambda A: cp.trace(A) + cp.square(b))):
        with pytest.raises(mo.InputError, match="depends on b"):
            term(np.eye(X.shape[1]))
    b.value = solution.variables["b"]
    assert problem.objective(solution.A) == pytest.approx(solution.objective)


def test_a_variable_with_the_name_of_the_matrix_does_not_hide_it_in_the_export():
    b = cp.Variable(name="A")
    problem = mo.MetricProblem(X.shape[1], mo.Hinge(X, PAIRS, threshold=b) + 0.01 * mo.Trace())
    plain = problem.to_cvxpy()
    plain.solve("CLARABEL")
    assert plain.var_dict["A"] is b
    assert problem.certify(A=plain.var_dict["A_matrix"].value, variables={b: b.value})
