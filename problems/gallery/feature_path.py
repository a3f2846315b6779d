"""Feature selection: which measurements of a wine survive a growing L1 penalty?"""

import cvxpy as cp
import numpy as np
from sklearn.datasets import load_wine
from sklearn.preprocessing import scale

import metricopt as mo

wine = load_wine()
X, names = scale(wine.data), np.array(wine.feature_names)
triplets = mo.Triplets.from_labels(wine.target, 300, random_state=0)
weight, weights = cp.Parameter(nonneg=True), [0.01, 0.1, 0.3, 1.0, 2.0]
problem = mo.MetricProblem(len(names), mo.Hinge(X, triplets) + weight * mo.L1())

kept = []
for value, solution in zip(weights, problem.path(weight, weights), strict=True):
    kept.append(names[np.diag(solution.A) > 1e-4])
    print(f"{value:4}: loss {solution.term_values['hinge']:.3f} with {', '.join(kept[-1])}")
