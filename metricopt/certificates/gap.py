"""The conditions of any problem whose answer is judged by its gap to a bound."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from metricopt._support.checks import Array
from metricopt.certificates.certificate import Certificate, is_final, ratio
from metricopt.forms.bound import Bound

NUDGE = 1e-7  # A share of an answer that its last digits hold.
_REACH, _ROUNDING = 100.0, 1e-5  # Of a floor: over a nudge, and the share that is only rounding.
_SMALL_FAULT = 1e-3
# Multipliers that are fitted to an answer cannot say what a violation above this has bought it.
UNPRICED = 1e-10
_FINEST = 1e-8


@dataclass(frozen=True)
class Scale:
    """What a gap is relative to: the objective's ``height``, from a zero that no constant moves.

    At an optimum of zero that means nothing, and ``floor`` stands in. ``least`` always holds.
    """

    height: float
    floor: float = 0.0
    least: float = 0.0

    @classmethod
    def of(cls, magnitudes: Array, noise: Callable[[], float], least: float = 0.0) -> "Scale":
        """``noise`` is the floor if every term vanishes, and zero if not."""
        magnitudes = magnitudes[np.isfinite(magnitudes)]
        height, parts = float(magnitudes.sum()), float(np.abs(magnitudes).sum())
        cancelled = _REACH * NUDGE * parts * (abs(height) <= NUDGE * parts)
        return cls(height, max(cancelled, noise()), least)

    @property
    def size(self) -> float:
        return max(abs(self.height), self.floor, self.least)

    @property
    def strict(self) -> float:
        """With only as much of the floor as rounding needs."""
        return max(abs(self.height), _ROUNDING * self.floor, self.least)

    def size_beside(self, gap: float, slack: Array) -> float:
        """Without the floor, if a bound this far below shows that the optimum is not zero."""
        rounding = 1e-4 * _ROUNDING * self.floor
        bought = -1.1 * slack.clip(max=0).sum()  # By breaking constraints.
        if self.height - gap <= rounding and self.height + bought >= -rounding:
            return self.size
        return self.strict


@dataclass(frozen=True)
class Standing:
    """An answer's own numbers.

    The objective is ``value + constant``. Bounds and ``scale`` leave the constant out, so that it
    cannot change a verdict.
    """

    value: float
    constant: float
    scale: Scale
    violation: float

    @property
    def size(self) -> float:
        return self.scale.size


def is_noise(values: Array, nudged: Iterable[Array]) -> bool:
    """Whether every term's value is within what a nudge of the answer changes it by.

    Each must be: the noise in a heavy term would hide the whole of a light one.
    """
    changes = np.abs(np.nan_to_num([*nudged], posinf=0, neginf=0)).max(axis=0)
    return bool((np.abs(values) <= changes).all())


def reach_of(changes: Iterable[float]) -> float:
    """The largest floor that excuses no more than these changes from a nudge do."""
    return _REACH * float(np.abs(np.nan_to_num([*changes], posinf=0, neginf=0)).max())


def charged(violation: float, size: float, change: Callable[[float], float]) -> float:
    """A violation, or the share of the objective that a move of its size might buy.

    Multipliers charge the first-order part. The rest is the objective's bend, which decides when
    the answer has slipped through a constraint to where the objective is flat. ``change`` is the
    objective's, when the answer is scaled by one plus a share.
    """
    if not 1e-12 < violation < _SMALL_FAULT:
        return violation
    bend = np.nan_to_num(change(violation) + change(-violation), posinf=0, neginf=0)
    return max(violation, min(ratio(abs(bend), size), 1.0))


def pricing_tol(violation: float, tol: float) -> float:
    """For a solve that is to price a violation: as fine as it is, where solvers can be."""
    return min(tol, max(violation, _FINEST))


def is_finer(solved: Certificate, violation: float) -> bool:
    """If not, that solve has slipped through the constraints too, and prices nothing."""
    return solved.residuals["primal_feasibility"] <= max(violation / 2, _FINEST)


def certify_gap(standing: Standing, bounds: Iterable[Bound], tol: float) -> Certificate:
    """By the first of the bounds that the answer meets or, if it meets none, by the best."""
    best, certificate = Bound(), _against(standing, Bound(), tol)
    for bound in bounds:
        if best.proven and not bound.value >= best.value:
            continue  # A weaker bound must not excuse an answer that lies below a proven one.
        if (bound.doubt <= tol, bound.value) >= (best.doubt <= tol, best.value):
            best, certificate = bound, _against(standing, bound, tol)
            if is_final(certificate):
                break
    return certificate


def _against(standing: Standing, bound: Bound, tol: float) -> Certificate:
    """The gap is the multipliers' slack, plus how far the answer is from minimising with them."""
    gap = standing.value - bound.value
    size = standing.scale.size_beside(gap, bound.slack)
    residuals = {
        "primal_feasibility": standing.violation,
        "dual_feasibility": bound.doubt,
        "stationarity": ratio(abs(gap - bound.slack.sum()), size),
        "complementarity": ratio(np.abs(bound.slack).sum(), size),
        "gap": ratio(abs(gap), size),
    }
    residuals = {key: np.inf if np.isnan(value) else value for key, value in residuals.items()}
    numbers = standing.value + standing.constant, bound.value + standing.constant
    near_zero = bool(tol * standing.scale.strict < abs(gap) <= tol * size)
    return Certificate(residuals, tol, *numbers, bound.proven, near_zero=near_zero)
