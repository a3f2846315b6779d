"""MetricSVR and MetricSVC on raw tables, beside CatBoost and others. Only "time" is timed."""

import warnings
from functools import partial

import numpy as np
import pandas as pd
from sklearn.cross_decomposition import PLSRegression
from sklearn.model_selection import GridSearchCV
from threadpoolctl import threadpool_limits

import metricopt as mo
from problems import harness, peers, tables

SPLITS = range(3)
PEERS = ["CatBoost", "boosting", "forest", "SVM", "linear"]
CLASSES = [*tables.CLASSES, *tables.NUMERIC_CLASSES]
NAMES = [*tables.REGRESSION, *CLASSES]


def root_brier(model, X, y):
    """A class that the fit never saw has a probability of zero."""
    truth = y.to_numpy()[:, None] == model.classes_
    squares = ((model.predict_proba(X) - truth) ** 2).sum(axis=1) + ~truth.any(axis=1)
    return float(np.sqrt(squares.mean()))


def measure(data, name, k, method, rows=tables.ROWS):
    X, y, X_test, y_test = tables.split(name, k, data, rows)
    classifies = name in CLASSES
    if method == "ours":
        model = (mo.MetricSVC if classifies else mo.MetricSVR)(random_state=0)
    else:
        model = peers.on_tables(method, classifies)
    with warnings.catch_warnings(action="ignore"):
        seconds, _ = harness.timed(lambda: model.fit(X, y))
    if classifies:
        return {"error": root_brier(model, X_test, y_test), "seconds": seconds}
    return {"error": harness.rmse(y_test, model.predict(X_test)), "seconds": seconds}


def errors(options, method):
    cases = [{"name": name, "k": k, "method": method} for name in NAMES for k in SPLITS]
    found = harness.run(options.out / "raw_tables", partial(measure, options.data), cases)
    return found.groupby("name", sort=False).error.mean()


def accuracy(options):
    table = pd.DataFrame({method: errors(options, method) for method in [*PEERS, "ours"]})
    ratios = table.div(table["CatBoost"], axis=0)
    harness.show(
        "CatBoost's error, and the others' over it", ratios.assign(CatBoost=table.CatBoost)
    )
    task = ratios.index.isin(CLASSES)
    means = ratios.groupby(np.where(task, "classes", "regression")).agg(harness.geometric_mean)
    harness.show("Geometric means", means)


def fit_time(options):
    """Without leaf_id_flavia, on which CatBoost takes a hundred times as long as on the rest."""
    names = [name for name in NAMES if name != "leaf_id_flavia"]
    cases = [{"name": name, "k": 0, "method": m} for name in names for m in ("CatBoost", "ours")]
    table = harness.run(options.out / "raw_tables_time", partial(measure, options.data), cases)
    table = table.pivot(index="name", columns="method", values="seconds")
    harness.show("Fit time in seconds, one thread", table)
    ratios = table["ours"] / table["CatBoost"]
    for label, chosen in (("all", names), ("regression", list(tables.REGRESSION))):
        print(f"Over CatBoost, {label}: {harness.geometric_mean(ratios[chosen]):.3f}")


def _meats(k):
    X, y, X_test, y_test = tables.split("meats", k)
    search = GridSearchCV(PLSRegression(), {"n_components": range(1, 31)})
    found = {}
    for target in y:
        predicted = search.fit(X, y[target]).predict(X_test)
        found[f"{target}, PLS"] = harness.rmse(y_test[target], predicted)
    together = mo.MetricSVR(random_state=0).fit(X, y).predict(X_test)
    for target, predicted in zip(y, together.T, strict=True):
        alone = mo.MetricSVR(random_state=0).fit(X, y[target]).predict(X_test)
        found[f"{target}, ours together"] = harness.rmse(y_test[target], predicted)
        found[f"{target}, ours alone"] = harness.rmse(y_test[target], alone)
    return found


def meats(options):
    found = harness.run(options.out / "meats", _meats, [{"k": k} for k in SPLITS])
    harness.show("RMSE on meats", found.drop(columns="k").mean().sort_index())


def all_diamonds(options):
    def in_own_process(method):
        return harness.in_new_process(measure, None, "diamonds", 0, method, 10**6)

    cases = [{"method": method} for method in ("CatBoost", "ours")]
    harness.show("All of diamonds", harness.run(options.out / "diamonds", in_own_process, cases))


if __name__ == "__main__":
    parts = {"accuracy": accuracy, "meats": meats, "diamonds": all_diamonds, "time": fit_time}
    options = harness.arguments(__doc__, parts=parts)
    with threadpool_limits(1):
        for part in options.only:
            parts[part](options)
