"""Folds of pairs that respect the rows which pairs share."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from sklearn.model_selection import BaseCrossValidator

from metricopt._support import checks
from metricopt._support.checks import Array
from metricopt.errors import InputError
from metricopt.supervision.tuples import index_pairs, match_labels

Split = tuple[Array, Array]


class PairKFold(BaseCrossValidator):
    """Folds of pairs in which no row is on both sides.

    A learner that has seen a row scores its other pairs too well, so `KFold` on pairs flatters it.
    This deals the rows into folds. It tests on the pairs within a fold, trains on those outside it,
    and leaves out those that cross. If the pairs fall into many unconnected sets, it deals those
    sets whole, and leaves out nothing.

    Parameters
    ----------
    n_splits : int
        Where pairs cross, each is tested with a chance of only 1 / n_splits, so use few.
    holdout : "rows" or "classes"
        "classes" keeps rows that a chain of matches joins in one fold. Every match is then tested,
        but they are commoner in a test set than in the data, which raises precision.
    random_state : int or Generator, optional

    Examples
    --------
    >>> import metricopt as mo
    >>> import numpy as np
    >>> pairs = np.column_stack(np.triu_indices(12, 1))
    >>> train, test = next(mo.PairKFold(3, random_state=0).split(pairs))
    >>> len(train), len(test), set(pairs[train].flat) & set(pairs[test].flat)
    (28, 6, set())
    """

    def __init__(
        self, n_splits: int = 3, *, holdout: str = "rows", random_state: Any = None
    ) -> None:
        self.n_splits = checks.count(n_splits, "n_splits", least=2)
        self.holdout = checks.choice(holdout, "holdout", ("rows", "classes"))
        self.random_state = random_state

    def get_n_splits(self, X: object = None, y: object = None, groups: object = None) -> int:
        return self.n_splits

    def split(
        self, X: ArrayLike, y: ArrayLike | None = None, groups: object = None
    ) -> Iterator[Split]:
        """``X`` is index pairs, or of shape (n, 2, d), in which equal rows count as one."""
        if groups is not None:
            raise InputError("PairKFold groups pairs by their rows. Leave groups out.")
        ends = index_pairs(X)[1]
        ends = np.unique(ends, return_inverse=True)[1].reshape(-1, 2)
        if y is None and self.holdout == "classes":
            raise InputError('holdout="classes" needs y, to know which pairs match.')
        same = np.zeros(len(ends), bool) if y is None else match_labels(y, len(ends))[1]
        units = _components(ends, ends.max() + 1)
        if np.bincount(units[ends[:, 0]]).max() * self.n_splits > len(ends):
            units = _components(ends[same & (self.holdout == "classes")], len(units))
        rng = checks.generator(self.random_state)
        folds = _dealt(units[ends[:, 0]], same, units.max() + 1, self.n_splits, rng)[units[ends]]
        for fold in range(self.n_splits):
            train, test = (np.flatnonzero(side.all(1)) for side in (folds != fold, folds == fold))
            if not len(train) or not len(test):
                raise InputError(
                    f"With {self.n_splits} folds of {self.holdout}, one side has no pair. Lower "
                    "n_splits, or give more pairs among more rows."
                )
            yield train, test


def query_folds(ends: Array, same: Array, count: int, rng: np.random.Generator) -> Iterator[Split]:
    """Each pair is tested once, after training without any pair of its query.

    The queries are the rows of whichever side has more. Unlike `PairKFold`, this leaves no pair
    untested, which matters where a threshold rests on the few hardest of many.
    """
    ends = np.unique(ends, return_inverse=True)[1].reshape(-1, 2)
    queries = max(ends.T, key=lambda side: len(np.unique(side)))
    rows, places = np.unique(queries, return_inverse=True)
    folds = np.full(ends.max() + 1, -1)
    folds[rows] = _dealt(places, same, len(rows), count, rng)
    for fold in range(count):
        yield np.flatnonzero((folds[ends] != fold).all(1)), np.flatnonzero(folds[queries] == fold)


def _components(ends: Array, n_rows: int) -> Array:
    graph = sparse.coo_array((np.ones(len(ends)), tuple(ends.T)), (n_rows, n_rows))
    return connected_components(graph, directed=False)[1]


def _dealt(owners: Array, same: Array, size: int, count: int, rng: np.random.Generator) -> Array:
    """A fold for each of ``size`` units, such that the matches that they own are shared evenly."""
    order = np.lexsort((rng.random(size), np.bincount(owners, same, size)))
    return np.argsort(order) % count
