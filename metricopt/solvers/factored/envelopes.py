"""Each piece as a smooth function of a point. These are the pieces that are smooth already."""

from collections.abc import Iterator, Sequence

import numpy as np

from metricopt._support.checks import Array
from metricopt.geometry.frame import Frame
from metricopt.pieces.affine import Affine
from metricopt.pieces.base import NONE, Piece
from metricopt.pieces.log_determinant import LogDeterminant
from metricopt.pieces.log_sums import LogSums
from metricopt.pieces.oracle import Oracle
from metricopt.pieces.root_gaps import RootGaps
from metricopt.pieces.separable import Separable
from metricopt.pieces.softmax import SoftmaxSum, sweep
from metricopt.solvers.factored.blocks import Block, Point
from metricopt.solvers.factored.readers import WHOLE, Coordinates, Inner, LogVolume, Term, reader_of


class Envelope:
    """Of any smooth piece. All but `at` speak of the last point that was given to `at`."""

    rounding = 0.0  # Of its value, beyond double precision's. Setting it to zero makes it so.

    def __init__(self, piece: Piece) -> None:
        self.piece = piece

    def at(self, point: Point) -> float:
        self._value, self._G = self.piece.value_and_gradient(point.A)
        return self._value

    def terms(self, weight: float) -> Iterator[Term]:
        """Its gradient, times the weight."""
        yield WHOLE, weight * self._G

    def exact(self, point: Point) -> float:
        """The piece's own value."""
        return self._value

    def multipliers(self, point: Point) -> Array:
        return self.piece.tangent(point.A)

    def shortfall(self, point: Point) -> float:
        """How far the multipliers' minorant lies from the piece."""
        return 0.0

    def accept(self) -> None:
        """The point is the new iterate."""

    def settle(self, point: Point) -> None:
        """Move the anchor to the multipliers."""

    def soften(self, point: Point, softness: float, size: float) -> None:
        """Choose its width, for such points and an objective of this size."""


class Linear(Envelope):
    def __init__(self, piece: Affine, blocks: Sequence[Block], scale: Array) -> None:
        self.piece, self._reader = piece, Inner(piece.outer_sum(scale), blocks)

    def at(self, point: Point) -> float:
        self._value = self._reader.read(point)
        return self._value

    def terms(self, weight: float) -> Iterator[Term]:
        yield self._reader, np.array(weight)

    def multipliers(self, point: Point) -> Array:
        return NONE


class Volume(Linear):
    """Of a log-determinant, in a square frame."""

    def __init__(
        self, piece: LogDeterminant, blocks: Sequence[Block], scale: Array, frame: Frame
    ) -> None:
        super().__init__(piece.trace, blocks, scale)
        self.piece, self._volume, self._shift = piece, LogVolume(), piece.shift - frame.log_volume

    def at(self, point: Point) -> float:
        self._value = super().at(point) - self._volume.read(point) + self._shift
        return self._value

    def terms(self, weight: float) -> Iterator[Term]:
        yield from super().terms(weight)
        yield self._volume, np.array(-weight)


class Mapped(Envelope):
    """Of a function of a linear map, whose slopes are the multipliers ``u``."""

    def __init__(self, piece: Separable | LogSums, blocks: Sequence[Block]) -> None:
        self.piece, self.reader = piece, reader_of(piece.map, blocks)
        self.offset, self._at = piece.offset, piece.at
        self.weights = piece.row_weights if isinstance(piece, LogSums) else piece.weights

    def at(self, point: Point) -> float:
        self._value, self.u = self._at(self.reader.read(point) + self.offset)
        return self._value

    def terms(self, weight: float) -> Iterator[Term]:
        yield self.reader.term(weight * self.weights * self.u)

    def multipliers(self, point: Point) -> Array:
        return self.u


class Roots(Envelope):
    piece: RootGaps

    def __init__(self, piece: RootGaps, blocks: Sequence[Block]) -> None:
        self.piece, self._sides = (
            piece,
            [reader_of(each, blocks) for each in (piece.near, piece.far)],
        )

    def at(self, point: Point) -> float:
        self._value, self._u = self.piece.at(*(side.read(point) for side in self._sides))
        return self._value

    def terms(self, weight: float) -> Iterator[Term]:
        up = weight * self.piece.weights * self._u
        yield self._sides[0].term(up)
        yield self._sides[1].term(up / (self._u - 1))

    def multipliers(self, point: Point) -> Array:
        return self._u


class Sloped(Envelope):
    """Of a user's gradient. Its changes are summed from the slopes, as its values are dear."""

    piece: Oracle
    _latest: tuple[Array, Array, float] | None = None

    def at(self, point: Point) -> float:
        M = self.piece.seen(point.A)
        G = self.piece.gradient(M)
        if not np.isfinite(G).all():
            self._G, self._value = np.zeros_like(point.A), np.inf
            return np.inf
        if self._latest is None:
            value = self.piece.at(M)
        else:
            before, slope, value = self._latest
            value += float(np.vdot(slope + G, M - before)) / 2
        self._trial, self._G, self._value = (M, G, value), self.piece.pulled_back(G), value
        return value

    def accept(self) -> None:
        self._latest = getattr(self, "_trial", None)

    def soften(self, point: Point, softness: float, size: float) -> None:
        self._latest = None  # So that the sum does not drift.

    def multipliers(self, point: Point) -> Array:
        return np.ravel(self._trial[:2])


class Rough(Envelope):
    """Of a softmax in single precision, which is twice as fast, until that is too rough."""

    piece: SoftmaxSum
    rounding = 1e-6
    _last: tuple[Point, float] | None = None

    def __init__(self, piece: SoftmaxSum, frame: Frame) -> None:
        self.piece, self._frame, self._pattern = piece, frame, np.asarray(frame.pattern)
        self._batches = [
            b.on_rows((b.rows @ frame.basis).astype(np.float32)) for b in piece.batches
        ]

    def at(self, point: Point) -> float:
        if self._last != (point, self.rounding):  # A sweep costs far more than all else.
            self._last = point, self.rounding
            if not self.rounding:
                return super().at(point)
            self._value, self._S = sweep(self._batches, point.coordinates(self._frame))
        return self._value

    def terms(self, weight: float) -> Iterator[Term]:
        if self.rounding:
            yield Coordinates(), weight * self._S * self._pattern
        else:
            yield from super().terms(weight)
