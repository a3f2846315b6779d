"""A count of the convex solves behind a fit."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from metricopt._support.tables import Table, Tabular


@dataclass(frozen=True)
class Tally:
    """The solves of one model by one solver.

    Attributes
    ----------
    model, solver : str
    count : int
    seconds : float
        With the certificates' time, summed over the workers.
    worst : float
        The largest residual of any of their certificates.
    uncertified : int
        How many failed their certificate.
    """

    model: str
    solver: str
    count: int
    seconds: float
    worst: float
    uncertified: int

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(
            self.model,
            self.solver,
            self.count + other.count,
            self.seconds + other.seconds,
            max(self.worst, other.worst),
            self.uncertified + other.uncertified,
        )


@dataclass(frozen=True, repr=False)
class Solves(Tabular, Sequence[Tally]):
    """A `Tally` for each model and solver, in the order of their first use."""

    rows: tuple[Tally, ...] = ()

    def __getitem__(self, position: int) -> Tally:  # type: ignore[override]
        return self.rows[position]

    def __len__(self) -> int:
        return len(self.rows)

    def tables(self) -> list[Table]:
        count, failed = sum(row.count for row in self), sum(row.uncertified for row in self)
        verdict = f"{failed} NOT certified" if failed else "all certified"
        header = "model", "solver", "count", "seconds", "worst residual", "not certified"
        lines = [
            (
                r.model,
                r.solver,
                str(r.count),
                f"{r.seconds:.3f}",
                f"{r.worst:.1e}",
                str(r.uncertified),
            )
            for r in self
        ]
        return [Table(f"Convex solves: {count}" + f", {verdict}" * bool(count), header, lines)]


class Ledger:
    def __init__(self) -> None:
        self._rows: dict[tuple[str, str], Tally] = {}

    def add(self, tallies: Iterable[Tally]) -> None:
        for tally in tallies:
            key = tally.model, tally.solver
            self._rows[key] = self._rows[key] + tally if key in self._rows else tally

    @property
    def solves(self) -> Solves:
        return Solves(tuple(self._rows.values()))


# Not an argument, so that the solves in a user's own part are counted too.
_OPEN = ContextVar[Ledger | None]("ledger", default=None)


@contextmanager
def new_ledger() -> Iterator[Ledger]:
    """It takes the solves in this thread. An outer ledger sees only what is passed to `enter`."""
    ledger = Ledger()
    token = _OPEN.set(ledger)
    try:
        yield ledger
    finally:
        _OPEN.reset(token)


def enter(tallies: Iterable[Tally]) -> None:
    if (ledger := _OPEN.get()) is not None:
        ledger.add(tallies)
