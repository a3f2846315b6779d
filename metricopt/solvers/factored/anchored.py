"""Kinks and constraints as smooth functions: augmented Lagrangians around anchored multipliers.

As the anchor is moved to the multipliers that the last point implies, the envelope's minimiser
becomes the piece's, so its softness need not vanish.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from metricopt._support.checks import Array
from metricopt.geometry.psd import project_psd
from metricopt.pieces.hinges import ImpliedHinges
from metricopt.pieces.oracle import Oracle
from metricopt.pieces.restrictions import Inequalities, Limit, SpectrumBounds
from metricopt.pieces.row_norms import RowNorms
from metricopt.pieces.separable import Separable
from metricopt.solvers.factored.blocks import Block, Factor, Point
from metricopt.solvers.factored.envelopes import Envelope, Mapped
from metricopt.solvers.factored.readers import WHOLE, Pairwise, Rows, Term, reader_of


class Kinks(Mapped):
    """The largest weights @ (u z - widths (u - anchor)^2 / 2) over admissible u."""

    widths: Array | float = 1.0

    def __init__(self, piece: Separable | RowNorms | Inequalities, blocks: Sequence[Block]) -> None:
        self.piece, self.reader = piece, reader_of(piece.map, blocks)
        self.anchor = self.u = np.zeros(len(piece.map))
        self.offset = getattr(piece, "offset", self.anchor)
        self.weights = getattr(piece, "weights", self.anchor + 1)

    def at(self, point: Point) -> float:
        self.z = self.reader.read(point) + self.offset
        self.u = u = self.piece.admissible(self.anchor + self.z / self.widths)
        return float(self.weights @ (u * self.z - self.widths / 2 * (u - self.anchor) ** 2))

    def exact(self, point: Point) -> float:
        return self.piece.at(self.z)[0]  # type: ignore[attr-defined]

    def shortfall(self, point: Point) -> float:
        return self.exact(point) - float(self.weights @ (self.u * self.z))

    def settle(self, point: Point) -> None:
        self.anchor = self.u

    def soften(self, point: Point, softness: float, size: float) -> None:
        margin = float(np.abs(self.offset).mean() or np.abs(self.z).mean() or 1.0)
        # No multiplier is worth more than the whole objective, so a light one has small ones.
        self.widths = softness * margin * np.clip(self.piece.resolution / size, 1, 1e12)


class WorkingSet(Kinks):
    """Of implied hinges. It lists those that are active or nearly so, afresh each round."""

    _z: Array

    def __init__(self, implied: ImpliedHinges, blocks: Sequence[Block]) -> None:
        self._implied, self._rows = implied, Rows(implied.rows, blocks, True)
        self.kept, self.u = np.empty(0, dtype=np.intp), np.empty(0)
        self._most, self._missed = 4 * len(implied.triplets.targets), 0.0

    def at(self, point: Point) -> float:
        if not len(self.kept):
            self.settle(point)
        return super().at(point)

    def _embedded(self, point: Point) -> Array:
        each = zip(self._rows.each, point.each, strict=True)
        return np.hstack([X @ x if isinstance(b, Factor) else X * x for X, (b, x) in each])

    def settle(self, point: Point) -> None:
        implied, held = self._implied, self.kept[self.u > 0]
        most = len(held) + self._most
        # Next round, no hinge is expected to move much farther than any did in this one.
        moved = np.abs(self.z - self._z).max() if len(self.kept) else np.inf
        reach = np.clip(moved, 0.02 * implied.margin, 0.5 * implied.margin)
        found, z, total = implied.above(self._embedded(point), -reach, most)
        self._most *= 2 if len(z) == most and z.min() > 0 else 1
        kept = np.sort(np.concatenate([held, found, implied.first]))
        kept = kept[np.diff(kept, prepend=-1) > 0]
        anchor = np.zeros(len(kept))
        anchor[np.searchsorted(kept, held)] = self.u[self.u > 0]
        self._missed = total - self.exact(point) if len(self.kept) else total
        self.piece = listed = implied.take(kept)
        self.reader = Pairwise(listed.map, point.blocks, self._rows)
        self.kept, self.offset, self.weights = kept, listed.offset, listed.weights
        self.anchor = anchor
        super().at(point)
        self._z = self.z

    @property
    def missed(self) -> float:
        """What the hinges outside the set cost, when it last looked."""
        return self._missed


class Bounds(Kinks):
    piece: Inequalities

    def exact(self, point: Point) -> float:
        return 0.0

    def soften(self, point: Point, softness: float, size: float) -> None:
        assert isinstance(self.reader, Pairwise)
        sides = abs(self.piece.map.mix) @ np.abs(self.reader.squares)
        sizes = np.abs(np.where(self.offset != 0, self.offset, sides))
        sizes = np.where(sizes > 0, sizes, sizes.max() or 1.0)
        worth = max(size, float(np.abs(self.anchor) @ sizes)) / np.sqrt(len(sizes))
        self.widths, self._sizes, self._size = softness * sizes**2 / worth, sizes, size

    def shortfall(self, point: Point) -> float:
        over = np.abs(self.z) if self.piece.equality else self.z.clip(0)
        return max(float(np.abs(self.u) @ np.abs(self.z)), self._size * (over / self._sizes).max())


class Limited(Envelope):
    """``parts`` are the weights and envelopes of the limit's excess."""

    piece: Limit
    anchor, _width = 0.0, 1.0

    def __init__(self, piece: Limit, parts: Sequence[tuple[float, Envelope | None]]) -> None:
        self.piece, self._parts = piece, parts
        self._active = [(weight, each) for weight, each in parts if each]

    def at(self, point: Point) -> float:
        z = sum(weight * each.at(point) for weight, each in self._active) - self.piece.room
        self.u = u = max(self.anchor + z / self._width, -np.inf if self.piece.equality else 0)
        step = u - self.anchor  # A wild trial step overflows a product to inf, but a power raises.
        return self.anchor * z + step * (z - self._width * step / 2) if np.isfinite(z) else np.inf

    def terms(self, weight: float) -> Iterator[Term]:
        for own, each in self._active:
            yield from each.terms(weight * own * self.u)

    def exact(self, point: Point) -> float:
        return 0.0

    def multipliers(self, point: Point) -> Array:
        both = zip(self.piece.excess.parts, self._parts, strict=True)
        inner = (e.multipliers(point) if e else part.piece.neutral() for part, (_, e) in both)
        return np.concatenate([[self.u], *inner])

    def shortfall(self, point: Point) -> float:
        z = sum(weight * each.exact(point) for weight, each in self._active) - self.piece.room
        inner = sum(abs(weight) * each.shortfall(point) for weight, each in self._active)
        over = abs(z) if self.piece.equality else max(z, 0)
        return max(abs(self.u) * (abs(z) + inner), self._size * over / self._span)

    def settle(self, point: Point) -> None:
        self.anchor = self.u
        for _, each in self._active:
            each.settle(point)

    def soften(self, point: Point, softness: float, size: float) -> None:
        self._span, self._size = self.piece.size(point.A, 0 * point.A) or 1.0, size
        self._width = 0.2 * softness * self._span**2 / max(size, abs(self.anchor) * self._span)
        for _, each in self._active:
            each.soften(point, softness, self._span)


