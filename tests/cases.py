"""Small problems, and plain formulas to check the library against."""

import numpy as np
import pandas as pd
from sklearn.metrics.pairwise import rbf_kernel

import metricopt as mo


def regression(n=60, d=3, seed=0, noise=0.1):
    """Only the first two features matter."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, d))
    return X, np.sin(2 * X[:, 0]) + 0.5 * X[:, min(1, d - 1)] + noise * rng.normal(size=n)


def classes(n=36, d=3, seed=0, k=3):
    """Overlapping classes that differ in the first feature."""
    X, y = np.random.default_rng(seed).normal(size=(n, d)), np.arange(n) % k
    X[:, 0] += 1.5 * y
    return X, y


def paired(n_pairs=80, **options):
    X, y = classes(**options)
    return X, mo.Pairs.from_labels(y, n_pairs, random_state=0)


def svr(n=40, C=10.0, epsilon=0.1):
    X, y = regression(n)
    return mo.L2SVRDual(rbf_kernel(X, gamma=0.4), y, C, epsilon)


def symmetric(d=5, seed=0):
    V = np.random.default_rng(seed).normal(size=(d, d))
    return V + V.T


def definite(d=3, seed=0):
    L = np.random.default_rng(seed).normal(size=(d, d))
    return L @ L.T / d + 0.1 * np.eye(d)


def q(A, X, pairs):
    return np.array([(X[i] - X[j]) @ A @ (X[i] - X[j]) for i, j in pairs])


def rmse(model, X, y):
    return np.sqrt(np.mean((model.predict(X) - y) ** 2))


def central_difference(function, step=1e-5):
    return (function(step) - function(-step)) / (2 * step)


def table(n=150, seed=0, noise=0.1):
    """A raw table. The target depends on size, grade, colour and the weekday, and on no other."""
    rng = np.random.default_rng(seed)
    grades, size = ["poor", "fair", "good"], rng.normal(size=n)
    grade, colour, days = (
        rng.integers(3, size=n),
        rng.integers(3, size=n),
        rng.integers(400, size=n),
    )
    X = pd.DataFrame(
        {
            "size": size,
            "grade": pd.Categorical.from_codes(grade, grades, ordered=True),
            "colour": np.array(["red", "green", "blue"])[colour],
            "sold": pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D"),
            "weight": np.where(rng.random(n) < 0.2, np.nan, rng.normal(size=n)),
            "boxed": rng.random(n) < 0.5,
            "shop": rng.choice(["a", "b", "c", None], n),
        }
    )
    y = np.sin(size) + 0.5 * grade + (colour == 1) + 0.7 * (days % 7 >= 5)
    return X, y + noise * rng.normal(size=n)
