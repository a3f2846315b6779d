"""From multipliers to a lower bound on a sum of pieces over a cone.

Minorants add up to f(A) >= <S, A> + c, which bounds f by c only if S lies in the dual cone. A
solver's multipliers miss that by a little, and a little times an optimum of unknown size is no
bound. So they are moved until S does lie in it. S is judged in the frame that whitens the numbers
which sum to it, so no choice of units changes the outcome.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from scipy import linalg

from metricopt._support.checks import Array
from metricopt.forms.bound import EXACT
from metricopt.forms.cone import Cone
from metricopt.forms.units import Units
from metricopt.geometry.frame import Frame
from metricopt.pieces.base import Minorant, Piece

_ROUNDS = 12
_LARGEST_SYSTEM = 3e7  # Multipliers times equations, beyond which only `mixed` is tried.


@dataclass(frozen=True, eq=False)
class Lagrangian:
    """The minorant that some admissible multipliers pick, over a cone.

    Directions shorter than ``shortest`` are taken to be ones on which nothing depends.
    """

    multipliers: Array
    minorant: Minorant
    cone: Cone
    shortest: float

    @cached_property
    def _eigenframe(self) -> tuple[Array, Frame]:
        frame = self.cone.whitened(self.minorant.slope.root(), self.shortest)
        return frame.eigenframe(self.minorant.slope.seen_from(frame))

    @property
    def spectrum(self) -> Array:
        """S's eigenvalues, which lie in [-1, 1] in `frame`."""
        return self._eigenframe[0]

    @property
    def frame(self) -> Frame:
        return self._eigenframe[1]

    @property
    def finite(self) -> bool:
        return bool(np.isfinite([self.minorant.constant, self.minorant.slope.sizes.sum()]).all())

    @property
    def defect(self) -> float:
        return max(0.0, -float(self.spectrum.min(initial=0)))

    @property
    def feasible(self) -> bool:
        if self.minorant.log_weight:
            return bool(self.spectrum.min(initial=1) > EXACT)
        return self.defect <= EXACT

    def least(self, near: Array, weights: Array | None) -> float:
        """The minimum over the cone, with defect and rounding charged at the matrix ``near``."""
        minorant = self.minorant
        constant = minorant.constant - 1e-15 * minorant.rounding
        if minorant.log_weight:
            return constant + self._least_with_log_det(weights) if self.feasible else -np.inf
        shortfall = 1e-15 - self.spectrum.min(initial=1)
        size = minorant.slope.sizes @ np.abs(minorant.slope.squares(near))
        return constant - (shortfall * size if shortfall > 0 else 0.0)

    def _least_with_log_det(self, weights: Array | None) -> float:
        """<S, A> - w log det A is at least w (d + log det(U / w)), for any definite U below S."""
        w, frame, d = self.minorant.log_weight, self.frame, self.cone.d
        spectrum = self.spectrum - 1e-15
        if not np.isfinite(frame.log_volume):
            return -np.inf
        if frame.pattern is None and frame.order < self.cone.whitened(np.eye(d)).order:
            return -np.inf  # A basis that costs nothing raises the determinant without limit.
        if frame.order == d:
            return float(w * (d + np.log(spectrum / w).sum() - frame.log_volume))
        # With more bases than features, the best U solves a problem of optimal design.
        bases, best = frame.basis / np.sqrt(spectrum), -np.inf
        shares = None if weights is None else frame.coordinates(np.empty(0), weights)
        shares = np.ones(frame.order) if shares is None or not shares.any() else shares * spectrum
        shares = shares / shares.sum() + 1e-9
        for _ in range(500):
            Q, R = np.linalg.qr(bases.T * np.sqrt(shares)[:, None])
            leverages = (Q**2).sum(axis=1)
            largest = (leverages / shares).max()
            best = max(best, -d * np.log(largest) - 2 * np.log(np.abs(np.diag(R))).sum())
            if largest * shares.sum() <= d * (1 + 1e-10):
                break
            shares = leverages / d + 1e-30
        return float(w * (d - d * np.log(w) + best))


