"""The warning for columns whose units drown the others."""

import warnings

import numpy as np
from sklearn.metrics import roc_auc_score

from metricopt._support.checks import Array
from metricopt.supervision.pairs import Pairs

_UNEQUAL = 10.0  # The ratio of two columns' spreads.
_MOST_PAIRS = 2000


def warn_if_units_hurt(estimator: object, X: Array, pairs: Pairs) -> None:
    """If spreads differ widely, and standardising alone would tell the pairs apart better."""
    sides = [each[:: 1 + len(each) // _MOST_PAIRS] for each in (pairs.similar, pairs.dissimilar)]
    if not all(map(len, sides)):
        return
    ends = np.asarray(X[np.vstack(sides)], dtype=float)
    varies = np.ptp(ends, axis=(0, 1)) > 0
    spread = ends.std(axis=(0, 1))[varies]
    if not varies.any() or (ratio := spread.max() / spread.min()) < _UNEQUAL:
        return
    squares = (ends[:, 0] - ends[:, 1])[:, varies] ** 2
    far = np.arange(len(ends)) >= len(sides[0])
    raw, scaled = (roc_auc_score(far, squares @ each) for each in (spread**0, spread**-2))
    # An area under the curve has about this standard error, at most.
    if scaled - raw > max(0.02, np.sqrt(scaled * (1 - scaled) / min(map(len, sides)))):
        warnings.warn(
            f"One column of X spreads {ratio:,.0f} times as widely as another, and "
            f"{type(estimator).__name__}'s answer depends on their units. The plain distance orders "
            f"{raw:.0%} of the pairs rightly, and {scaled:.0%} once they are standardised. Set "
            "scale=True.",
            stacklevel=4,
        )
