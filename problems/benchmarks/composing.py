"""What terms cost beside hand-written CVXPY, and what a path saves: 2,000 pairs at d = 20."""

import cvxpy as cp
import numpy as np
import pandas as pd
from sklearn.datasets import make_classification
from sklearn.preprocessing import scale
from threadpoolctl import threadpool_limits

import metricopt as mo
from problems import harness

D = 20
X, y = make_classification(1000, D, n_informative=8, n_redundant=0, n_classes=4, random_state=0)
X, PAIRS = scale(X), mo.Pairs.from_labels(y, 2000, random_state=0)
WEIGHTS = np.geomspace(1, 0.01, 20)


def through_terms(weight):
    return mo.MetricProblem(D, mo.Pull(X, PAIRS) + mo.Push(X, PAIRS) + weight * mo.Trace())


def by_hand(solver, form, backend):
    near, far = (X[each[:, 0]] - X[each[:, 1]] for each in (PAIRS.similar, PAIRS.dissimilar))
    A, (i, j) = cp.Variable((D, D), PSD=True), np.triu_indices(D)
    if form == "triangle":
        distances = (far[:, i] * far[:, j] * np.where(i == j, 1, 2)) @ A[i, j]
    else:
        distances = cp.sum(cp.multiply(far @ A, far), axis=1)
    linear = cp.sum(cp.multiply(near.T @ near / len(near) + 0.01 * np.eye(D), A))
    problem = cp.Problem(cp.Minimize(linear + cp.mean(cp.pos(1 - distances))))
    return problem.solve(solver, canon_backend=backend)


def overhead(solver):
    """The hand-written runs use CVXPY's default accuracy, and have no certificate."""
    ours, solution = harness.timed(lambda: through_terms(0.01).solve(solver), 5)
    hand = [
        harness.timed(lambda arguments=(name, form, backend): by_hand(*arguments), 3)
        for name in (["SCS", "CLARABEL"] if solver == "auto" else [solver])
        for form in ("triangle", "product")
        for backend in ("SCIPY", "CPP")
    ]
    np.testing.assert_allclose([value for _, value in hand], solution.objective, rtol=1e-3)
    return ours / min(hand)[0]


def path_gain(solver):
    weight = cp.Parameter(nonneg=True)
    path, _ = harness.timed(lambda: through_terms(weight).path(weight, WEIGHTS, solver=solver))
    fresh, _ = harness.timed(lambda: [through_terms(value).solve(solver) for value in WEIGHTS])
    return fresh / path


if __name__ == "__main__":
    with threadpool_limits(1):
        table = {
            solver: {"terms / by hand": overhead(solver), "fresh / path": path_gain(solver)}
            for solver in ("auto", "SCS", "CLARABEL")
        }
    harness.show("Time", pd.DataFrame(table))
