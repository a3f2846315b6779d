"""What a form makes of a set of multipliers."""

from dataclasses import dataclass, field

import numpy as np

from metricopt._support.checks import Array

EXACT = 1e-13  # A defect of this share of the numbers that sum to it is their rounding error.
_CAUTION, _CAUTION_IN_ROWS = 1e4, 1e9


@dataclass(frozen=True, eq=False)
class Bound:
    """A lower bound on the optimum if ``proven``, and otherwise an estimate of one.

    Attributes
    ----------
    doubt : float
        The relative change in the problem's data under which the estimate would be a bound.
    slack : array
        Each multiplier times the room that its constraint has at the answer.
    """

    value: float = -np.inf
    proven: bool = False
    doubt: float = np.inf
    slack: Array = field(default_factory=lambda: np.full(1, np.inf))


def doubt_of(defect: float, whitened: bool = True) -> float:
    """A defect costs in proportion to the optimum, which may be far larger than the answer.

    Unless it was judged after whitening, nearly collinear columns may hide any amount behind it,
    and it must be down to rounding.
    """
    return 0.0 if defect <= EXACT else (_CAUTION if whitened else _CAUTION_IN_ROWS) * defect
