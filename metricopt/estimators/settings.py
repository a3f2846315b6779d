"""From the regressors' parameters to their solvers, and to a checked `Setup` in scaled units."""

import warnings
from typing import Any

import numpy as np

from metricopt._support import checks
from metricopt._support.checks import Array
from metricopt._support.limits import require_memory
from metricopt.errors import InputError
from metricopt.estimators import inputs
from metricopt.geometry.kernels import Kernel
from metricopt.learning.algorithm import Setup
from metricopt.learning.scaling import Scaler
from metricopt.learning.solver_choice import Solvers, with_options
from metricopt.models.metric_problem import MetricProblem
from metricopt.solvers.policy import as_solver, is_auto
from metricopt.terms.base import Term, as_term
from metricopt.terms.constraint import Constraint
from metricopt.terms.constraints import ExcludeFeatures, Rescaled, as_constraints
from metricopt.terms.penalties import RowSparsity, Trace

_PENALTIES = {"trace": Trace, "row_sparsity": RowSparsity}


def _penalty(penalty: Any, alpha: Any, d: int) -> Term:
    if penalty is None:
        return as_term(0)
    named = isinstance(penalty, str)
    term = (
        _PENALTIES[checks.choice(penalty, "penalty", _PENALTIES)]() if named else as_term(penalty)
    )
    if is_auto(alpha):
        alpha = 1 / d**2 if named else 1.0
    return checks.number(alpha, "alpha", zero=True) * term


def _on_features(constraint: Constraint, estimator: Any) -> Constraint:
    if type(constraint) is not ExcludeFeatures or not hasattr(estimator, "encoding_"):
        return constraint
    features = estimator.encoding_.features_of(constraint.features)
    return ExcludeFeatures(features)


def read_solvers(estimator: Any, **overrides: Any) -> Solvers:
    """Those of the three that the estimator has, each with its options."""
    given = {**estimator.get_params(deep=False), **overrides}
    names = ("svr_solver", "metric_solver", "kernel_solver")
    in_use = {name: given[name] for name in names if name in given}
    for solver in in_use.values():
        if not is_auto(solver):
            as_solver(solver)
    idle = {}
    if given.get("descent") == "lbfgs":
        idle["metric_solver"] = 'quasi-Newton steps solve no MetricProx. Set descent="proximal"'
    if given.get("aggregation") in ("metric", "prediction"):
        idle["kernel_solver"] = 'this fit solves no KernelWeightLP. Set aggregation="kernel"'
    named = [name for name in idle if not is_auto(in_use.pop(name, "auto"))]
    if not in_use and estimator.solver_options:
        raise InputError("solver_options are for kernel_solver here. Give the learner its own.")
    found = with_options(estimator.solver_options, **in_use)
    for name in named:
        warnings.warn(f"{name} has no effect, since {idle[name]}, or remove it.", stacklevel=5)
    return Solvers(*(found.get(name, "auto") for name in names))


def read_setup(estimator: Any, scaler: Scaler, start: Array, **overrides: Any) -> Setup:
    """``overrides`` stand for parameters that the estimator lacks, or has resolved."""
    given, d = {**estimator.get_params(deep=False), **overrides}, len(start)
    require_memory(200.0 * d**2, f"A metric on {d:,} features", "Reduce them with TruncatedSVD.")
    penalty, constraints = (
        _penalty(given["penalty"], given["alpha"], d),
        tuple(_on_features(each, estimator) for each in as_constraints(given["constraints"])),
    )
    smooth = not constraints and all(type(term) is Trace for _, term in penalty.parts())
    plain = smooth and all(isinstance(weight, float) for weight, _ in penalty.parts())
    if not plain and MetricProblem(d, penalty, constraints).parameters():
        raise InputError(
            "A cp.Parameter does not survive clone, so estimators refuse it. Put a number in "
            "penalty and constraints, and vary it with alpha or GridSearchCV."
        )
    descent = checks.choice(given["descent"], "descent", ("fixed", "proximal", "lbfgs"))
    if descent == "lbfgs" and not smooth:
        raise InputError(
            'descent="lbfgs" takes no constraints and no penalty but the trace. Use "proximal".'
        )
    rates = checks.array(np.atleast_1d(given["learning_rates"]), "learning_rates", (None,))
    return Setup(
        start=start,
        C=1.0,
        epsilon=checks.number(given["epsilon"], "epsilon", zero=True),
        kernel=Kernel.of(given["kernel"]),
        penalty=penalty,
        constraints=tuple(Rescaled(each, scaler.scale) for each in constraints),
        descent=descent,
        learning_rates=tuple(checks.number(rate, "learning_rates") for rate in rates),
        learn_C=bool(given["learn_C"]),
        max_iter=checks.count(given["max_iter"], "max_iter"),
        tol=checks.number(given["tol"], "tol", zero=True),
        layout=inputs.layout(estimator, d),
    )
