"""Judging pairs of rows the same or different, by their learned distance."""

from typing import Any, Self

import numpy as np
from sklearn.metrics import roc_curve
from sklearn.utils.validation import check_is_fitted

from metricopt._support import checks
from metricopt._support.checks import Array
from metricopt.errors import InputError
from metricopt.estimators import inputs
from metricopt.estimators.base import Embedding
from metricopt.supervision import sampling
from metricopt.supervision.pairs import Pairs


def best_threshold(distances: Array, same: Array) -> float:
    """The cut of highest balanced accuracy, halfway between two distances."""
    if same.all() or not same.any():
        return float(distances.max() * (1 + 1e-9) if same.all() else distances.min() / 2)
    false, true, cuts = roc_curve(same, -distances, drop_intermediate=False)
    best = 1 + int(np.argmax((true - false)[1:]))
    return float(-cuts[best : best + 2].mean())


class Thresholded(Embedding):
    """An embedding with a distance below which two rows are judged the same."""

    def _calibrate(self, X: Array, pairs: Pairs) -> None:
        ends = np.vstack([pairs.similar, pairs.dissimilar])
        rows, places = np.unique(ends.ravel(), return_inverse=True)
        E = self._embedded(X[rows])
        distances = np.linalg.norm(E[places[::2]] - E[places[1::2]], axis=1)
        self.threshold_ = best_threshold(distances, np.arange(len(pairs)) < len(pairs.similar))

    def calibrate_threshold(self, X: Any, pairs: Pairs) -> Self:
        """Set ``threshold_`` for the best balanced accuracy on these, best held-out, pairs."""
        X = inputs.new_rows(self, X)
        sampling.require_rows(pairs, len(X), "pairs", Pairs)
        checks.count(len(pairs), "The number of pairs")
        self._calibrate(X, pairs)
        return self

    def predict_pairs(self, pairs: Any, other: Any = None) -> Array:
        """True where a pair is judged the same. The arguments are `pair_distance`'s."""
        check_is_fitted(self)
        if not hasattr(self, "threshold_"):
            raise InputError("This model was saved without a threshold. Call calibrate_threshold.")
        return self.pair_distance(pairs, other) <= self.threshold_
