import numpy as np
import pytest
from sklearn.metrics.pairwise import rbf_kernel

import metricopt as mo
from tests import cases

X, PAIRS = cases.paired()
K = rbf_kernel(X)


def contrast(gram):
    near, far = (cases.q(gram, np.eye(len(X)), each) for each in (PAIRS.similar, PAIRS.dissimilar))
    return near.sum() - far.sum()


@pytest.mark.parametrize("solver", mo.available_solvers(mo.KernelWeightLP(K, PAIRS)))
@pytest.mark.parametrize("total", [1e-6, 1, 1e6])
def test_every_solver_finds_the_best_eigenvector(solver, total):
    best = min(contrast(np.outer(v, v)) for v in np.linalg.eigh(K)[1].T)
    solution = mo.KernelWeightLP(K, PAIRS, total).solve(solver)
    assert solution.objective == pytest.approx(total * best, rel=1e-6)
    assert contrast(solution.K) == pytest.approx(solution.objective)


def test_the_default_is_highs_which_gives_rank_one_and_null_vectors_are_dropped():
    solution = mo.KernelWeightLP(X @ X.T, PAIRS).solve()
    assert solution.solver == "HIGHS" and len(solution.kernel_weights) == 3
    assert np.linalg.matrix_rank(solution.K) == 1
