"""The linear system of an L2-SVR on its support set."""

import numpy as np
from scipy import linalg

from metricopt._support.checks import Array

_JITTERS = (0.0, *np.logspace(-14, 0, 8))


class SupportSystem:
    """Solves (K + diag(ridge))[S, S] x + b = rhs with sum(x) = total, for a changing set S.

    One Cholesky factor serves every nearby S: rows that joined or left since are handled by a
    Schur complement, which costs n^2 for each of them, against n^3 / 3 for a new factor.
    """

    def __init__(self, K: Array, ridge: Array) -> None:
        self._K, self._ridge = K, ridge
        self._base = np.zeros(len(K), dtype=bool)
        self._support = self._base
        self._borders: dict[int, Array] = {}
        self.ones = np.zeros(len(K))  # The inverse on the support set, times a vector of ones.

    def solve(self, support: Array, rhs: Array, total: float = 0.0) -> tuple[Array, float]:
        """``support`` is a non-empty mask; ``rhs`` and the result have an entry for every row."""
        if (support != self._support).any():
            self._move_to(support)
        x = self._inverse(rhs * support)
        b = (x.sum() - total) / self.ones.sum()
        return x - b * self.ones, float(b)

    def factor(self) -> Array:
        """The lower Cholesky factor on all rows."""
        if not (self._base.all() and self._support.all()):
            self._base = np.zeros(len(self._K), dtype=bool)
            self._move_to(~self._base)
        return self._factor

    def _factorise(self, support: Array) -> None:
        rows = np.flatnonzero(support)
        self._factor = np.empty(0)  # Free the old factor before the new one is allocated.
        for jitter in _JITTERS:
            block = self._K.copy() if support.all() else self._K[np.ix_(rows, rows)]
            block.flat[:: len(rows) + 1] += self._ridge[rows] + (
                jitter and jitter * block.diagonal().max()
            )
            factor, failed = linalg.lapack.dpotrf(block.T, lower=1, overwrite_a=1)
            if not failed:
                break
        self._factor, self._base, self._borders = factor, support.copy(), {}

    def _move_to(self, support: Array) -> None:
        changed, size = np.flatnonzero(support != self._base), support.sum()
        near = size >= 200 and len(changed) <= size / 3
        if not near or len(unseen := np.setdiff1d(changed, list(self._borders))) > size / 5:
            self._factorise(support)
            changed = changed[:0]
        self._support, self._changed = support.copy(), changed
        if len(changed):
            self._border_by(unseen)
        self.ones = self._inverse(1.0 * support)

    def _border_by(self, unseen: Array) -> None:
        support, changed = self._support, self._changed
        base = np.flatnonzero(self._base)
        columns = self._K[np.ix_(unseen, base)]
        left = self._base[unseen]
        columns[left] = unseen[left, None] == base
        self._borders.update(zip(unseen.tolist(), self._forward(columns.T).T, strict=True))
        self._borders = {row: self._borders[row] for row in changed.tolist()}
        self._border = np.array(list(self._borders.values()))
        joined = support[changed]
        corner = self._K[np.ix_(changed, changed)] + np.diag(self._ridge[changed])
        corner *= np.outer(joined, joined)
        self._schur = linalg.lu_factor(corner - self._border @ self._border.T, check_finite=False)

    def _forward(self, rhs: Array, trans: int = 0) -> Array:
        return linalg.lapack.dtrtrs(self._factor, rhs, lower=1, trans=trans)[0]

    def _inverse(self, rhs: Array) -> Array:
        result = np.zeros_like(rhs)
        half = self._forward(rhs[self._base])
        if len(self._changed):
            reduced = rhs[self._changed] - self._border @ half
            result[self._changed] = extra = linalg.lu_solve(
                self._schur, reduced, check_finite=False
            )
            half -= self._border.T @ extra
        result[self._base] = self._forward(half, trans=1)
        result[~self._support] = 0
        return result
