"""Each learner's 3-NN error beside metric-learn 0.7.0's, on the seven classification sets.

METRIC_LEARN_PYTHON is as for `problems.benchmarks.classic`, whose splits and tuples these are.
"""

import warnings
from functools import partial

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.neighbors import KNeighborsClassifier
from threadpoolctl import threadpool_limits

import metricopt as mo
from problems import harness
from problems.benchmarks import classic

SPLITS = 3
# Ours, and the name of its peer.
LEARNERS = {
    **{name: (getattr(mo, name), name) for name in classic.LEARNERS},
    "MMC": (partial(mo.MMC, full_rank=True), "MMC"),
    "SCML lda": (partial(mo.SCML, bases="lda"), "SCML_Supervised"),
    **{name: (getattr(mo, name), name) for name in ("NCA", "LFDA", "MLKR")},
    "GMML": (mo.GMML, None),
}


def measure(data, name, learner, k):
    X, X_test, y, y_test = classic.standardised(data, name, k)
    (ours, peer), settings, supervision, arrays = LEARNERS[learner], {}, {"y": y}, {"y": y}
    if learner in classic.LEARNERS:
        settings, supervision, _, arrays = classic.task(learner, X, y, k)

    def error(A):
        embed = mo.Metric(A).transform
        return 100 * (1 - KNeighborsClassifier(3).fit(embed(X), y).score(embed(X_test), y_test))

    model = ours(random_state=k, **settings).fit(X, **supervision)
    theirs = peer and classic.peer_fit(peer, X=X, **arrays)
    return {
        "plain": error(np.eye(X.shape[1])),
        "ours": error(model.get_mahalanobis_matrix()),
        "theirs": error(theirs["A"]) if theirs else np.nan,
    }


if __name__ == "__main__":
    options = harness.arguments(__doc__)
    warnings.simplefilter("ignore", ConvergenceWarning)
    cases = [
        {"name": name, "learner": learner, "k": k}
        for k in range(SPLITS)
        for name in classic.SETS
        for learner in LEARNERS
        if (name, learner) != ("segment", "MLKR")  # Each of the peer's fits takes minutes.
    ]
    with threadpool_limits(1):
        found = harness.run(options.out / "neighbours", partial(measure, options.data), cases)
    harness.show("All runs", found.groupby("learner")[["plain", "ours"]].mean())
    both = found.dropna().assign(behind=lambda runs: runs.ours - runs.theirs)
    means = both.groupby("learner")[["ours", "theirs", "behind"]].mean()
    harness.show("Where both fitted", means.assign(runs=both.groupby("learner").size()))
    harness.show("Points behind", both.pivot_table("behind", "learner", "name"))
