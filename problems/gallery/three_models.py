"""All three models: the prox learns metrics, the LP weights their kernels, the dual predicts."""

from sklearn.datasets import load_diabetes
from sklearn.model_selection import train_test_split

import metricopt as mo

X, y = load_diabetes(return_X_y=True)
X, X_test, y, y_test = train_test_split(X, y, train_size=200, random_state=0)

solvers = {"svr_solver": "OSQP", "metric_solver": "SCS", "kernel_solver": "HIGHS"}
model = mo.BagSVRML(3, aggregation="kernel", max_iter=10, random_state=0, **solvers).fit(X, y)

score = model.score(X_test, y_test)
print(f"Kernel weights: {model.kernel_weights_.round(2)}. Held-out R^2: {score:.2f}")
print(model.solves_)
