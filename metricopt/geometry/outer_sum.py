"""A symmetric matrix as a sum of outer products, which remembers what cancelled in it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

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
        if not np.isfinite(balanced := G / np.outer(divisor, divisor)).all():
            return cls(np.eye(len(G)), *np.full((2, len(G)), np.nan))  # It will prove nothing.
        values, vectors = np.linalg.eigh(balanced)
        values *= np.abs(values) > 2e-15 * np.abs(values).sum()
        return cls(vectors.T * s, values, np.abs(values))

    @classmethod
    def within(
        cls, signed: Array, unsigned: Array, largest: float, back: Array
    ) -> tuple["OuterSum", float]:
        """Just below back' signed back, with the largest share of a size that is rounding.

        ``unsigned`` is the same sum had nothing cancelled, and ``largest`` bounds the numbers that
        were added in both.
        """
        sizes, axes = np.linalg.eigh(symmetric_part(unsigned))
        rounding = 1e-15 * largest + 1e-300
        sizes = sizes.clip(0) + rounding
        values, vectors = 1 - 2 * rounding / sizes, (axes * np.sqrt(sizes)).T @ back
        if signed is not unsigned:
            half = axes / np.sqrt(sizes)
            values, turn = np.linalg.eigh(half.T @ signed @ half - np.diag(rounding / sizes))
            vectors = turn.T @ vectors
        return cls(vectors, values, np.ones(len(values))), rounding / sizes.min(initial=np.inf)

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
        used = slice(None) if (sizes > 0).all() else sizes > 0
        return self.vectors[used] * np.sqrt(sizes[used])[:, None]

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
