"""Rows that are copies of others, target and all.

A copy is predicted perfectly by a model that memorises and learns nothing, so the likelihood and
every held-out error of data with copies mislead. They are merged before anything is learned.
"""

from dataclasses import dataclass

import numpy as np

from metricopt._support.checks import Array
from metricopt._support.limits import row_blocks

_ODDS = 10  # How many times the odds of chance it takes to call equal targets copies.


def row_keys(X: Array) -> Array:
    """An integer for each row. Only equal rows share one, but for a chance in 2^64."""
    X = X if X.ndim > 1 else X[:, None]
    keys, rng = np.empty(len(X), np.uint64), np.random.default_rng(0)
    odd = rng.integers(2**64, size=X.shape[1], dtype=np.uint64) | np.uint64(1)
    for rows in row_blocks(*X.shape):
        bits = (np.array(X[rows], dtype=float, order="C") + 0.0).view(np.uint64)
        mixed = (bits ^ bits >> np.uint64(32)) * odd
        keys[rows] = ((mixed ^ mixed >> np.uint64(29)) * odd).sum(axis=1)
    return keys


def _equal_pairs(keys: Array) -> float:
    counts = np.unique(keys, return_counts=True)[1].astype(float)
    return float(counts @ (counts - 1) / 2)


@dataclass(frozen=True, eq=False)
class Merged:
    """The first of each set of copies.

    Attributes
    ----------
    rows : their positions
    totals : the summed weights of each set
    weights : those over the most copies that the same features have, so a set counts as one row
    agreement : the chance that a new row with known features has the known target
    """

    rows: Array
    totals: Array
    weights: Array
    agreement: float

    @classmethod
    def of(cls, X: Array, y: Array, weights: Array) -> "Merged":
        """Where equal features have equal targets only about as often as chance, all rows stay."""
        n, of_X, of_y = len(X), row_keys(X), row_keys(y)
        both = of_X + of_y * np.uint64(3)
        agreeing, twins = _equal_pairs(both), _equal_pairs(of_X)
        chance = _equal_pairs(of_y) / (n * (n - 1) / 2 or 1)
        _, first, sets, counts = np.unique(both, True, True, True)
        if agreeing * (1 - chance) <= _ODDS * chance * (twins - agreeing + 1) or len(first) < 5:
            return cls(np.arange(n), weights, weights, 0.0)
        features, most = np.unique(of_X[first], return_inverse=True)[1], np.zeros(len(first))
        np.maximum.at(most, features, counts)
        order, totals = np.argsort(first), np.bincount(sets, weights)
        shares = totals / most[features]
        return cls(first[order], totals[order], shares[order], agreeing / (twins + 1))


@dataclass(frozen=True, eq=False)
class Memory:
    """Moves the prediction for a known row towards its mean target, by the share ``agreement``."""

    keys: Array
    means: Array
    agreement: float

    @classmethod
    def of(cls, X: Array, y: Array, weights: Array, agreement: float) -> "Memory":
        keys, sets = np.unique(row_keys(X), return_inverse=True)
        sums = np.column_stack([np.bincount(sets, weights * each) for each in y.T])
        return cls(keys, sums / np.bincount(sets, weights)[:, None], agreement)

    def recall(self, X: Array, predicted: Array) -> Array:
        keys = row_keys(X)
        at = np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)
        share = self.agreement * (self.keys[at] == keys)
        return predicted + share[:, None] * (self.means[at] - predicted)
