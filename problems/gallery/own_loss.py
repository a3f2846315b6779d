"""A loss that the library lacks: the mean of the worst tenth of the triplets (CVaR)."""

import cvxpy as cp
import numpy as np
from sklearn.datasets import load_iris

import metricopt as mo

X, y = load_iris(return_X_y=True)
triplets = mo.Triplets.from_labels(y, 300, random_state=0)
level = cp.Variable(name="level")


def violations(A):
    return mo.squared_distances(A, X, triplets.near) - mo.squared_distances(A, X, triplets.far)


def worst_tenth(A):
    return level + 10 * cp.mean(cp.pos(violations(A) - level))


solution = mo.MetricProblem(X.shape[1], worst_tenth, [mo.Trace() == 1]).solve()
print(solution)
by_sorting = np.sort(violations(solution.A))[-30:].mean()
print(f"The 30 worst triplets, by sorting: {by_sorting:.6f}")
