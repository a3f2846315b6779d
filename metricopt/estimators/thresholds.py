"""Judging pairs of rows the same or different, by their learned distance."""

from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from metricopt._support import checks
from metricopt._support.checks import Array
from metricopt.errors import InputError
from metricopt.estimators import inputs
from metricopt.estimators.base import Embedding
from metricopt.learning.cuts import Aim
from metricopt.supervision import sampling
from metricopt.supervision.pairs import Pairs


class Thresholded(Embedding):
    """An embedding with a distance below which two rows are judged the same."""

    def _calibrate(
        self, X: Array, pairs: Pairs, aim: Aim | None = None, weights: Array | None = None
    ) -> None:
        ends = np.vstack([pairs.similar, pairs.dissimilar])
        rows, places = np.unique(ends.ravel(), return_inverse=True)
        E = self._embedded(X[rows])
        distances = np.linalg.norm(E[places[::2]] - E[places[1::2]], axis=1)
        same = np.arange(len(pairs)) < len(pairs.similar)
        self.threshold_ = (aim or Aim()).threshold(distances, same, weights)

    def calibrate_threshold(
        self,
        X: Any,
        pairs: Pairs,
        *,
        strategy: str | None = None,
        beta: float | None = None,
        min_precision: float | None = None,
        min_recall: float | None = None,
    ) -> Self:
        """Set ``threshold_`` from these pairs, which are best held out.

        Precision and accuracy depend on how rare matches are, so give the pairs in the proportion
        that you will meet. Set at most one of the four choices.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
        pairs : Pairs
        strategy : "balanced_accuracy" (the default), "accuracy" or "f_beta"
        beta : float, optional
            For "f_beta", which it implies: recall counts beta times as much. The default is 1.
        min_precision, min_recall : float, optional
            The most recall at this precision, or the most precision at this recall.

        Examples
        --------
        >>> import metricopt as mo
        >>> from sklearn.datasets import load_iris
        >>> X, y = load_iris(return_X_y=True)
        >>> model, held = mo.RCA().fit(X[::2], y[::2]), mo.Pairs.from_labels(y[1::2], None)
        >>> model = model.calibrate_threshold(X[1::2], held, min_recall=0.99)
        >>> bool(model.predict_pairs(X[1::2][held.similar]).mean() >= 0.99)
        True
        """
        aim = Aim.of("balanced_accuracy", strategy, beta, min_precision, min_recall)
        X = inputs.new_rows(self, X)
        sampling.require_rows(pairs, len(X), "pairs", Pairs)
        checks.count(len(pairs), "The number of pairs")
        self._calibrate(X, pairs, aim)
        return self

    def predict_pairs(self, pairs: Any, other: Any = None) -> Array:
        """True where a pair is judged the same. The arguments are `pair_distance`'s."""
        check_is_fitted(self)
        if not hasattr(self, "threshold_"):
            raise InputError("This model was saved without a threshold. Call calibrate_threshold.")
        return self.pair_distance(pairs, other) <= self.threshold_
