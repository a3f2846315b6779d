"""A composed problem as one smooth function of a point."""

from collections.abc import Iterator, Sequence

import numpy as np

from metricopt._support.checks import Array
from metricopt._support.tables import Named
from metricopt.forms.composite import Composite
from metricopt.forms.screened import screen
from metricopt.geometry.lift import Lift
from metricopt.pieces.affine import Affine, Constant
from metricopt.pieces.base import Piece
from metricopt.pieces.hinges import AnyHinges, ImpliedHinges
from metricopt.pieces.log_determinant import LogDeterminant
from metricopt.pieces.log_sums import LogSums
from metricopt.pieces.oracle import Oracle
from metricopt.pieces.rescaled import InRawUnits
from metricopt.pieces.restrictions import Inequalities, Limit, SpectrumBounds, ZeroRows
from metricopt.pieces.root_gaps import RootGaps
from metricopt.pieces.row_norms import RowNorms
from metricopt.pieces.separable import Separable
from metricopt.pieces.softmax import SoftmaxSum
from metricopt.solvers.factored import anchored, envelopes
from metricopt.solvers.factored.blocks import Block, Free, Point
from metricopt.solvers.factored.envelopes import Envelope
from metricopt.solvers.factored.readers import WHOLE, Term

_KINKED = Oracle | Separable | ImpliedHinges | RowNorms | Inequalities | SpectrumBounds | ZeroRows


def has_envelope(piece: Piece) -> bool:
    if isinstance(piece, InRawUnits):
        return has_envelope(piece.inner) and not getattr(piece.inner, "excess", piece).log_weight
    if isinstance(piece, Limit):
        return all(has_envelope(part.piece) for part in piece.excess.parts)
    return piece.smooth or isinstance(piece, _KINKED)


class Smoothed:
    """The sum of the envelopes. All but `at` speak of the last point that was given to `at`."""

    def __init__(self, form: Composite, blocks: Sequence[Block]) -> None:
        self.form, self._blocks = form, blocks
        # Unlisted hinges need evidence that names them, and squared distances of one sign.
        unlisted = form.audit is None and not any(isinstance(each, Free) for each in blocks)
        self._all = [
            self._envelope(part.piece, unlisted) if part.weight else None
            for part in form.total.parts
        ]
        both = zip(form.total.parts, self._all, strict=True)
        self._active = [(part.weight, each) for part, each in both if each]

    def _envelope(self, piece: Piece, unlisted: bool = False) -> Envelope | None:
        """None for what does not vary, or is enforced by the cone."""
        blocks, units = self._blocks, self.form.units
        match piece:
            case Constant() | ZeroRows() | InRawUnits(inner=ZeroRows()):
                return None
            case Affine():
                return envelopes.Linear(piece, blocks, units.scale)
            case LogDeterminant() if units.white_frame.is_square:
                return envelopes.Volume(piece, blocks, units.scale, units.white_frame)
            case Oracle():
                return (envelopes.Sloped if piece.smooth else anchored.Proximal)(piece)
            case ImpliedHinges() if unlisted:
                return anchored.WorkingSet(piece, blocks)
            case ImpliedHinges():
                return anchored.Kinks(piece.listed, blocks)
            case Separable() | LogSums() if piece.smooth:
                return envelopes.Mapped(piece, blocks)
            case Separable() | RowNorms():
                return anchored.Kinks(piece, blocks)
            case SoftmaxSum(lift=None) if units.white_frame.pattern is not None:
                return envelopes.Rough(piece, units.white_frame)
            case RootGaps():
                return envelopes.Roots(piece, blocks)
            case Inequalities():
                return anchored.Bounds(piece, blocks)
            case SpectrumBounds():
                return anchored.Spectrum(piece)
            case InRawUnits(inner=SpectrumBounds() as inner):
                return anchored.Spectrum(inner, piece.units)
            case InRawUnits():
                return self._envelope(piece.inner.through(Lift([(1.0, np.diag(1 / piece.units))])))  # type: ignore[arg-type]
            case Limit():
                parts = piece.excess.parts
                each = [(p.weight, self._envelope(p.piece) if p.weight else None) for p in parts]
                return anchored.Limited(piece, each)
        return Envelope(piece)

    @property
    def is_anchored(self) -> bool:
        return not all(each.piece.smooth for _, each in self._active)

    def at(self, point: Point) -> float:
        return sum(weight * each.at(point) for weight, each in self._active)

    def _terms(self) -> Iterator[Term]:
        whole = None
        for weight, each in self._active:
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
        found = [weight * each.piece.magnitude(each.exact(point)) for weight, each in self._active]
        return np.nan_to_num(found, posinf=0, neginf=0)

    def shortfall(self, point: Point) -> float:
        return sum(abs(weight) * each.shortfall(point) for weight, each in self._active)

    @property
    def missed(self) -> float:
        return sum(w * each.missed for w, each in self._active if hasattr(each, "missed"))

    @property
    def rounding(self) -> float:
        return max([1e-15, *(each.rounding for _, each in self._active)])

    def sharpen(self) -> None:
        """Use double precision from now on."""
        for _, each in self._active:
            each.rounding = 0.0

    def accept(self) -> None:
        for _, each in self._active:
            each.accept()

    def settle(self, point: Point) -> None:
        for _, each in self._active:
            each.settle(point)

    def soften(self, point: Point, softness: float, size: float) -> None:
        for weight, each in self._active:
            each.soften(point, softness, size / abs(weight))

    def evidence(self, point: Point) -> Named[object]:
        found, screens = [], []
        for part, each in zip(self.form.total.parts, self._all, strict=True):
            own = each.multipliers(point) if each else part.piece.neutral()
            if isinstance(each, anchored.WorkingSet):
                used = own >= min(own.max(), 1e-300)
                screens.append(screen(None, 0.0, each.kept[used]))
                own = own[used]
            elif each and isinstance(part.piece, AnyHinges):
                screens.append(screen(None, 0.0, np.arange(len(own))))
            found.append(own)
        inner = self.form.evidence(np.concatenate([[], *found]))
        if any(isinstance(each, anchored.WorkingSet) for each in self._all):
            return Named({"screens": tuple(screens), "inner": inner})
        return inner
