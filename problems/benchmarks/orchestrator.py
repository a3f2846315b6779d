"""BagSVRML with the LP beside its other aggregations, on the 15 sets of Zou et al."""

from functools import partial

import numpy as np
from scipy.linalg import block_diag
from threadpoolctl import threadpool_limits

import metricopt as mo
from problems import harness
from problems.datasets import PAPER_SETS, n_splits, split

STRUCTURED = {"svr_solver": "NEWTON", "metric_solver": "EIGEN", "random_state": 0}
ON_CVXPY = {"svr_solver": "OSQP", "metric_solver": "SCS", "random_state": 0}


class Replay:
    """A learner whose members are these matrices."""

    def __init__(self, matrices):
        self.matrices = iter(matrices)

    def fit_member(self, data):
        return mo.Metric(next(self.matrices))


def with_useless_kernels(model, X, y, X_test, **weighting):
    """Each member's kernel gets a twin that reads another row's features: alike, but useless."""
    rng, blank = np.random.default_rng(0), np.zeros((X.shape[1],) * 2)
    X, X_test = (np.hstack([rows, X[rng.integers(len(X), size=len(rows))]]) for rows in (X, X_test))
    matrices = [member.get_mahalanobis_matrix() for member in model.estimators_]
    twins = [(block_diag(blank, A), model.kernel_.kernels[0]) for A in matrices]
    mixed = mo.MetricBagging(
        Replay([block_diag(A, blank) for A in matrices]),
        aggregation=mo.KernelWeighting(extra=twins, **weighting),
        random_state=model.random_state,  # So the same rows are set aside.
    )
    return mixed.fit(X, y).predict(X_test)


def measure(data, name, k):
    X, y, X_test, y_test = split(data, name, k)
    model = mo.BagSVRML(aggregation="kernel", warm_start=True, **STRUCTURED).fit(X, y)
    predicted = {
        "metric": mo.BagSVRML(**STRUCTURED).fit(X, y).predict(X_test),
        "LP": model.predict(X_test),
        "LP, useless added": with_useless_kernels(model, X, y, X_test),
        "equal, useless added": with_useless_kernels(model, X, y, X_test, cap=1),
    }
    model.set_params(aggregation=mo.KernelWeighting(cap=1))
    predicted["equal"] = model.fit(X, y).predict(X_test)
    return {method: harness.rmse(y_test, each) for method, each in predicted.items()}


def accuracy(options):
    cases = [{"name": name, "k": k} for name in PAPER_SETS for k in range(n_splits(name))]
    table = harness.run(options.out / "orchestrator", partial(measure, options.data), cases)
    table = table.drop(columns="k").groupby("name", sort=False).mean()
    ratios = table[[]].assign(
        over_metric=table["LP"] / table["metric"],
        over_equal=table["LP"] / table["equal"],
        over_equal_with_useless=table["LP, useless added"] / table["equal, useless added"],
    )
    harness.show("Test RMSE with the LP's weights", ratios)
    harness.show("Geometric mean", ratios.apply(harness.geometric_mean))


def difference(data, name, method):
    X, y, X_test, _ = split(data, name, 0, at_most=200)
    model, extra = {
        "BagSVRML": (mo.BagSVRML(aggregation="kernel"), {"kernel_solver": "HIGHS"}),
        "MetricSVR": (mo.MetricSVR(), {"metric_solver": "auto"}),
        "MetricSVR, all three": (mo.MetricSVR(descent="proximal", aggregation="kernel"), {}),
    }[method]
    one, other = (
        model.set_params(**solvers | extra).fit(X, y).predict(X_test)
        for solvers in (STRUCTURED, ON_CVXPY)
    )
    return {"difference": float(np.abs(one - other).max() / y.std())}


def solvers(options):
    cases = [
        {"name": name, "method": method}
        for name in ("housing", "mpg", "slump", "yacht", "concrete")
        for method in ("BagSVRML", "MetricSVR", "MetricSVR, all three")
    ]
    folder = options.out / "orchestrator_solvers"
    table = harness.run(folder, partial(difference, options.data), cases)
    table = table.pivot(index="name", columns="method", values="difference")
    harness.show("The largest difference in a prediction, over the target's deviation", table)


if __name__ == "__main__":
    parts = {"accuracy": accuracy, "solvers": solvers}
    options = harness.arguments(__doc__, parts=parts)
    with threadpool_limits(1):
        for part in options.only:
            parts[part](options)
