"""Solvers side by side."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from metricopt._support import checks
from metricopt._support.tables import Table, Tabular, unique_names
from metricopt.certificates.certificate import describe_failures
from metricopt.errors import InputError, UnsupportedSolverError
from metricopt.forms.program import Program
from metricopt.models.model import Model, available_solvers
from metricopt.models.solution import Solution
from metricopt.solvers.bridge import CvxpySolver
from metricopt.solvers.policy import Whole, as_solver, form_for, is_auto, why_not


@dataclass(frozen=True)
class SolverRun:
    """One row of a `Comparison`.

    Attributes
    ----------
    solver : str
    status : "certified", "not certified", "failed" or "not applicable"
    reason : str
        Why, unless it is certified.
    solution : Solution or None
    compile_time, solve_time : float
        In seconds. Solving includes the certificate.
    """

    solver: str
    status: str
    reason: str = ""
    solution: Solution | None = None
    compile_time: float = np.nan
    solve_time: float = np.nan

    @property
    def ok(self) -> bool:
        return self.status == "certified"

    def record(self) -> dict[str, Any]:
        solution = self.solution
        return {
            "solver": self.solver,
            "status": self.status,
            "objective": np.nan if solution is None else solution.objective,
            "worst_residual": np.nan if solution is None else solution.certificate.worst,
            "n_iter": np.nan if solution is None else solution.n_iter,
            "compile_time": self.compile_time,
            "solve_time": self.solve_time,
            "reason": self.reason,
        }


class Comparison(Tabular):
    """The `SolverRun` of each solver. Iterate over it, or index it by a solver's name."""

    def __init__(self, title: str, runs: Iterable[SolverRun]) -> None:
        self._title, self._runs = title, {run.solver: run for run in runs}

    def __getitem__(self, solver: str) -> SolverRun:
        return self._runs[solver if solver in self._runs else solver.upper()]

    def __contains__(self, solver: object) -> bool:
        return solver in self._runs

    def __iter__(self) -> Iterator[SolverRun]:
        return iter(self._runs.values())

    def __len__(self) -> int:
        return len(self._runs)

    def to_frame(self) -> Any:
        """A pandas DataFrame with a row for each solver."""
        import pandas

        return pandas.DataFrame([run.record() for run in self])

    def tables(self) -> list[Table]:
        header = (
            "solver",
            "status",
            "objective",
            "residual",
            "iterations",
            "compile s",
            "solve s",
            "",
        )
        formats = ("", "", ".8g", ".1e", ".0f", ".3f", ".3f", "")
        rows = [
            [
                "" if value != value else format(value, style)
                for value, style in zip(run.record().values(), formats, strict=True)
            ]
            for run in self
        ]
        return [Table(self._title, header, rows)]


def compare_solvers(
    model: Model[Any],
    solvers: Iterable[object] | None = None,
    *,
    tol: float | None = None,
    max_iter: int | None = None,
    time_limit: float | None = None,
) -> Comparison:
    """Run each solver from cold on one model, and certify each answer.

    Parameters
    ----------
    model : Model
    solvers : list of names or solver objects, default all that apply
        One that fails, or does not apply, gets a row saying why.
    tol, max_iter, time_limit : as in ``model.solve``, for each solver
    """
    if not isinstance(model, Model):
        raise InputError(f"model must be a metricopt model, not {type(model).__name__}.")
    limits = {
        "tol": model.tolerance(tol),
        "max_iter": None if max_iter is None else checks.count(max_iter, "max_iter"),
        "time_limit": None if time_limit is None else checks.number(time_limit, "time_limit"),
    }
    if solvers is None:
        solvers = available_solvers(model)
    chosen = [solvers] if isinstance(solvers, str) else list(solvers)
    names = unique_names(map(_name, chosen))
    runs = (_run(model.rebuilt({}), *pair, limits) for pair in zip(chosen, names, strict=True))
    return Comparison(f"Solvers on {type(model).__name__}", runs)


def _name(solver: object) -> str:
    name = solver.upper() if isinstance(solver, str) else getattr(solver, "name", repr(solver))
    return str(name() if callable(name) and not isinstance(solver, type) else name)


def _run(model: Model[Any], choice: object, name: str, limits: dict[str, Any]) -> SolverRun:
    try:
        started = time.perf_counter()
        solver = choice
        if not is_auto(choice):
            solver = as_solver(choice)
            form = form_for(solver, [*model.forms(), Whole(model)])
            if form is None:
                return SolverRun(name, "not applicable", why_not(solver, model))
            if isinstance(solver, CvxpySolver) and isinstance(form, Program):
                solver.compile(form)
        compiled = time.perf_counter()
        solution = model.solve(solver, check="off", **limits)
        times = compiled - started, time.perf_counter() - compiled
    except UnsupportedSolverError as error:
        return SolverRun(name, "not applicable", str(error))
    except Exception as error:  # Any one solver's failure is a result. Ctrl-C is not caught.
        return SolverRun(name, "failed", f"{type(error).__name__}: {error}")
    if solution.certificate.ok:
        return SolverRun(name, "certified", "", solution, *times)
    return SolverRun(
        name, "not certified", describe_failures(solution.certificate), solution, *times
    )
