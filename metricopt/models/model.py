"""What every model shares: solving, certifying, and re-solving with new data."""

import time
import warnings
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Generic, Self

import cvxpy as cp
import numpy as np
from numpy.typing import ArrayLike

from metricopt._support import checks
from metricopt._support.parallel import Deadline, one_blas_thread
from metricopt.certificates.certificate import Certificate, mirrored
from metricopt.certificates.proof import Proof
from metricopt.conic.compiled import Compiler, Outcome
from metricopt.errors import (
    CertificateError,
    CertificateWarning,
    InputError,
    SolverError,
    TooLargeError,
)
from metricopt.forms.program import Answer, Program, Size
from metricopt.models.as_written import AsWritten, checked
from metricopt.models.attempts import best_of, refusal
from metricopt.models.ledger import Tally, enter, new_ledger
from metricopt.models.recording import Callback, Recorder, Stopped, Twin
from metricopt.models.solution import ProgramSolution, Result, Solution
from metricopt.models.verdicts import Verdicts, parameters_of, takes_a_proof
from metricopt.models.workspace import Workspace
from metricopt.solvers import policy
from metricopt.solvers.protocol import Candidate, Monitor


class Model(Generic[Result]):
    """A convex problem. Its data are read-only attributes, under the constructor's names.

    A model of your own passes its constructor's arguments to this one's by name, and defines
    `state`. That is enough to solve, certify and compare it. The other methods under "Defining a
    model" in the manual are optional.

    Examples
    --------
    >>> import metricopt as mo
    >>> import cvxpy as cp
    >>> import numpy as np
    >>> class Median(mo.Model):
    ...     def __init__(self, y):
    ...         super().__init__(y=y)
    ...     def state(self):
    ...         return cp.Problem(cp.Minimize(cp.norm1(cp.Variable(name="m") - self.y)))
    >>> print(round(float(Median(np.array([1, 2, 9])).solve().m), 2))
    2.0
    """

    default_solver: ClassVar[str] = "auto"
    default_tol: float = 1e-4
    is_small = False  # Whether its matrices are small enough that BLAS threads only slow it.
    maximises = False  # Whether its certificates report a maximum, with the bound above it.

    def __init__(self, **data: object) -> None:
        for name, value in data.items():  # A caller's later edit must not reach the model.
            if isinstance(value, np.ndarray) and value.flags.writeable:
                data[name] = checks.frozen(value.copy())
        self.__dict__.update(data, workspace=Workspace())
        self._fields = tuple(data)

    workspace: Workspace

    def __setattr__(self, name: str, value: object) -> None:
        if not name.startswith("_") and name != "workspace":
            raise AttributeError(
                f"A model is read-only; use with_data({name}=...). A constructor passes its data "
                f"to super().__init__({name}=...)."
            )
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

    # Using a model.

    def with_data(self, **changes: object) -> Self:
        """A model with some data replaced. It shares the compiled problem and the warm start."""
        accepted = parameters_of(type(self).__init__)[1:]
        if unknown := set(changes) - set(accepted):
            raise InputError(f"with_data got {sorted(unknown)}; it takes {', '.join(accepted)}.")
        model = self.rebuilt(changes)
        if (signature := self.signature()) is not None and model.signature() == signature:
            model.workspace = self.workspace
        return model

    def arguments(self) -> dict[str, Any]:
        """The constructor's arguments, by name."""
        return {name: getattr(self, name) for name in self._fields}

    def to_cvxpy(self) -> cp.Problem:
        """The plain problem, in your units and names, for any tool that takes CVXPY."""
        problem = checked(self.state(), f"{type(self).__name__}.state()")
        self.load(problem)
        return problem

    @property
    def cvxpy_problem(self) -> cp.Problem:
        """The CVXPY problem, built on first use, holding this model's data in scaled units."""
        with self.workspace.lock:
            return self.program().problem

    def solve(
        self,
        solver: object = None,
        *,
        tol: float | None = None,
        max_iter: int | None = None,
        time_limit: float | None = None,
        check: str = "raise",
        start: Solution | Candidate | ArrayLike | None = None,
        solver_options: dict[str, object] | None = None,
        history: bool = False,
        callback: Callback | None = None,
    ) -> Result:
        """Solve, and certify the answer.

        Parameters
        ----------
        solver : str, CVXPY solver instance, `Solver` or `FormSolver`, optional
            A named solver is never replaced. "auto" tries those that apply, the cheapest first.
            None tries ``default_solver``, and then those.
        tol : float, default ``default_tol``
            The certificate's tolerance. The solver is tightened to meet it.
        max_iter, time_limit : optional
            Limits on the solver's own iterations, and in seconds. With ``max_iter``, no second
            solver is tried.
        check : "raise", "warn" or "off"
            What to do when the certificate fails.
        start : Solution, Candidate or array, optional
            Where structured solvers and your own start. A solution brings its multipliers, and an
            array is the first keyword of an answer. The default is the last certified answer.
        solver_options : dict, optional
            Native options for a CVXPY solver.
        history : bool
            Keep the certificate's judgement of the iterates in ``solution.history``. A solver that
            reports none, as CVXPY's do not, is also run with growing iteration budgets.
        callback : function, optional
            Called with each row, which then has the iterate as ``solution`` too. If it returns True
            or raises ``StopIteration``, that solution is returned, certified or not. Its time, and
            that of recording, do not count towards ``time_limit``.
        """
        tol = self.tolerance(tol)
        checks.choice(check, "check", ("raise", "warn", "off"))
        max_iter = None if max_iter is None else checks.count(max_iter, "max_iter")
        time_limit = None if time_limit is None else checks.number(time_limit, "time_limit")
        if callback is not None and not callable(callback):
            raise InputError(f"callback must be a function of one row, not {callback!r}.")
        watched = checks.flag(history, "history") or callback is not None
        recorder = Recorder(self._twin, callback) if watched else None
        deadline = recorder.watch.deadline(time_limit) if recorder else Deadline.after(time_limit)
        if isinstance(start, Solution):
            start = Candidate(**start.answer)
        elif start is not None and not isinstance(start, Candidate):
            start = self.start_at(start)
        began, verdicts = time.perf_counter(), Verdicts(self)

        def certificate_of(candidate: Candidate, tol: float) -> Certificate:
            return verdicts.of(candidate, tol, deadline).certificate

        # A solve inside this one is its solver's business, and is not counted.
        with self.workspace.lock, one_blas_thread(self.is_small), new_ledger():
            start = start or self.workspace.start
            monitor = Monitor(certificate_of, tol, max_iter, deadline, start)
            outcome: Any
            try:
                plan = policy.plan(self, self.forms(), self.default_solver, solver, solver_options)
                outcome, status = best_of(self, plan, verdicts, monitor, recorder)
                if outcome.certificate.ok:
                    self.workspace.start = Candidate(**outcome.answer)
                outcome = self.finished(outcome)
            except Stopped as stop:
                outcome, status, check = stop.outcome, "", "off"
        if isinstance(outcome, Exception):
            raise outcome
        solution = replace(outcome, history=recorder.history) if recorder and history else outcome
        if deadline.passed and not solution.certificate.ok:
            solution = replace(solution, timed_out=True)
        seconds, verdict = time.perf_counter() - began, solution.certificate
        name = type(self).__name__
        enter([Tally(name, solution.solver, 1, seconds, verdict.worst, int(not verdict))])
        if not verdict.ok and check != "off":
            message = refusal(solution, name, status, limited=bool(max_iter or time_limit))
            if check == "raise":
                raise CertificateError(message, solution)
            warnings.warn(message, CertificateWarning, stacklevel=2)
        return solution

    def certify(
        self,
        *,
        tol: float | None = None,
        time_limit: float | None = None,
        proof: Proof | None = None,
        **answer: object,
    ) -> Certificate:
        """Judge an answer from anywhere, given by the keywords in the model's description.

        A wrong or NaN answer gives a false certificate; only a wrong shape raises. If it has to
        solve for a proof, it does so within ``time_limit`` seconds, and sets ``bound_solver``.
        Given a ``proof``, it only checks: nothing is solved or repaired.
        """
        tol, deadline = self.tolerance(tol), Deadline.after(time_limit)
        with self.workspace.lock, one_blas_thread(self.is_small):
            if not answer:
                raise InputError(f"certify needs an answer; it takes {', '.join(self.keywords())}.")
            candidate = Candidate(**answer)  # type: ignore[arg-type]
            if proof is None:
                return Verdicts(self).final(candidate, tol, deadline).certificate
            if not isinstance(proof, Proof):
                raise InputError(
                    f"proof must be a certificate's .proof, not {type(proof).__name__}."
                )
            if not takes_a_proof(self):
                raise InputError(f"{type(self).__name__}.judge takes no proof; leave it out.")
            return Verdicts(self).checked(candidate, tol, proof=proof).certificate

    def tolerance(self, tol: float | None) -> float:
        return self.default_tol if tol is None else checks.number(tol, "tol")

    # Defining a model.

    def state(self) -> cp.Problem:
        """The problem, as a minimisation. Its variables' names are the answer's keywords."""
        raise NotImplementedError(f"{type(self).__name__} must define state().")

    def load(self, problem: cp.Problem) -> None:
        """Give the problem's parameters this model's values."""

    def signature(self) -> Hashable | None:
        """Equal for models that can share one problem, through `load`. None shares nothing."""
        return None

    def forms(self) -> Sequence[object]:
        """What it offers to solvers."""
        return [self.program()]

    def program(self) -> Program:
        size = Size.of(self.compiler().problem)
        return Program(self.compiler, self.read, size, precision=0.1, any_units=True)

    def read(self, outcome: Outcome) -> Answer:
        """The answer that a CVXPY solver has left in the problem's variables."""
        return self._as_written().read(outcome)

    def keywords(self) -> list[str]:
        """The keywords of an answer. The first is required."""
        if type(self).judge is Model.judge:
            return [*self._as_written().variables, "dual"]
        return [each for each in parameters_of(type(self).judge)[2:] if each != "proof"]

    def judge(self, tol: float, *args: Any, **answer: Any) -> Result:
        """The solution that holds this answer and its certificate. No answer is judged as NaN.

        It solves nothing. If it takes a ``proof`` and is given one, it searches for nothing either.
        """
        return self._as_written().judge(tol, answer)  # type: ignore[return-value]

    def has_multipliers(self, answer: Mapping[str, object]) -> bool:
        """Whether the answer brings or implies all that it has. If so, none are solved for."""
        return answer.get("dual") is not None or "dual" not in self.keywords()

    def start_at(self, value: Any) -> Candidate:
        """What a bare array means as ``start``."""
        answer: dict[str, Any] = {self.keywords()[0]: checks.array(value, "start", np.shape(value))}
        return Candidate(**answer)

    def finished(self, solution: Result) -> Result:
        """The last solution of a solve, with whatever is too dear to add to every candidate."""
        return solution

    def start_for(self, form: object, start: Candidate) -> Candidate:
        """An earlier answer, as the solvers of this form know it."""
        return start

    def received(self, candidate: Candidate) -> Candidate:
        """An answer from a solver or a user, under the keywords of `judge`."""
        return candidate

    def explain(self, solution: Result) -> None:
        """Raise if a failure is provably the problem's: it is infeasible or unbounded."""

    def rebuilt(self, changes: dict[str, object]) -> Self:
        """A model with these changes that shares no compiled problem, factor or warm start."""
        return type(self)(**(Model.arguments(self) | changes))

    def compiler(self) -> Compiler:
        """The compiler of `state`, which is called once, after `load`."""
        if "compiler" not in self.workspace.kept:
            problem = checked(self.state(), f"{type(self).__name__}.state()")
            self.workspace.kept["compiler"] = Compiler(problem)
        self.load(self.workspace.kept["compiler"].problem)
        return self.workspace.kept["compiler"]

    def references(
        self, solution: Result, tol: float, deadline: Deadline
    ) -> Iterator[tuple[Certificate, str]]:
        """Certificates of other answers, whose proofs may serve this one, each with its solver."""
        if isinstance(solution, ProgramSolution):
            for certificate, solver in self._as_written().refined(solution, tol / 10, deadline):
                yield mirrored(certificate) if self.maximises else certificate, solver
        if deadline.passed:
            return
        twin = self.rebuilt({})
        twin.workspace.is_reference = True
        try:
            found = twin.solve(tol=tol / 10, time_limit=deadline.remaining, check="off")
        except (InputError, SolverError) as error:
            if isinstance(error, TooLargeError):
                raise
        else:
            yield found.certificate, found.solver

    def _as_written(self) -> AsWritten:
        compiler, kept = self.compiler(), self.workspace.kept
        if "as written" not in kept or kept["as written"].form.compiler is not compiler:
            kept["as written"] = AsWritten(compiler, type(self).__name__)
        return kept["as written"]

    def _twin(self) -> Twin:
        twin = self.rebuilt({})
        return Twin(lambda: [*twin.forms(), policy.Whole(twin)], Verdicts(twin).of)


def available_solvers(model: Model[Any] | None = None) -> list[str]:
    """The names that ``solver=`` takes here: all of them, or those that can take ``model``.

    Examples
    --------
    >>> import metricopt as mo
    >>> names = mo.available_solvers(mo.MetricProx([[2, 1], [1, -1]]))
    >>> "SCS" in names, "OSQP" in names  # OSQP has no semidefinite cone.
    (True, False)
    """
    if model is None:
        return policy.solver_names()
    with model.workspace.lock:
        return policy.names_for(model.forms())
