"""Algorithm 1 of Zou et al., "Bagging-like metric learning for support vector regression"."""

from typing import Any, Self

import numpy as np

from metricopt._support import checks
from metricopt._support.checks import Array
from metricopt._support.parallel import Deadline, one_blas_thread
from metricopt.estimators import inputs
from metricopt.estimators.base import Estimator, LearnedMetric, Regressor, keep_svr
from metricopt.estimators.scaling import Scaler
from metricopt.estimators.settings import read_setup
from metricopt.geometry.psd import factor
from metricopt.learning import search
from metricopt.learning.algorithm import Setup
from metricopt.learning.bagging import Share
from metricopt.learning.final_fit import FittedSVR, fit_svr, landmark_count
from metricopt.learning.resampling import MEMBER_ROWS, Sampler, Split, user_splits
from metricopt.learning.solver_choice import SolverOptions

LEARNING_RATES = (0.3, 3.0, 30.0)


class SVRML(Regressor, LearnedMetric, Estimator):
    """Learns the metric that minimises an L2-SVR's validation error plus a penalty.

    Each step solves `L2SVRDual`, takes `ValidationLoss`'s gradient, and solves `MetricProx`. The
    outer loop is not convex, and claims only a stationary point.

    Parameters
    ----------
    C : float, list of floats or "auto"
        "auto" is the paper's grid, 0.001 to 1,000. It is searched by leave-one-out error, or on
        ``cv``, at the first metric and again at the last.
    epsilon : float
        In standard deviations of the target, if ``scale``.
    kernel : "rbf", "matern", "matern52", "laplace", a mapping of them to weights, or a Kernel
    penalty : "trace", "row_sparsity", a Term, a function of the matrix, or None
        On the metric in scaled units.
    alpha : float or "auto"
        The penalty's weight. "auto" is the paper's 1 / n_features^2, or 1 for your own term.
    constraints : list, as in `MetricProblem`
        On the metric in raw units.
    descent : "fixed", "proximal" or "lbfgs"
        The paper's fixed step, at each of ``learning_rates``; a backtracking proximal step; or
        quasi-Newton steps, which take no constraints and no penalty but the trace.
    learn_C : bool
        Whether C descends with the metric.
    max_iter, tol
        For the outer loop, which stops when the cost changes by at most ``tol``.
    validation_fraction : float
        Held out unless ``X_val`` is given. With ``cv`` or ``groups``, the last split is used.
    scale : bool
        Features to [0, 1] and the target to unit variance, as the start A = I needs.
    svr_solver, metric_solver
        "auto" is OSQP and SCS up to 300 rows (and 30 features), and structured solvers above.
    solver_options : dict, optional
        Native options for the CVXPY solvers that you name. A flat dict goes to each of them, and
        ``{"OSQP": {...}, "SCS": {...}}`` gives each its own.
    n_components, n_landmarks, cv, time_limit, random_state : as in `MetricSVR`

    Attributes
    ----------
    history_ : list of steps, each with ``cost``, ``loss``, ``stationarity``, ``step_size``, ``C``,
        ``svr_certificate`` and ``metric_certificate``
    stationarity_ : float
    stop_reason_ : "converged", "max_iter", "diverged" or "time_limit"
    certificate_, solution_ : of the final SVR, on all of ``X``
    components_, feature_importances_, C_, n_iter_, svr_solver_, metric_solver_
    """

    def __init__(
        self,
        C: Any = "auto",
        epsilon: float = 0.01,
        *,
        kernel: Any = "rbf",
        penalty: Any = "trace",
        alpha: Any = "auto",
        constraints: Any = None,
        descent: str = "fixed",
        learning_rates: Any = LEARNING_RATES,
        learn_C: bool = False,
        max_iter: int = 30,
        tol: float = 1e-4,
        validation_fraction: float = 0.5,
        cv: Any = None,
        n_components: int | None = None,
        n_landmarks: Any = "auto",
        scale: bool = True,
        svr_solver: Any = "auto",
        metric_solver: Any = "auto",
        solver_options: SolverOptions = None,
        time_limit: float | None = None,
        random_state: Any = None,
    ) -> None:
        self.C, self.epsilon, self.kernel = C, epsilon, kernel
        self.penalty, self.alpha, self.constraints = penalty, alpha, constraints
        self.descent, self.learning_rates, self.learn_C = descent, learning_rates, learn_C
        self.max_iter, self.tol, self.validation_fraction = max_iter, tol, validation_fraction
        self.cv, self.n_components, self.n_landmarks = cv, n_components, n_landmarks
        self.scale, self.svr_solver, self.metric_solver = scale, svr_solver, metric_solver
        self.time_limit, self.random_state = time_limit, random_state
        self.solver_options = solver_options

    def fit(
        self, X: Any, y: Any, *, groups: Any = None, X_val: Any = None, y_val: Any = None
    ) -> Self:
        deadline = Deadline.after(self.time_limit)
        X = inputs.features(self, X, reset=True, least=2)
        y = inputs.targets(self, y, len(X))
        held_out = inputs.validation_set(self, X_val, y_val)
        share = checks.number(self.validation_fraction, "validation_fraction", below=1)
        size = int(np.clip(round((1 - share) * len(y)), 1, len(y) - 1))
        seed = int(checks.generator(self.random_state).integers(2**31))
        splits = user_splits(self.cv, X, y, groups)
        sampler = Sampler(len(y), "disjoint", size, seed, splits, MEMBER_ROWS)
        landmark_count(self.n_landmarks, len(y))
        scaler = self._fit_scaler(X, y, "range")
        setup = self._setup(X, y, scaler, sampler)
        if held_out is None:
            train, validation = sampler.draw(0)
            held_out = X[validation], y[validation]
        else:
            train = sampler.sample(MEMBER_ROWS[0])[0]
        with one_blas_thread(len(train) < 1500):
            A = self._descend(
                setup, scaler, Share(X[train], y[train], *held_out, None, None, seed, deadline)
            )
        self._keep_metric(scaler.to_raw(A), X)
        keep_svr(
            self, self._final_svr(setup, scaler, X, y, A, self._learned_C, sampler, deadline, None)
        )
        return self

    def _best_C(self, setup: Setup, Z: Array, t: Array, splits: list[Split] | None) -> float:
        grid = search.candidates(self.C, "C", search.PAPER_GRID)
        with one_blas_thread():
            return search.best_C(setup.kernel(Z), t, grid, splits)[0] if grid[1:] else grid[0]

    def _setup(self, X: Array, y: Array, scaler: Scaler, sampler: Sampler) -> Setup:
        """What all members share. C is chosen once, at the first metric."""
        setup = read_setup(self, scaler, np.diag(scaler.identity()))
        rows, splits = sampler.sample(search.SEARCH_ROWS)
        C = self._best_C(setup, scaler.features(X[rows]), scaler.targets(y[rows]), splits)
        return setup.starting_at(setup.start, C)

    def _descend(self, setup: Setup, scaler: Scaler, share: Share) -> Array:
        """The learned metric, in scaled units."""
        share = scaler.share(share)
        loss = setup.validation_loss(share.X, share.y, share.X_val, share.y_val)
        run = setup.descend(loss, len(share.y), share.deadline)
        self._learned_C = run.C
        self.__dict__.update(run.report())
        return run.A

    def _fit_member(self, setup: Setup, scaler: Scaler, share: Share) -> Self:
        """As one of an ensemble, with an SVR on its own training rows."""
        self.n_features_in_, self._columns = share.X.shape[1], None
        A = scaler.to_raw(self._descend(setup, scaler, share))
        self._keep_metric(A, share.X)
        settings = setup.kernel, self._learned_C, setup.epsilon * scaler.y_scale
        keep_svr(self, fit_svr(share.X, share.y, A, *settings, solver=setup.svr_solver))
        return self

    def _final_svr(
        self,
        setup: Setup,
        scaler: Scaler,
        X: Array,
        y: Array,
        A: Array,
        C: float,
        sampler: Sampler,
        deadline: Deadline,
        n_jobs: int | None,
    ) -> FittedSVR:
        """On all rows, with C chosen again at the scaled metric A."""
        searched = len(search.candidates(self.C, "C", search.PAPER_GRID)) > 1
        if searched and not self.learn_C and not deadline.passed:
            rows, splits = sampler.sample(search.SEARCH_ROWS)
            E = scaler.features(X[rows]) @ factor(A).T
            C = self._best_C(setup, E, scaler.targets(y[rows]), splits)
        return fit_svr(
            X,
            y,
            scaler.to_raw(A),
            setup.kernel,
            C,
            setup.epsilon * scaler.y_scale,
            solver=setup.svr_solver,
            n_landmarks=landmark_count(self.n_landmarks, len(y), deadline.remaining),
            rng=sampler.rng(5),
            n_jobs=n_jobs,
        )
