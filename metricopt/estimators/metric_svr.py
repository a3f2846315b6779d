"""The recommended regressor."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import RegressorMixin

from metricopt._support import checks
from metricopt._support.checks import Array
from metricopt._support.limits import require_exact_kernel
from metricopt._support.parallel import one_blas_thread
from metricopt.errors import InputError
from metricopt.estimators.bagging import AVERAGES, MetricBagging
from metricopt.estimators.members import Parts
from metricopt.estimators.settings import read_setup, read_solvers
from metricopt.geometry.kernels import Kernel
from metricopt.learning.final_fit import FittedSVR, landmark_count
from metricopt.learning.finishing import SearchedSVR, ShapedSVR
from metricopt.learning.kernel_fit import MIXTURE
from metricopt.learning.level_choice import MeanAtBestLevel
from metricopt.learning.levels import Climbers, pilot
from metricopt.learning.orchestrator import Ensemble, Resampler
from metricopt.learning.resampling import Sampler, sample_size
from metricopt.learning.solver_choice import SolverOptions, Solvers
from metricopt.learning.training import Training
from metricopt.solvers.policy import is_auto

MEMBER_ROWS = (400, 2000)


class MetricSVR(RegressorMixin, MetricBagging):
    """Support vector regression that learns its metric, kernel and C from the training rows.

    Each member learns an isotropic metric, a full one, and a full one on selected features. The
    kind with the least error on held-out rows is averaged, and one certified SVR follows.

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
        "auto" is "lbfgs", which solves no `MetricProx`, unless there is a penalty or a constraint.
    max_iter, tol
        For each descent. "auto" stops at gains that the rows cannot tell from chance.
    max_samples : float, int or "auto"
        The rows that a member trains on. "auto" is four fifths, but at most 400.
    resampling, aggregation, finish, kernel_solver : as in `MetricBagging`
        Here "metric" is that average, and "disjoint" the only scheme.
    cv : splitter, int or list of splits, optional
        Governs every held-out error. With ``groups`` alone, it is a 5-fold ``GroupKFold``.
    n_components : int, optional
        The width of `transform`. Predictions use the whole metric.
    n_landmarks : int, None or "auto"
        "auto" is exact up to 8,000 rows and uses `LandmarkSVR` above. None is always exact.
    scale : bool
        Whether to standardise the features and the target inside.
    svr_solver, metric_solver
        For every `L2SVRDual` and `MetricProx`. "auto" is "NEWTON", and the fastest for the prox.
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
    freedom_ : "isotropic", "diagonal" or "full"
        Of the members' chosen metrics. "diagonal" stands for "full" above 40 features in use.
    feature_importances_ : array that sums to one, and is exactly zero for removed features
    kernel_, C_, components_, estimators_, history_, stationarity_, stop_reason_, n_iter_, solves_
    n_landmarks_ : int, or None if the final SVR is exact
    certificate_, solution_ : of the final SVR
    """

    shares_scaler = True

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
        resampling: Any = "disjoint",
        aggregation: Any = "metric",
        finish: Any = None,
        cv: Any = None,
        n_components: int | None = None,
        n_landmarks: Any = "auto",
        scale: bool = True,
        svr_solver: Any = "auto",
        metric_solver: Any = "auto",
        kernel_solver: Any = "auto",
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
        self.resampling, self.aggregation, self.finish = resampling, aggregation, finish
        self.kernel_solver, self.solver_options = kernel_solver, solver_options

    def _descent(self) -> str:
        if not is_auto(self.descent):
            return self.descent
        return "proximal" if self.penalty is not None or self.constraints else "lbfgs"

    def _solvers(self) -> Solvers:
        return read_solvers(self, descent=self._descent())

    def _sampler(self, n_rows: int) -> Sampler:
        automatic = is_auto(self.max_samples)
        size = sample_size(0.8 if automatic else self.max_samples, n_rows, "disjoint")
        return Sampler("disjoint", size, MEMBER_ROWS if automatic else (size, MEMBER_ROWS[1]))

    def _samplers(self, n_rows: int, parts: Parts) -> dict[str, Resampler]:
        return {"disjoint": self._sampler(n_rows)}

    def _parts(self, data: Training) -> Parts:
        landmark_count(self.n_landmarks, len(data.y))
        scaler = self._fit_scaler(data.X, data.y)
        size = len(self._sampler(len(data.y)).draw(data, 0)[0])
        require_exact_kernel(size, "Lower max_samples.", copies=6)
        free_kernel, free_C = is_auto(self.kernel), is_auto(self.C)
        setup = read_setup(
            self,
            scaler,
            0.1 * np.diag(scaler.isotropic()),
            kernel="matern" if free_kernel else self.kernel,
            descent=self._descent(),
            learning_rates=(0.01, 0.1, 1.0),
            learn_C=free_C,
            tol=0.5 / size if is_auto(self.tol) else self.tol,
        )
        setup = replace(setup, C=30.0 if free_C else checks.number(self.C, "C"), fastest=True)
        with one_blas_thread():
            isotropic = pilot(setup, scaler.scaled(data.unreserved().sample(size)))
        setup = setup.starting_at(np.diag(isotropic.A), isotropic.C)
        final = SearchedSVR(scaler, setup.kernel, setup.epsilon, self.C, self.n_landmarks)
        shapes = MIXTURE if free_kernel else Kernel.of(self.kernel)
        finisher = ShapedSVR(final, setup, shapes, remembers=free_kernel and free_C)
        return Parts(Climbers(setup, scaler, isotropic), MeanAtBestLevel(setup, scaler), finisher)

    def _keep(self, ensemble: Ensemble, data: Training) -> None:
        super()._keep(ensemble, data)
        freedoms = [member.level.freedom for member in ensemble.members]
        self.freedom_ = max(freedoms, key=freedoms.count)
        svrs = [each for each in ensemble.predictors if isinstance(each, FittedSVR)]
        found = [svr.residuals for svr in svrs if svr.residuals is not None]
        like_members = svrs and (self.aggregation in AVERAGES or self._weights_kernels())
        if like_members and (not found or len(data.y) <= 1.25 * MEMBER_ROWS[0]):
            # On few rows those flatter the fitted metric, and the members' own err the other way.
            found += [member.residuals() for member in ensemble.members]
        self._residuals = np.concatenate([np.empty(0), *found])
        if hasattr(self, "solution_"):
            self.svr_solver_ = self.solution_.solver
            if self.n_landmarks_ != landmark_count(self.n_landmarks, len(data.y)):
                self.stop_reason_ = "time_limit"

    def predict_interval(self, X: Any, coverage: float = 0.9) -> Array:
        """Lower and upper bounds, of shape (n_samples, 2), from held-out residuals.

        The width is the same for every row, so the coverage holds on average over rows like the
        training rows, not for each one.
        """
        predicted, sizes = self.predict(X), np.sort(np.abs(self._residuals))
        if not len(sizes):
            raise InputError(
                "No held-out residuals are known for what your own finish or aggregation made. "
                "Take a quantile of its errors on rows that you hold out."
            )
        # The conformal quantile, or the largest residual if there are too few for it.
        rank = int(np.ceil((len(sizes) + 1) * checks.number(coverage, "coverage", below=1)))
        return predicted[:, None] + sizes[min(rank, len(sizes)) - 1] * np.array([-1, 1])
