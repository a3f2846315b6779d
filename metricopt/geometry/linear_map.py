"""Linear functions of the metric matrix, kept in factored form.

None of them holds a row of d^2 numbers: only ``features`` builds those, for solvers that want them.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from metricopt._support.checks import Array
from metricopt.geometry.frame import Frame
from metricopt.geometry.outer_sum import OuterSum
from metricopt.geometry.psd import symmetric_part


class LinearMap(ABC):
    """A vector of linear functions of a symmetric matrix."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def __call__(self, A: Array) -> Array: ...

    @abstractmethod
    def adjoint(self, multipliers: Array) -> Array:
        """The symmetric G with <G, A> = multipliers @ self(A)."""

    @abstractmethod
    def outer_sum(self, multipliers: Array, scale: Array) -> OuterSum:
        """The adjoint, in factored form."""

    @abstractmethod
    def features(self, frame: Frame) -> Array:
        """F with self(frame.matrix(B)) = F @ B[frame.entries]."""

    def spread(self) -> Array | float:
        return 0.0

    def bounding_root(self, shares: Array) -> Array | None:
        """For a map to entries, R such that <R'R, A> is about the sum of shares * |entries|."""
        return None

    def preimage(self, G: Array) -> Array | None:
        """For a map to distinct entries, the multipliers whose adjoint is G at those entries."""
        return None

    @abstractmethod
    def signs(self) -> Array:
        """For each function 1 if it is never negative on the PSD cone, -1 if never positive."""


@dataclass(frozen=True, eq=False)
class Entries(LinearMap):
    """The map A -> A[i, j], for a matrix of order d."""

    d: int
    i: Array
    j: Array

    @classmethod
    def every(cls, d: int) -> "Entries":
        return cls(d, *np.indices((d, d)).reshape(2, -1))

    def __len__(self) -> int:
        return len(self.i)

    def __call__(self, A: Array) -> Array:
        return A[self.i, self.j]

    def adjoint(self, multipliers: Array) -> Array:
        flat = np.bincount(self.i * self.d + self.j, multipliers, self.d**2)
        return symmetric_part(flat.reshape(self.d, self.d))

    def outer_sum(self, multipliers: Array, scale: Array) -> OuterSum:
        return OuterSum.of(self.adjoint(multipliers), scale)

    def features(self, frame: Frame) -> Array:
        # Sparse while the basis is diagonal, where a dense result would have d^4 / 4 entries.
        basis, (k, m) = frame.basis, frame.entries
        if frame.pattern is None:
            return basis[self.i] * basis[self.j]
        if max(np.count_nonzero(basis, axis=axis).max(initial=0) for axis in (0, 1)) > 1:
            left, right = basis[self.i], basis[self.j]
            return left[:, k] * right[:, m] + left[:, m] * right[:, k] * (k != m)
        feature, length = np.abs(basis).argmax(axis=0), basis.sum(axis=0)
        column = np.full((self.d, self.d), -1)
        used = np.flatnonzero(length[k] * length[m])
        a, b = feature[k[used]], feature[m[used]]
        column[a, b] = column[b, a] = used
        found = column[self.i, self.j]
        rows, found = np.flatnonzero(found >= 0), found[found >= 0]
        values = length[k[found]] * length[m[found]]
        return sparse.csr_array((values, (rows, found)), shape=(len(self), len(k)))

    def signs(self) -> Array:
        return (self.i == self.j) * 1.0

    def bounding_root(self, shares: Array) -> Array:
        # Entries off the diagonal are no larger than those on.
        return self.outer_sum(self.signs() * shares, np.ones(self.d)).root()

    def preimage(self, G: Array) -> Array:
        return self(G) * np.where(self.i == self.j, 1.0, 2.0)


class Corner(Entries):
    """The entries of a general matrix W, which is the corner of [[., W], [W', .]]."""

    @classmethod
    def of(cls, d: int) -> "Corner":
        i, j = np.indices((d, d)).reshape(2, -1)
        return cls(2 * d, i, d + j)

    def bounding_root(self, shares: Array) -> Array:
        table = shares.reshape(self.d // 2, -1)
        return np.diag(np.sqrt(np.append(table.max(axis=1), table.max(axis=0))))


def dense(features: Array | sparse.sparray) -> Array:
    return features if isinstance(features, np.ndarray) else features.toarray()
