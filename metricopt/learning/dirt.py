"""Cells and targets that are too wild to be the tail of the others."""

from dataclasses import dataclass, replace

import numpy as np

from metricopt._support.checks import Array
from metricopt._support.limits import row_blocks
from metricopt.data.layout import Layout
from metricopt.geometry.views import Ranks
from metricopt.learning.descent import Limits
from metricopt.learning.ridge import Ridge
from metricopt.learning.solver_choice import fastest
from metricopt.learning.training import Training, at_most
from metricopt.learning.view_fit import ViewFit, ViewLearner
from metricopt.learning.warp import Warps, best_warp

_NEIGHBOURS = 10
_PILOT_FEATURES = 200
_FEWEST = 20  # Values, to tell a tail from.
_NORMAL_TAIL = 0.22  # What `beyond_the_tail` estimates for a normal distribution.
_PILOT_ROWS = (250, 1000)  # To learn the pilot's kernel on, and to fit it on.


def beyond_the_tail(sizes: Array, false_share: float) -> Array:
    """The positions of sizes that a power law through the 85% and 97% quantiles cannot explain.

    A power law has room for any skew. The Benjamini-Hochberg rule then sets the cut.
    """
    positive = sizes[sizes > 0]
    if len(positive) < _FEWEST or positive.max() <= 3 * np.sort(positive)[int(0.8 * len(positive))]:
        return np.empty(0, int)
    inner, outer = np.quantile(positive, [0.85, min(0.97, 1 - 2.5 / len(positive))])
    power = max(np.log(outer / inner) / np.log(0.15 / max(0.03, 2.5 / len(positive))), _NORMAL_TAIL)
    far = np.flatnonzero(sizes > 3 * inner)
    far = far[np.argsort(-sizes[far], kind="stable")]
    expected = 0.15 * len(positive) * (inner / sizes[far]) ** (1 / power)
    passed = np.flatnonzero(expected <= false_share * np.arange(1, len(far) + 1))
    return far[: passed[-1] + 1 if len(passed) else 0]


def _extremes(y: Array, count: int) -> Array:
    """The rows with one of the ``count`` lowest or highest of some target, ties aside."""
    ordered, count = np.sort(y, axis=0), min(count, len(y) - 1)
    return ((y < ordered[count]) | (y > ordered[-1 - count])).any(axis=1)


def wild_cells(X: Array, y: Array, layout: Layout) -> dict[int, Array]:
    """The rows, for each feature that has any. A giant whose target is as extreme is no typo."""
    found = {}
    for feature in np.flatnonzero(layout.measured):
        deviations = X[:, feature] - np.median(X[:, feature]).astype(float)
        rows = np.concatenate([beyond_the_tail(side * deviations, 0.002) for side in (1, -1)])
        if len(rows) and len(rows := rows[~_extremes(y, min(len(rows) + 1, 3))[rows]]):
            found[int(feature)] = np.sort(rows)
    return found


def wild_beside(y: Array, others: Array) -> Array:
    """The rows of y that lie beyond the tails of all these targets."""
    both = np.concatenate([y, others]).reshape(len(y) + len(others), -1)
    sides = (side * each for each in (both - np.median(both, axis=0)).T for side in (1, -1))
    rows = np.unique(np.concatenate([beyond_the_tail(each, 0.002) for each in sides]))
    return rows[rows < len(y)]


def _most_correlated(X: Array, y: Array) -> Array:
    """A mask of at most `_PILOT_FEATURES` of the features that vary."""
    X, y = X - X.mean(axis=0), (y - y.mean(axis=0)) / y.std(axis=0).clip(1e-300)
    sizes = np.abs(y.T @ X).max(axis=0) / np.where(np.ptp(X, axis=0), X.std(axis=0), np.inf)
    order = np.lexsort([-sizes, np.ptp(X, axis=0) == 0])
    return np.isin(np.arange(X.shape[1]), order[:_PILOT_FEATURES])


def filled(X: Array, cells: dict[int, Array]) -> Array:
    X = np.array(X) if cells else X
    for feature, rows in cells.items():
        X[rows, feature] = np.median(X[:, feature])
    return X


