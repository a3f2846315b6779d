"""How each CVXPY solver spells accuracy and limits."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

Options = dict[str, Any]


@dataclass(frozen=True)
class Settings:
    """``accuracy`` maps a precision to options. Precisions run from ``loosest`` to ``tightest``."""

    accuracy: Callable[[float], Options]
    loosest: float
    tightest: float
    iterations: tuple[str, ...]
    seconds: str
    default_iterations: int | None = None

    def precisions(self, first: float) -> list[float]:
        result = [max(min(first, self.loosest), self.tightest)]
        while result[-1] > 1.01 * self.tightest:
            result.append(max(result[-1] / 100, self.tightest))
        return result

    def options(self, precision: float, max_iter: int | None, seconds: float | None) -> Options:
        options = self.accuracy(precision)
        if max_iter is not None:
            options.update(dict.fromkeys(self.iterations, max_iter))
        if seconds is not None:
            options[self.seconds] = seconds
        return options


def _osqp(precision: float) -> Options:
    # CVXPY turns polishing off on a re-solve unless it is asked for every time.
    polish = {"polishing": True, "delta": 1e-9, "polish_refine_iter": 10}
    return {"eps_abs": precision, "eps_rel": precision, "sigma": 1e-9, **polish}


def _scs(precision: float) -> Options:
    return {"eps_abs": precision, "eps_rel": precision}


def _clarabel(precision: float) -> Options:
    tolerances = dict.fromkeys(("tol_gap_abs", "tol_gap_rel", "tol_feas"), precision)
    # Shorter steps stay nearer the central path, and stall later.
    fraction = float(np.interp(-np.log10(precision), [9, 11, 14], [0.99, 0.8, 0.6]))
    return {**tolerances, "max_step_fraction": fraction, "accept_unknown": True}


def _simplex(precision: float) -> Options:
    return dict.fromkeys(("primal_feasibility_tolerance", "dual_feasibility_tolerance"), precision)


_HIGHS_LIMITS = ("simplex_iteration_limit", "ipm_iteration_limit", "qp_iteration_limit")
SETTINGS = {
    "OSQP": Settings(_osqp, 1e-5, 1e-11, ("max_iter",), "time_limit", 100_000),
    "SCS": Settings(_scs, 1e-5, 1e-11, ("max_iters",), "time_limit_secs", 100_000),
    "CLARABEL": Settings(_clarabel, 1e-8, 1e-14, ("max_iter",), "time_limit"),
    "HIGHS": Settings(_simplex, 1e-7, 1e-10, _HIGHS_LIMITS, "time_limit", 1_000_000),
    "SCIPY": Settings(_simplex, 1e-7, 1e-10, ("maxiter",), "time_limit"),
}


def native_options(
    name: str, precision: float, max_iter: int | None, seconds: float | None, extra: Options
) -> Options:
    """The options to pass. The user's ``extra`` ones win."""
    options = SETTINGS[name].options(precision, max_iter, seconds) if name in SETTINGS else {}
    if name == "SCIPY":
        nested = {"method": "highs", **options, **extra.get("scipy_options", {})}
        return {**extra, "scipy_options": nested}
    if name == "HIGHS":  # Its default would perturb a QP by more than the certificate allows.
        options["qp_regularization_value"] = 1e-12
    return {**options, **extra}
