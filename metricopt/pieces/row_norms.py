"""The sum of the lengths of the matrix's rows."""

import cvxpy as cp
import numpy as np

from metricopt._support.checks import Array
from metricopt.geometry.frame import Frame
from metricopt.geometry.lift import Lift
from metricopt.geometry.linear_map import Entries, LinearMap, dense
from metricopt.pieces.base import Growth, Minorant, Piece, Stated
from metricopt.pieces.operand import Operand, unit_of


class RowNorms(Piece):
    """The largest <U, A> over the multipliers U: matrices with rows no longer than one."""

    never_negative = True

    def __init__(self, d: int, entries: LinearMap | None = None) -> None:
        self.d, self.n_multipliers, self.map = d, d * d, entries or Entries.every(d)

    def through(self, lift: Lift) -> "RowNorms":
        return RowNorms(self.d, lift.of_map(self.map))

    def rows(self, A: Array) -> Array:
        return self.map(A).reshape(self.d, self.d)

    def at(self, entries: Array) -> tuple[float, Array]:
        """The value and a subgradient at these entries, row by row."""
        M = entries.reshape(self.d, self.d)
        lengths = np.linalg.norm(M, axis=1, keepdims=True)
        U = np.where(lengths > 0, M / np.where(lengths > 0, lengths, 1), np.eye(self.d))
        return float(lengths.sum()), U.ravel()

    def value(self, A: Array) -> float:
        return float(np.linalg.norm(self.rows(A), axis=1).sum())

    def expression(self, A: Operand) -> cp.Expression:
        return cp.sum(cp.norm(cp.reshape(A.apply(self.map), (self.d,) * 2, order="C"), 2, axis=1))

    def state(self, A: Operand, level: float) -> Stated:
        d, squares = self.d, np.abs(self.rows(np.diag(A.scale**2)).diagonal())
        units = unit_of(np.sqrt(squares * squares.max()))
        rows = cp.reshape(A.times(A.features(self.map), 1 / units.repeat(d)), (d, d), order="F")
        lengths, weights = cp.Variable(d), units / level
        cones = cp.SOC(lengths, rows, axis=0)

        def multipliers(factor: float) -> Array:
            dual = cones.dual_variables[1].value
            if dual is None:
                return np.full(d * d, np.nan)
            return -(np.reshape(dual, (d, d)) / (factor * weights)).T.ravel()

        return Stated(weights @ lengths, [cones], multipliers)

    def tangent(self, A: Array) -> Array:
        return self.at(self.map(A))[1]

    def neutral(self) -> Array:
        return np.eye(self.d).ravel()

    def admissible(self, multipliers: Array) -> Array:
        U = multipliers.reshape(self.d, self.d)
        return (U / np.linalg.norm(U, axis=1, keepdims=True).clip(1)).ravel()

    def minorant(self, multipliers: Array, scale: Array) -> Minorant:
        return Minorant(self.map.outer_sum(multipliers, scale))

    def sensitivity(self, multipliers: Array, scale: Array, frame: Frame) -> Array:
        """A row of full length can only turn, as `admissible` takes back the rest of its move."""
        U = multipliers.reshape(self.d, self.d)
        features = dense(self.map.features(frame)).reshape(self.d, self.d, -1)
        full = U * (np.linalg.norm(U, axis=1, keepdims=True) > 1 - 1e-6)
        outward = np.einsum("ij,ijm->im", full, features)
        return (features - full[:, :, None] * outward[:, None]).reshape(self.d**2, -1)

    def growth(self, level: float, d: int) -> Growth:
        return Growth([self.map.outer_sum(self.neutral() / level, np.ones(d)).root()])
