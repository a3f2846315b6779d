"""The SVR that an estimator ends with: exact, or on landmarks when there are many rows."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from metricopt._support import checks
from metricopt._support.checks import Array
from metricopt._support.limits import require_exact_kernel
from metricopt._support.parallel import one_blas_thread
from metricopt.geometry.kernels import Kernel, KernelSum
from metricopt.geometry.landmarks import Expansion, centroids
from metricopt.geometry.psd import factor
from metricopt.learning.ridge import Ridge
from metricopt.learning.solver_choice import fastest, solve_with, svr_solver
from metricopt.learning.training import at_most
from metricopt.models.l2svr_dual import L2SVRDual, SVRSolution
from metricopt.models.landmark_svr import LandmarkSVR
from metricopt.solvers.policy import is_auto

EXACT_ROWS = 8000
LEFT_OUT_ROWS = 1500
_FLOPS = 2e10  # A cautious speed, for planning within a time limit.


def landmark_count(n_landmarks: Any, n_rows: int, seconds: float | None = None) -> int | None:
    """How many landmarks to use, or None for the exact kernel. "auto" plans for ``seconds``."""
    if is_auto(n_landmarks):
        # A pass costs n m^2, so past 35,000 rows m falls again.
        count = int(max(min(n_rows // 8, (7e11 / n_rows) ** 0.5), 2500))
        if seconds is not None and n_rows > 2000:
            if n_rows <= EXACT_ROWS and n_rows**3 <= seconds * _FLOPS:
                return None
            return int(np.clip((seconds * _FLOPS / (2 * n_rows)) ** 0.5, 200, min(count, n_rows)))
        return None if n_rows <= EXACT_ROWS else count
    if n_landmarks is None:
        require_exact_kernel(n_rows, 'Set n_landmarks="auto".')
        return None
    count = min(checks.count(n_landmarks, 'n_landmarks, unless "auto" or None,'), n_rows)
    require_exact_kernel(count, "Lower n_landmarks.", copies=6)
    return count


@dataclass(frozen=True, eq=False)
class FittedSVR:
    """Predicts kernel(x, rows) @ beta + intercept under the metric A, all in raw units."""

    A: Array
    kernel: Kernel | KernelSum
    C: float
    rows: Array
    beta: Array
    solution: SVRSolution
    n_landmarks: int | None
    residuals: Array | None = None  # Of some rows, each left out in turn.

    @cached_property
    def _expansion(self) -> Expansion:
        return Expansion(self.kernel, self.kernel.embedding(self.A), self.rows)

    def predict(self, X: Array) -> Array:
        return self._expansion.times(X, self.beta) + self.solution.intercept


def fit_svr(
    X: Array,
    y: Array,
    A: Array,
    kernel: Kernel | KernelSum,
    C: float,
    epsilon: float,
    *,
    solver: Any,
    n_landmarks: int | None = None,
    rng: np.random.Generator | None = None,
    sample_weight: Array | None = None,
    n_jobs: int | None = None,
    leave_out: bool = False,
) -> FittedSVR:
    rng, residuals = checks.generator(rng), None
    if n_landmarks is None:
        rows = np.asarray(X, dtype=float)
        with one_blas_thread(len(rows) < 1500):
            K = kernel(Expansion(kernel, kernel.embedding(A), rows).embedded)
            model = L2SVRDual(K, y, C, epsilon, sample_weight=sample_weight, check_kernel=False)
            solution = solve_with(model, svr_solver(solver, len(y)))
            if leave_out:
                ridge = Ridge(model, solution)
                del model  # Its factor is as large as K.
                if epsilon:
                    del ridge
                    ridge = Ridge.trial(K, y, C, fastest(solver))
                residuals = ridge.leave_one_out(at_most(np.arange(len(y)), LEFT_OUT_ROWS, rng))
    else:
        chosen = at_most(np.arange(len(y)), n_landmarks, rng)
        rows = np.asarray(X[chosen], dtype=float)
        if len(rows) < len(y):
            pool = np.union1d(chosen, at_most(np.arange(len(y)), 10 * len(rows), rng))
            rows = centroids(np.asarray(X[pool], dtype=float), rows, factor(A))
        options: Any = {"metric": A, "kernel": kernel, "sample_weight": sample_weight}
        landmark = LandmarkSVR(X, y, rows, C, epsilon, n_jobs=n_jobs, **options)
        solution = solve_with(landmark, fastest(solver))
        if leave_out:
            # A landmark keeps its own basis function when left out, so other rows are fairer.
            others = np.delete(np.arange(len(y)), chosen if 2 * len(chosen) <= len(y) else [])
            left_out = at_most(others, LEFT_OUT_ROWS, rng)
            residuals = landmark.form.leave_one_out(solution.beta, solution.intercept, left_out)
    used = np.abs(solution.beta) > 1e-14 * np.abs(solution.beta).max()
    return FittedSVR(
        A, kernel, C, rows[used], solution.beta[used], solution, n_landmarks, residuals
    )
