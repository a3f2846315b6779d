"""The span of the rows, which is all that distances between them can see."""

from dataclasses import dataclass

import numpy as np

from metricopt._support.checks import Array


@dataclass(frozen=True, eq=False)
class Span:
    """Orthonormal columns that hold every difference of two rows, or None for all directions.

    If a problem's other terms are unchanged by rotations and least at a multiple of the identity,
    its optimum is that multiple outside the span, and the smaller problem's inside.
    """

    basis: Array | None

    @classmethod
    def of(cls, X: Array) -> "Span":
        if len(X) > X.shape[1]:
            return cls(None)
        return cls(np.linalg.qr(np.subtract(X[1:], X[0], dtype=float).T)[0])

    def rows(self, X: Array) -> Array:
        return X if self.basis is None else np.subtract(X, X[0], dtype=float) @ self.basis

    def matrix(self, inside: Array, outside: float) -> Array:
        if self.basis is None:
            return inside
        change = self.basis @ (inside - outside * np.eye(len(inside))) @ self.basis.T
        return (change + change.T) / 2 + outside * np.eye(len(change))
