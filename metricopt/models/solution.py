"""What solving a model returns."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, ClassVar, TypeVar

import numpy as np

from metricopt._support.checks import Array, frozen
from metricopt._support.tables import Table, Tabular, summary
from metricopt.certificates.certificate import Certificate
from metricopt.models.history import History


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Solution(Tabular):
    """An answer with its certificate. It is immutable, holds no CVXPY objects, and pickles.

    Each model's solution adds its own fields, such as ``beta`` or ``A``.

    Attributes
    ----------
    certificate : Certificate
    solver : str
        The solver that ran.
    n_iter : int
    history : History or None
        Rows of ``iteration``, ``seconds``, ``objective`` and ``bound``, under ``history=True``.
    timed_out : bool
        Whether ``time_limit`` ended the solve before an answer was certified.

    Examples
    --------
    >>> import metricopt as mo
    >>> solution = mo.MetricProx([[3, 0], [0, -1]]).solve("SCS")
    >>> print(solution.solver, round(solution.objective, 3), solution.certificate.ok)
    SCS 0.5 True
    """

    certificate: Certificate
    solver: str = ""
    n_iter: int = 0
    history: History | None = None
    timed_out: bool = False
    keywords: ClassVar[tuple[str, ...]]  # The fields that make up `answer`.

    def __post_init__(self) -> None:
        for field in fields(self):
            if isinstance(value := getattr(self, field.name), np.ndarray):
                object.__setattr__(self, field.name, frozen(value))

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self.__post_init__()

    @property
    def objective(self) -> float:
        return self.certificate.objective

    @property
    def answer(self) -> dict[str, Any]:
        """The keywords that give this answer to the model's ``certify``."""
        return {keyword: getattr(self, keyword) for keyword in self.keywords}

    def _rows(self) -> list[tuple[str, str]]:
        shown = self.answer.items()
        return [
            (key, summary(value)) for key, value in shown if isinstance(value, np.ndarray | float)
        ]

    def tables(self) -> list[Table]:
        title = f"Solution by {self.solver} in {self.n_iter} iterations"
        title += ", ended by time_limit" * self.timed_out
        rows = [("objective", f"{self.objective:.8g}"), *self._rows()]
        return [Table(title, ("", "value"), rows), *self.certificate.tables()]


Result = TypeVar("Result", bound=Solution)


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class ProgramSolution(Solution):
    """The solution of a model that only states its CVXPY problem.

    Each variable is also an attribute.
    """

    variables: Mapping[str, Array]
    dual: Mapping[str, object] | None = None

    def __getattr__(self, name: str) -> Array:
        try:
            return self.__dict__["variables"][name]
        except KeyError:
            raise AttributeError(name) from None

    @property
    def answer(self) -> dict[str, Any]:
        return {**self.variables, "dual": self.dual}
