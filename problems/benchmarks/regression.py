"""MetricSVR beside its peers on the 15 sets of Zou et al. Only the "time" part is timed."""

import warnings
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.ensemble import ExtraTreesRegressor, HistGradientBoostingRegressor
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_limits

import metricopt as mo
from problems import harness
from problems.datasets import PAPER_SETS, n_splits, split
from problems.papers.published import TABLE_2_RMSE
from problems.peers import GridSVR, gaussian_process

GP_ROWS = 1000
METHODS = {
    "grid SVR": lambda d: GridSVR(),
    "GP": gaussian_process,
    "boosting": lambda d: HistGradientBoostingRegressor(random_state=0),
    "extra trees": lambda d: ExtraTreesRegressor(random_state=0),
    "isotropic": lambda d: mo.L2SVR(C="auto", gamma="auto"),
    "MetricSVR": lambda d: mo.MetricSVR(random_state=0),
    "BagSVRML": lambda d: mo.BagSVRML(random_state=0),
}


def measure(data, name, k, method, at_most=None, noise=0):
    X, y, X_test, y_test = split(data, name, k, at_most=at_most, noise=noise)
    model = METHODS[method](X.shape[1])
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        seconds, _ = harness.timed(lambda: model.fit(X, y))
    result = {"rmse": harness.rmse(y_test, model.predict(X_test)), "seconds": seconds}
    if method == "MetricSVR":
        low, high = model.predict_interval(X_test, coverage=0.9).T
        result["covered"] = int(((low <= y_test) & (y_test <= high)).sum())
        result["tested"] = len(y_test)
        result["noise kept"] = int(np.count_nonzero(model.feature_importances_[::-1][:noise]))
    return result


def scores(options, method, names=PAPER_SETS, splits=n_splits, at_most=None, noise=0):
    """A row for each set and split."""
    cases = [
        {"name": name, "k": k, "method": method}
        | ({"at_most": at_most} if at_most and PAPER_SETS[name][1] > at_most else {})
        | ({"noise": noise} if noise else {})
        for name in names
        for k in range(splits(name))
    ]
    return harness.run(options.out / "regression", partial(measure, options.data), cases)


def mean_rmse(*arguments, **keywords):
    return scores(*arguments, **keywords).groupby("name", sort=False).rmse.mean()


def picture(ratios):
    figure = Figure((8, 3.8), layout="constrained")
    ax, ratios = figure.subplots(), ratios.sort_values("grid SVR")
    for (peer, column), marker in zip(ratios.items(), "os^D", strict=True):
        ax.plot(column, marker, label=peer, alpha=0.8)
    ax.axhline(1, color="black", lw=0.8)
    ax.set(yscale="log", ylabel="MetricSVR's test RMSE over the peer's")
    ticks = [0.05, 0.1, 0.2, 0.5, 1, 1.5]
    ax.set_yticks(ticks, map(str, ticks))
    ax.set_xticks(range(len(ratios)), ratios.index, rotation=35, ha="right")
    ax.grid(axis="x", alpha=0.3)
    ax.legend(title="Below the line, MetricSVR beats", ncols=2, loc="lower right")
    return figure


def accuracy(options):
    methods = ["grid SVR", "boosting", "extra trees", "isotropic", "MetricSVR"]
    table = pd.DataFrame({method: mean_rmse(options, method) for method in methods})
    table["GP"] = mean_rmse(options, "GP", at_most=GP_ROWS)
    table["on the GP's rows"] = mean_rmse(options, "MetricSVR", at_most=GP_ROWS)
    harness.show("Mean test RMSE", table)
    ours = table["MetricSVR"]
    ratios = table[methods[:-1]].rdiv(ours, axis=0).assign(GP=table.iloc[:, -1] / table["GP"])
    harness.show("Ours over each, geometric mean", ratios.apply(harness.geometric_mean))
    print(f"Worst set over isotropic: {ratios.isotropic.max():.3f}")
    drawn = ratios.drop(columns="isotropic").rename(columns={"GP": "Gaussian process"})
    picture(drawn).savefig(options.out / "regression.png")
    paper = pd.Series({name: row[-1] for name, row in TABLE_2_RMSE.items()})
    print(f"At or below the paper's Bag-SVRML: {(ours <= paper).sum()} of {len(paper)}")
    counts = scores(options, "MetricSVR").groupby("name")[["covered", "tested"]].sum()
    pooled, by_set = counts.covered.sum() / counts.tested.sum(), counts.covered / counts.tested
    print(f"Coverage: {pooled:.3f} pooled; by set, {by_set.min():.3f} to {by_set.max():.3f}")


def noise(options):
    names = ["housing", "mpg"]
    noisy = scores(options, "MetricSVR", names, noise=32).groupby("name")
    ratio = noisy.rmse.mean() / mean_rmse(options, "MetricSVR", names)
    table = pd.DataFrame({"RMSE ratio": ratio, "noise kept": noisy["noise kept"].mean()})
    harness.show("With 32 noise features", table)


def bagging(options):
    chosen = ["housing", "mpg", "slump", "concrete"], lambda name: 5
    ratio = mean_rmse(options, "BagSVRML", *chosen) / mean_rmse(options, "grid SVR", *chosen)
    harness.show("BagSVRML over the grid-searched SVR", ratio)
    print(f"Geometric mean: {harness.geometric_mean(ratio):.3f}")


def fit_time(options):
    cases = [
        {"name": name, "k": 0, "method": method, "at_most": GP_ROWS}
        for name, (rows, _) in PAPER_SETS.items()
        for method in ("GP", "MetricSVR")
        if rows >= 300
    ]
    table = harness.run(options.out / "regression_time", partial(measure, options.data), cases)
    table = table.pivot(index="name", columns="method", values="seconds")
    harness.show("Fit time in seconds, one thread", table)
    print(f"Over the GP: {harness.geometric_mean(table['MetricSVR'] / table['GP']):.3f}")


if __name__ == "__main__":
    parts = {"accuracy": accuracy, "noise": noise, "bagging": bagging, "time": fit_time}
    options = harness.arguments(__doc__, parts=parts)
    with threadpool_limits(1):
        for part in options.only:
            parts[part](options)
