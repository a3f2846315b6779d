"""The recommended regressor."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import RegressorMixin

from metricopt._support import checks
from metricopt._support.checks import Array
from metricopt._support.limits import require_exact_kernel
from metricopt._support.parallel import Deadline, one_blas_thread
from metricopt.estimators.bagging import MetricBagging, Task
from metricopt.estimators.base import keep_svr
from metricopt.estimators.scaling import Scaler
from metricopt.estimators.settings import read_setup
from metricopt.geometry.kernels import Kernel
from metricopt.geometry.psd import factor
from metricopt.learning import finishing, levels
from metricopt.learning.algorithm import Setup
from metricopt.learning.bagging import Share
from metricopt.learning.blending import blend
from metricopt.learning.closed_form import split_residuals
from metricopt.learning.copies import remembering
from metricopt.learning.final_fit import fit_svr, landmark_count
from metricopt.learning.resampling import Sampler, sample_size
from metricopt.learning.solver_choice import SolverOptions
from metricopt.solvers.policy import is_auto

MEMBER_ROWS = (400, 2000)


class Member:
    """A member's metric at each level of freedom. The attributes are those of the chosen level."""

    def __init__(self, setup: Setup, scaler: Scaler, share: Share) -> None:
        self._levels, self._scaler = levels.climb(setup, scaler.share(share)), scaler

    def _choose(self, position: int) -> None:
        run = self._levels[position].run
        self._matrix, self.C_ = self._scaler.to_raw(run.A), run.C
        # Only the last level steps through the metric solver.
        vars(self).update(run.report(), metric_solver_=self._levels[-1].run.metric_solver)

    def get_mahalanobis_matrix(self) -> Array:
        return np.array(self._matrix)


