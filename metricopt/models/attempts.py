"""Trying the solvers of a plan in turn, until one's answer is certified."""

from collections.abc import Callable
from dataclasses import replace
from typing import Protocol

from metricopt.certificates.certificate import describe_failures
from metricopt.errors import (
    InfeasibleError,
    SolverError,
    TooLargeError,
    UnboundedError,
    UnsupportedSolverError,
)
from metricopt.models.recording import Recorder
from metricopt.models.solution import Result, Solution
from metricopt.models.verdicts import Verdicts
from metricopt.solvers.protocol import Candidate, FormSolver, Monitor


class Attempted(Protocol):
    """What the attempts ask of a `Model`."""

    @property
    def explain(self) -> Callable[..., None]: ...

    def start_for(self, form: object, start: Candidate) -> Candidate: ...


def best_of(
    model: Attempted,
    plan: list[tuple[FormSolver, object]],
    verdicts: Verdicts[Result],
    monitor: Monitor,
    recorder: Recorder | None,
) -> tuple[Result, str]:
    """The first certified solution, or else the closest, with the status that its solver gave."""
    attempts: list[tuple[Result, str]] = []
    errors: list[Exception] = []
    for position, (solver, form) in enumerate(plan, 1):
        last = position == len(plan) or monitor.max_iter is not None
        try:
            if len(plan) > 1 and not solver.accepts(form):
                continue
            start = monitor.start and model.start_for(form, monitor.start)
            own = replace(monitor, last_resort=last, start=start)
            candidate = recorder.follow(solver, form, own) if recorder else solver.solve(form, own)
        except (TooLargeError, SolverError) as error:
            errors.append(error)
            continue
        except (InfeasibleError, UnboundedError) as error:  # A claim, like any status.
            candidate = Candidate(status=type(error).__name__.removesuffix("Error").lower())
        if not isinstance(candidate, Candidate):
            raise SolverError(
                f"{solver.name} returned {type(candidate).__name__}; return a mo.Candidate."
            )
        solution = verdicts.final(candidate, monitor.tol, monitor.deadline)
        solution = replace(solution, solver=solver.name, n_iter=candidate.n_iter)
        if recorder:
            recorder.finish(solution)
        if solution.certificate.ok:
            return solution, candidate.status
        limited = monitor.max_iter is not None or monitor.deadline.passed
        if not attempts and (not limited or candidate.status.startswith(("inf", "unb"))):
            model.explain(solution)
        attempts.append((solution, candidate.status))
        if limited:
            break
    if not attempts:
        raise errors[0] if errors else UnsupportedSolverError("No solver takes this model.")
    return min(attempts, key=lambda attempt: attempt[0].certificate.worst)


def refusal(solution: Solution, model: str, status: str, limited: bool) -> str:
    """Why the best solution is not certified, and what to try."""
    return (
        f"{solution.solver}'s answer to this {model} is not certified"
        + f" (it said {status!r})" * bool(status)
        + f": {describe_failures(solution.certificate)}. "
        + "time_limit ended the solve. " * solution.timed_out
        + ("Raise max_iter or time_limit, try" if limited else "Try")
        + ' another solver or a looser tol, or pass check="warn" to keep the answer.'
    )
