"""The conditions of any problem whose answer is judged by its gap to a bound."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from metricopt._support.checks import Array
from metricopt.certificates.certificate import Certificate, ratio
from metricopt.forms.bound import Bound

_NUDGE, _REACH = 1e-7, 100.0
_SMALL_FAULT = 1e-3


@dataclass(frozen=True)
class Standing:
    """An answer's own numbers.

    The objective is ``value + constant``. Bounds and ``size``, which gaps are relative to, leave
    the constant out, so that it cannot change a verdict.
    """

    value: float
    constant: float
    size: float
    violation: float


def size_of(magnitudes: Array, floor: float, changes: Callable[[float], Iterable[float]]) -> float:
    """Of an objective. Where its terms cancel or vanish, a relative gap means nothing.

    The size is then ``floor``, but never so large that it excuses more than an error in the
    answer's last digits would. ``changes`` are the objective's, when the answer moves by a share.
    """
    magnitudes = magnitudes[np.isfinite(magnitudes)]
    size = float(max(abs(magnitudes.sum()), 1e-3 * np.abs(magnitudes).sum()))
    if floor <= size:
        return size
    nudged = np.abs(np.nan_to_num([*changes(_NUDGE)], posinf=0, neginf=0)).max()
    return max(size, min(floor, _REACH * float(nudged)))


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


def certify_gap(standing: Standing, bounds: Iterable[Bound], tol: float) -> Certificate:
    """By the first of the bounds that the answer meets or, if it meets none, by the best."""
    best, certificate = Bound(), _against(standing, Bound(), tol)
    for bound in bounds:
        if best.proven and not bound.value > best.value:
            continue  # A weaker bound must not excuse an answer that lies below a proven one.
        if (bound.doubt <= tol, bound.value) > (best.doubt <= tol, best.value):
            best, certificate = bound, _against(standing, bound, tol)
            if certificate.ok:
                break
    return certificate


def _against(standing: Standing, bound: Bound, tol: float) -> Certificate:
    """The gap is the multipliers' slack, plus how far the answer is from minimising with them."""
    gap, size = standing.value - bound.value, standing.size
    residuals = {
        "primal_feasibility": standing.violation,
        "dual_feasibility": bound.doubt,
        "stationarity": ratio(abs(gap - bound.slack.sum()), size),
        "complementarity": ratio(np.abs(bound.slack).sum(), size),
        "gap": ratio(abs(gap), size),
    }
    residuals = {key: np.inf if np.isnan(value) else value for key, value in residuals.items()}
    numbers = standing.value + standing.constant, bound.value + standing.constant
    return Certificate(residuals, tol, *numbers, bound.proven)
