"""The one base of the learners that state a `MetricProblem` from labels or tuples."""

from copy import deepcopy
from typing import Any, Self

import numpy as np

from metricopt._support import checks
from metricopt._support.checks import Array
from metricopt.errors import InputError
from metricopt.estimators import inputs
from metricopt.estimators.base import Estimator, LearnedMetric
from metricopt.estimators.thresholds import Thresholded
from metricopt.geometry.psd import psd_matrix
from metricopt.geometry.span import Span
from metricopt.learning.scaling import Scaler
from metricopt.learning.solver_choice import SolverOptions, solve_with, with_options
from metricopt.models.metric_problem import MetricProblem
from metricopt.solvers.protocol import Candidate
from metricopt.supervision import sampling
from metricopt.supervision.comparisons import ImpliedTriplets, Quadruplets, Triplets, as_pairs
from metricopt.supervision.pairs import Pairs

KINDS = (Pairs, Triplets, Quadruplets)


def class_codes(estimator: Any, y: Any, n_rows: int) -> Array:
    codes = sampling.label_codes(inputs.labels(estimator, y, n_rows), estimator.unlabeled)
    sampling.require_two_classes(codes)
    if np.bincount(codes[codes >= 0]).max() < 2:
        raise InputError(
            "No two rows of y share a class. For real-valued targets, pass "
            "pairs=mo.Pairs.from_targets(y)."
        )
    return codes


class ConvexLearner(Thresholded, LearnedMetric, Estimator):
    """Subclasses say how labels become supervision, and which problem it makes."""

    solver: Any
    solver_options: SolverOptions
    tol: float
    random_state: Any
    shares_scaler = True
    _keeps_identity = False  # Whether the optimum is the identity outside the span of the rows.

    def _from_labels(self, X: Array, codes: Array, rng: np.random.Generator) -> Any:
        raise NotImplementedError

    def _problem(
        self, X: Array, supervision: Any, prior: Any, rng: np.random.Generator
    ) -> MetricProblem:
        raise NotImplementedError

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        pairs: Any = None,
        triplets: Any = None,
        quadruplets: Any = None,
    ) -> Self:
        """Learn from class labels ``y``, or from one of the supervision objects."""
        raw = inputs.features(self, X, reset=True, least=2)
        solver = with_options(self.solver_options, solver=self.solver)["solver"]
        scaler = self._fit_scaler(raw, None)
        X, rng = scaler.features(raw), checks.generator(self.random_state)
        given = [each for each in (pairs, triplets, quadruplets) if each is not None]
        if len(given) > 1:
            raise InputError("Give only one of pairs, triplets and quadruplets.")
        if given:
            sampling.require_rows(given[0], len(X), "pairs", KINDS)
            supervision = given[0]
        else:
            codes = class_codes(self, y, len(X))
            supervision = self._from_labels(X, codes, rng)
        prior, same_draws = self._prior(X, scaler), deepcopy(rng)
        problem, start = self._problem(X, supervision, prior, rng), None
        if self._keeps_identity and prior is None and (span := Span.of(X)).basis is not None:
            smaller = self._problem(span.rows(X), supervision, None, same_draws)
            start = Candidate(A=span.matrix(solve_with(smaller, solver, self.tol / 2).A, 1.0))
        self.solution_ = solve_with(problem, solver, self.tol, start)
        self.certificate_, self.solver_ = self.solution_.certificate, self.solution_.solver
        self.n_iter_ = max(self.solution_.n_iter, 1)
        self._keep_metric(scaler.to_raw(self.solution_.A), raw)
        if not given or isinstance(supervision, ImpliedTriplets):
            codes = supervision.codes if given else codes
            supervision = Pairs.from_labels(codes, unlabeled=-1, random_state=rng)
        self._calibrate(raw, as_pairs(supervision))
        return self

    def _prior(self, X: Array, scaler: Scaler) -> Array | None:
        prior = getattr(self, "prior", "identity")
        if prior is None or isinstance(prior, str):
            if (
                checks.choice(prior or "identity", "prior", ("identity", "covariance"))
                == "identity"
            ):
                return None
            covariance = np.atleast_2d(np.cov(X.T))
            variances = np.diag(covariance)
            inverse = np.linalg.inv(
                covariance + np.diag(np.where(variances > 0, 1e-6 * variances, 1))
            )
            return (inverse + inverse.T) / 2
        return scaler.to_scaled(psd_matrix(getattr(prior, "A", prior), "prior", X.shape[1]))


def default_size(size: Any, codes: Array, name: str, per_class_squared: int) -> int:
    if isinstance(size, str) and size == "auto":
        return int(
            np.clip(per_class_squared * (codes.max() + 1) ** 2, 10 * per_class_squared, 10_000)
        )
    return checks.count(size, name)
