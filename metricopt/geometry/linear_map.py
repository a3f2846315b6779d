"""Linear functions of the metric matrix, kept in factored form.

None of them holds a row of d^2 numbers: only ``features`` builds those, for solvers that want them.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from metricopt._support.checks import Array
from metricopt.geometry.frame import Frame
from metricopt.geometry.psd import symmetric_part


@dataclass(frozen=True, eq=False)
class OuterSum:
    """The symmetric matrix sum(values[k] v v') over the rows v of ``vectors``.

    ``sizes`` are the values before any cancellation, so they say what counts as rounding error.
    """

    vectors: Array
    values: Array
    sizes: Array

    @classmethod
    def of(cls, G: Array, scale: Array) -> "OuterSum":
        """From the matrix itself. ``scale`` is the typical root of the diagonal that it meets."""
        diagonal = np.diag(G)
        if np.count_nonzero(G) == np.count_nonzero(diagonal):
            return cls(np.eye(len(G)), diagonal, np.abs(diagonal))
        # Balancing by the diagonal keeps small entries accurate, as far as the diagonal covers G.
        roots = np.sqrt(np.abs(diagonal))
        uncovered = (np.abs(G) - 2 * np.outer(roots, roots)).clip(0)
        s = np.sqrt(roots**2 + uncovered @ scale / scale)
        divisor = np.where(s > 0, s, 1.0)
        values, vectors = np.linalg.eigh(G / np.outer(divisor, divisor))
        values *= np.abs(values) > 2e-15 * np.abs(values).sum()
        return cls(vectors.T * s, values, np.abs(values))

    @classmethod
    def stack(cls, parts: Sequence["OuterSum"], d: int) -> "OuterSum":
        return cls(
            np.vstack([np.empty((0, d)), *(part.vectors for part in parts)]),
            np.concatenate([[], *(part.values for part in parts)]),
            np.concatenate([[], *(part.sizes for part in parts)]),
        )

    def scaled(self, factor: float) -> "OuterSum":
        return OuterSum(self.vectors, factor * self.values, abs(factor) * self.sizes)

    def root(self, share: Array | float = 1.0) -> Array:
        """R such that R'R lies above both the matrix and its negative."""
        sizes = self.sizes * share
        return self.vectors[sizes > 0] * np.sqrt(sizes[sizes > 0])[:, None]

    def squares(self, A: Array) -> Array:
        """v'Av for each vector."""
        return np.einsum("kd,kd->k", self.vectors @ A, self.vectors)

    def matrix(self) -> Array:
        return symmetric_part((self.vectors.T * self.values) @ self.vectors)

    def seen_from(self, frame: Frame) -> Array:
        """``frame.pull_back(matrix())``, but accurate along directions in which it is tiny."""
        V = self.vectors @ frame.basis
        if frame.pattern is None:
            return self.values @ V**2
        return symmetric_part((V.T * self.values) @ V) * frame.pattern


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
class Distances(LinearMap):
    """The map A -> mix @ [v'Av for each row v of ``vectors``].

    A triplet's q(i, j) - q(i, l) is one row of ``mix``, so shared pairs are stored once.
    ``ends`` has the second row of each vector's pair, if they are pairs of rows.
    """

    vectors: Array
    mix: sparse.csr_array
    ends: Array | None = None

    @classmethod
    def of(
        cls, vectors: Array, signs: Array | float = 1.0, ends: Array | None = None
    ) -> "Distances":
        """A -> signs * v'Av for each row v."""
        n = len(vectors)
        entries = signs * np.ones(n), np.arange(n), np.arange(n + 1)
        return cls(vectors, sparse.csr_array(entries, shape=(n, n)), ends)

    @classmethod
    def contrasts(cls, X: Array, near: Array, far: Array) -> "Distances":
        """A -> q(near pair) - q(far pair), for pairs of row indices."""
        both = np.vstack([near, far])
        codes, column = np.unique(both[:, 0] * len(X) + both[:, 1], return_inverse=True)
        vectors = X[codes // len(X)] - X[codes % len(X)]
        entries = np.repeat([1.0, -1.0], len(near)), (np.tile(np.arange(len(near)), 2), column)
        mix = sparse.csr_array(entries, shape=(len(near), len(codes)))
        return cls(vectors, mix, codes % len(X))

    @classmethod
    def products(cls, left: Array, right: Array) -> "Distances":
        """A -> u'Av for each row u of ``left`` and v of ``right``."""
        quarter = sparse.eye_array(len(left), format="csr") / 4
        return cls(
            np.vstack([left + right, left - right]),
            sparse.hstack([quarter, -quarter], format="csr"),
        )

    def __add__(self, other: "Distances") -> "Distances":
        mix = sparse.hstack([self.mix, other.mix], format="csr")
        return Distances(np.vstack([self.vectors, other.vectors]), mix)

    def mixed(self, mix: Array) -> "Distances":
        """A -> mix @ self(A)."""
        return replace(self, mix=sparse.csr_array(sparse.csr_array(mix) @ self.mix))

    @classmethod
    def stack(cls, maps: Sequence["Distances"]) -> "Distances":
        mix = sparse.csr_array(sparse.block_diag([each.mix for each in maps]))
        return cls(np.vstack([each.vectors for each in maps]), mix)

    def __len__(self) -> int:
        return int(self.mix.shape[0])

    def __call__(self, A: Array) -> Array:
        return self.mix @ np.einsum("kd,kd->k", self.vectors @ A, self.vectors)

    def adjoint(self, multipliers: Array) -> Array:
        return symmetric_part((self.vectors.T * self._spread(multipliers)) @ self.vectors)

    def outer_sum(self, multipliers: Array, scale: Array) -> OuterSum:
        return OuterSum(self.vectors, self._spread(multipliers), self._spread(multipliers, True))

    def _spread(self, multipliers: Array, absolute: bool = False) -> Array:
        """multipliers @ mix, without the cost of transposing a sparse matrix."""
        shares = np.repeat(multipliers, np.diff(self.mix.indptr)) * self.mix.data
        shares = np.abs(shares) if absolute else shares
        return np.bincount(self.mix.indices, shares, len(self.vectors))

    def features(self, frame: Frame) -> Array:
        (i, j), V = frame.entries, self.vectors @ frame.basis
        products = V.take(i, axis=1) * V.take(j, axis=1)
        products *= np.where(i == j, 1.0, 2.0)
        return self.mix @ products

    def signs(self) -> Array:
        rows = np.repeat(np.arange(len(self)), np.diff(self.mix.indptr))
        up, down = (np.bincount(rows, sign * self.mix.data > 0, len(self)) > 0 for sign in (1, -1))
        return up * 1.0 - down

    def spread(self) -> Array:
        return np.einsum("kd,kd->d", self.vectors, self.vectors) / len(self.vectors)

    def scaled(self, factors: Array) -> "Distances":
        return replace(self, mix=(sparse.diags_array(factors) @ self.mix).tocsr())

    def take(self, rows: Array) -> "Distances":
        mix = self.mix[rows]
        used = np.unique(mix.indices)
        return Distances(self.vectors[used], mix[:, used])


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
