"""All three models: the prox learns a metric, the LP a kernel on it, and the dual predicts."""

from sklearn.datasets import load_diabetes
from sklearn.model_selection import train_test_split

import metricopt as mo

X, y = load_diabetes(return_X_y=True)
X, X_test, y, y_test = train_test_split(X, y, train_size=200, random_state=0)

metric = mo.SVRML(max_iter=10, random_state=0).fit(X, y)
E, E_test = metric.transform(X), metric.transform(X_test)

# One LP gives a kernel of rank one. The mean of several has more.
lp = mo.KernelLearner("lp", n_components=10, center=True)
kernel = mo.MetricBagging(lp, n_estimators=10, random_state=0).fit(E, y)
svr = mo.L2SVR(C="auto", kernel=kernel).fit(E, y)

solvers = metric.metric_solver_, kernel.estimators_[0].solver_, svr.solver_
score = svr.score(E_test, y_test)
print(f"Solved by {', '.join(solvers)}. Held-out R^2: {score:.2f}", svr.certificate_, sep="\n")
