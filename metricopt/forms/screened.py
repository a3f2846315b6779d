"""A problem with very many hinges, seen through the few that are near their kink."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from metricopt._support.checks import Array
from metricopt._support.tables import Named
from metricopt.forms.composite import Composite
from metricopt.forms.program import Size
from metricopt.geometry.distances import Distances
from metricopt.geometry.frame import ROUNDING
from metricopt.pieces.hinges import AnyHinges, Hinges
from metricopt.terms.structures import Full

Point = Mapping[str, Any]  # ``A``, and ``basis_weights`` and ``variables`` where there are any.


@dataclass(frozen=True, eq=False)
class HingeSums:
    """A composed problem whose objective has these weighted sums of hinges.

    Attributes
    ----------
    pieces : Composite
        All of the problem that has pieces; ``all_pieces`` if that is everything.
    value : callable
        The whole objective at a point, without its constant.
    restricted : callable
        The model with other hinges in place of each sum.
    """

    sums: Sequence[tuple[float, AnyHinges]]
    pieces: Composite
    all_pieces: bool
    size: Size
    value: Callable[[Point], float]
    restricted: Callable[[Sequence[Hinges]], Any]


def screen(anchor: Array | None, width: float, kept: Array) -> Named[object]:
    """Which hinges to keep, and the point at which the others are linearised, if any."""
    return Named({"anchor": anchor, "width": width, "kept": kept})


def screened(hinges: AnyHinges, anchor: Array | None, width: float, kept: Array) -> Hinges:
    """The kept hinges, and one more for all the others. It is never above ``hinges``."""
    listed = hinges.take(kept)
    if anchor is None or len(kept) == len(hinges):
        return listed
    return Hinges.stack([listed, tangent_hinge(hinges, anchor, width, kept)])


def tangent_hinge(hinges: AnyHinges, anchor: Array, width: float, without: Array) -> Hinges:
    """One hinge below the sum of all but some, which has their smoothed slope at the anchor.

    The slope is summed in whitened coordinates, so that it sees nothing which they do not.
    """
    frame = Full().frame(hinges.rows, np.ones(len(anchor), dtype=bool), ROUNDING, False)
    white, B = (
        hinges.on_rows(hinges.rows @ frame.basis),
        frame.dual_basis.T @ anchor @ frame.dual_basis,
    )
    _, G, offset = white.sweep(B, width)
    if len(without):
        _, own, own_offset = white.take(without).sweep(B, width)
        G, offset = G - own, offset - own_offset
    values, vectors = np.linalg.eigh(G)
    row = Distances((frame.dual_basis @ vectors).T, sparse.csr_array(values[None]))
    return Hinges(row, np.array([offset]), np.ones(1))
