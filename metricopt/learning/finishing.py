"""The finishers: from one metric or kernel to one SVR on all rows."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from metricopt._support.checks import Array
from metricopt._support.parallel import one_blas_thread
from metricopt.errors import InputError
from metricopt.geometry.kernels import Kernel, KernelSum
from metricopt.geometry.landmarks import AnyKernel
from metricopt.geometry.psd import factor
from metricopt.learning import search
from metricopt.learning.algorithm import Setup
from metricopt.learning.block_loss import Block, BlockLoss
from metricopt.learning.cells import FEW_ROWS, cells, pool, root
from metricopt.learning.descent import Limits
from metricopt.learning.final_fit import LEFT_OUT_ROWS, FittedSVR, fit_svr, landmark_count
from metricopt.learning.kernel_fit import fit_kernel
from metricopt.learning.levels import MIXED_FEATURES
from metricopt.learning.orchestrator import Aggregate
from metricopt.learning.quasi_newton import quasi_newton
from metricopt.learning.scaling import Scaler
from metricopt.learning.solver_choice import fastest
from metricopt.learning.training import Training


def _matrix(aggregate: Aggregate) -> Array:
    if aggregate.matrix is None:
        raise InputError("The final SVR needs a metric. Give the Aggregate a matrix.")
    return aggregate.matrix


@dataclass(frozen=True, eq=False)
class SearchedSVR:
    """Chooses C by held-out error, unless the members have learned it."""

    scaler: Scaler
    kernel: Kernel = Kernel(("rbf",))
    epsilon: float = 0.0
    C: Any = "auto"
    n_landmarks: Any = "auto"
    learned_C: bool = False

    def best_C(self, kernel: Kernel | KernelSum, A: Array, data: Training) -> float:
        # A fitted sum of kernels may want a far larger C than the paper tries.
        usual = search.PAPER_GRID if isinstance(kernel, Kernel) else search.FINE_GRID
        grid = search.candidates(self.C, "C", usual)
        if len(grid) == 1:
            return grid[0]
        data, solver = data.sample(search.SEARCH_ROWS), fastest(data.solvers.svr)
        with one_blas_thread():
            K = kernel((data.X - self.scaler.offset) @ kernel.embedding(A).T)
            y = self.scaler.targets(data.y)
            return search.best_C(K, y, grid, data.splits, data.weights, solver)[0]

    def finish(self, aggregate: Aggregate, data: Training) -> FittedSVR:
        A, kernel, C = _matrix(aggregate), aggregate.kernel or self.kernel, aggregate.C
        if C is None or aggregate.kernel or not (self.learned_C or data.deadline.passed):
            C = self.best_C(kernel, A, data)
        return self.fit(A, kernel, C, data)

    def landmarks(self, data: Training) -> int | None:
        return landmark_count(self.n_landmarks, len(data.y), data.deadline.remaining)

    def fit(
        self,
        A: Array,
        kernel: AnyKernel,
        C: float,
        data: Training,
        leave_out: bool = False,
    ) -> FittedSVR:
        return fit_svr(
            data.X,
            data.y,
            A,
            kernel,
            C,
            self.epsilon * self.scaler.y_scale,
            solver=data.solvers.svr,
            n_landmarks=self.landmarks(data),
            sample_weight=data.weights,
            rng=data.rng(5),
            n_jobs=data.n_jobs,
            leave_out=LEFT_OUT_ROWS * leave_out,
        )


@dataclass(frozen=True, eq=False)
class ShapedSVR:
    """`MetricSVR`'s: fits the kernel's shapes and C, and keeps held-out residuals for intervals."""

    final: SearchedSVR
    setup: Setup
    shapes: Kernel

    def finish(self, aggregate: Aggregate, data: Training, leave_out: bool = True) -> FittedSVR:
        scaler, A, kernel = self.final.scaler, _matrix(aggregate), aggregate.kernel
        data = replace(data, solvers=replace(data.solvers, svr=fastest(data.solvers.svr)))
        if kernel is not None:
            return self._with_residuals(A, kernel, self.final.best_C(kernel, A, data), data)
        A, shapes, C = scaler.to_scaled(A), self.setup.kernel, aggregate.C or self.setup.C
        rows = scaler.scaled(pool(data))
        if A.any() and not data.deadline.passed:
            with one_blas_thread():
                A, shapes, C = self._shaped(A, C, rows)
        if not leave_out:
            return self.final.fit(scaler.to_raw(A), shapes, C, data)
        return self._with_residuals(scaler.to_raw(A), shapes, C, data)

    def _shaped(self, A: Array, C: float, data: Training) -> tuple[Array, Kernel, float]:
        """The metric, kernel and C, in scaled units."""
        L, learn_C = root(A), self.setup.learn_C
        blocks = [Block.of(cell) for cell in cells(data, L)]
        limits = Limits(25, 0.3 / sum(len(block.y) for block in blocks), data.deadline)
        if len(data.y) > FEW_ROWS and self.setup.descent == "lbfgs":
            # With more rows, fine detail along some directions becomes worth resolving.
            loss = BlockLoss([replace(block, X=block.X @ L.T) for block in blocks], self.shapes)
            ties = self.setup.layout.ties[np.diag(A) > 0]
            freedom = "full" if 1 < len(L) <= MIXED_FEATURES else "diagonal"
            run = quasi_newton(
                loss, np.ones(len(L)), C, limits, freedom, learn_C=learn_C, ties=ties
            )
            L, C = factor(run.A) @ L, run.C
            A = L.T @ L
        kernel, C = fit_kernel(blocks, L, self.shapes, C, limits, learn_C=learn_C)
        if learn_C and len(data.y) <= FEW_ROWS and not data.splits and not data.deadline.passed:
            # The robust criterion may interpolate an outlier, which ruins its neighbours.
            K, smoother = kernel(data.X @ L.T), (C * np.logspace(-4, 0, 6)).tolist()
            C = search.best_C(K, data.y, smoother, None, data.weights, data.solvers.svr)[0]
        return A, kernel, C

    def _with_residuals(
        self, A: Array, kernel: Kernel | KernelSum, C: float, data: Training
    ) -> FittedSVR:
        solver, rows = data.solvers.svr, pool(data) if data.splits else data
        svr = self.final.fit(A, kernel, C, data, leave_out=not rows.splits)
        if not rows.splits:
            return svr
        with one_blas_thread():
            K = kernel((rows.X - self.final.scaler.offset) @ kernel.embedding(A).T)
            found = search.held_out_residuals(K, rows.y, C, rows.splits, rows.weights, solver)[0]
        return replace(svr, residuals=found)
