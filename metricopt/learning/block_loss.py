"""A criterion as a loss on the metric, over one or more blocks of rows."""

from dataclasses import dataclass, replace

import numpy as np

from metricopt._support.checks import Array
from metricopt.geometry.kernels import Kernel, scatter, spreads
from metricopt.learning.cells import root
from metricopt.learning.criteria import Evidence, SplitError
from metricopt.learning.solver_choice import fastest
from metricopt.learning.training import Training
from metricopt.learning.validation_loss import Slope

_SQUARES = 10.0  # So soft an |r| is nearly a square.
HELD_OUT = 0.55  # The share of leave-one-out error in the criterion; the rest is evidence.


@dataclass(frozen=True, eq=False)
class Block:
    """Centred rows, and the criterion that scores a kernel matrix on them."""

    X: Array
    y: Array
    criterion: Evidence | SplitError

    @classmethod
    def of(cls, data: Training, held_out: float = HELD_OUT) -> "Block":
        """The user's splits, where there are any, decide what counts as held out."""
        criterion: Evidence | SplitError
        solver = fastest(data.solvers.svr)
        if data.splits:
            criterion = SplitError(solver, data.splits, data.weights)
        else:
            criterion = Evidence(solver, held_out, data.weights)
            if len(np.unique(data.y if data.y.ndim == 1 else data.y[:, 0])) <= 2:
                # The mean |residual| of marks is least at the likelier class, not at its chance.
                criterion = replace(criterion, softness=_SQUARES)
        return cls(data.X - data.X.mean(axis=0), data.y - data.y.mean(axis=0), criterion)


def mapped(X: Array, L: Array) -> Array:
    """X L', where a vector L stands for a diagonal matrix."""
    return X @ L.T if L.ndim == 2 else X[:, L != 0] * L[L != 0]


def thin_factor(A: Array) -> Array:
    """For `mapped`."""
    diagonal = np.diag(A)
    return np.sqrt(diagonal) if np.count_nonzero(A) == np.count_nonzero(diagonal) else root(A)


class BlockLoss:
    """The geometric mean of the blocks' errors. For a vector L, the gradient is the diagonal."""

    def __init__(self, blocks: list[Block], kernel: Kernel) -> None:
        self._blocks, self._kernel = blocks, kernel
        self.n_rows = sum(len(block.y) for block in blocks)

    def log_value(self, L: Array, C: float) -> float:
        """Without the gradient, at a third of the cost."""
        return sum(
            len(b.y) / self.n_rows * b.criterion(self._kernel(mapped(b.X, L)), b.y, C, False).value
            for b in self._blocks
        )

    def slope(self, L: Array, C: float) -> Slope:
        value, gradient, by_C = 0.0, np.zeros(L.shape[-1:] * L.ndim), 0.0
        solutions = []
        for block in self._blocks:
            K, P = self._kernel.evaluate(mapped(X := block.X, L), None, slopes=True)
            part, W, by_log_C, solution = block.criterion(K, block.y, C)
            solutions.append(solution)
            share, ones = len(block.y) / self.n_rows, np.ones(len(block.y))
            value, by_C = value + share * part, by_C + share * by_log_C
            W *= P
            gradient -= share * (scatter(X, X, W, ones, ones) if L.ndim == 2 else spreads(X, W))
        error, worst = float(np.exp(value)), max(solutions, key=lambda each: each.certificate.worst)
        return Slope(error, error * gradient, error * by_C, worst.certificate, worst.solver)
