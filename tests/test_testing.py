import pytest

import metricopt as mo
from tests import cases
from tests.test_compare import Own


def test_assert_optimal_recomputes_and_names_what_is_broken():
    model = cases.svr()
    solution = model.solve()
    assert mo.testing.assert_optimal(model, beta=solution.beta).ok
    with pytest.raises(AssertionError, match=r"stationarity = \d"):
        mo.testing.assert_optimal(model.with_data(C=11.0), solution)


@pytest.mark.parametrize(
    "solver", ["NEWTON", "EIGEN", "BARRIER", "SCREENING", "SCS", "CLARABEL", "OSQP"]
)
def test_check_solver_passes_good_solvers(solver):
    assert mo.testing.check_solver(solver)


def test_check_solver_lists_the_cases_that_a_solver_gets_wrong():
    with pytest.raises(AssertionError, match="duplicate rows") as caught:
        mo.testing.check_solver(Own())
    assert "epsilon = 0" not in str(caught.value)


def test_check_solver_does_not_pass_a_solver_that_takes_nothing():
    class Idle(Own):
        def supports(self, model):
            return False

    with pytest.raises(AssertionError, match="nothing was checked"):
        mo.testing.check_solver(Idle())
