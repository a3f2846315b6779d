"""A lower bound on a problem made of known terms, from a multiplier for each hinge."""

from collections.abc import Sequence

import numpy as np

from metricopt._support.checks import Array
from metricopt.certificates.certificate import Bound, ratio
from metricopt.geometry.linear_map import LinearMap
from metricopt.terms.formula import Formula, log_det
from metricopt.terms.hinges import Hinges
from metricopt.terms.structures import Frame


def lagrangian_bound(
    formula: Formula,
    constraints: Sequence[Hinges],
    frame: Frame,
    B: Array,
    multipliers: Sequence[Array],
) -> Bound:
    """Put an affine function below every term, and minimise their sum <Z, A> + c over the cone.

    A smooth term gives its tangent at B. A hinge gives any multiple of its argument between zero
    and its weight, and a constraint any multiple above zero. The minimum is c if Z is in the dual
    cone; with -w log det A it is c + w (d + log det(Z / w)).
    """
    rows = [*(hinges.listed for hinges in formula.hinges), *constraints]
    if [len(each) for each in rows] != [len(each) for each in multipliers]:
        return Bound()
    A, constant = frame.matrix(B), formula.constant
    pieces = [(LinearMap.inner_product(formula.linear), np.ones(1))]
    for part in formula.smooth:
        value, slopes = part.slopes(A)
        pieces.append((part.map, slopes))
        constant += value - slopes @ part.map(A)
    for position, (each, slopes) in enumerate(zip(rows, multipliers, strict=True)):
        slopes = np.clip(slopes, 0, each.weights if position < len(formula.hinges) else None)
        pieces.append((each.map, slopes))
        constant += slopes @ each.offset
    Z = formula.linear + sum(linear_map.adjoint(slopes) for linear_map, slopes in pieces[1:])
    if not np.isfinite(Z).all():
        return Bound()
    spectrum, w = frame.spectrum(Z), formula.log_weight
    if w:
        if spectrum.min() <= 0:
            return Bound()
        volume = log_det(frame.basis @ frame.basis.T)
        least = w * (len(A) + np.log(spectrum / w).sum() - volume)
        slack = np.vdot(Z, A) - w * log_det(A) - least
        return Bound(constant + least, abs(slack), {"dual_feasibility": 0.0})
    envelope = np.sum([linear_map.envelope(slopes) for linear_map, slopes in pieces], axis=0)
    deficit = max(0.0, -spectrum.min())
    residuals = {"dual_feasibility": ratio(deficit, frame.spectrum(envelope).max())}
    trace = B.sum() if B.ndim == 1 else np.trace(B)
    return Bound(constant - deficit * trace, abs(float(np.vdot(Z, A))), residuals)
