"""Which features earn their place in a diagonal metric."""

import numpy as np

from metricopt._support.checks import Array
from metricopt._support.parallel import Deadline
from metricopt.learning.block_loss import BlockLoss


def price(start: Array) -> float:
    """What a feature must earn: the best of d useless ones gains about log d by chance."""
    return float(np.log(max(np.count_nonzero(start), 2)))


def diagonal_factor(weights: Array) -> Array:
    return np.diag(np.sqrt(weights))[weights > 0]


def prune(
    loss: BlockLoss, L: Array, C: float, price: float, deadline: Deadline, safe: Array | None = None
) -> Array:
    """Which columns of L to keep: those whose removal raises n * log(loss) by ``price`` or more.

    The smallest are tried first, and the largest always stays, as do the ``safe`` ones.
    """
    sizes = (L * L).sum(axis=0)
    kept, value = sizes > 0, loss.log_value(L, C)
    for feature in np.argsort(sizes, kind="stable")[np.count_nonzero(~kept) : -1]:
        if deadline.passed:
            break
        if safe is not None and safe[feature]:
            continue
        kept[feature] = False
        without = loss.log_value(L * kept, C)
        if loss._n_rows * (without - value) < price:
            value = without
        else:
            kept[feature] = True
    return kept


def candidates(X: Array, residuals: Array, gradient: Array, excluded: Array, count: int) -> Array:
    """Features worth trying next: by the loss's gradient, and by the residuals' group means.

    The gradient sees interactions with the features in use. The means see a curved effect of one
    feature, to which the gradient is nearly blind at a weight of zero.
    """
    explained = np.zeros(X.shape[1])
    for group in np.array_split(np.argsort(X, axis=0, kind="stable"), min(4, len(X))):
        explained += (residuals[group] - residuals.mean()).sum(axis=0) ** 2 / len(group)
    free = np.flatnonzero(~excluded)
    best = (
        free[np.argsort(score[free], kind="stable")[:count]] for score in (gradient, -explained)
    )
    return np.union1d(*best)
