"""Semi-supervised clustering: a hundred same-or-different answers steer k-means."""

from sklearn.cluster import KMeans
from sklearn.datasets import load_iris
from sklearn.metrics import adjusted_rand_score

import metricopt as mo

X, y = load_iris(return_X_y=True)
pairs = mo.Pairs.from_labels(y, n_pairs=100, random_state=0)
problem = mo.MetricProblem(X.shape[1], mo.Pull(X, pairs) + mo.Push(X, pairs) + 0.01 * mo.LogDet())
solution = problem.solve()
print(problem, solution, sep="\n")

before, after = (
    adjusted_rand_score(y, KMeans(3, n_init=10, random_state=0).fit_predict(rows))
    for rows in (X, solution.metric.transform(X))
)
print(f"Agreement with the species: {before:.2f} before, {after:.2f} after")
