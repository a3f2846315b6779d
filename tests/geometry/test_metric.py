import numpy as np
import pytest
from numpy.testing import assert_allclose

import metricopt as mo
from tests import cases

UNITS = np.array([1e5, 1.0, 1e-4])


@pytest.mark.parametrize(
    ("A", "units"),
    [
        (cases.definite(), 1.0),
        (np.outer([1.0, 2, 3], [1.0, 2, 3]), 1.0),
        (1e-9 * cases.definite(), 1.0),
        (np.zeros((3, 3)), 1.0),
        (cases.definite() / np.outer(UNITS, UNITS), UNITS),
    ],
    ids=["definite", "singular", "tiny", "zero", "mixed units"],
)
def test_transform_reproduces_the_matrix_distances(A, units):
    X, metric = cases.regression(20)[0] * units, mo.Metric(A)
    expected, E = cases.q(A, X, [(i, i + 10) for i in range(10)]), metric.transform(X)
    assert_allclose(((E[:10] - E[10:]) ** 2).sum(axis=1), expected, rtol=1e-8)
    assert_allclose(metric.distance(X[:10], X[10:]) ** 2, expected, rtol=1e-8)


@pytest.mark.parametrize(
    ("A", "message"),
    [([[1, 2], [0, 1]], "asymmetric"), ([[1, 2], [2, 1]], "indefinite"), ([[1, 2]], "square")],
)
def test_a_matrix_that_is_no_metric_is_refused(A, message):
    with pytest.raises(mo.InputError, match=message):
        mo.Metric(A)
