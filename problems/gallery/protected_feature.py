"""A metric between patients that must ignore sex, and the other features' traces of it."""

import numpy as np
from sklearn.datasets import load_diabetes
from sklearn.preprocessing import scale

import metricopt as mo

SEX = 1
X, y = load_diabetes(return_X_y=True)
X = scale(X)
triplets = mo.Triplets.from_targets(y, 500, random_state=0)
free = mo.MetricProblem(X.shape[1], mo.Logistic(X, triplets) + 0.01 * mo.Trace())

# Leaving the column out is not enough: the groups' means must also coincide.
shift = X[X[:, SEX] > 0].mean(axis=0) - X[X[:, SEX] < 0].mean(axis=0)
blind = free.with_terms(constraints=[mo.ExcludeFeatures([SEX])])
fair = blind.with_terms(constraints=[mo.Linear(np.outer(shift, shift)).named("shift") <= 1e-4])

gaps = {}
for name, problem in {"free": free, "blind": blind, "fair": fair}.items():
    solution = problem.solve()
    gaps[name] = np.sqrt(shift @ solution.A @ shift)
    print(f"{name:6} loss {solution.objective:.4f}, distance between the groups {gaps[name]:.3f}")
