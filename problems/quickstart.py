"""Compose all three models on scikit-learn's wine data, certify each, and compare solvers."""

import numpy as np
from sklearn.compose import TransformedTargetRegressor
from sklearn.datasets import load_wine
from sklearn.metrics import root_mean_squared_error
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
solvers = {"svr_solver": "OSQP", "metric_solver": "SCS", "kernel_solver": "HIGHS"}
bagged = mo.BagSVRML(aggregation="kernel", random_state=0, **solvers)
models = {
    "grid-searched SVR": TransformedTargetRegressor(search, transformer=StandardScaler()),
    "BagSVRML": bagged,
    "MetricSVR": mo.MetricSVR(random_state=0),
}
print(f"Colour intensity from chemistry: RMSE on {len(y_test)} held-out wines")
for name, model in models.items():
    error = root_mean_squared_error(y_test, model.fit(X, y).predict(X_test))
    print(f"  {name:18} {error:.3f}")

certificates = {
    "MetricProx, a member's last step": bagged.history_[0][-1].metric_certificate,
    "KernelWeightLP, over the members' kernels": bagged.kernel_solution_.certificate,
    "L2SVRDual, on all rows": bagged.certificate_,
}
for name, certificate in certificates.items():
    print(f"\n{name}: {certificate}")
print(f"\nAll that BagSVRML solved:\n{bagged.solves_}\n")

final = mo.L2SVRDual(bagged.kernel_(X), y, bagged.C_, 0.01 * y.std())
print(mo.compare_solvers(final, ["OSQP", "SCS", "CLARABEL", "NEWTON", "EIGEN"]))
