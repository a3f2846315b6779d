"""Each piece as a smooth function: its augmented Lagrangian, around an anchor for its multipliers.

As the anchor is moved to the multipliers that the last point implies, the envelope's minimiser
becomes the piece's, so its softness need not vanish.
"""

import numpy as np

from metricopt._support.checks import Array
from metricopt.geometry.linear_map import LinearMap
from metricopt.pieces.base import Piece
from metricopt.pieces.hinges import ImpliedHinges
from metricopt.pieces.oracle import Oracle
from metricopt.pieces.restrictions import Inequalities, Limit, ZeroRows
from metricopt.pieces.row_norms import RowNorms
from metricopt.pieces.separable import Separable


class Envelope:
    """Of a piece that is smooth already."""

    moves = False  # Whether it has an anchor.

    def __init__(self, piece: Piece) -> None:
        self.piece = piece

    def at(self, A: Array) -> tuple[float, Array]:
        """The value and the gradient."""
        return self.piece.value_and_gradient(A)

    def multipliers(self, A: Array) -> Array:
        """At the last point given to `at`, which is A."""
        return self.piece.tangent(A)

    def soften(self, A: Array, softness: float, size: float) -> None:
        """Choose its width, for matrices like A and an objective of this size."""

    def settle(self) -> None:
        """Move the anchor to the last multipliers."""

    def shortfall(self, A: Array) -> float:
        """How far the last multipliers' minorant lies from the piece at A."""
        return 0.0


class Sloped(Envelope):
    """Of a user's gradient. Its changes are summed from the slopes, as its values are dear."""

    piece: Oracle

    def __init__(self, piece: Oracle) -> None:
        super().__init__(piece)
        self._latest: tuple[Array, Array, float] | None = None

    def at(self, A: Array) -> tuple[float, Array]:
        M = self.piece.seen(A)
        G = self.piece.gradient(M)
        if not np.isfinite(G).all():
            return np.inf, np.zeros_like(A)
        if self._latest is None:
            value = self.piece.at(M)
        else:
            before, slope, value = self._latest
            value += float(np.vdot(slope + G, M - before)) / 2
        self._trial = M, G, value
        return value, self.piece.pulled_back(G)

    def accept(self) -> None:
        self._latest = self._trial

    def multipliers(self, A: Array) -> Array:
        return np.ravel(self._trial[:2])

    def soften(self, A: Array, softness: float, size: float) -> None:
        self._latest = None


class _Anchored(Envelope):
    """The largest of weights * (u z - widths (u - anchor)^2 / 2) over admissible u."""

    moves = True
    widths: Array | float

    def __init__(self, piece: Piece, map: LinearMap, offset: Array, weights: Array) -> None:
        super().__init__(piece)
        self.map, self.offset, self.weights = map, offset, weights
        self.anchor = self.u = np.zeros(len(map))

    def at(self, A: Array) -> tuple[float, Array]:
        self.z = self.map(A) + self.offset
        self.u = u = self.piece.admissible(self.anchor + self.z / self.widths)
        value = self.weights @ (u * self.z - self.widths * (u - self.anchor) ** 2 / 2)
        return float(value), self.map.adjoint(self.weights * u)

    def multipliers(self, A: Array) -> Array:
        return self.u

    def settle(self) -> None:
        self.anchor = self.u

    def soften(self, A: Array, softness: float, size: float) -> None:
        typical = float(np.abs(self.map(A)).mean())
        self.widths = softness * (float(np.abs(self.offset).mean()) or typical or 1.0)

    def shortfall(self, A: Array) -> float:
        return self.piece.value(A) - float(self.weights @ (self.u * self.z))


