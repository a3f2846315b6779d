"""A contrastive loss, held near the plain distance."""

from typing import Any, cast

import numpy as np
from sklearn.preprocessing import StandardScaler

from metricopt._support import checks
from metricopt._support.checks import Array
from metricopt._support.limits import row_blocks
from metricopt.models.metric_problem import MetricProblem
from metricopt.pieces.base import Piece
from metricopt.supervision import sampling
from metricopt.supervision.batching import Batching
from metricopt.supervision.pairs import Pairs
from metricopt.terms.penalties import Frobenius
from metricopt.terms.softmax import Softmax
from metricopt.terms.structures import Full

SHARPNESS = 4.0  # Under the prior, two rows' mean squared distance is twice this.


def contrastive(
    X: Any,
    y: Any,
    *,
    alpha: float = 1e-5,
    batch_size: int = 2048,
    unlabeled: Any = None,
    random_state: Any = None,
) -> MetricProblem:
    """Minimise `Softmax` + (alpha / 2) |v A - 4 I|^2, where v is the rows' total variance.

    ``y`` is a label for each row, or `Pairs`. Rows of a class are similar within random bundles of
    at most 32. Each similar pair, in both orders, is set against the rows of other classes or
    groups in its random batch of about ``batch_size``; a dissimilar pair's rows share a batch. A
    row that is in no pair takes no part.

    References
    ----------
    Sohn, "Improved Deep Metric Learning with Multi-class N-pair Loss Objective".

    Examples
    --------
    >>> import metricopt as mo
    >>> from sklearn.datasets import load_iris
    >>> problem = mo.recipes.contrastive(*load_iris(return_X_y=True), alpha=0.01, random_state=0)
    >>> problem.solve().certificate.ok
    True
    """
    X = checks.array(X, "X", (None, None), copy=False)
    Full().require_size(X.shape[1])
    if isinstance(y, Pairs):
        sampling.require_rows(y, len(X), "y", Pairs)
    else:
        checks.array(y := sampling.label_codes(y, unlabeled), "y", (len(X),))
    stated = Contrastive(X, y, checks.count(batch_size, "batch_size", least=8), random_state)
    return stated.problem(checks.number(alpha, "alpha"))


class Contrastive:
    """The recipe's terms, to share among its penalties. ``prior`` multiplies the identity."""

    def __init__(
        self, X: Array, supervision: Array | Pairs, batch_size: int, random_state: Any
    ) -> None:
        dealt = Batching.of(supervision, batch_size, checks.generator(random_state))
        X, self._d = X[dealt.rows], X.shape[1]
        self._loss = Softmax(X, dealt.pairs, groups=dealt.groups, batches=dealt.batches)
        self.prior = SHARPNESS / (_total_variance(X) or 1.0)
        self._penalty = Frobenius(self.prior * np.eye(self._d))

    def problem(self, alpha: float) -> MetricProblem:
        weight = alpha / 2 * (SHARPNESS / self.prior) ** 2
        return MetricProblem(self._d, self._loss + weight * self._penalty)

    def balanced_alpha(self) -> float:
        """That at which the loss's first slope would move the matrix by the prior's own size."""
        piece = cast(Piece, self._loss.piece(self._d))
        slope = np.linalg.norm(piece.value_and_gradient(self.prior * np.eye(self._d))[1])
        return float(slope * self.prior / SHARPNESS**2 / np.sqrt(self._d)) or 1.0


def _total_variance(X: Array) -> float:
    moments = StandardScaler()
    for block in row_blocks(*X.shape):
        moments.partial_fit(np.subtract(X[block], X[0], dtype=float))
    return float(moments.var_.sum())
