"""Learn a bagged metric on scikit-learn's wine data, compare solvers, and certify."""

import numpy as np
from sklearn.compose import TransformedTargetRegressor
from sklearn.datasets import load_wine
from sklearn.metrics import root_mean_squared_error
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVR

import metricopt as mo

wine = load_wine()
colour = wine.feature_names.index("color_intensity")
X, y = np.delete(wine.data, colour, axis=1), wine.data[:, colour]
X, X_test, y, y_test = train_test_split(X, y, test_size=0.3, random_state=0)

grid = {"svr__C": [1, 10, 100], "svr__gamma": [0.003, 0.01, 0.03, 0.1, 0.3]}
search = GridSearchCV(make_pipeline(StandardScaler(), SVR(epsilon=0.05)), grid)
models = {
    "grid-searched SVR": TransformedTargetRegressor(search, transformer=StandardScaler()),
    "BagSVRML": mo.BagSVRML(svr_solver="OSQP", metric_solver="SCS", random_state=0),
    "MetricSVR": mo.MetricSVR(random_state=0),
}
print(f"Colour intensity from chemistry: RMSE on {len(y_test)} held-out wines")
for name, model in models.items():
    error = root_mean_squared_error(y_test, model.fit(X, y).predict(X_test))
    print(f"  {name:18} {error:.3f}")

bagged = models["BagSVRML"]
steps = [step for history in bagged.history_ for step in history[1:]]
certified = np.sum([step.svr_certificate.ok and step.metric_certificate.ok for step in steps])
print(f"\n{certified} of BagSVRML's {len(steps)} steps were certified, on OSQP and SCS.")
print(f"Its final SVR's {bagged.certificate_}\n")

final = mo.L2SVRDual(rbf_kernel(bagged.transform(X), gamma=1), y, bagged.C_, 0.01 * y.std())
print(mo.compare_solvers(final, ["OSQP", "SCS", "CLARABEL", "NEWTON", "EIGEN"]))
