"""How often a learned distance puts a near pair before a far one."""

from typing import Any

import numpy as np

from metricopt._support.checks import Array
from metricopt.errors import InputError
from metricopt.supervision import sampling
from metricopt.supervision.comparisons import Comparisons, Quadruplets, Triplets
from metricopt.supervision.pairs import Pairs
from metricopt.supervision.tuples import tuple_rows

_SAMPLED = 10_000


def triplet_accuracy(estimator: Any, X: Any, y: Any = None) -> float:
    """The share of triplets (i, j, l) in which i is nearer to j than to l. A tie counts half.

    It suits ``scoring=`` in scikit-learn's searches.

    Parameters
    ----------
    estimator : fitted learner, or any transformer or pipeline
    X : table, or array of shape (n_triplets, 3, n_features)
    y : `Triplets` or class labels, if X is a table
        Labels give a fixed sample of up to 10,000 triplets.

    Examples
    --------
    >>> import metricopt as mo
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.model_selection import ShuffleSplit, cross_val_score
    >>> X, y = load_iris(return_X_y=True)
    >>> halves = ShuffleSplit(2, test_size=0.5, random_state=0)
    >>> scores = cross_val_score(mo.RCA(), X, y, scoring=mo.triplet_accuracy, cv=halves)
    >>> bool(scores.mean() > 0.9)
    True
    """
    return _accuracy(estimator, X, y, Triplets, 3)


def quadruplet_accuracy(estimator: Any, X: Any, y: Any = None) -> float:
    """The share of quadruplets (a, b, c, d) in which a and b are nearer than c and d.

    The arguments are those of `triplet_accuracy`, with `Quadruplets` or four rows a tuple.

    Examples
    --------
    >>> import metricopt as mo
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> mo.quadruplet_accuracy(mo.RCA().fit(X, y), X[[[0, 1, 0, 100], [0, 100, 50, 51]]])
    0.5
    """
    return _accuracy(estimator, X, y, Quadruplets, 4)


def _accuracy(estimator: Any, X: Any, y: Any, kind: type[Comparisons], size: int) -> float:
    if y is None:
        X = tuple_rows(X, size)
        y = kind(np.arange(len(X)).reshape(-1, size), n_samples=len(X))
    elif not isinstance(y, Comparisons | Pairs):
        unlabeled = getattr(estimator, "unlabeled", None)
        y = kind.from_labels(y, _SAMPLED, unlabeled=unlabeled, random_state=0)
    sampling.require_rows(y, np.shape(X)[0], "y", kind)
    if not len(y):
        raise InputError(f"There are no {kind.__name__.lower()} to score. Give at least one.")
    near, far = np.split(_distances(estimator, X, y.to_pairs()), 2)
    return float(np.mean(1 + np.sign(far - near)) / 2)


def _distances(estimator: Any, X: Any, pairs: Pairs) -> Array:
    if hasattr(estimator, "pair_distance"):
        return estimator.pair_distance(X, pairs)
    if not hasattr(estimator, "transform"):
        name = type(estimator).__name__
        raise InputError(f"{name} has neither pair_distance nor transform. Score its learner.")
    E = np.asarray(estimator.transform(X), dtype=float)
    first, second = np.vstack([pairs.similar, pairs.dissimilar]).T
    return np.linalg.norm(E[first] - E[second], axis=1)
