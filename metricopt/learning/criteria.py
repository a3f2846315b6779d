"""Scores of a kernel matrix and C on some rows, from the L2-SVR at epsilon = 0."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from metricopt._support.checks import Array
from metricopt.learning.ridge import TINY, Ridge
from metricopt.learning.training import Split
from metricopt.models.l2svr_dual import SVRSolution

_SOFT = 0.02  # Rounds off |r| near zero, as a share of the mean square.


class Score(NamedTuple):
    """The log of a mean squared error, and if asked for, W with d value = <W, d(K + I/C)>."""

    value: float
    W: Array
    solution: SVRSolution  # The one of largest residual.


@dataclass(frozen=True, eq=False)
class Evidence:
    """-2 / n times the log marginal likelihood, with the scale and the intercept fitted.

    It charges for the model's freedom, and is steady on few rows, but trusts the model. A share
    ``held_out`` of it is replaced by the leave-one-out error, which does not. That is the squared
    mean of |residual|, since a mean of squares would let a few outliers choose the kernel.
    """

    solver: object
    held_out: float

    def __call__(self, K: Array, y: Array, C: float, slopes: bool = True) -> Score:
        ridge, free, held_out = Ridge.trial(K, y, C, self.solver), max(len(y) - 1, 1), self.held_out
        beta = ridge.beta
        fit = max(float(y @ beta), TINY)
        value = (1 - held_out) * float(np.log(fit / free) + ridge.log_volume() / free)
        if held_out:
            r = ridge.leave_one_out()
            sizes = np.sqrt(r * r + _SOFT * (r @ r) / len(y) + TINY)
            value += held_out * 2 * float(np.log(sizes.mean()))
        if not slopes:
            return Score(value, np.empty(0), ridge.solution)
        M = ridge.matrix()
        u, W = (1 - held_out) / (2 * fit) * beta, (1 - held_out) / free * M
        if held_out:
            diagonal = np.maximum(M.diagonal(), TINY)
            w = held_out * (1 / sizes + _SOFT * (1 / sizes).mean()) / (sizes.sum() * diagonal)
            u += M @ (r * w)
            M *= np.abs(r) * np.sqrt(2 * w)
            W += M @ M.T
        W -= np.column_stack([u, beta]) @ np.vstack([beta, u])
        return Score(value, W, ridge.solution)


@dataclass(frozen=True, eq=False)
class SplitError:
    """The error on the test rows of the splits."""

    solver: object
    splits: list[Split]

    def fits(
        self, K: Array, y: Array, C: float, weights: Array | None = None
    ) -> Iterator[tuple[Ridge, Array]]:
        """Each split's fit, and its test rows' residuals."""
        for train, test in self.splits:
            own = None if weights is None else weights[train]
            ridge = Ridge.trial(K[np.ix_(train, train)], y[train], C, self.solver, own)
            yield ridge, ridge.residuals(K[np.ix_(test, train)], y[test])

    def __call__(self, K: Array, y: Array, C: float, slopes: bool = True) -> Score:
        total, (left, right), solutions = TINY, np.zeros((2, len(self.splits), len(y))), []
        for k, (ridge, r) in enumerate(self.fits(K, y, C)):
            (train, test), total = self.splits[k], total + float(r @ r)
            solutions.append(ridge.solution)
            if slopes:
                np.add.at(left[k], train, ridge.adjoint(r @ K[np.ix_(test, train)], r.sum()))
                np.add.at(left[k], test, -r)
                np.add.at(right[k], train, ridge.beta)
        value = float(np.log(total / sum(len(test) for _, test in self.splits)))
        W = (2 / total * left.T) @ right if slopes else np.empty(0)
        return Score(value, W, max(solutions, key=lambda each: each.certificate.worst))
