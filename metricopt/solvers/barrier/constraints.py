"""Each kind of constraint as a summand of the barrier function."""

from collections.abc import Callable

import numpy as np

from metricopt._support.checks import Array
from metricopt.geometry.frame import Frame
from metricopt.geometry.linear_map import Entries, dense
from metricopt.geometry.psd import symmetric_part
from metricopt.pieces.restrictions import SpectrumBounds
from metricopt.solvers.barrier.cones import inside, relative_spectrum
from metricopt.solvers.barrier.summands import Kinks, Rise, Summand


class Elastic(Kinks):
    """F x + offset <= 0, as hinges of large weight, so that any start is feasible."""

    def __init__(self, F: Array, offset: Array, x: Array, size: float) -> None:
        spans = np.abs(F) @ x.clip(0) + np.abs(offset)
        super().__init__(F, offset, 1e3 * size / np.where(spans > 0, spans, 1))

    def value(self, x: Array) -> float:
        return float(self.alpha @ np.maximum(self.F @ x + self.offset, 0))

    def restart(self, x: Array, mu: float) -> None:
        self.alpha = np.minimum(self.w / 2, mu / sum(self._split(self.F @ x + self.offset, mu)))
        self._predict(self.alpha)

    def _predict(self, slopes: Array) -> None:
        self.multipliers = slopes

    def saturated(self) -> bool:
        return bool((self.alpha > 0.9 * self.w).any())

    def stiffen(self) -> None:
        self.w = 100 * self.w


class Equality(Summand):
    """F x + offset = 0, by an augmented Lagrangian stiffer than active inequalities would be."""

    def __init__(self, F: Array, offset: Array, size: Callable[[], float]) -> None:
        self._F, self._offset, self._size = F, offset, size
        self._dual = self.multipliers = np.zeros(len(offset))

    def value(self, x: Array) -> float:
        return float(np.abs(self._dual) @ np.abs(self._F @ x + self._offset))

    def derivatives(self, x: Array, mu: float) -> tuple[Array, Array]:
        spans = np.where(self._offset != 0, np.abs(self._offset), np.abs(self._F) @ np.abs(x))
        natural = self._size() / len(spans) / np.where(spans > 0, spans, 1)
        self._stiffness = 300 * np.maximum(np.abs(self._dual), natural) ** 2 / mu
        self._slope = self._dual + self._stiffness * (self._F @ x + self._offset)
        return self._slope @ self._F, np.sqrt(self._stiffness)[:, None] * self._F

    def along(self, x: Array, step: Array, mu: float) -> Rise:
        dz = self._F @ step
        self.multipliers = self._slope + self._stiffness * dz
        return lambda t: float(t * dz @ (self._slope + t * dz * self._stiffness / 2))

    def accept(self, share: float) -> None:
        self._dual = self._dual + share * (self.multipliers - self._dual)


class Spectrum(Summand):
    """Each side of a `SpectrumBounds` is one more PSD cone, which the start must lie inside."""

    def __init__(self, piece: SpectrumBounds, frame: Frame, weight: Callable[[], float]) -> None:
        d, self._weight = piece.d, weight
        features = dense(Entries.every(d).features(frame))
        self._F = np.ascontiguousarray(features.T).reshape(-1, d, d)
        self._sides = [(sign, bound * np.eye(d)) for sign, bound in piece.sides if bound]
        self._used = [bool(bound) for _, bound in piece.sides]
        self.order, self.multipliers = d * len(self._sides), piece.neutral()

    def value(self, x: Array) -> float:
        return 0.0

    def _rooms(self, x: Array) -> list[Array]:
        A = np.tensordot(x, self._F, 1)
        return [sign * (A - bound) for sign, bound in self._sides]

    def restart(self, x: Array, mu: float) -> None:
        self._duals = [self._weight() * mu * np.linalg.inv(room) for room in self._rooms(x)]

    def derivatives(self, x: Array, mu: float) -> tuple[Array, Array]:
        gradient, roots, self._inverses = np.zeros(len(x)), [np.empty((0, len(x)))], []
        for (sign, _), room, Y in zip(self._sides, self._rooms(x), self._duals, strict=True):
            left = np.linalg.inv(np.linalg.cholesky(room))
            self._inverses.append(inverse := left.T @ left)
            gradient -= sign * self._weight() * mu * np.tensordot(self._F, inverse, 2)
            roots.append((left @ self._F @ np.linalg.cholesky(Y)).reshape(len(x), -1).T)
        return gradient, np.vstack(roots)

    def along(self, x: Array, step: Array, mu: float) -> Rise:
        weight, change = self._weight() * mu, np.tensordot(step, self._F, 1)
        spectra, predicted = [np.zeros(1)], []
        for k, ((sign, _), room) in enumerate(zip(self._sides, self._rooms(x), strict=True)):
            Y, inverse = self._duals[k], self._inverses[k]
            spectra.append(relative_spectrum(room, sign * change))
            predicted.append(symmetric_part(weight * inverse - sign * inverse @ change @ Y))
            self._duals[k] = Y + inside(relative_spectrum(Y, predicted[k] - Y)) * (predicted[k] - Y)
        self._spectrum, each = np.concatenate(spectra), iter(predicted)
        self.multipliers = np.ravel([next(each) if used else 0 * change for used in self._used])
        return lambda t: -weight * float(np.log1p(t * self._spectrum).sum())

    def longest(self) -> float:
        return inside(self._spectrum)


def start_within(piece: SpectrumBounds, frame: Frame, B: Array) -> Array | None:
    """Coordinates near B that meet the bounds strictly, or None if no simple ones do."""
    bounds = dict(piece.sides)
    lower, upper = bounds.get(1.0, 0.0), bounds.get(-1.0, np.inf)
    if not lower:
        return B * min(1.0, 0.5 * upper / np.linalg.eigvalsh(frame.matrix(B))[-1])
    gap = min(upper - lower, lower) / 2
    if not frame.is_square or not gap > 1e-6 * lower:
        return None
    diagonal = np.diag(frame.matrix(B)).clip(lower + gap, max(upper / 2, lower + gap))
    if frame.pattern is None:
        diagonal_basis = np.count_nonzero(frame.basis) == frame.order
        return (
            diagonal @ (frame.basis != 0) / (frame.basis**2).sum(axis=0) if diagonal_basis else None
        )
    return (frame.dual_basis.T * diagonal) @ frame.dual_basis * frame.pattern
