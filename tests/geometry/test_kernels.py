import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.gaussian_process.kernels import RBF, Matern

import metricopt as mo
from metricopt.geometry.kernels import scatter
from metricopt.geometry.support_system import SupportSystem
from tests import cases

PEERS = {
    "rbf": RBF(0.5**0.5),
    "matern": Matern(nu=1.5),
    "matern52": Matern(nu=2.5),
    "laplace": Matern(nu=0.5),
}


@pytest.mark.parametrize("shape", PEERS)
def test_a_shape_matches_scikit_learn_and_its_slope_matches_differences(shape):
    X, Z, kernel = cases.regression(300)[0], cases.regression(7, seed=1)[0], mo.Kernel.of(shape)
    assert_allclose(kernel(X), PEERS[shape](X), atol=1e-10)
    assert_allclose(kernel(X + 1e6, Z + 1e6), PEERS[shape](X, Z), atol=1e-8)
    D = np.linspace(0.1, 5, 9)
    slope = cases.central_difference(lambda h: kernel.profile(D + h)[0])
    assert_allclose(kernel.profile(D, slopes=True)[1], -slope, rtol=1e-6)


def test_a_mixture_is_the_weighted_sum():
    X = cases.regression()[0]
    mixture = mo.Kernel(("rbf", "laplace"), (0.3, 0.7), (4.0, 1.0))
    assert_allclose(mixture(X), 0.3 * PEERS["rbf"](2 * X) + 0.7 * PEERS["laplace"](X), atol=1e-10)


def test_scatter_is_the_double_sum():
    rng = np.random.default_rng(0)
    X, Z, W, a, b = (rng.normal(size=size) for size in [(4, 2), (5, 2), (4, 5), 4, 5])
    V = X[:, None] - Z
    assert_allclose(scatter(X, Z, W, a, b), np.einsum("i,ij,j,ijk,ijl->kl", a, W, b, V, V))


def test_the_support_system_stays_exact_as_rows_join_and_leave():
    X, y = cases.regression(400)
    K, rng = PEERS["rbf"](X), np.random.default_rng(0)
    system, support = SupportSystem(K, np.full(400, 0.1)), rng.random(400) < 0.8
    for _ in range(6):
        support = support ^ (rng.random(400) < 0.03)
        x, b = system.solve(support, y, 2.0)
        assert_allclose((K @ x + 0.1 * x + b)[support], y[support], atol=1e-10)
        assert x.sum() == pytest.approx(2.0) and not x[~support].any()
