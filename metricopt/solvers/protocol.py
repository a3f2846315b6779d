"""What a solver is, what watches it, and what it returns."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

from metricopt._support.parallel import Deadline
from metricopt.certificates.certificate import Certificate


class Candidate:
    """A solver's proposed answer.

    Parameters
    ----------
    n_iter : int
        The solver's own iteration count.
    status : str
        What the solver says of it. It is quoted in errors, and never believed.
    **answer
        The keywords of the model's ``certify``, such as ``beta=`` or ``A=``. They are also
        attributes.

    Examples
    --------
    >>> import metricopt as mo
    >>> candidate = mo.Candidate(A=[[3, 0], [0, 0]], n_iter=1)
    >>> mo.MetricProx([[3, 0], [0, -1]]).certify(**candidate.answer).ok
    True
    """

    def __init__(self, *, n_iter: int = 0, status: str = "", **answer: Any) -> None:
        self.n_iter, self.status, self.answer = int(n_iter), status, answer

    def __getattr__(self, name: str) -> Any:
        try:
            return self.__dict__["answer"][name]
        except KeyError:
            raise AttributeError(name) from None

    def __repr__(self) -> str:
        return f"Candidate({', '.join(self.answer)}, n_iter={self.n_iter})"


Iterate = Candidate | Callable[[], Candidate]


@dataclass(frozen=True, eq=False)
class Monitor:
    """What a `FormSolver` is told, and may ask, during one solve.

    Attributes
    ----------
    tol : float
        The certificate's tolerance.
    max_iter : int or None
    start : Candidate or None
        An earlier answer of the same shape.
    last_resort : bool
        False if another solver will be tried, so that a slow run is better given up.

    Examples
    --------
    A solver's loop. In a real solve, the model makes the monitor.

    >>> import metricopt as mo
    >>> model = mo.MetricProx([[3.0]])
    >>> monitor = mo.Monitor(lambda guess, tol: model.certify(tol=tol, **guess.answer), tol=1e-6)
    >>> for n_iter in monitor.iterations(100):
    ...     if monitor.certifies(mo.Candidate(A=[[n_iter]])):
    ...         break
    >>> n_iter
    3
    """

    judge: Callable[[Candidate, float], Certificate]
    tol: float
    max_iter: int | None = None
    deadline: Deadline = Deadline()
    start: Candidate | None = None
    last_resort: bool = True
    listener: Callable[[int, Iterate], None] | None = None

    @property
    def time_left(self) -> float | None:
        """In seconds, or None if there is no limit."""
        return self.deadline.remaining

    def iterations(self, default: int) -> Iterator[int]:
        """1, 2, ... up to ``max_iter``, or else ``default``, for as long as there is time."""
        for n_iter in range(1, (self.max_iter or default) + 1):
            yield n_iter
            if self.deadline.passed:
                return

    def report(self, n_iter: int, iterate: Iterate) -> None:
        """Show the iterate after ``n_iter`` iterations to the history and the callback.

        Give a `Candidate`, or a function that makes one. That is called at once, off the clock,
        and only if the iterate is wanted. If the callback stops the solve, this does not return.
        """
        if self.listener is not None:
            self.listener(n_iter, iterate)

    def certifies(self, candidate: Candidate, tol: float | None = None) -> bool:
        """Whether the candidate would pass, at ``tol`` or at the solve's own."""
        return self.judge(candidate, tol or self.tol).ok


@runtime_checkable
class FormSolver(Protocol):
    """A solver of `metricopt.forms`, which then solves every model that offers one of them.

    Examples
    --------
    >>> import metricopt as mo
    >>> class Shrink:
    ...     name = "SHRINK"
    ...     def accepts(self, form):
    ...         return isinstance(form, mo.forms.SpectralProx) and not form.rows
    ...     def cost(self, form):
    ...         return len(form.V) ** 3 / 1e9
    ...     def solve(self, form, monitor):
    ...         return mo.Candidate(A=form.minimiser(0 * form.V))
    >>> mo.MetricProx([[2, 1], [1, -1]], mo.Trace()).solve(Shrink()).certificate.ok
    True
    """

    name: str

    def accepts(self, form: Any) -> bool:
        """Whether it can take this form."""

    def cost(self, form: Any) -> float:
        """A rough time in seconds. Of the forms that it accepts, it is given the cheapest."""

    def solve(self, form: Any, monitor: Monitor) -> Candidate:
        """Propose an answer."""


@runtime_checkable
class Solver(Protocol):
    """A solver that reads a model's own data. ``solver=`` takes it, or a `FormSolver`.

    Examples
    --------
    >>> import metricopt as mo
    >>> class Mean:
    ...     name = "MEAN"
    ...     def supports(self, model):
    ...         return isinstance(model, mo.L2SVRDual)
    ...     def solve(self, model, *, tol, max_iter, time_limit, start):
    ...         return mo.Candidate(beta=0 * model.y, intercept=model.y.mean())
    >>> model = mo.L2SVRDual([[1, 0], [0, 1]], [1, 2], epsilon=1.0)  # The tube holds both rows.
    >>> model.solve(Mean()).certificate.ok
    True
    """

    name: str

    def supports(self, model: Any) -> bool:
        """Whether it can take this model."""

    def solve(
        self,
        model: Any,
        *,
        tol: float,
        max_iter: int | None,
        time_limit: float | None,
        start: Candidate | None,
    ) -> Candidate:
        """Propose an answer. ``start`` is an earlier answer of the same shape, or None."""
