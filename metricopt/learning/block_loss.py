"""A closed-form criterion as a loss on the metric, over one or more blocks of rows."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from metricopt._support.checks import Array
from metricopt.geometry.kernels import Kernel, scatter
from metricopt.learning.closed_form import evidence, split_error
from metricopt.learning.copies import originals
from metricopt.learning.resampling import Split
from metricopt.learning.validation_loss import Slope

HELD_OUT = 0.55  # The share of leave-one-out error in the criterion; the rest is evidence.


@dataclass(frozen=True, eq=False)
class Block:
    """Centred rows, and the criterion that scores a kernel matrix on them."""

    X: Array
    y: Array
    criterion: Callable[..., tuple[float, Any]]

    @classmethod
    def of(
        cls, X: Array, y: Array, splits: list[Split] | None, held_out: float = HELD_OUT
    ) -> "Block":
        """The user's splits, where there are any, decide what counts as held out."""
        if splits:
            criterion = partial(split_error, splits=splits)
        else:
            rows = originals(X, y)[0]
            X, y, criterion = X[rows], y[rows], partial(evidence, held_out=held_out)
        return cls(X - X.mean(axis=0), y - y.mean(), criterion)


class BlockLoss:
    """The geometric mean of the blocks' errors."""

    def __init__(self, blocks: list[Block], kernel: Kernel) -> None:
        self._blocks, self._kernel = blocks, kernel
        self._n_rows = sum(len(block.y) for block in blocks)

    def log_value(self, L: Array, C: float) -> float:
        """Without the gradient, at a third of the cost."""
        return sum(
            len(b.y) / self._n_rows * b.criterion(self._kernel(b.X @ L.T), b.y, C, False)[0]
            for b in self._blocks
        )

    def _slope(self, L: Array, C: float) -> Slope:
        value, gradient, by_C = 0.0, np.zeros((L.shape[1],) * 2), 0.0
        for block in self._blocks:
            K, P = self._kernel.evaluate(block.X @ L.T, None, slopes=True)
            part, W = block.criterion(K, block.y, C)
            share, ones = len(block.y) / self._n_rows, np.ones(len(block.y))
            value, by_C = value + share * part, by_C - share * np.trace(W) / C
            W *= P
            gradient -= share * scatter(block.X, block.X, W, ones, ones)
        error = float(np.exp(value))
        return Slope(error, error * gradient, error * by_C)
