"""What the softmax losses share: they are bounded from below by one tangent plane."""

from abc import abstractmethod

import numpy as np

from metricopt._support.checks import Array
from metricopt.geometry.frame import Frame
from metricopt.pieces.base import Minorant, Piece, Stated
from metricopt.pieces.operand import Operand


class TangentialLoss(Piece):
    """A smooth loss of a d x d matrix, over so many cells that each cannot have a multiplier.

    Its multipliers are a share from 0 to 1, and the matrix at which the tangent is taken.
    """

    smooth = never_negative = True

    def __init__(self, d: int, n_cells: int) -> None:
        self.d, self.n_cells, self.n_multipliers = d, n_cells, 1 + d**2

    @abstractmethod
    def seen(self, A: Array) -> Array:
        """The matrix that the loss reads from A."""

    @abstractmethod
    def plane(self, entries: Array, scale: Array) -> Minorant:
        """The tangent plane at the matrix with these entries."""

    @property
    def n_rows(self) -> int:
        return self.n_cells

    def tangent(self, A: Array) -> Array:
        return np.append(1.0, self.seen(A))

    def with_tangents(self, multipliers: Array, A: Array) -> Array:
        return self.tangent(A)

    def limits(self) -> tuple[Array, Array]:
        free = np.full(self.d**2, np.inf)
        return np.append(0.0, -free), np.append(1.0, free)

    def minorant(self, multipliers: Array, scale: Array) -> Minorant:
        if not multipliers[0]:
            return Minorant.sum([], len(scale))
        return self.plane(multipliers[1:], scale).scaled(multipliers[0])

    def sensitivity(self, multipliers: Array, scale: Array, frame: Frame) -> Array:
        return np.zeros((self.n_multipliers, frame.n_coordinates))

    def state(self, A: Operand, level: float) -> Stated:
        def multipliers(factor: float) -> Array:
            if A.B.value is None:
                return np.full(self.n_multipliers, np.nan)
            return self.tangent(A.frame.matrix(A.B.value))

        return Stated(self.expression(A) / level, [], multipliers)