@dataclass(frozen=True, eq=False)
class Pilot:
    """A quick fit on ranks, which finds the targets' warps and the rows that defy it."""

    data: Training
    fit: ViewFit

    @classmethod
    def of(cls, data: Training, layout: Layout) -> "Pilot | None":
        """None if there is nothing to fit. The most extreme targets have no say."""
        ordinary = np.flatnonzero(~_extremes(data.y, len(data.y) // 50 + 1))
        rows = replace(data, splits=None).subset(ordinary).sample(_PILOT_ROWS[0])
        if len(rows.y) < _FEWEST or not np.ptp(rows.X, axis=0).any() or not np.ptp(rows.y):
            return None
        X = np.asarray(rows.X, float)
        learner = ViewLearner.of(Ranks.of(X * _most_correlated(X, rows.y)), X, layout)
        rows = replace(rows, y=Warps.of((None,) * rows.y.shape[1], rows.y)(rows.y))
        return cls(data, learner.fit(rows, Limits(6, 0.0, data.deadline), held_out=0.8))

    def _ridge(self, rows: Array) -> Ridge:
        y, solver = self.data.y[rows], fastest(self.data.solvers.svr)
        return Ridge.trial(self.fit.gram(self.data.X[rows]), y - y.mean(axis=0), self.fit.C, solver)

    def _sample(self, excluded: Array, size: int) -> Array:
        return at_most(np.flatnonzero(~excluded), size, self.data.rng(10))

    def warps(self, excluded: Array, reach: Array) -> Warps:
        """Chosen without the ``excluded`` rows, and logarithms as far as the targets ``reach``."""
        rows, y = self._sample(excluded, 2 * _PILOT_ROWS[0]), self.data.y
        ridge = self._ridge(rows)
        found = zip((best_warp(each, ridge) for each in y[rows].T), reach.T, strict=True)
        return Warps.of(tuple(warp and warp.reaching(each) for warp, each in found), y[~excluded])

    def _residuals(self, targets: Array, excluded: Array) -> Array:
        """Of every row, from a fit without it and without the excluded ones."""
        X, rows = self.data.X, self._sample(excluded, _PILOT_ROWS[1])
        K, solver = self.fit.gram(X[rows]), fastest(self.data.solvers.svr)
        weights = None if self.data.weights is None else self.data.weights[rows]
        ridge = Ridge.trial(K, targets[rows], self.fit.C, solver, weights)
        residuals, others = np.empty_like(targets), np.delete(np.arange(len(X)), rows)
        residuals[rows] = ridge.leave_one_out()
        for block in row_blocks(len(others), len(rows), 2**22):
            some = others[block]
            residuals[some] = ridge.residuals(self.fit.gram(X[some], X[rows]), targets[some])
        return np.abs(residuals)

    def _have_company(self, wild: Array, targets: Array, sizes: Array) -> Array:
        """Whether near rows have like targets, as at a jump, or under a rare flag."""
        rows, X, found = self._sample(wild, 5 * _PILOT_ROWS[1]), self.data.X, []
        known, peers = self.fit.embedded(X[rows]), np.union1d(rows, np.flatnonzero(wild))
        spread = np.where(np.ptp(X[peers], axis=0), X[peers].std(axis=0, dtype=float), 1.0)
        for row in np.flatnonzero(wild):
            distances = ((known - self.fit.embedded(X[[row]])) ** 2).sum(axis=1)
            near = targets[rows[np.argsort(distances, kind="stable")[:_NEIGHBOURS]]]
            # The fit never saw the other wild rows, so its distance cannot tell what they share.
            plain = (((X[peers] - X[row]) / spread) ** 2).sum(axis=1)
            others = peers[np.argsort(plain, kind="stable")[: _NEIGHBOURS + 1]]
            alike = [
                np.sum(np.abs(each - targets[row]).max(axis=1) < sizes[row].max() / 3)
                for each in (near, targets[others[others != row]])
            ]
            found.append(alike[0] > 0 or alike[1] > 2)
        return np.array(found, dtype=bool)

    def wild_rows(self, doubtful: Array) -> Array:
        """A mask. A target must be far off both as it is and warped, so that skew is not dirt.

        Rows that are ``doubtful``, for a cell that was filled, stay only if they fit well.
        """
        y, count = self.data.y, self.data.y.shape[1]
        ordinary = ~_extremes(y, len(y) // 50 + 1)
        plain = Warps.of((None,) * count, y[ordinary])
        targets = np.hstack([plain(y), self.warps(~ordinary, y)(y)])
        # A wild row spoils its neighbours' residuals, so suspects are left out of the fit.
        suspect = ~ordinary & _far(np.abs(targets[:, count:]), 3).any(axis=1)
        for _ in range(3):
            sizes = self._residuals(targets, suspect)
            far = _far(sizes, 4) & (sizes > 1.5)
            far = far[:, :count] & far[:, count:]
            if not (far.any(axis=1) & ~suspect).any():
                break
            suspect |= far.any(axis=1)
        wild = np.zeros(len(y), bool)
        for column, each in enumerate(sizes.T):
            rows = beyond_the_tail(each, 0.03)
            wild[rows[far[rows, column % count]]] = True
        wild[wild] = ~self._have_company(wild, targets[:, :count], sizes[:, :count])
        poor = (sizes > np.quantile(sizes, 0.8, axis=0))[:, count:].any(axis=1)
        return wild | doubtful & poor


def _far(sizes: Array, times: float) -> Array:
    return sizes > times * np.quantile(sizes, 0.85, axis=0)
