"""KernelLearner's 3-NN error on the seven classification sets, with and without noise columns."""

from functools import partial

import numpy as np
from sklearn.neighbors import KNeighborsClassifier
from threadpoolctl import threadpool_limits

import metricopt as mo
from problems import harness
from problems.benchmarks.classic import SETS, standardised

SETTINGS = {
    "default": {},
    "no metric": {"metric": None},
    "no metric, whole step": {"metric": None, "step": 1.0},
}


def rows(data, name, k, noisy):
    X, X_test, y, y_test = standardised(data, name, k)
    if noisy:
        rng = np.random.default_rng(k)
        X, X_test = (np.hstack([each, rng.normal(size=each.shape)]) for each in (X, X_test))
    return X, X_test, y, y_test


def measure(data, name, k, noisy):
    X, X_test, y, y_test = rows(data, name, k, noisy)

    def error(embed):
        return 100 * (1 - KNeighborsClassifier(3).fit(embed(X), y).score(embed(X_test), y_test))

    return {"plain": error(np.asarray)} | {
        label: error(mo.KernelLearner(random_state=0, **settings).fit(X, y).transform)
        for label, settings in SETTINGS.items()
    }


if __name__ == "__main__":
    options = harness.arguments(__doc__)
    cases = [{"name": n, "k": k, "noisy": z} for z in (False, True) for n in SETS for k in range(5)]
    with threadpool_limits(1):
        table = harness.run(options.out / "kernel_learner", partial(measure, options.data), cases)
    table = table.drop(columns="k").groupby(["noisy", "name"], sort=False).mean()
    harness.show("3-NN error, %", table)
    harness.show("Mean", table.groupby("noisy").mean())
    harness.show("Most points worse than plain", table.sub(table.plain, axis=0).max())
