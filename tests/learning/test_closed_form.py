import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.model_selection import KFold, LeaveOneOut, TimeSeriesSplit

import metricopt as mo
from metricopt.learning import search
from metricopt.learning.block_loss import Block, BlockLoss
from metricopt.learning.kernel_fit import _criterion
from tests import cases

X, y = cases.regression(140)
KERNEL = mo.Kernel.of("matern")
K = KERNEL(X)
SPLITTERS = [None, KFold(3), TimeSeriesSplit(3)]


def refitted_residuals(splitter, C):
    for train, test in splitter.split(X):
        solution = mo.L2SVRDual(K[np.ix_(train, train)], y[train], C, 0.0).solve("NEWTON")
        yield from y[test] - K[np.ix_(test, train)] @ solution.beta - solution.intercept


def test_leave_one_out_equals_refitting():
    assert_allclose(
        mo.leave_one_out_residuals(K, y, 10.0), [*refitted_residuals(LeaveOneOut(), 10)], atol=1e-8
    )


@pytest.mark.parametrize("splitter", SPLITTERS)
def test_the_search_over_C_equals_refitting(splitter):
    expected = [
        np.mean(np.square([*refitted_residuals(splitter or LeaveOneOut(), C)])) for C in (1, 99)
    ]
    assert_allclose(
        search.held_out_errors(K, y, (1, 99), splitter and [*splitter.split(X)]), expected
    )


@pytest.mark.parametrize("splitter", SPLITTERS)
def test_gradients_match_finite_differences(splitter):
    block, L = Block.of(X, y, splitter and [*splitter.split(X)]), 0.5 * cases.definite()
    loss, move = BlockLoss([block], KERNEL), cases.symmetric(3)
    slope = loss._slope(L, 10.0)
    by_L = cases.central_difference(lambda h: loss.log_value(L + h * move, 10.0))
    by_C = cases.central_difference(lambda h: loss.log_value(L, 10 * np.exp(h)))
    assert_allclose(
        [np.vdot(2 * L @ slope.gradient, move), slope.log_C_gradient],
        slope.value * np.array([by_L, by_C]),
        rtol=1e-5,
    )

    x, D = np.array([2.0, -1, -2, 0.3, 0]), ((X[:, None] - X) ** 2).sum(axis=2)
    data = ("rbf", "laplace"), block, D
    expected = [
        cases.central_difference(lambda h, e=e: _criterion(x + h * e, *data)[0]) for e in np.eye(5)
    ]
    assert_allclose(_criterion(x, *data)[1], expected, rtol=1e-5)
