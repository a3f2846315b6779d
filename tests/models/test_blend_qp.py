import numpy as np
import pytest
from numpy.testing import assert_allclose

import metricopt as mo


@pytest.mark.parametrize("solver", ["CLARABEL", "OSQP", "SCS"])
@pytest.mark.parametrize("sizes", [[1, 2, 3], [1e-8, 2e-8, 1e-4], [1e6, 1e12, 3e6]])
def test_orthogonal_errors_are_weighed_by_their_precisions(solver, sizes):
    R = np.linalg.qr(np.random.default_rng(0).normal(size=(20, 3)))[0] * sizes
    problem, precisions = mo.BlendQP(R), 1 / np.square(sizes)
    solution = problem.solve(solver)
    assert_allclose(solution.weights, precisions / precisions.sum(), atol=1e-4)
    assert solution.certificate.proven and solution.certificate.bound <= 1 / precisions.sum() / 20
    for wrong in ([1, 0, 0], np.ones(3) / 3, solution.weights * 0.999, [np.nan] * 3):
        assert not problem.certify(weights=wrong)


def test_a_predictor_that_only_adds_error_gets_no_weight_and_may_not_go_negative():
    problem = mo.BlendQP(np.outer([1.0, -2, 3], [1, 2]))
    assert_allclose(problem.solve().weights, [1, 0], atol=1e-6)
    assert not problem.certify(weights=[2, -1])


def test_perfect_predictors_and_errors_that_cancel_are_certified():
    assert_allclose(mo.BlendQP([[0.0, 1], [0, 2]]).solve().weights, [1, 0])
    assert_allclose(mo.BlendQP([[1.0, -1]]).solve().weights, [0.5, 0.5], atol=1e-4)
    assert_allclose(mo.BlendQP([[1.0, 0]], ridge=1.0).solve().weights, [1 / 3, 2 / 3], atol=1e-5)


def test_it_meets_the_protocol():
    mo.testing.check_model(mo.BlendQP(np.random.default_rng(0).normal(size=(9, 3)), 0.1))
