"""Linear functions of the metric matrix, kept in factored form."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from metricopt._support.checks import Array
from metricopt.geometry.psd import balanced_eigh, symmetric_part


@dataclass(frozen=True, eq=False)
class LinearMap:
    """The map A -> mix @ [left[k]' A right[k] for each k].

    A triplet's q(i, j) - q(i, l) is one row of ``mix``, so shared pairs are stored once.
    """

    left: Array
    right: Array
    mix: sparse.csr_array

    @classmethod
    def quadratic(cls, vectors: Array, signs: Array | float = 1.0) -> "LinearMap":
        """A -> signs * v'Av for each row v."""
        return cls(vectors, vectors, sparse.diags_array(signs * np.ones(len(vectors))).tocsr())

    @classmethod
    def contrasts(cls, X: Array, near: Array, far: Array) -> "LinearMap":
        """A -> q(near pair) - q(far pair)."""
        both = np.vstack([near, far])
        codes, column = np.unique(both[:, 0] * len(X) + both[:, 1], return_inverse=True)
        vectors = X[codes // len(X)] - X[codes % len(X)]
        entries = np.repeat([1.0, -1.0], len(near)), (np.tile(np.arange(len(near)), 2), column)
        return cls(vectors, vectors, sparse.csr_array(entries, shape=(len(near), len(codes))))

    @classmethod
    def entries(cls, d: int, i: Array, j: Array) -> "LinearMap":
        """A -> A[i, j]."""
        return cls(np.eye(d)[i], np.eye(d)[j], sparse.eye_array(len(i), format="csr"))

    @classmethod
    def inner_product(cls, G: Array) -> "LinearMap":
        """A -> [<G, A>]."""
        values, vectors, s = balanced_eigh(G)
        return cls(vectors.T * s, vectors.T * s, sparse.csr_array(values[None]))

    @classmethod
    def stack(cls, maps: list["LinearMap"]) -> "LinearMap":
        mix = sparse.csr_array(sparse.block_diag([each.mix for each in maps]))
        return cls(np.vstack([m.left for m in maps]), np.vstack([m.right for m in maps]), mix)

    def __len__(self) -> int:
        return int(self.mix.shape[0])

    def __call__(self, A: Array) -> Array:
        return self.mix @ np.einsum("kd,kd->k", self.left @ A, self.right)

    def adjoint(self, multipliers: Array) -> Array:
        """The symmetric G with <G, A> = multipliers @ self(A)."""
        return symmetric_part((self.left.T * (multipliers @ self.mix)) @ self.right)

    def envelope(self, multipliers: Array) -> Array:
        """A PSD matrix above both the adjoint and its negative: its size without cancellation."""
        sizes = np.abs(multipliers) @ abs(self.mix) / 2
        return (self.left.T * sizes) @ self.left + (self.right.T * sizes) @ self.right

    def scaled(self, factors: Array | float) -> "LinearMap":
        rows = sparse.diags_array(factors * np.ones(len(self)))
        return LinearMap(self.left, self.right, (rows @ self.mix).tocsr())

    def take(self, rows: Array) -> "LinearMap":
        mix = self.mix[rows]
        used = np.unique(mix.indices)
        return LinearMap(self.left[used], self.right[used], mix[:, used])

    def features(self, i: Array, j: Array, basis: Array | None = None) -> Array:
        """F with self(A) = F @ B[i, j], for A = basis B basis' and B symmetric, zero elsewhere."""
        U, V = (self.left, self.right) if basis is None else (self.left @ basis, self.right @ basis)
        products = U.take(i, axis=1) * V.take(j, axis=1)
        if self.left is self.right:
            products *= np.where(i == j, 1.0, 2.0)
        else:
            products += U.take(j, axis=1) * V.take(i, axis=1) * (i != j)
        return self.mix @ products
