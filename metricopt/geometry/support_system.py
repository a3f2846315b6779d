"""The linear system of an L2-SVR on its support set."""

import numpy as np
from scipy import linalg

from metricopt._support.checks import Array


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

    def solve(self, support: Array, rhs: Array, total: float = 0.0) -> tuple[Array, float]:
        """``support`` is a non-empty mask; ``rhs`` and the result have an entry for every row."""
        if not np.array_equal(support, self._support):
            self._move_to(support)
        both = self._inverse(np.column_stack([np.where(support, rhs, 0), support]))
        b = (both[:, 0].sum() - total) / both[:, 1].sum()
        return both[:, 0] - b * both[:, 1], float(b)

    def _factorise(self, support: Array) -> None:
        rows = np.flatnonzero(support)
        self._factor = np.empty(0)  # Free the old factor before the new one is allocated.
        for jitter in (0.0, *np.logspace(-14, 0, 8)):
            block = self._K.copy() if support.all() else self._K[np.ix_(rows, rows)]
            block.flat[:: len(rows) + 1] += self._ridge[rows] + jitter * block.diagonal().max()
            factor, failed = linalg.lapack.dpotrf(block.T, lower=1, overwrite_a=1, clean=0)
            if not failed:
                break
        self._factor, self._base, self._borders = factor, support.copy(), {}

    def _move_to(self, support: Array) -> None:
        changed = np.flatnonzero(support != self._base)
        unseen = np.setdiff1d(changed, list(self._borders))
        size = support.sum()
        if size < 200 or len(unseen) > size / 5 or len(changed) > size / 3:
            self._factorise(support)
            changed = changed[:0]
        self._support, self._changed = support.copy(), changed
        if not len(changed):
            return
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
        return linalg.solve_triangular(
            self._factor, rhs, lower=True, trans=trans, check_finite=False
        )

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