class MetricSVR(RegressorMixin, MetricBagging):
    """Support vector regression that learns its metric, kernel and C from the training rows.

    Each member learns an isotropic, a diagonal and a full metric, with and without feature
    selection. Their errors on held-out rows decide the blend, and one certified SVR follows.

    Parameters
    ----------
    n_estimators : int
    kernel : "auto", "rbf", "matern", "matern52", "laplace", a mapping of them to weights, or Kernel
        "auto" is a fitted sum of RBF, Matern and Laplace shapes. Weights and widths are refitted.
    C : float or "auto"
    epsilon : float
        In standard deviations of the target, if ``scale``.
    penalty, alpha, constraints : as in `SVRML`
        With any of them, members step through `MetricProx`.
    descent : "auto", "lbfgs", "proximal" or "fixed"
    max_iter, tol
        For each descent. "auto" stops at gains that the rows cannot tell from chance.
    max_samples : float, int or "auto"
        The rows that a member trains on. "auto" is four fifths, but at most 400.
    cv : splitter, int or list of splits, optional
        Governs every held-out error. With ``groups`` alone, it is a 5-fold ``GroupKFold``.
    n_components : int, optional
        The width of `transform`. Predictions use the whole metric.
    n_landmarks : int, None or "auto"
        "auto" is exact up to 8,000 rows and uses `LandmarkSVR` above. None is always exact.
    scale : bool
        Whether to standardise the features and the target inside.
    svr_solver, metric_solver
        "auto" is the fastest: closed forms in the members, and "NEWTON" at the end.
    solver_options : dict, optional
        Native options for the CVXPY solvers that you name. A flat dict goes to each of them, and
        ``{"OSQP": {...}, "SCS": {...}}`` gives each its own.
    n_jobs : int, optional
        Members run in parallel through joblib. The result does not depend on it.
    verbose : bool
        Shows a progress bar.
    time_limit : float, optional
        In seconds. Learning then stops with a warning, and a quick final fit follows.
    warm_start : bool
        Keeps the members so far, so that a larger ``n_estimators`` adds to them.
    random_state

    Attributes
    ----------
    freedom_ : "isotropic", "diagonal" or "full", whichever has most weight in the blend
    feature_importances_ : array that sums to one, and is exactly zero for removed features
    kernel_, C_, components_, estimators_, history_, stationarity_, stop_reason_, n_iter_
    n_landmarks_ : int, or None if the final SVR is exact
    certificate_, solution_ : of the final SVR
    """

    def __init__(
        self,
        n_estimators: int = 5,
        *,
        kernel: Any = "auto",
        C: Any = "auto",
        epsilon: float = 0.0,
        penalty: Any = None,
        alpha: Any = "auto",
        constraints: Any = None,
        descent: str = "auto",
        max_iter: int = 20,
        tol: Any = "auto",
        max_samples: Any = "auto",
        cv: Any = None,
        n_components: int | None = None,
        n_landmarks: Any = "auto",
        scale: bool = True,
        svr_solver: Any = "auto",
        metric_solver: Any = "auto",
        solver_options: SolverOptions = None,
        n_jobs: int | None = None,
        verbose: bool = False,
        time_limit: float | None = None,
        warm_start: bool = False,
        random_state: Any = None,
    ) -> None:
        self.n_estimators, self.kernel, self.C, self.epsilon = n_estimators, kernel, C, epsilon
        self.penalty, self.alpha, self.constraints = penalty, alpha, constraints
        self.descent, self.max_iter, self.tol = descent, max_iter, tol
        self.max_samples, self.cv, self.n_components = max_samples, cv, n_components
        self.n_landmarks, self.scale = n_landmarks, scale
        self.svr_solver, self.metric_solver = svr_solver, metric_solver
        self.n_jobs, self.verbose, self.time_limit = n_jobs, verbose, time_limit
        self.warm_start, self.random_state = warm_start, random_state
        self.solver_options = solver_options

    def _sampler(self, n_rows: int, splits: Any) -> Sampler:
        automatic = is_auto(self.max_samples)
        size = sample_size(0.8 if automatic else self.max_samples, n_rows, "disjoint")
        caps = MEMBER_ROWS if automatic else (size, MEMBER_ROWS[1])
        return Sampler(n_rows, "disjoint", size, self._seed, splits, caps)

    def _plan(
        self, X: Array, y: Any, sampler: Sampler, deadline: Deadline
    ) -> tuple[Task, Callable[[list[Any]], None]]:
        landmark_count(self.n_landmarks, len(y))
        scaler, size = self._fit_scaler(X, y), len(sampler.draw(0)[0])
        require_exact_kernel(size, "Lower max_samples.", copies=6)
        stepped = self.penalty is not None or self.constraints or not is_auto(self.metric_solver)
        setup = read_setup(
            self,
            scaler,
            0.1 * np.diag(scaler.isotropic()),
            kernel="matern" if is_auto(self.kernel) else self.kernel,
            descent=("proximal" if stepped else "lbfgs") if is_auto(self.descent) else self.descent,
            learning_rates=(0.01, 0.1, 1.0),
            learn_C=is_auto(self.C),
            tol=0.5 / size if is_auto(self.tol) else self.tol,
        )
        setup = replace(
            setup, C=30.0 if is_auto(self.C) else checks.number(self.C, "C"), fastest=True
        )
        rows, splits = sampler.sample(size)
        with one_blas_thread():
            setup = levels.pilot(
                setup, scaler.features(X[rows]), scaler.targets(y[rows]), splits, deadline
            )
        return partial(Member, setup, scaler), partial(
            self._finish, X, y, setup, scaler, sampler, deadline
        )

    def _finish(
        self,
        X: Array,
        y: Array,
        setup: Setup,
        scaler: Scaler,
        sampler: Sampler,
        deadline: Deadline,
        fitted: list[Member],
    ) -> None:
        chosen = blend([member._levels for member in fitted], rescale=not setup.shaped)
        leading = int(np.argmax(chosen.weights))
        for member in fitted:
            member._choose(leading)
        self.estimators_, self.freedom_ = fitted, chosen.freedom
        pool = finishing.ONE_BLOCK_ROWS if sampler.splits else finishing.POOL_ROWS
        rows, splits = sampler.sample(pool)
        Z, t = scaler.features(X[rows]), scaler.targets(y[rows])
        start = finishing.MIXTURE if is_auto(self.kernel) else Kernel.of(self.kernel)
        with one_blas_thread():
            A, kernel, C = finishing.finish(
                Z, t, splits, chosen, setup, start, deadline, sampler.rng(6)
            )
        count = landmark_count(self.n_landmarks, len(y), deadline.remaining)
        if deadline.passed or count != landmark_count(self.n_landmarks, len(y)):
            self.stop_reason_ = "time_limit"
        if count is None and not splits and is_auto(self.kernel) and is_auto(self.C):
            kernel, C = remembering(kernel, C, Z @ factor(A).T, t)
        svr = fit_svr(
            X,
            y,
            scaler.to_raw(A),
            kernel,
            C,
            setup.epsilon * scaler.y_scale,
            solver="NEWTON" if is_auto(setup.svr_solver) else setup.svr_solver,
            n_landmarks=count,
            rng=sampler.rng(5),
            n_jobs=self.n_jobs,
            leave_out=not splits,
        )
        keep_svr(self, svr)
        self._keep_metric(svr.A, X)
        self._predictors, self._kernels = [svr], False
        self._residuals: Any = svr.residuals
        if splits:
            with one_blas_thread():
                found = split_residuals(kernel(Z @ factor(A).T), t, C, splits)
            self._residuals = scaler.y_scale * found
        if len(y) <= 1.25 * MEMBER_ROWS[0]:
            # On few rows those flatter the fitted metric, and the members' own err the other way.
            unseen = [scaler.y_scale * member._levels[leading].residuals for member in fitted]
            self._residuals = np.concatenate([self._residuals, *unseen])

    def _summarise(self) -> None:
        super()._summarise()
        self.svr_solver_ = self.solution_.solver

    def predict_interval(self, X: Any, coverage: float = 0.9) -> Array:
        """Lower and upper bounds, of shape (n_samples, 2), from held-out residuals.

        The width is the same for every row, so the coverage holds on average over rows like the
        training rows, not for each one.
        """
        predicted, sizes = self.predict(X), np.sort(np.abs(self._residuals))
        # The conformal quantile, or the largest residual if there are too few for it.
        rank = int(np.ceil((len(sizes) + 1) * checks.number(coverage, "coverage", below=1)))
        return predicted[:, None] + sizes[min(rank, len(sizes)) - 1] * np.array([-1, 1])