class Repair:
    """Moves the multipliers of one piece until they give a bound."""

    def __init__(self, piece: Piece, units: Units, shortest: float) -> None:
        self._piece, self._shortest, self._units = piece, shortest, units
        self._cone, self._scale = units.cone, units.scale

    def at(self, multipliers: Array) -> Lagrangian:
        multipliers = self._piece.admissible(multipliers)
        minorant = self._piece.minorant(multipliers, self._scale)
        return Lagrangian(multipliers, minorant, self._cone, self._shortest)

    def feasible_near(self, given: Lagrangian) -> Iterator[Lagrangian]:
        """Feasible ones, the cheapest to find first."""
        if given.feasible:
            yield given
            return
        for mend in (
            self.mixed,
            self.absorbed,
            self.corrected,
            partial(self.corrected, naturally=True),
        ):
            found = mend(given)
            if found is not None and found.finite and found.feasible:
                yield found

    def mixed(self, given: Lagrangian) -> Lagrangian | None:
        """The nearest feasible point on the line to the neutral multipliers, if those have room."""
        anchor = self._piece.minorant(self._piece.neutral(), self._scale)
        room, S = anchor.slope.seen_from(given.frame), given.spectrum
        if room.ndim == 1:
            lowest = (S / room).min() if room.min() > 0 else -np.inf
        else:
            try:
                lowest = linalg.eigvalsh(np.diag(S), room, subset_by_index=(0, 0))[0]
            except linalg.LinAlgError:
                return None
        share = 1 / (1 - 1.01 * min(lowest, 0) + 1e-12)
        if not share or not np.isfinite(anchor.constant):
            return None
        both = [given.minorant.scaled(share), anchor.scaled(1 - share)]
        mixture = Minorant.sum(both, self._cone.d)
        return Lagrangian(given.multipliers, mixture, self._cone, self._shortest)

    def absorbed(self, given: Lagrangian) -> Lagrangian | None:
        """With what the slope lacks put on the squared entries, which can take any slope."""
        frame, lifts = given.frame, (1e-12 - 1.01 * given.spectrum).clip(0)
        if frame.pattern is None:
            return None
        lacking = np.where(frame.free, -given.minorant.slope.seen_from(frame), np.diag(lifts))
        G = frame.dual_basis @ lacking @ frame.dual_basis.T
        multipliers = self._piece.absorbing(given.multipliers, G)[0]
        return None if np.array_equal(multipliers, given.multipliers) else self.at(multipliers)

    def corrected(self, given: Lagrangian, naturally: bool = False) -> Lagrangian | None:
        """Gauss-Newton steps that lift the negative eigenvalues, by least relative changes.

        A direction that only a solver's noise sees may need multipliers that are zero now. Judged
        ``naturally``, against the problem's own sizes, its defect is small and those can move.
        """
        if not given.spectrum.size:
            return None
        low, high = self._piece.limits()
        natural = np.sqrt(self._units.level) * self._units.root
        current, margin = given, 1e-7
        for _ in range(_ROUNDS):
            u, slope = current.multipliers, current.minorant.slope
            spectrum, frame, size = current.spectrum, current.frame, np.abs(u)
            if naturally:
                frame = self._cone.whitened(np.vstack([slope.root(), natural]), self._shortest)
                if len(u) * frame.n_coordinates > _LARGEST_SYSTEM:
                    return None
                spectrum, frame = frame.eigenframe(slope.seen_from(frame))
                effects = np.linalg.norm(self._piece.sensitivity(u, self._scale, frame), axis=1)
                size = size + np.where(effects > 0, 1e-2 / effects, 0)
            defect = max(-spectrum.min(), EXACT)
            margin = max(min(0.3 * margin, 0.3 * defect), 0.1 * min(defect, 1e-7), 3 * EXACT)
            near = frame.free | (spectrum < max(min(3 * defect, 0.01), margin))
            face = frame.take(near)
            if not face.order or len(u) * face.n_coordinates > _LARGEST_SYSTEM:
                return None
            lifts = (np.maximum(margin, -0.1 * spectrum[near]) - spectrum[near]).clip(0)
            if face.pattern is not None:
                lifts = np.where(face.free, -slope.seen_from(face), np.diag(lifts))
            target = face.pack(lifts)
            effects = self._piece.sensitivity(u, self._scale, face) * size[:, None]
            if not effects.any():
                return None
            least, most = (np.nan_to_num((end - u) / size).clip(-2, 2) for end in (low, high))
            current = self.at(u + size * bounded_step(effects, target, least, most))
            if not current.finite or current.feasible:
                break
        return current


def bounded_step(effects: Array, target: Array, least: Array, most: Array) -> Array:
    """A short x within the bounds with x @ effects near the target. One that hits a bound stays."""
    step, free = np.zeros(len(effects)), effects.any(axis=1)
    for _ in range(8):
        F = effects[free]
        gram = F.T @ F
        gram.flat[:: len(gram) + 1] += 1e-13 * np.diag(gram).max(initial=0) + 1e-30
        step[free] = F @ np.linalg.solve(gram, target - step[~free] @ effects[~free])
        outside = (step < least) | (step > most)
        if not outside.any():
            break
        step, free = step.clip(least, most), free & ~outside
    return step