class _Bounded(_Anchored):
    piece: Inequalities

    def soften(self, A: Array, softness: float, size: float) -> None:
        sizes = self.piece.sizes(A)
        sizes = np.where(sizes > 0, sizes, sizes.max() or 1.0)
        worth = max(size, float(np.abs(self.anchor) @ sizes)) / np.sqrt(len(sizes))
        self.widths, self._sizes, self._size = softness * sizes**2 / worth, sizes, size

    def shortfall(self, A: Array) -> float:
        over = np.abs(self.z) if self.piece.equality else self.z.clip(0)
        return max(float(np.abs(self.u) @ np.abs(self.z)), self._size * (over / self._sizes).max())


class _Limited(Envelope):
    moves = True
    piece: Limit
    anchor = u = 0.0

    def at(self, A: Array) -> tuple[float, Array]:
        value, G = self.piece.excess.value_and_gradient(A)
        self.z = value - self.piece.room
        self.u = u = max(self.anchor + self.z / self._width, -np.inf if self.piece.equality else 0)
        if not np.isfinite(u):
            return np.inf, G
        return u * self.z - self._width * (u - self.anchor) ** 2 / 2, u * G

    def multipliers(self, A: Array) -> Array:
        return np.append(self.u, self.piece.excess.tangent(A))

    def settle(self) -> None:
        self.anchor = self.u

    def soften(self, A: Array, softness: float, size: float) -> None:
        self._span, self._size = self.piece.size(A, 0 * A) or 1.0, size
        self._width = softness * self._span**2 / max(size, abs(self.anchor) * self._span)

    def shortfall(self, A: Array) -> float:
        over = abs(self.z) if self.piece.equality else max(self.z, 0)
        return max(abs(self.u * self.z), self._size * over / self._span)


class _Proximal(Envelope):
    """Moreau's envelope, from a user's prox."""

    moves = True
    piece: Oracle

    def __init__(self, piece: Oracle) -> None:
        super().__init__(piece)
        self.anchor = self.G = np.zeros((piece.d, piece.d))

    def at(self, A: Array) -> tuple[float, Array]:
        V = self.piece.seen(A) + self._step * self.anchor
        self.P = self.piece.prox(V, self._step)
        if not np.isfinite(self.P).all():
            return np.inf, np.zeros_like(A)
        self.G = (V - self.P) / self._step
        squares = float(np.vdot(self.G, self.G) - np.vdot(self.anchor, self.anchor))
        return self.piece.at(self.P) + self._step * squares / 2, self.piece.pulled_back(self.G)

    def multipliers(self, A: Array) -> Array:
        return np.ravel([self.P, self.G])

    def settle(self) -> None:
        self.anchor = self.G

    def soften(self, A: Array, softness: float, size: float) -> None:
        M = self.piece.seen(A)
        self._step = softness * (float(np.vdot(M, M)) or 1.0) / size / len(M) ** 0.5

    def shortfall(self, A: Array) -> float:
        M = self.piece.seen(A)
        return abs(self.piece.at(M) - self.piece.at(self.P) - float(np.vdot(self.G, M - self.P)))


def has_envelope(piece: Piece) -> bool:
    if isinstance(piece, Limit):
        return piece.excess.smooth
    kinds = Oracle | Separable | ImpliedHinges | RowNorms | Inequalities | ZeroRows
    return piece.smooth or isinstance(piece, kinds)


def envelope_of(piece: Piece) -> Envelope | None:
    """None for a restriction that the cone enforces."""
    piece = piece.listed if isinstance(piece, ImpliedHinges) else piece
    if isinstance(piece, Oracle):
        return Sloped(piece) if piece.smooth else _Proximal(piece)
    if piece.smooth:
        return Envelope(piece)
    if isinstance(piece, Separable):
        return _Anchored(piece, piece.map, piece.offset, piece.weights)
    if isinstance(piece, RowNorms):
        return _Anchored(piece, piece.map, np.zeros(piece.d**2), np.ones(piece.d**2))
    if isinstance(piece, Inequalities):
        return _Bounded(piece, piece.map, piece.offset, np.ones(len(piece.offset)))
    return _Limited(piece) if isinstance(piece, Limit) else None
