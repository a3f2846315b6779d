"""The L2-SVR on Nystrom features."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import cvxpy as cp
import numpy as np
from joblib import effective_n_jobs

from metricopt._support import checks
from metricopt._support.checks import Array
from metricopt._support.limits import require_memory, row_blocks
from metricopt._support.parallel import blas_threads, on_cluster, run_jobs
from metricopt.certificates.certificate import Certificate
from metricopt.certificates.svr import best_intercept, certify_primal, excess, target_scale
from metricopt.errors import InputError
from metricopt.geometry.kernels import Kernel
from metricopt.geometry.landmarks import Nystrom, block_gradient
from metricopt.geometry.metric import Metric
from metricopt.models.l2svr_dual import SVRSolution, row_weights
from metricopt.models.model import Model, given
from metricopt.solvers.compiled import Outcome
from metricopt.solvers.protocol import Candidate
from metricopt.solvers.streamed_newton import Hessian

_BLOCK_ROWS = 50_000  # At most this many rows travel to a worker at once.


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class LandmarkSolution(SVRSolution):
    """``beta`` has an entry for each landmark."""


class LandmarkSVR(Model[LandmarkSolution]):
    """minimise  beta'K_mm beta / 2 + (C / 2) sum([|y - K_nm beta - b| - epsilon]+^2).

    K_mm is the kernel among the landmarks, and K_nm between the rows and the landmarks. "NEWTON"
    streams over blocks of rows, and never holds K_nm. With every row a landmark, this is the
    primal of `L2SVRDual`. ``certify`` takes ``beta`` and, optionally, ``intercept``.

    Parameters
    ----------
    X : array of shape (n, d)
        Not copied, so it may be memory-mapped or float32. Leave it unchanged.
    y : array of shape (n,)
    landmarks : array of shape (m, d)
    C, epsilon, sample_weight : as in `L2SVRDual`
    metric : array or Metric, default the identity
    kernel : "rbf", "matern", "matern52", "laplace", a mapping of them to weights, or a Kernel
    n_jobs : int, optional
        Threads for blocks of rows; by default as many as BLAS has. A Dask backend takes over.
    """

    X: Array
    y: Array
    landmarks: Array
    C: float
    epsilon: float
    metric: Metric
    kernel: Kernel
    sample_weight: Array | None
    n_jobs: int | None
    default_solver = "NEWTON"

    def __init__(
        self,
        X: Any,
        y: Any,
        landmarks: Any,
        C: float = 1.0,
        epsilon: float = 0.1,
        *,
        metric: Any = None,
        kernel: Any = "rbf",
        sample_weight: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        y = checks.array(y, "y", (None,))
        landmarks = checks.array(landmarks, "landmarks", (None, None))
        m, d = landmarks.shape
        require_memory(48.0 * m**2, f"A model on {m:,} landmarks", "Lower n_landmarks.")
        if not isinstance(X, np.ndarray) or X.shape != (len(y), d):
            X = checks.array(X, "X", (len(y), d))
        for rows in row_blocks(len(y), d):
            checks.array(X[rows], f"X[{rows.start}:]", (None, d))
        metric = Metric(np.eye(d) if metric is None else metric)
        if metric.n_features != d:
            raise InputError(f"metric is for {metric.n_features} features, but X has {d}.")
        super().__init__(
            X=checks.frozen(X),
            y=y,
            landmarks=landmarks,
            C=checks.number(C, "C"),
            epsilon=checks.number(epsilon, "epsilon", zero=True),
            metric=metric,
            kernel=Kernel.of(kernel),
            sample_weight=row_weights(sample_weight, len(y)),
            n_jobs=n_jobs,
        )
        self._last: tuple[Any, ...] = (None, None, None)
        self._hessian: Hessian | None = None

    def _state(self) -> cp.Problem:
        """In terms of coef = R'beta, where K_mm = RR', and of r = sqrt(C) * the excess."""
        n, m = len(self.y), len(self._nystrom.kept)
        require_memory(400.0 * n * m, f"A CVXPY model of {n:,} rows", 'Use solver="NEWTON".')
        coef, b, r = cp.Variable(m, name="coef"), cp.Variable(name="b"), cp.Variable(n)
        features, y = cp.Parameter((n, m), name="features"), cp.Parameter(n, name="y")
        softness, epsilon = cp.Parameter(n, name="softness"), cp.Parameter(name="epsilon")
        tube = cp.abs(y - features @ coef - b - cp.multiply(softness, r)) <= epsilon
        return cp.Problem(cp.Minimize((cp.sum_squares(coef) + cp.sum_squares(r)) / 2), [tube])

    def _load(self, problem: cp.Problem) -> None:
        s, parameters = target_scale(self.y), problem.param_dict
        parameters["features"].value = self._nystrom.features(self.X)
        parameters["y"].value = (self.y - self.y.mean()) / s
        parameters["softness"].value = 1 / np.sqrt(self._costs)
        parameters["epsilon"].value = self.epsilon / s

    def _read(self, solver: str, outcome: Outcome) -> dict[str, Any]:
        coef = self._workspace.statement.var_dict["coef"].value * target_scale(self.y)
        return {"beta": self._candidate(coef, 0.0, 0).beta}

    def _judge(self, tol: float, beta: Any = None, intercept: Any = None) -> LandmarkSolution:  # type: ignore[override]
        beta = given(beta, "beta", (len(self.landmarks),))
        b = float(given(intercept, "intercept", ()))
        if not np.isfinite(beta).all() or intercept is not None and not np.isfinite(b):
            return LandmarkSolution(
                beta=beta, intercept=b, certificate=Certificate.of_non_finite(tol)
            )
        nystrom = self._nystrom
        kept, dropped = beta[nystrom.kept], np.delete(np.arange(len(beta)), nystrom.kept)
        if beta[dropped].any():  # The same function, on the landmarks that were kept.
            moved = beta[dropped] @ nystrom.features(self.landmarks[dropped])
            kept = kept + nystrom.solve(moved, trans=1)
        if intercept is None:
            b = best_intercept(self._sweep(kept, 0.0)[0], self._costs, self.epsilon)
        r, pull = self._sweep(kept, b)
        certificate = certify_primal(
            kept @ nystrom.R, pull, r, self._costs, self.epsilon, self.y, tol
        )
        return LandmarkSolution(beta=beta, intercept=b, certificate=certificate)

    @cached_property
    def _costs(self) -> Array:
        return self.C * (np.ones(len(self.y)) if self.sample_weight is None else self.sample_weight)

    @cached_property
    def _nystrom(self) -> Nystrom:
        return Nystrom(self.kernel, self.metric.components, self.landmarks)

    def _map_blocks(
        self,
        function: Callable[..., Any],
        by_row: tuple[Array, ...],
        *shared: Any,
        rows: Any = None,
    ) -> Iterator[Any]:
        chosen = np.arange(len(self.y)) if rows is None else np.flatnonzero(rows)
        # The blocks do not depend on the workers, so neither does the rounding.
        parts = 2 * -(-len(chosen) // (2 * _BLOCK_ROWS)) if len(chosen) > 200 else 1
        if function is block_gradient:
            parts *= 4
        blocks: list[Any] = np.array_split(chosen, parts)
        if len(chosen) == len(self.y) >= parts:  # Slices copy nothing.
            blocks = [slice(block[0], block[-1] + 1) for block in blocks]
        jobs = (
            (self._nystrom.expansion, self.X[block], *(each[block] for each in by_row), *shared)
            for block in blocks
        )
        n_jobs = self.n_jobs
        if not on_cluster():
            n_jobs = blas_threads() if n_jobs is None else effective_n_jobs(n_jobs)
        return run_jobs(function, jobs, n_jobs=n_jobs, threads=True)

    def _sweep(self, kept: Array, intercept: float) -> tuple[Array, Array]:
        """One pass over the rows, unless the last was at the same point."""
        if not (np.array_equal(kept, self._last[0]) and intercept == self._last[1]):
            by_row = self.y - intercept, self._costs
            r, pulls = zip(
                *self._map_blocks(block_gradient, by_row, kept, self.epsilon), strict=True
            )
            self._last = (
                kept,
                intercept,
                (np.concatenate(r), self._nystrom.solve(np.sum(pulls, axis=0))),
            )
        return self._last[2]

    def _gradient(self, coef: Array, intercept: float) -> tuple[Array, Array]:
        return self._sweep(self._nystrom.solve(coef, trans=1), intercept)

    def _candidate(self, coef: Array, intercept: float, n_iter: int) -> Candidate:
        beta = np.zeros(len(self.landmarks))
        beta[self._nystrom.kept] = self._nystrom.solve(coef, trans=1)
        return Candidate(beta=beta, intercept=intercept, n_iter=n_iter)

    def _leave_one_out(self, solution: SVRSolution, rows: Array) -> Array:
        """These rows' residuals, each as if it had been left out with the support set unchanged."""
        r = self._sweep(solution.beta[self._nystrom.kept], solution.intercept)[0]
        weights, hessian = self._costs * (np.abs(r) >= self.epsilon), self._hessian or Hessian(self)
        hessian.move_to(weights, r)
        shares = weights[rows] * hessian.leverages(self._nystrom.features(self.X[rows]))
        return r[rows] + excess(r[rows], self.epsilon) * shares / np.maximum(1 - shares, 1e-12)

    def _rebuilt(self, changes: dict[str, Any]) -> Self:
        model = super()._rebuilt(changes)
        if not {"landmarks", "metric", "kernel"} & set(changes):
            model._nystrom = self._nystrom
        return model

    def _signature(self) -> Any:
        return len(self.y), len(self.landmarks), len(self._nystrom.kept)
