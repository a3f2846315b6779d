"""The orchestrator: resample, fit members in parallel, and average their metrics."""

from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin, clone, is_regressor
from sklearn.metrics import r2_score
from sklearn.utils import RegressorTags
from sklearn.utils.metaestimators import available_if

from metricopt._support import checks
from metricopt._support.checks import Array
from metricopt._support.parallel import Deadline
from metricopt.errors import InputError
from metricopt.estimators import inputs, members
from metricopt.estimators.base import Estimator, LearnedMetric, keep_svr
from metricopt.estimators.kernel_learner import KernelLearner, gram
from metricopt.estimators.scaling import Scaler
from metricopt.estimators.supervised import KINDS
from metricopt.estimators.svrml import SVRML
from metricopt.learning.bagging import Share, fit_members
from metricopt.learning.final_fit import landmark_count
from metricopt.learning.resampling import MEMBER_ROWS, SCHEMES, Sampler, sample_size, user_splits
from metricopt.supervision.sampling import require_rows

Task = Callable[[Share], Any]


class MetricBagging(LearnedMetric, Estimator):
    """Bags any metric learner.

    Parameters
    ----------
    learner : estimator or function, default ``SVRML()``
        An estimator with a metric; a `KernelLearner`, whose kernels are averaged; or a function
        from ``(X, y)`` to a `MetricProblem`. Under ``fit(X, pairs=...)`` it gets ``(X, pairs)``.
    n_estimators : int
    resampling : "subsample", "bootstrap" or "disjoint"
        The paper's independent draws of training and validation rows; the same with replacement;
        or validation on the rows left out. With ``cv`` or ``groups``, members take those splits.
    max_samples : float or int
        Each member's share of the rows, or their number. For `SVRML`, a share is capped at 1,000
        training and 2,000 validation rows.
    weights : array of shape (n_estimators,), optional
    aggregation : "metric" or "prediction"
        For `SVRML`: one SVR on the mean metric, or the mean of an SVR on each metric. Both use
        all rows. Other regressors always average their members' predictions.
    cv, n_components, n_jobs, verbose, time_limit, warm_start, random_state : as in `MetricSVR`

    Attributes
    ----------
    estimators_ : the members; solutions, if ``learner`` is a function
    weights_ : array that sums to one
    certificate_ : the final SVR's, or else the worst of the members'
    stop_reason_ : "completed" or "time_limit"
    """

    def __init__(
        self,
        learner: Any = None,
        n_estimators: int = 5,
        *,
        resampling: str = "subsample",
        max_samples: float = 0.5,
        weights: Any = None,
        aggregation: str = "metric",
        cv: Any = None,
        n_components: int | None = None,
        n_jobs: int | None = None,
        verbose: bool = False,
        time_limit: float | None = None,
        warm_start: bool = False,
        random_state: Any = None,
    ) -> None:
        self.learner, self.n_estimators, self.resampling = learner, n_estimators, resampling
        self.max_samples, self.weights, self.aggregation = max_samples, weights, aggregation
        self.cv, self.n_components, self.n_jobs, self.verbose = cv, n_components, n_jobs, verbose
        self.time_limit, self.warm_start, self.random_state = time_limit, warm_start, random_state

    def _learner(self) -> Any:
        return SVRML() if self.learner is None else self.learner

    def _regresses(self) -> bool:
        if hasattr(self, "_predicts") or isinstance(self, RegressorMixin):
            return getattr(self, "_predicts", True)
        return isinstance(self._learner(), BaseEstimator) and is_regressor(self._learner())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        if self._regresses():
            tags.estimator_type, tags.regressor_tags = "regressor", RegressorTags()
        return tags

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        groups: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        pairs: Any = None,
    ) -> Self:
        """``X_val`` and ``y_val`` replace every member's validation rows."""
        deadline, count = (
            Deadline.after(self.time_limit),
            checks.count(self.n_estimators, "n_estimators"),
        )
        earlier = self._earlier_members(count)
        if not earlier:
            self.__dict__.pop("_predicts", None)
        X = inputs.features(self, X, reset=not earlier, least=2)
        if pairs is not None:
            require_rows(pairs, len(X), "pairs", KINDS)
        if self._regresses():
            y = inputs.targets(self, y, len(X))
        elif y is not None or pairs is None:
            y = inputs.labels(self, y, len(X))
            y = np.array(y.tolist()) if len(set(map(type, y))) == 1 else y
        weights = checks.weights(getattr(self, "weights", None), "weights", count)
        held_out = inputs.validation_set(self, X_val, y_val)
        if not earlier:
            self._seed = int(checks.generator(self.random_state).integers(2**31))
        sampler = self._sampler(len(X), user_splits(self.cv, X, y, groups))
        task, finish = self._plan(X, y, sampler, deadline)
        options: Any = {"n_jobs": self.n_jobs, "deadline": deadline, "verbose": self.verbose}
        fitted = earlier + fit_members(
            task, X, y, pairs, held_out, sampler, range(len(earlier), count), **options
        )
        weights = weights[: len(fitted)] if weights[: len(fitted)].any() else np.ones(len(fitted))
        self.weights_, self._predicts = weights / weights.sum(), self._regresses()
        self.stop_reason_ = "time_limit" if deadline.passed else "completed"
        finish(fitted)
        self._summarise()
        return self

    def _earlier_members(self, count: int) -> list[Any]:
        earlier = list(getattr(self, "estimators_", [])) if self.warm_start else []
        if count < len(earlier):
            raise InputError(
                f"n_estimators={count} is below the {len(earlier)} members already fitted. Raise "
                "it, or set warm_start=False."
            )
        return earlier

    def _sampler(self, n_rows: int, splits: Any) -> Sampler:
        scheme = checks.choice(self.resampling, "resampling", SCHEMES)
        size = sample_size(self.max_samples, n_rows, scheme)
        bounded = isinstance(self._learner(), SVRML) and isinstance(self.max_samples, float)
        return Sampler(n_rows, scheme, size, self._seed, splits, MEMBER_ROWS if bounded else None)

    def _plan(
        self, X: Array, y: Any, sampler: Sampler, deadline: Deadline
    ) -> tuple[Task, Callable[[list[Any]], None]]:
        """What to run for each member, and what then to do with them all."""
        learner = self._learner()
        checks.choice(self.aggregation, "aggregation", ("metric", "prediction"))
        if isinstance(learner, SVRML):
            learner = clone(learner).set_params(n_components=None, cv=None)
            landmark_count(learner.n_landmarks, len(X))
            scaler = learner._fit_scaler(X, y, "range")
            setup = learner._setup(X, y, scaler, sampler)
            final = partial(
                learner._final_svr,
                setup,
                scaler,
                X,
                y,
                sampler=sampler,
                deadline=deadline,
                n_jobs=self.n_jobs,
            )
            return partial(members.fit_svrml, learner, setup, scaler), partial(
                self._finish_svrml, X, scaler, final
            )
        if hasattr(learner, "fit") and not isinstance(learner, type):
            shared = getattr(learner, "scale", None) is True
            scale_by = (
                Scaler.fit(X, y if self._regresses() else None, "standard") if shared else None
            )
            return partial(members.fit_estimator, learner, scale_by), partial(self._average, X)
        if callable(learner) and not isinstance(learner, type):
            return partial(members.solve_problem, learner), partial(self._average, X)
        raise InputError(
            "learner must be an estimator instance, or a function from (X, y) to a "
            f"MetricProblem, not {learner!r}."
        )

    def _average(self, X: Array, fitted: list[Any]) -> None:
        self.estimators_, self._predictors = fitted, fitted if self._predicts else []
        self._kernels = isinstance(fitted[0], KernelLearner)
        matrices = list(map(members.matrix_of, fitted))
        if matrices[0] is not None:
            self._keep_metric(np.tensordot(self.weights_, np.array(matrices), 1), X)
        elif not self._kernels and not self._predicts:
            raise InputError(
                f"{type(fitted[0]).__name__} has no metric to average. Pass a learner with "
                "get_mahalanobis_matrix or components_."
            )
        found = (
            getattr(each, "certificate_", getattr(each, "certificate", None)) for each in fitted
        )
        certificates = [each for each in found if each is not None]
        self.certificate_ = max(certificates, key=lambda each: each.worst, default=None)

    def _finish_svrml(self, X: Array, scaler: Scaler, final: Any, fitted: list[Any]) -> None:
        self._average(X, fitted)
        matrices = np.array([scaler.to_scaled(each._matrix) for each in fitted])
        costs = np.array([each.C_ for each in fitted])
        if self.aggregation == "metric":
            matrices = np.tensordot(self.weights_, matrices, 1)[None]
            costs = np.exp(self.weights_ @ np.log(costs))[None] if np.ptp(costs) else costs[:1]
        self._predictors = [final(A, float(C)) for A, C in zip(matrices, costs, strict=True)]
        keep_svr(self, max(self._predictors, key=lambda svr: svr.solution.certificate.worst))

    def _summarise(self) -> None:
        fitted = self.estimators_
        self.n_iter_ = int(max(1, *(np.max(getattr(each, "n_iter_", 1)) for each in fitted)))
        if hasattr(fitted[0], "history_"):
            self.history_ = [each.history_ for each in fitted]
            self.stationarity_ = max(each.stationarity_ for each in fitted)
            self.svr_solver_, self.metric_solver_ = fitted[0].svr_solver_, fitted[0].metric_solver_

    @property
    def _n_features_out(self) -> int:
        if self._kernels:
            return sum(each._n_features_out for each in self.estimators_)
        if not hasattr(self, "components_"):
            raise AttributeError("These members have no metric. Bag a metric learner to transform.")
        return len(self.components_)

    def _embed(self, X: Array) -> Array:
        if not self._kernels:
            return super()._embed(X)
        # Side by side, the members' features have the weighted mean of their kernels.
        parts = zip(self.weights_, self.estimators_, strict=True)
        return np.hstack([weight**0.5 * each._embed(X) for weight, each in parts])

    @available_if(lambda self: hasattr(self, "components_") or not hasattr(self, "estimators_"))
    def get_mahalanobis_matrix(self) -> Array:
        """The weighted mean of the members' matrices, if they have any."""
        return super().get_mahalanobis_matrix()

    @available_if(
        lambda self: (
            not isinstance(self, RegressorMixin) and isinstance(self.learner, KernelLearner)
        )
    )
    def gram(self, X: Any, Z: Any = None) -> Array:
        """The mean of the members' kernels between the rows of X and Z."""
        return gram(self, X, Z)

    @available_if(_regresses)
    def predict(self, X: Any) -> Array:
        X = inputs.new_rows(self, X)
        weights = self.weights_ if self._predictors[1:] else [1.0]
        parts = zip(weights, self._predictors, strict=True)
        return np.sum([weight * each.predict(X) for weight, each in parts], axis=0)

    @available_if(_regresses)
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R^2."""
        return float(r2_score(y, self.predict(X), sample_weight=sample_weight))
