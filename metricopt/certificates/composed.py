"""Where a matrix stands in a composed problem."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from metricopt._support.checks import Array
from metricopt.certificates.certificate import ratio
from metricopt.certificates.gap import NUDGE, Scale, Standing, charged, is_noise, reach_of
from metricopt.forms.composite import Composite
from metricopt.forms.written import Written
from metricopt.geometry.psd import symmetric_part


@dataclass(frozen=True, eq=False)
class Measured:
    """``values`` has an entry for each of the objective's parts, and then for each written term."""

    given: Array
    A: Array  # Its symmetric part.
    basis_weights: Array | None
    variables: Mapping[str, Array]
    values: Array
    standing: Standing
    breach: float  # Of the constraints alone, without the cone.


def measure(
    composite: Composite,
    written: Written,
    floor: float,
    least_size: float,
    A: Array,
    basis_weights: Array | None,
    variables: Mapping[str, Array],
) -> Measured:
    """Everything is evaluated at the matrix that was given, not at the nearest feasible one.

    ``floor`` is what the objective's terms imply for a `Scale`, if anything. ``least_size`` holds
    whatever the answer is.
    """
    objective, units = composite.objective, composite.units
    nearest, basis_weights, distance = composite.cone.nearest(
        A, basis_weights, composite.finest_scale
    )
    given, A, parts = A, symmetric_part(A), objective.parts
    own = [part.piece.value(A) if part.weight else 0.0 for part in parts]
    weights = np.array([part.weight for part in parts])
    values = weights * own + weights * [part.piece.constant for part in parts]
    magnitudes = weights * [
        part.piece.magnitude(each) for part, each in zip(parts, own, strict=True)
    ]
    value, constant = float(weights @ own), objective.constant
    if written.terms:
        whole, varying = (written.values(t, A, variables) for t in (written.terms, written.varying))
        values = np.append(values, whole)
        magnitudes = np.append(magnitudes, written.magnitudes(A, variables, units.scale))
        value, constant = value + varying.sum(), constant + np.nansum(whole - varying)

    def change_at(B: Array) -> float:
        return objective.value(B) + written.values(written.varying, B, variables).sum() - value

    def scaling(share: float) -> float:
        return change_at((1 + share) * A)

    def added(step: Array) -> float:
        return objective.value(A + step) - float(weights @ own)

    def terms_at(B: Array) -> Array:
        found = weights * [part.piece.value(B) if part.weight else 0.0 for part in parts]
        return np.append(found, written.values(written.varying, B, variables) if written else [])

    def broken(B: Array, size: float) -> float:
        violations = [0.0, *(each.violation(B, probe) for each in composite.restrictions)]
        if written:
            violations.append(written.violation(B, variables, probe, size))
        return float(np.max(violations))

    def vanishes_at(B: Array) -> bool:
        at = terms_at(B)
        nearby = (1 + NUDGE) * B, (1 - NUDGE) * B, B + NUDGE * np.diag(np.diag(B))
        return is_noise(magnitudes + at - terms_at(A), (terms_at(C) - at for C in nearby))

    def noise() -> float:
        if np.abs(magnitudes).sum() >= floor:
            return 0.0
        live = np.abs(np.diag(A)) > NUDGE * np.diag(probe)
        tidy = A * np.outer(live, live)
        if vanishes_at(A) or not live.all() and vanishes_at(tidy) and broken(tidy, floor) <= NUDGE:
            return min(floor, reach_of((scaling(NUDGE), scaling(-NUDGE), added(NUDGE * probe))))
        return 0.0

    extent = min(1.0, float((np.abs(A) / np.outer(units.scale, units.scale)).max()))
    probe, floor = np.diag(extent * units.scale**2), floor or 1e-6 * units.level * extent
    scale = Scale.of(magnitudes, noise, least_size)
    size = scale.size
    breach = broken(A, size)
    violations = [charged(breach, size, scaling), distance]
    if distance > 1e-12:  # However small it looks, a fault that buys objective is not small.
        violations.append(ratio(abs(change_at(nearest)), size))
    standing = Standing(value, float(constant), scale, float(np.max(violations)))
    return Measured(given, A, basis_weights, variables, values, standing, breach)
