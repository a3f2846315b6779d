"""Predictions for each member's validation rows, from all the other rows that may be used."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from metricopt._support.checks import Array
from metricopt.learning.ridge import Ridge
from metricopt.learning.solver_choice import fastest
from metricopt.learning.training import Split, Training, at_most

Gram = Callable[..., Array]
_TRAINING_ROWS, _HELD_ROWS = 1000, 2000


@dataclass(frozen=True, eq=False)
class Folds:
    """``splits`` index ``data``, to which the user's validation rows are appended.

    If it ``leaves_out``, a validation row is predicted from all other rows, as a new row will be.
    """

    data: Training
    splits: list[Split]
    leaves_out: bool

    @classmethod
    def of(cls, data: Training, splits: list[Split]) -> "Folds":
        n, rng = len(data.y), data.rng(11)
        if data.X_val is not None:
            given = at_most(np.arange(len(data.y_val)), _HELD_ROWS, rng)
            X, y = (
                np.vstack([data.X, data.X_val[given]]),
                np.concatenate([data.y, data.y_val[given]]),
            )
            weights = None if data.weights is None else np.r_[data.weights, np.ones(len(given))]
            data = replace(data, X=X, y=y, weights=weights)
            splits = [(np.arange(n), np.arange(n, len(y)))] * len(splits)
        each = max(_HELD_ROWS // len(splits), 1)
        splits = [
            (at_most(np.asarray(train), _TRAINING_ROWS, rng), at_most(np.asarray(test), each, rng))
            for train, test in splits
        ]
        return cls(data, splits, data.X_val is None and not data.splits)

    @classmethod
    def leaving_out(cls, data: Training, rows: Array) -> "Folds":
        return cls(data, [(np.arange(len(data.y)), rows)], True)

    def smaller(self, size: int, count: int) -> "Folds":
        """``count`` folds with fewer training rows, for a quick comparison."""
        splits = self.splits
        if len(splits) < count:
            every, tests = np.arange(len(self.data.y)), np.array_split(self.rows, count)
            splits = [(np.delete(every, test), test) for test in tests]
        rng = self.data.rng(12)
        return Folds(
            self.data, [(at_most(train, size, rng), test) for train, test in splits], False
        )

    def with_targets(self, change: Callable[[Array], Array]) -> "Folds":
        y = change(self.data.y.reshape(len(self.data.y), -1))
        return replace(self, data=replace(self.data, y=y))

    @cached_property
    def _first(self) -> Array:
        """A row that several members hold out counts once."""
        return np.unique(np.concatenate([test for _, test in self.splits]), return_index=True)[1]

    def joined(self, by_fold: list[Array]) -> Array:
        """In the order of `rows`."""
        return np.concatenate(by_fold)[self._first]

    @cached_property
    def rows(self) -> Array:
        return self.joined([test for _, test in self.splits])

    @property
    def X(self) -> Array:
        return np.asarray(self.data.X[self.rows], dtype=float)

    @property
    def y(self) -> Array:
        return self.data.y[self.rows]

    @property
    def weights(self) -> Array:
        weights = self.data.weights
        return np.ones(len(self.rows)) if weights is None else weights[self.rows]

    def halves(self, rng: np.random.Generator) -> list[Array]:
        """Positions in `rows`: at random, or else in the order of the folds."""
        order = rng.permutation(len(self.rows)) if self.leaves_out else np.argsort(self._first)
        return [np.sort(half) for half in np.array_split(order, 2)]

    def among(self, fold: int, of_all_rows: Array | None) -> Array:
        return np.asarray(of_all_rows)[self.splits[fold][1]]

    def residuals(self, fold: int, kernel: Gram, embed: Gram, C: float) -> Array:
        data, (train, test) = self.data, self.splits[fold]
        rows = np.arange(len(data.y)) if self.leaves_out else train
        E, weights = embed(data.X[rows]), None if data.weights is None else data.weights[rows]
        centre = data.y[rows].mean(axis=0)
        ridge = Ridge.trial(kernel(E), data.y[rows] - centre, C, fastest(data.solvers.svr), weights)
        if self.leaves_out:
            return ridge.leave_one_out()[test]
        return ridge.residuals(kernel(embed(data.X[test]), E), data.y[test] - centre)
