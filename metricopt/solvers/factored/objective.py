"""A composed problem as one smooth function of a point."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from metricopt._support.checks import Array
from metricopt._support.tables import Named
from metricopt.forms.composite import Composite
from metricopt.forms.screened import screen
from metricopt.pieces.base import Piece
from metricopt.solvers.factored import augmented, envelopes
from metricopt.solvers.factored.atoms import Atoms
from metricopt.solvers.factored.blocks import Block, Free, Point
from metricopt.solvers.factored.envelopes import Envelope
from metricopt.solvers.factored.readers import WHOLE, Term


def has_envelope(piece: Piece) -> bool:
    if not piece.has_conjugate:
        return False
    if hasattr(piece, "excess"):
        return all(has_envelope(part.piece) for part in piece.excess.parts)
    others = (hasattr(piece, each) for each in ("above", "prox"))
    return piece.smooth or _is_idle(piece) or any(others) or piece.network is not None


def _is_idle(piece: Piece) -> bool:
    """Whether it does not vary, or the cone enforces it."""
    return piece.is_constant or hasattr(piece, "zero_rows") and not piece.n_multipliers


class Smoothed:
    """The sum of the envelopes. All but `at` speak of the last point that was given to `at`."""

    def __init__(self, form: Composite, blocks: Sequence[Block]) -> None:
        self.form, self._blocks = form, blocks
        # Unlisted hinges need evidence that names them, and squared distances of one sign.
        unlisted = form.audit is None and not any(isinstance(each, Free) for each in blocks)
        self.envelopes = [
            self._envelope(part.piece, unlisted) if part.weight else None
            for part in form.total.parts
        ]
        both = zip(form.total.parts, self.envelopes, strict=True)
        self.active = [(part.weight, each) for part, each in both if each]

    def _envelope(self, piece: Any, unlisted: bool = False) -> Envelope | None:
        """The fastest of those that the piece can support."""
        blocks, scale, frame = self._blocks, self.form.units.scale, self.form.units.white_frame
        if _is_idle(piece):
            return None
        if hasattr(piece, "excess"):
            each = [
                (p.weight, self._envelope(p.piece) if p.weight else None)
                for p in piece.excess.parts
            ]
            return augmented.Limited(piece, each)
        if not piece.n_multipliers and (piece.affine or piece.log_weight and frame.is_square):
            return envelopes.Linear(piece, blocks, scale, frame)
        if hasattr(piece, "above"):
            return augmented.WorkingSet(piece, blocks) if unlisted else self._envelope(piece.listed)
        if piece.network is not None:
            return Atoms(piece, piece.network, blocks, scale)
        if hasattr(piece, "of_readings"):
            return envelopes.Mapped(piece, blocks)
        if hasattr(piece, "prox"):
            return (envelopes.Sloped if piece.smooth else augmented.Proximal)(piece)
        if hasattr(piece, "batches") and piece.lift is None and frame.pattern is not None:
            return envelopes.SinglePrecision(piece, frame)
        return Envelope(piece)

    @property
    def has_estimates(self) -> bool:
        return not all(each.piece.smooth for _, each in self.active)

    def at(self, point: Point) -> float:
        return sum(weight * each.at(point) for weight, each in self.active)

    def _terms(self) -> Iterator[Term]:
        whole = None
        for weight, each in self.active:
            for reader, shares in each.terms(weight):
                if reader is WHOLE:
                    whole = shares if whole is None else whole + shares
                else:
                    yield reader, shares
        if whole is not None:
            yield WHOLE, whole

    def gradients(self, point: Point) -> list[Array]:
        found = [reader.gradients(shares, point) for reader, shares in self._terms()]
        return [sum(each[1:], each[0]) for each in zip(*found, strict=True)]

    def slopes(self, point: Point) -> list[Array]:
        found = [reader.slopes(shares, point) for reader, shares in self._terms()]
        return [sum(each[1:], each[0]) for each in zip(*found, strict=True)]

    def magnitudes(self, point: Point) -> Array:
        """A row of the pieces' values, and one of what a certificate counts them as."""
        values = [(weight, each.piece, each.exact(point)) for weight, each in self.active]
        found = [(w * value, w * piece.magnitude(value)) for w, piece, value in values]
        return np.nan_to_num(found, posinf=0, neginf=0).reshape(-1, 2).T

    def shortfall(self, point: Point) -> float:
        return sum(abs(weight) * each.shortfall(point) for weight, each in self.active)

    @property
    def missed(self) -> float:
        return sum(w * each.missed for w, each in self.active if hasattr(each, "missed"))

    @property
    def rounding(self) -> float:
        return max([1e-15, *(each.rounding for _, each in self.active)])

    def sharpen(self) -> None:
        """Use double precision from now on."""
        for _, each in self.active:
            each.rounding = 0.0

    def leave_room(self, share: float) -> None:
        """Aim inside the inequalities from now on, at this share of the objective's size.

        A proof needs a point that meets them exactly, and too many rows cannot be projected on.
        """
        for _, each in self.active:
            each.room = share

    def accept(self) -> None:
        for _, each in self.active:
            each.accept()

    def update_multipliers(self, point: Point) -> None:
        for _, each in self.active:
            each.update_multipliers(point)

    def update_penalty(self, point: Point, softness: float, size: float) -> None:
        for weight, each in self.active:
            each.update_penalty(point, softness, size / abs(weight))

    def evidence(self, point: Point) -> Named[object]:
        found, screens = [], []
        for part, each in zip(self.form.total.parts, self.envelopes, strict=True):
            own = each.multipliers(point) if each else part.piece.neutral()
            if isinstance(each, augmented.WorkingSet):
                used = own >= min(own.max(), 1e-300)
                screens.append(screen(None, 0.0, each.kept[used]))
                own = own[used]
            elif each and hasattr(part.piece, "sweep"):
                screens.append(screen(None, 0.0, np.arange(len(own))))
            found.append(own)
        inner = self.form.evidence(np.concatenate([[], *found]))
        if any(isinstance(each, augmented.WorkingSet) for each in self.envelopes):
            return Named({"screens": tuple(screens), "inner": inner})
        return inner
