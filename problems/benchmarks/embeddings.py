"""Many features: "FACTORED", the classic learners and `ContrastiveMetric`, beside their peers.

The "lmnn" part needs METRIC_LEARN_PYTHON, as the classic benchmark does.
"""

from functools import cache, partial
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits
from sklearn.kernel_approximation import RBFSampler
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KNeighborsClassifier, NeighborhoodComponentsAnalysis
from threadpoolctl import threadpool_limits

import metricopt as mo
from problems import harness
from problems.benchmarks import classic
from problems.benchmarks.adapter import fit_adapter


@cache
def banking(data):
    arrays = np.load(Path(data) / "embeddings/banking77.npz")
    X, X_test = (arrays[name].astype(np.float32) for name in ("X_train", "X_test"))
    names, y = np.unique(arrays["y_train"], return_inverse=True)
    return X, y, X_test, np.searchsorted(names, arrays["y_test"])


def few_rows(data, k):
    """Twenty training rows of each class."""
    (X, y, X_test, y_test), rng = banking(data), np.random.default_rng(k)
    rows = np.concatenate([rng.permutation(np.flatnonzero(y == c))[:20] for c in np.unique(y)])
    return X[rows], y[rows], X_test, y_test


def retrieval(transform, X, y, X_test, y_test):
    """Test rows search the rows of X. Both scores are in percent."""
    order = np.argsort(euclidean_distances(transform(X_test), transform(X)), axis=1)
    R = np.bincount(y)[y_test]
    hits = (y[order[:, : R.max()]] == y_test[:, None]) & (np.arange(R.max()) < R[:, None])
    precisions = hits.cumsum(axis=1) / np.arange(1, R.max() + 1)
    return {
        "MAP@R": 100 * np.mean((hits * precisions).sum(1) / R),
        "1-NN": 100 - 100 * hits[:, 0].mean(),
    }


def hinge_problem(d):
    X, y = load_digits(return_X_y=True)
    X = (
        X / 16
        if d == 64
        else RBFSampler(gamma=0.1, n_components=d, random_state=0).fit_transform(X / 16)
    )
    triplets = mo.Triplets.from_labels(y, 3000, random_state=0)
    return mo.MetricProblem(d, mo.Hinge(X, triplets) + 0.01 * mo.Trace())


def hinges(data, d):
    seconds, solution = harness.timed(lambda: hinge_problem(d).solve(), 3 if d < 1000 else 1)
    M = np.cov(np.random.default_rng(0).normal(size=(d, 2 * d)))
    eigh, _ = harness.timed(lambda: np.linalg.eigh(M), 5)
    return {"seconds": seconds, "in eigh": seconds / eigh, "proven": solution.certificate.proven}


def lmnn(data, name):
    if name == "digits":
        X, _, y, _ = train_test_split(*load_digits(return_X_y=True), test_size=0.3, random_state=0)
    elif name == "noise":
        rng = np.random.default_rng(0)
        X, y = rng.normal(size=(1021, 122)), rng.integers(3, size=1021)
    else:
        X, y, *_ = few_rows(data, 0)
    X = X.astype(float)
    seconds, model = harness.timed(lambda: mo.LMNN().fit(X, y))
    theirs = classic.peer_fit("LMNN", X=X, y=y)
    return {
        "seconds": seconds,
        "proven": model.certificate_.proven,
        "their seconds": float(theirs["seconds"]),
        "their excess": mo.recipes.lmnn(X, y).objective(theirs["A"]) / model.solution_.objective
        - 1,
    }


def learners(data, learner):
    X, y, *test = few_rows(data, 0)
    seconds, model = harness.timed(lambda: getattr(mo, learner)(random_state=0).fit(X, y))
    return {
        "seconds": seconds,
        "proven": model.certificate_.proven,
        **retrieval(model.transform, X, y, *test),
    }


def fitted(method, X, y, k, **settings):
    if method == "adapter":
        return fit_adapter(X, y, k)
    if method == "raw":
        return np.asarray
    return mo.ContrastiveMetric(random_state=k, **settings).fit(X, y).transform


def contrastive(data, method, k):
    X, y, *test = few_rows(data, k)
    seconds, transform = harness.timed(lambda: fitted(method, X, y, k))
    return {"seconds": seconds, **retrieval(transform, X, y, *test)}


def unseen(data, method, k):
    """Fit on half the classes, and search among the others."""
    X, y, X_test, y_test = few_rows(data, k)
    seen = np.random.default_rng(k).permutation(77)[:38]
    known, asked = np.isin(y, seen), ~np.isin(y_test, seen)
    transform = fitted(method, X[known], y[known], k, holdout="classes")
    return retrieval(transform, X[~known], y[~known], X_test[asked], y_test[asked])


def _all_rows(data, method):
    X, y, *test = banking(data)
    seconds, transform = harness.timed(lambda: fitted(method, X, y, 0))
    peak = harness.peak_gigabytes()
    return {"fit seconds": seconds, "fit GB": peak, **retrieval(transform, X, y, *test)}


def all_rows(data, method):
    return harness.in_new_process(_all_rows, data, method)


def _pairs(data, n):
    """Each pair has rows of its own: noisy copies of two queries with the same intent."""
    (X, y, *_), rng = banking(data), np.random.default_rng(0)
    rows = mo.Pairs.from_groups(y, n, random_state=0).similar.ravel()
    X = X[rows] + rng.standard_normal((2 * n, X.shape[1]), dtype=np.float32) / 100
    pairs = mo.Pairs(np.arange(2 * n).reshape(n, 2), n_samples=2 * n)
    return {"proven": mo.ContrastiveMetric(random_state=0).fit(X, pairs=pairs).certificate_.proven}


def pairs(data, n):
    return harness.in_new_process(_pairs, data, n)


def tables(data, name, k):
    X, X_test, y, y_test = classic.standardised(data, name, k)
    models = {
        "ContrastiveMetric": mo.ContrastiveMetric(random_state=k),
        "LMNN": mo.LMNN(),
        "NCA": NeighborhoodComponentsAnalysis(random_state=k),
    }
    transforms = {"raw": np.asarray} | {key: m.fit(X, y).transform for key, m in models.items()}
    return {
        key: 100 - 100 * KNeighborsClassifier(3).fit(f(X), y).score(f(X_test), y_test)
        for key, f in transforms.items()
    }


DRAWS = [{"method": m, "k": k} for k in range(5) for m in ("raw", "adapter", "ContrastiveMetric")]
PARTS = {
    hinges: [{"d": d} for d in (64, 384, 1024)],
    lmnn: [{"name": name} for name in ("digits", "noise", "banking")],
    learners: [{"learner": learner} for learner in classic.LEARNERS],
    contrastive: DRAWS,
    unseen: DRAWS,
    all_rows: [{"method": method} for method in ("raw", "adapter", "ContrastiveMetric")],
    pairs: [{"n": n} for n in (10_000, 100_000)],
    tables: [{"name": name, "k": k} for k in range(5) for name in classic.SETS],
}

if __name__ == "__main__":
    options = harness.arguments(__doc__, parts=[part.__name__ for part in PARTS])
    with threadpool_limits(1):
        for part, cases in PARTS.items():
            if part.__name__ in options.only:
                found = harness.run(options.out / part.__name__, partial(part, options.data), cases)
                found = found.groupby(found.columns[0], sort=False).mean()
                found = found.drop(columns="k", errors="ignore")
                harness.show(part.__name__, found)
                if part is tables:
                    harness.show("Their mean", found.mean())