class Spectrum(Envelope):
    """Of bounds on the eigenvalues of A / outer(units, units)."""

    piece: SpectrumBounds
    _widths: Array | float = 1.0

    def __init__(self, piece: SpectrumBounds, units: Array | float = 1.0) -> None:
        self.piece, self._units = piece, np.outer(units, units)
        self._signs, self._bounds = np.array(piece.sides).T[:, :, None, None]
        self.anchor = np.zeros((len(piece.sides), piece.d, piece.d))

    def at(self, point: Point) -> float:
        self._Z = self._signs * (self._bounds * np.eye(self.piece.d) - point.A / self._units)
        self._U = U = np.array([project_psd(M) for M in self.anchor + self._Z / self._widths])
        return float(np.sum(U * self._Z - self._widths / 2 * (U - self.anchor) ** 2))

    def terms(self, weight: float) -> Iterator[Term]:
        yield WHOLE, -weight * (self._signs * self._U).sum(axis=0) / self._units

    def exact(self, point: Point) -> float:
        return 0.0

    def multipliers(self, point: Point) -> Array:
        return self._U.ravel()

    def shortfall(self, point: Point) -> float:
        moves = np.linalg.norm(self._widths * (self._U - self.anchor) / self._sizes, axis=(1, 2))
        return max(abs(float(np.vdot(self._U, self._Z))), self._size * moves.max())

    def settle(self, point: Point) -> None:
        self.anchor = self._U

    def soften(self, point: Point, softness: float, size: float) -> None:
        self._sizes = np.where(self._bounds > 0, self._bounds, np.abs(self._Z).max() or 1.0)
        held = np.trace(self.anchor, axis1=1, axis2=2)[:, None, None] * self._sizes
        self._widths, self._size = softness * self._sizes**2 / np.maximum(size, held), size


class Proximal(Envelope):
    """Moreau's envelope, from a user's prox."""

    piece: Oracle
    _step = 1.0

    def __init__(self, piece: Oracle) -> None:
        super().__init__(piece)
        self.anchor = self._slope = np.zeros((piece.d, piece.d))

    def at(self, point: Point) -> float:
        V = self.piece.seen(point.A) + self._step * self.anchor
        self._P = self.piece.prox(V, self._step)
        self._slope = np.nan_to_num(V - self._P) / self._step
        self._G = self.piece.pulled_back(self._slope)
        squares = float(np.vdot(self._slope, self._slope) - np.vdot(self.anchor, self.anchor))
        return self.piece.at(self._P) + self._step * squares / 2

    def exact(self, point: Point) -> float:
        return self.piece.value(point.A)

    def multipliers(self, point: Point) -> Array:
        return np.ravel([self._P, self._slope])

    def shortfall(self, point: Point) -> float:
        M, at = self.piece.seen(point.A), self.piece.at
        return abs(at(self._P) + float(np.vdot(self._slope, M - self._P)) - at(M))

    def settle(self, point: Point) -> None:
        self.anchor = self._slope

    def soften(self, point: Point, softness: float, size: float) -> None:
        M = self.piece.seen(point.A)
        self._step = softness * (float(np.vdot(M, M)) or 1.0) / size / len(M) ** 0.5
