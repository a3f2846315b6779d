"""Hold each verdict against the answer's error, which NumPy measures from the planted optimum."""

import warnings

import cvxpy as cp
import numpy as np
import pandas as pd

import metricopt as mo
from problems.benchmarks.plain_cvxpy.planted import Planted

TOL = 1e-4
# The certificate measures in its own way, so either verdict is fair within a factor of ten.
RIGHT, WRONG = TOL / 10, TOL * 10
# Each solver's option for a limit on iterations, and the range of too few.
LIMITS = {
    "CLARABEL": ("max_iter", 2, 10),
    "SCS": ("max_iters", 5, 200),
    "OSQP": ("max_iter", 5, 200),
}
EXTRA = {"LP": ["OSQP", "HIGHS"], "QP": ["OSQP"]}


def examine(seed):
    """A record of a full solve of this seed's problem, and of one that is cut short."""
    rng, records = np.random.default_rng([seed, 1]), []
    for cut in (False, True):
        case = Planted(seed)
        problem, x = case.state()
        names = ["CLARABEL", "SCS", *EXTRA.get(case.family, [])]
        solver, options = str(rng.choice([n for n in names if n in LIMITS or not cut])), {}
        if cut:
            option, least, most = LIMITS[solver]
            options[option] = int(np.exp(rng.uniform(np.log(least), np.log(most))))
        record = {"family": case.family, "solver": solver, "cut": cut}
        with warnings.catch_warnings(action="ignore"):
            try:
                problem.solve(solver, **options)
            except (cp.SolverError, ValueError):
                x.value = None
            record |= {"status": problem.status, "error": None}
            if x.value is not None:
                record["error"] = case.error(x.value)
        if x.value is not None:
            certificate = mo.certify(problem, tol=TOL)
            record |= {"passed": certificate.ok, "named": bool(certificate.faults)}
            record["bound_solver"] = certificate.bound_solver
        records.append(record)
    return records


def tally(records):
    """Counts by family, and in all."""
    runs = pd.DataFrame(records)
    runs = runs[runs.error.notna()]
    right, wrong, passed = runs.error <= RIGHT, runs.error > WRONG, runs.passed.astype(bool)
    counts = pd.DataFrame(
        {
            "answers": True,
            "right": right,
            "right, passed": right & passed,
            "right, passed with no solve": right & passed & (runs.bound_solver == ""),
            "between": ~right & ~wrong,
            "between, passed": ~right & ~wrong & passed,
            "wrong": wrong,
            "wrong, said optimal": wrong & (runs.status == "optimal"),
            "wrong, fault named": wrong & runs.named.astype(bool),
            "false certificates": wrong & passed,
        }
    )
    table = counts.groupby(runs.family, sort=False).sum().T
    return table.assign(all=table.sum(axis=1))
