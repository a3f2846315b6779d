"""Every term, in NumPy and in CVXPY, against its formula written out."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import metricopt as mo
from tests import cases

X, y = cases.classes(18)
A, PRIOR = cases.definite(), cases.definite(seed=1)
PAIRS = mo.Pairs.from_labels(y, 30, random_state=0)
TUPLES = {
    "triplets": mo.Triplets.from_labels(y, 20, random_state=0),
    "quadruplets": mo.Quadruplets.from_labels(y, 20, random_state=0),
    "implied": mo.Triplets.from_neighbors(X, y, 2),
}
near, far = cases.q(A, X, PAIRS.similar), cases.q(A, X, PAIRS.dissimilar)
w = np.linspace(0, 2, 15)
ratios = np.concatenate([np.maximum(near / 2, 1), np.minimum(far / 5, 1)])
relative = A @ np.linalg.inv(PRIOR)
TERMS = {
    "pull": (mo.Pull(X, PAIRS), near.mean()),
    "weighted pull": (mo.Pull(X, PAIRS, weights=w), np.average(near, weights=w)),
    "push": (mo.Push(X, PAIRS, 3.0), (3 - far).clip(0).mean()),
    "summed push": (mo.Push(X, PAIRS, weights=w, reduction="sum"), w @ (1 - far).clip(0)),
    "spread": (mo.Spread(X, PAIRS), -np.sqrt(far).mean()),
    "soft bounds": (mo.SoftBounds(X, PAIRS, 2, 5), (ratios - np.log(ratios) - 1).mean()),
    "trace": (mo.Trace(), np.trace(A)),
    "linear": (mo.Linear(PRIOR), np.trace(PRIOR @ A)),
    "frobenius": (mo.Frobenius(PRIOR), ((A - PRIOR) ** 2).sum()),
    "row sparsity": (mo.RowSparsity(), np.sqrt((A**2).sum(axis=1)).sum()),
    "l1": (mo.L1(), abs(A).sum()),
    "off-diagonal l1": (mo.L1(diagonal=False), abs(A).sum() - np.trace(A)),
    "log det": (mo.LogDet(PRIOR), np.trace(relative) - np.log(np.linalg.det(relative)) - 3),
    "neg log det": (mo.NegLogDet(), -np.log(np.linalg.det(A))),
    "own": (mo.Term(lambda M: cp.max(mo.squared_distances(M, X, PAIRS.similar))), near.max()),
    "algebra": (2 * mo.L1() / 4 - mo.Trace() * 3 + 1, abs(A).sum() / 2 - 3 * np.trace(A) + 1),
}
violations = {"pairs": (PAIRS, np.concatenate([0.5 + near - 2, 0.5 - far + 2]))}
for name, tuples in TUPLES.items():
    a, b = cases.q(A, X, tuples.near), cases.q(A, X, tuples.far)
    violations[name] = tuples, 0.5 + a - b
    TERMS[f"root hinge on {name}"] = (
        mo.RootHinge(X, tuples),
        ((a**0.5 - b**0.5).clip(0) ** 2).mean(),
    )
for name, (given, z) in violations.items():
    weights = np.linspace(0, 1, len(z))
    for loss, values in (
        (mo.Hinge, z.clip(0)),
        (mo.SquaredHinge, z.clip(0) ** 2),
        (mo.Logistic, np.log1p(np.exp(z))),
    ):
        label = f"{loss.__name__} on {name}"
        TERMS[label] = loss(X, given, 0.5), values.mean()
        TERMS[f"weighted {label}"] = (
            loss(X, given, 0.5, weights=weights, reduction="sum"),
            weights @ values,
        )


@pytest.mark.parametrize("name", TERMS)
def test_a_term_is_its_formula(name):
    term, expected = TERMS[name]
    assert term(A) == pytest.approx(expected, rel=1e-10)
    M = cp.Variable((3, 3), symmetric=True)
    problem = cp.Problem(cp.Minimize(term(M)), [M == A])
    assert problem.solve("CLARABEL", tol_gap_abs=1e-10, tol_gap_rel=1e-10) == pytest.approx(
        expected, rel=1e-6
    )


def test_squared_distances_takes_arrays_too():
    assert_allclose(mo.squared_distances(A, X, PAIRS.similar), near)


def test_a_dissimilar_pair_of_identical_points():
    same, pair = np.ones((2, 3)), mo.Pairs(dissimilar=[(0, 1)], n_samples=2)
    solution = mo.MetricProblem(3, mo.Push(same, pair, 2.0) + mo.Trace()).solve()
    assert solution.objective == pytest.approx(2.0, rel=1e-4)
    with pytest.raises(mo.InfeasibleError, match=r"\(0, 1\)"):
        mo.DistanceBounds(same, pair, lower=1)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: mo.Pull(X[:5], PAIRS), "subset"),
        (lambda: mo.Pull(X * np.nan, PAIRS), "X has NaN"),
        (lambda: mo.Push(X, PAIRS, weights=-w), "weights"),
        (lambda: mo.Push(X, PAIRS, reduction="max"), "reduction"),
        (lambda: mo.Trace() * mo.Trace(), "weight"),
        (lambda: 1 <= mo.Trace() <= 2, "two constraints"),
        (lambda: mo.LogDet(np.zeros((3, 3))), "positive definite"),
        (lambda: mo.MetricProblem(4, mo.Pull(X, PAIRS)), "n_features=4"),
        (lambda: mo.MetricProblem(3, lambda A: cp.diag(A)), "scalar"),
        (lambda: mo.MetricProblem(3, mo.Trace(), [mo.Trace()]), "comparisons"),
        (lambda: mo.BlockDiagonal([[0, 1], [1, 2]]), "overlap"),
    ],
)
def test_misuse_is_explained(build, message):
    with pytest.raises(mo.InputError, match=message):
        build()
