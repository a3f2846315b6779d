"""The course of one solve."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from metricopt._support.tables import Table, Tabular

_SHOWN = 20


@dataclass(frozen=True)
class Row:
    """One iterate, as the model's certificate judges it.

    Attributes
    ----------
    iteration : int
        The solver's own count.
    seconds : float
        Since the solve began, without the time spent recording and in the callback.
    objective : float
    bound : float
        A proven bound on the optimum, or NaN if this iterate gives none.
    violation : float
        The relative primal infeasibility. Above zero, the objective may beat the optimum.
    solver : str
    """

    iteration: int
    seconds: float
    objective: float
    bound: float
    violation: float
    solver: str

    def __str__(self) -> str:
        return (
            f"{self.solver} {self.iteration:6d} {self.seconds:9.4f} s  objective "
            f"{self.objective:<15.8g} bound {self.bound:<15.8g} violation {self.violation:.1e}"
        )


@dataclass(frozen=True, repr=False)
class History(Tabular, Sequence[Row]):
    """A sequence of `Row`. Each solver that was tried ends with a row for its answer.

    Attributes
    ----------
    from_budgets : bool
        Whether it has rows that are separate runs with growing ``max_iter``, because a solver
        does not report its iterates.
    """

    rows: tuple[Row, ...]
    from_budgets: bool = False

    def __getitem__(self, position: Any) -> Any:
        return self.rows[position]

    def __iter__(self) -> Iterator[Row]:
        return iter(self.rows)

    def __len__(self) -> int:
        return len(self.rows)

    def to_frame(self) -> Any:
        """A pandas DataFrame with a column for each field of a row."""
        import pandas

        return pandas.DataFrame([asdict(row) for row in self])

    def tables(self) -> list[Table]:
        header = "iteration", "seconds", "objective", "bound", "violation", "solver"
        styles = "d", ".4f", ".8g", ".8g", ".1e", ""
        rows = [list(map(format, asdict(row).values(), styles)) for row in self]
        if len(rows) > _SHOWN:
            rows[_SHOWN // 2 : -_SHOWN // 2] = [["..."] * len(header)]
        source = ", from separate runs with growing iteration budgets" * self.from_budgets
        return [Table(f"History of {len(self)} rows{source}", header, rows)]
