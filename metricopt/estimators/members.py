"""Fitting one member of an ensemble, for each kind of learner, and reading its metric."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.utils.validation import has_fit_parameter

from metricopt._support.checks import Array
from metricopt.errors import InputError
from metricopt.estimators.base import Estimator
from metricopt.estimators.scaling import Scaler
from metricopt.estimators.svrml import SVRML
from metricopt.learning.algorithm import Setup
from metricopt.learning.bagging import Share
from metricopt.models.model import Model
from metricopt.supervision.pairs import Pairs


def fit_svrml(learner: SVRML, setup: Setup, scaler: Scaler, share: Share) -> SVRML:
    return clone(learner)._fit_member(setup, scaler, share)


def fit_estimator(learner: Any, scaler: Scaler | None, share: Share) -> Any:
    member, options = clone(learner), {}
    seeds = [name for name in member.get_params() if name.split("__")[-1] == "random_state"]
    member.set_params(**dict.fromkeys(seeds, share.seed))
    if share.splits and "cv" in member.get_params():
        member.set_params(cv=share.splits)
    if isinstance(member, Estimator) and scaler is not None:
        member._shared_scaler = scaler  # type: ignore[attr-defined]
    if share.pairs is not None:
        if not has_fit_parameter(member, "pairs"):
            raise InputError(f"{type(member).__name__} does not learn from pairs. Pass y instead.")
        options["pairs" if isinstance(share.pairs, Pairs) else "triplets"] = share.pairs
    member.fit(share.X, share.y, **options)
    vars(member).pop("_shared_scaler", None)
    return member


def solve_problem(function: Callable[..., Any], share: Share) -> Any:
    problem = function(share.X, share.y if share.pairs is None else share.pairs)
    if not isinstance(problem, Model):
        raise InputError(f"learner returned {type(problem).__name__}; return a mo.MetricProblem.")
    return problem.solve()


def matrix_of(member: Any) -> Array | None:
    """From our learners and solutions, metric-learn's, or anything with ``components_``."""
    if hasattr(member, "get_mahalanobis_matrix"):
        return np.asarray(member.get_mahalanobis_matrix())
    if hasattr(member, "components_"):
        return np.asarray(member.components_.T @ member.components_)
    return getattr(member, "A", None)
