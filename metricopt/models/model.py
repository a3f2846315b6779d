"""What every model shares: solving, certifying, and re-solving with new data."""

import inspect
import threading
import warnings
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Generic, Self, TypeVar

import cvxpy as cp
import numpy as np

from metricopt._support import checks
from metricopt._support.parallel import Deadline, one_blas_thread
from metricopt.certificates.certificate import Certificate, describe_failures
from metricopt.errors import (
    CertificateError,
    CertificateWarning,
    InputError,
    SolverError,
    TooLargeError,
    UnsupportedSolverError,
)
from metricopt.models.solution import Solution
from metricopt.solvers.compiled import Outcome
from metricopt.solvers.protocol import Candidate
from metricopt.solvers.registry import as_solver, available_solvers, why_not

Result = TypeVar("Result", bound=Solution)


@dataclass
class Workspace:
    """What models of one shape share. A CVXPY problem neither pickles nor is thread-safe."""

    statement: Any = None
    start: Candidate | None = None
    lock: Any = field(default_factory=threading.RLock)

    def __reduce__(self) -> tuple[Any, ...]:
        return Workspace, ()


class Model(Generic[Result]):
    """A convex problem. Its data are read-only attributes, under the constructor's names."""

    default_solver: ClassVar[str]
    default_tol: float = 1e-6
    _precision = 1e-3
    _small = False  # Whether its matrices are small enough that BLAS threads only slow it.

    def __init__(self, **data: Any) -> None:
        self.__dict__.update(data)
        self._fields = tuple(data)
        self._workspace = Workspace()
        self._judged: tuple[Any, ...] = (None,)

    def __setattr__(self, name: str, value: Any) -> None:
        if not name.startswith("_"):
            raise AttributeError(f"A model is read-only; use with_data({name}=...).")
        super().__setattr__(name, value)

    def __setstate__(self, state: dict[str, Any]) -> None:
        for name, value in state.items():
            public = name in state["_fields"] and isinstance(value, np.ndarray)
            self.__dict__[name] = checks.frozen(value) if public else value

    def __repr__(self) -> str:
        shown = ((name, getattr(self, name)) for name in self._fields)
        data = (
            f"{name}=<{' x '.join(map(str, value.shape))}>"
            if getattr(value, "shape", ())
            else f"{name}={value!r}"
            for name, value in shown
            if value is not None
        )
        return f"{type(self).__name__}({', '.join(data)})"

    def with_data(self, **changes: Any) -> Self:
        """A model with some data replaced. It shares the compiled problem and the warm start."""
        accepted = inspect.signature(type(self)).parameters
        if unknown := set(changes) - set(accepted):
            raise InputError(f"with_data got {sorted(unknown)}; it takes {', '.join(accepted)}.")
        model = self._rebuilt(changes)
        if model._signature() == self._signature():
            model._workspace = self._workspace
        return model

    def _rebuilt(self, changes: dict[str, Any]) -> Self:
        return type(self)(**{**{name: getattr(self, name) for name in self._fields}, **changes})

    def _cold(self) -> Self:
        """A copy that shares no compiled problem, factor or warm start."""
        return self._rebuilt({})

    @property
    def cvxpy_problem(self) -> cp.Problem:
        """The CVXPY problem, built on first use, holding this model's data in scaled units."""
        with self._workspace.lock:
            if self._workspace.statement is None:
                self._workspace.statement = self._state()
            self._load(self._workspace.statement)
            return self._workspace.statement

    def solve(
        self,
        solver: Any = None,
        *,
        tol: float | None = None,
        max_iter: int | None = None,
        time_limit: float | None = None,
        check: str = "raise",
        start: Solution | Candidate | None = None,
        solver_options: dict[str, Any] | None = None,
    ) -> Result:
        """Solve, and certify the answer.

        Parameters
        ----------
        solver : str, CVXPY solver instance or `Solver`, default ``default_solver``
            A named solver is never replaced. "auto" tries the fastest that apply, in turn.
        tol : float, default ``default_tol``
            The certificate's tolerance. The solver is tightened to meet it.
        max_iter, time_limit : optional
            Limits on the solver's own iterations, and in seconds.
        check : "raise", "warn" or "off"
            What to do when the certificate fails.
        start : Solution or Candidate, optional
            Where structured solvers and your own start. The default is the last certified answer.
        solver_options : dict, optional
            Native options for a CVXPY solver.
        """
        tol = self._tolerance(tol)
        checks.choice(check, "check", ("raise", "warn", "off"))
        max_iter = None if max_iter is None else checks.count(max_iter, "max_iter")
        deadline = Deadline.after(time_limit)
        solver = self.default_solver if solver is None else solver
        automatic = isinstance(solver, str) and solver.lower() == "auto"
        if automatic and solver_options:
            raise InputError('solver_options need a named solver, such as solver="SCS".')
        if isinstance(start, Solution):
            start = Candidate(**start.answer)
        attempts: list[tuple[Result, str]] = []
        with self._workspace.lock, one_blas_thread(self._small):
            for each in self._automatic() if automatic else [solver]:
                try:
                    limits = {"max_iter": max_iter, "time_limit": time_limit}
                    attempts.append(
                        self._attempt(as_solver(each, solver_options), tol, limits, start)
                    )
                except TooLargeError:
                    if not attempts:
                        raise
                if attempts[-1][0].certificate.ok or deadline.passed or max_iter is not None:
                    break
                time_limit = deadline.remaining
        solution, status = min(attempts, key=lambda attempt: attempt[0].certificate.worst)
        if not solution.certificate.ok and check != "off":
            message = (
                f"{solution.solver}'s answer to this {type(self).__name__} is not certified"
                + f" (it said {status!r})" * bool(status)
                + f": {describe_failures(solution.certificate)}. Raise max_iter or time_limit, "
                'try another solver, or pass check="warn" to keep the answer.'
            )
            if check == "raise":
                raise CertificateError(message, solution)
            warnings.warn(message, CertificateWarning, stacklevel=2)
        return solution

    def _attempt(
        self, solver: Any, tol: float, limits: dict[str, Any], start: Candidate | None
    ) -> tuple[Result, str]:
        if not solver.supports(self):
            raise UnsupportedSolverError(
                f"{why_not(solver, self)} Use one of {', '.join(available_solvers(self))}."
            )
        candidate = solver.solve(self, tol=tol, **limits, start=start or self._workspace.start)
        if not isinstance(candidate, Candidate):
            raise SolverError(
                f"{solver.name} returned {type(candidate).__name__}; return a mo.Candidate."
            )
        solution = self._verdict(candidate, tol)
        if solution.certificate.ok:
            self._workspace.start = Candidate(**solution.answer)
        else:
            self._explain(candidate, limited=any(limits.values()))
        return replace(solution, solver=solver.name, n_iter=candidate.n_iter), candidate.status

    def certify(self, *, tol: float | None = None, **answer: Any) -> Certificate:
        """Judge an answer from anywhere, given by the keywords in the model's description.

        A wrong or NaN answer gives a false certificate; only a wrong shape raises.
        """
        if not answer:
            raise InputError(f"certify needs an answer; it takes {', '.join(self._keywords())}.")
        with self._workspace.lock, one_blas_thread(self._small):
            return self._verdict(Candidate(**answer), self._tolerance(tol)).certificate

    def _tolerance(self, tol: float | None) -> float:
        return self.default_tol if tol is None else checks.number(tol, "tol")

    def _keywords(self) -> list[str]:
        return list(inspect.signature(self._judge).parameters)[1:]

    def _verdict(self, candidate: Candidate, tol: float) -> Result:
        """Judge a candidate once, though both its solver and `solve` ask."""
        if self._judged[0] is not candidate:
            if candidate.answer:
                keywords = self._keywords()
                if set(candidate.answer) - set(keywords) or keywords[0] not in candidate.answer:
                    raise InputError(
                        f"An answer to {type(self).__name__} needs {keywords[0]}, and may have "
                        f"{', '.join(keywords[1:])}; got {', '.join(candidate.answer)}."
                    )
            with np.errstate(all="ignore"):  # A wild answer fails; it does not warn.
                self._judged = (candidate, self._judge(tol, **candidate.answer))
        solution = self._judged[1]
        return replace(solution, certificate=replace(solution.certificate, tol=tol))

    def _accepts(self, candidate: Candidate, tol: float) -> bool:
        return self._verdict(candidate, tol).certificate.ok

    def _rescale(self, candidate: Candidate) -> bool:
        return False

    def _explain(self, candidate: Candidate, limited: bool) -> None:
        """Raise if a failure is provably the problem's: it is infeasible or unbounded."""

    def _automatic(self) -> list[str]:
        return [self.default_solver]

    def _signature(self) -> Any:
        """Equal for models that can share one compiled problem."""
        raise NotImplementedError

    def _state(self) -> cp.Problem:
        """The formula, with its data as parameters."""
        raise NotImplementedError

    def _load(self, problem: cp.Problem) -> None:
        """Give the parameters this model's values."""
        raise NotImplementedError

    def _read(self, solver: str, outcome: Outcome) -> dict[str, Any]:
        raise NotImplementedError

    def _judge(self, tol: float, *args: Any, **answer: Any) -> Result:
        """Complete an answer's multipliers and certify it. No answer is judged as NaN."""
        raise NotImplementedError


def given(values: Any, name: str, shape: tuple[int, ...]) -> Any:
    """Part of an answer, which may be NaN but must have this shape."""
    if values is None:
        return np.full(shape, np.nan)
    return checks.array(np.squeeze(values) if not shape else values, name, shape, finite=False)
