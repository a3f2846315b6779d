"""The conditions of any problem whose answer is judged by its gap to a bound."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from metricopt._support.checks import Array
from metricopt.certificates.certificate import Certificate, ratio
from metricopt.forms.bound import Bound

# A floor on the size is at most REACH times what scaling the answer by 1 + NUDGE would change.
NUDGE, REACH = 1e-7, 100.0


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


def size_of(magnitudes: Array, floor: float) -> float:
    """Of an objective. Where its terms cancel or vanish, a relative gap means nothing."""
    magnitudes = magnitudes[np.isfinite(magnitudes)]
    return float(max(abs(magnitudes.sum()), 1e-3 * np.abs(magnitudes).sum(), floor))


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
