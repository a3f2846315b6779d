"""What a solver is, and what it returns."""

from typing import Any, Protocol, runtime_checkable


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


@runtime_checkable
class Solver(Protocol):
    """Any object with these three members can be passed as ``solver=``."""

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
