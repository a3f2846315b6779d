"""The evidence behind a composed problem's bound: arrays only, checked again on every use."""

from dataclasses import dataclass
from typing import Any

from metricopt._support.checks import Array
from metricopt.terms.hinges import Screen


@dataclass(frozen=True, eq=False)
class Witness:
    multipliers: tuple[Any, ...]  # One for each of the user's constraints.


@dataclass(frozen=True, eq=False)
class ConicWitness(Witness):
    """A primal-dual point of the problem as compiled for this solver, in these units."""

    solver: str
    x: Array
    y: Array
    scale: Array
    level: float
    A: Array  # The matrix that x holds.


@dataclass(frozen=True, eq=False)
class LagrangeWitness(Witness):
    """A point at which to take tangents, and a multiplier for each hinge."""

    point: dict[str, Any]
    slopes: tuple[Array, ...]


@dataclass(frozen=True, eq=False)
class ScreenedWitness(Witness):
    """How to restrict each hinge sum, and a witness for the restricted problem."""

    screens: tuple[Screen, ...]
    inner: Witness
