import cvxpy as cp
import pytest

import metricopt as mo
from tests import cases

X, y = cases.classes(75, 4)


@pytest.mark.parametrize(
    "added",
    [
        {},
        {"objective": 20 * mo.RowSparsity()},
        {"objective": 10 * mo.LogDet()},
        {"objective": lambda A: 50 * cp.lambda_max(A)},
        {"constraints": [mo.Trace() <= 0.2]},
    ],
    ids=["plain", "row sparsity", "log det", "own term", "constraint"],
)
def test_screening_finds_the_optimum_of_the_full_problem(added):
    problem = mo.recipes.lmnn(X, y, 1).with_terms(**added)
    screened = problem.solve("SCREENING")
    full = mo.recipes.lmnn(X, y, 1).with_terms(**added).solve("CLARABEL", tol=1e-6)
    assert screened.objective == pytest.approx(full.objective, rel=1e-4)
    assert screened.certificate.bound <= full.objective
    assert problem.objective(screened.A) == pytest.approx(screened.objective)


@pytest.mark.parametrize("objective", [0, 20 * mo.RowSparsity()], ids=["plain", "row sparsity"])
def test_auto_screens_and_never_lists_the_triplets(monkeypatch, objective):
    rows, labels = cases.classes(900, 5)
    monkeypatch.setenv("METRICOPT_MAX_GB", "0.1")
    problem = mo.recipes.lmnn(rows, labels).with_terms(objective)
    assert problem.solve().solver == "SCREENING"
    with pytest.raises(mo.TooLargeError, match="SCREENING"):
        problem.solve("CLARABEL")
