"""Penalties on the matrix itself."""

import numpy as np
from numpy.typing import ArrayLike

from metricopt.errors import InputError
from metricopt.geometry.linear_map import Corner, Entries
from metricopt.geometry.psd import (
    factor,
    inverse_of_prior,
    psd_matrix,
    square_matrix,
    symmetric_matrix,
)
from metricopt.pieces.affine import Affine, Constant
from metricopt.pieces.base import Piece
from metricopt.pieces.log_determinant import LogDeterminant
from metricopt.pieces.profiles import ABSOLUTE, SQUARE
from metricopt.pieces.row_norms import RowNorms
from metricopt.pieces.separable import Separable, SquaredDistance
from metricopt.pieces.spectral import InverseForm
from metricopt.terms.base import Term


class Linear(Term):
    """tr(G A), for a square matrix G."""

    def __init__(self, G: ArrayLike) -> None:
        G = square_matrix(G, "G")
        self.name, self.n_features, self._piece = "linear", len(G), Affine(G)
        self._G = G

    def piece(self, d: int) -> Piece | None:
        return self._piece

    def general_piece(self, d: int) -> Piece | None:
        return Affine(np.kron([[0, 0], [1, 0]], self._G))


class Trace(Term):
    """tr(A). It favours low rank, but does not remove features."""

    def __init__(self) -> None:
        self.name = "trace"

    def piece(self, d: int) -> Piece:
        return Affine(np.eye(d))

    def general_piece(self, d: int) -> Piece:
        return Affine(np.eye(2 * d, k=d))


class RowSparsity(Term):
    """The (2,1)-norm: the sum of the Euclidean norms of A's rows. It removes whole features."""

    def __init__(self) -> None:
        self.name = "row sparsity"

    def piece(self, d: int) -> Piece:
        return RowNorms(d)


class L1(Term):
    """The sum of |A[i, j]|, off the diagonal only if ``diagonal=False``."""

    def __init__(self, *, diagonal: bool = True) -> None:
        self.name, self._diagonal = "l1", bool(diagonal)

    def piece(self, d: int) -> Piece:
        i, j = np.triu_indices(d, 0 if self._diagonal else 1)
        if not len(i):
            return Constant(0.0)
        return Separable(ABSOLUTE, Entries(d, i, j), np.zeros(len(i)), np.where(i == j, 1.0, 2.0))

    def general_piece(self, d: int) -> Piece:
        weights = 1 - np.eye(d).ravel() * (not self._diagonal)
        return Separable(ABSOLUTE, Corner.of(d), np.zeros(d * d), weights)


class Frobenius(Term):
    """The squared Frobenius distance ||A - prior||^2. The default prior is zero."""

    def __init__(self, prior: ArrayLike | None = None) -> None:
        self._prior = None if prior is None else square_matrix(prior, "prior")
        self.name, self.n_features = "frobenius", None if self._prior is None else len(self._prior)

    def piece(self, d: int) -> Piece:
        prior = np.zeros((d, d)) if self._prior is None else self._prior
        return SquaredDistance(symmetric_matrix(prior, "prior"))

    def general_piece(self, d: int) -> Piece:
        offset = np.zeros(d * d) if self._prior is None else -self._prior.ravel()
        return Separable(SQUARE, Corner.of(d), offset, np.ones(d * d))


class InverseTrace(Term):
    """tr(G A^-1), for a positive semidefinite G. It keeps A positive definite."""

    def __init__(self, G: ArrayLike) -> None:
        root = factor(psd_matrix(G, "G"))
        if not root.any():
            raise InputError("G is zero, and so is this term. Leave it out.")
        self.name, self.n_features = "inverse trace", len(root)
        self._piece = InverseForm(root[root.any(axis=1)].T, Entries.every(len(root)))

    def piece(self, d: int) -> Piece:
        return self._piece


class NegLogDet(Term):
    """-log det A. It keeps A positive definite."""

    def __init__(self) -> None:
        self.name = "neg log det"

    def piece(self, d: int) -> Piece:
        return LogDeterminant(d)


class LogDet(Term):
    """The LogDet divergence tr(A P) - log det(A P) - d, where P is the inverse of the prior.

    It is zero at the prior, which is the identity by default.
    """

    def __init__(self, prior: ArrayLike | None = None) -> None:
        self._inverse = None if prior is None else inverse_of_prior(prior)
        self.name = "log det"
        self.n_features = None if self._inverse is None else len(self._inverse)

    def piece(self, d: int) -> Piece:
        return LogDeterminant(d, np.eye(d) if self._inverse is None else self._inverse)
