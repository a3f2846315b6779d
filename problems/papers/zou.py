"""The experiments of Zou et al., "Bagging-like metric learning for support vector regression".

Only the "fig2" part is timed. Pictures are written beside the results.
"""

from functools import partial

import numpy as np
import pandas as pd
from sklearn.metrics import mean_absolute_percentage_error
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler
from threadpoolctl import threadpool_limits

import metricopt as mo
from problems import harness
from problems.datasets import PAPER_SETS, n_splits, split
from problems.papers import figures, published

C_GRID = [10.0**power for power in range(-3, 4)]
GAMMA_GRID = [10.0**-power for power in range(-2, 6)]  # 1 / sigma^2
ENSEMBLE_SETS = ("housing", "mpg", "slump", "yacht", "energy", "concrete")
SIZES = (1, 2, 3, 5, 7, 10)
NOISE_SETS = ("housing", "mpg", "mg", "abalone", "space_ga", "slump")
NOISE = (0, 2, 4, 8, 16, 32)


def bag_svrml(**options):
    # These solvers predict the same as OSQP and SCS, sooner.
    return mo.BagSVRML(svr_solver="NEWTON", metric_solver="EIGEN", random_state=0, **options)


def svr(d, **options):
    return mo.L2SVR(C_GRID, metric=options.pop("metric", np.eye(d)), solver="NEWTON", **options)


def build(method, d):
    if method.startswith("SVR"):
        folds = KFold(5 if method == "SVR 5-fold" else 10)
        return make_pipeline(MinMaxScaler(), svr(d, gamma=GAMMA_GRID, cv=folds))
    return mo.MLKR(random_state=0) if method == "MLKR" else bag_svrml()


def score(data, name, k, method, noise=0):
    X, y, X_test, y_test = split(data, name, k, noise=noise)
    model = build(method, X.shape[1])
    seconds, predicted = harness.timed(lambda: model.fit(X, y).predict(X_test))
    nonzero = y_test != 0  # A percentage of zero is undefined.
    mape = 100 * mean_absolute_percentage_error(y_test[nonzero], predicted[nonzero])
    result = {"rmse": harness.rmse(y_test, predicted), "mape": mape, "seconds": seconds}
    if method == "Bag-SVRML" and k == 0:
        ranges = np.ptp(X, axis=0)
        result["matrix"] = (model.get_mahalanobis_matrix() * np.outer(ranges, ranges)).tolist()
    return result


def scores(options, names, methods, noise=(0,), splits=n_splits, folder="zou"):
    cases = [
        {"name": name, "k": k, "method": method, "noise": count}
        for name in names
        for method in methods
        for count in noise
        for k in range(splits(name))
    ]
    return harness.run(options.out / folder, partial(score, options.data), cases)


def table_2(options):
    found = scores(options, PAPER_SETS, published.METHODS)
    for measure, theirs in (("rmse", published.TABLE_2_RMSE), ("mape", published.TABLE_2_MAPE)):
        ours = found.pivot_table(measure, "name", "method", sort=False)
        paper = pd.DataFrame(theirs, index=published.METHODS).T
        both = pd.concat({"ours": ours, "paper": paper}, axis=1)
        harness.show(f"Table 2, {measure.upper()}", both)
        for source, table in (("ours", ours), ("paper", paper)):
            ratios = table.rdiv(table["Bag-SVRML"], axis=0).drop(columns="Bag-SVRML")
            summary = {"ratio": ratios.apply(harness.geometric_mean), "wins": (ratios < 1).sum()}
            harness.show(f"Bag-SVRML over each, {source}", pd.DataFrame(summary))


def figure_2(options):
    found = scores(options, PAPER_SETS, published.METHODS, splits=lambda _: 1, folder="zou_time")
    seconds = found.pivot_table("seconds", "name", "method", sort=False)
    ratios = seconds.rdiv(seconds["Bag-SVRML"], axis=0).apply(harness.geometric_mean)
    harness.show("Bag-SVRML's time over each, geometric mean", ratios)
    figures.times(seconds).savefig(options.out / "zou_times.png")


def ensemble(data, name, k, resampling):
    """The error at each size, from one fit. No members means the first metric, A = I."""
    X, y, X_test, y_test = split(data, name, k)
    members = bag_svrml(n_estimators=max(SIZES), resampling=resampling).fit(X, y).estimators_
    matrices = [member.get_mahalanobis_matrix() for member in members]

    def predict(A):
        return svr(len(A), metric=A).fit(X, y).predict(X_test)

    errors = {"metric 0": predict(np.diag(np.ptp(X, axis=0) ** -2.0))}
    errors |= {f"metric {size}": predict(np.mean(matrices[:size], axis=0)) for size in SIZES}
    if resampling == "subsample":
        each = list(map(predict, matrices))
        errors |= {f"prediction {size}": np.mean(each[:size], axis=0) for size in SIZES}
    return {key: harness.rmse(y_test, predicted) for key, predicted in errors.items()}


def figures_3_and_4(options):
    cases = [
        {"name": name, "k": k, "resampling": resampling}
        for name in ENSEMBLE_SETS
        for resampling in ("subsample", "bootstrap")
        for k in range(n_splits(name))
    ]
    found = harness.run(options.out / "zou_ensemble", partial(ensemble, options.data), cases)
    long = found.melt(["name", "k", "resampling"], value_name="rmse").dropna()
    long[["averaged", "members"]] = long.variable.str.split(expand=True)
    long["line"] = long.resampling + ", " + long.averaged + " averaging"
    curves = long.astype({"members": int}).pivot_table("rmse", ["name", "members"], "line")
    start = curves.xs(0, level="members").iloc[:, 0]
    relative = curves.div(start, axis=0, level="name").groupby("members")
    harness.show("RMSE over that at A = I", relative.agg(harness.geometric_mean))
    figures.curves(curves).savefig(options.out / "zou_ensemble.png")


def figure_5_and_table_3(options):
    found = scores(options, NOISE_SETS, ["SVR 10-fold", "Bag-SVRML"], NOISE)
    curves = found.pivot_table("rmse", ["name", "noise"], "method")
    growth = curves.xs(32, level="noise") / curves.xs(0, level="noise")
    harness.show("RMSE with 32 noise features over RMSE without", growth)
    figures.curves(curves).savefig(options.out / "zou_noise.png")
    matrices = found[found.noise > 0].dropna().set_index(["name", "noise"]).matrix
    figures.heat_maps(matrices).savefig(options.out / "zou_metrics.png")


if __name__ == "__main__":
    parts = {
        "table2": table_2,
        "fig2": figure_2,
        "fig3-4": figures_3_and_4,
        "fig5": figure_5_and_table_3,
    }
    options = harness.arguments(__doc__, parts=parts)
    with threadpool_limits(1):
        for part in options.only:
            parts[part](options)
