"""The tables that `compare_solvers` returns."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from metricopt._support.tables import Named, Table, Tabular
from metricopt.compare import markup
from metricopt.compare.runs import SolverRun

_COLUMNS = {  # From a record's key to its heading and format.
    "problem": ("problem", ""),
    "solver": ("solver", ""),
    "status": ("status", ""),
    "objective": ("objective", ".8g"),
    "worst_residual": ("residual", ".1e"),
    "n_iter": ("iterations", ".0f"),
    "compile_time": ("compile s", ".3f"),
    "solve_time": ("solve s", ".3f"),
    "seconds": ("seconds", ".4f"),
    "min_seconds": ("min", ".4f"),
    "max_seconds": ("max", ".4f"),
    "reason": ("", ""),
}


class _Rows(Tabular):
    """Rows of `SolverRun`, and their conversions."""

    _title: str
    _repeats = 1
    _by_problem = False

    def __iter__(self) -> Iterator[SolverRun]:
        raise NotImplementedError

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def to_records(self) -> list[dict[str, Any]]:
        """A dict for each row. ``seconds`` is the median time to compile and solve."""
        keys, records = self._keys(), []
        for run in self:
            times = run.times or (np.nan,)
            more = {"seconds": run.seconds, "min_seconds": min(times), "max_seconds": max(times)}
            whole = {"problem": run.problem, **run.record(), **more}
            records.append({key: whole[key] for key in keys})
        return records

    def to_frame(self) -> Any:
        """`to_records`, as a pandas DataFrame."""
        import pandas

        return pandas.DataFrame(self.to_records())

    def to_markdown(self) -> str:
        """A pipe table, without the reasons."""
        return markup.markdown(*self._for_a_paper())

    def to_latex(self) -> str:
        """A ``tabular`` for the booktabs package, without the reasons."""
        return markup.latex(*self._for_a_paper())

    def tables(self) -> list[Table]:
        return [self._table(self._shown())]

    def _keys(self) -> list[str]:
        absent = [] if self._by_problem else ["problem"]
        if not self._by_problem and self._repeats == 1:
            absent += ["seconds", "min_seconds", "max_seconds"]
        return [key for key in _COLUMNS if key not in absent]

    def _shown(self) -> list[str]:
        hidden = ["min_seconds", "max_seconds"] * (self._repeats == 1)
        hidden += ["compile_time", "solve_time"] * ("seconds" in self._keys())
        return [key for key in self._keys() if key not in hidden]

    def _table(self, keys: list[str]) -> Table:
        rows = [[_cell(record[key], key) for key in keys] for record in self.to_records()]
        title = self._title + f": the median of {self._repeats} runs" * (self._repeats > 1)
        return Table(title, [_COLUMNS[key][0] for key in keys], rows)

    def _for_a_paper(self) -> tuple[Table, list[bool]]:
        keys = [key for key in self._shown() if key != "reason"]
        return self._table(keys), [bool(_COLUMNS[key][1]) for key in keys]


def _cell(value: Any, key: str) -> str:
    return "" if value != value else " ".join(format(value, _COLUMNS[key][1]).split())


class Comparison(_Rows):
    """The `SolverRun` of each solver. Iterate over it, or index it by a solver's name."""

    def __init__(self, title: str, runs: Iterable[SolverRun], repeats: int = 1) -> None:
        self._title, self._runs, self._repeats = title, {run.solver: run for run in runs}, repeats

    def __getitem__(self, solver: str) -> SolverRun:
        return self._runs[solver if solver in self._runs else solver.upper()]

    def __contains__(self, solver: object) -> bool:
        return solver in self._runs

    def __iter__(self) -> Iterator[SolverRun]:
        return iter(self._runs.values())


class Suite(_Rows):
    """The `SolverRun` of each solver on each problem, which iterating gives.

    ``suite[problem]`` is a `Comparison`, and ``suite[problem, solver]`` a row.

    Attributes
    ----------
    problems : tuple of str
    """

    _by_problem = True

    def __init__(self, runs: Mapping[str, Iterable[SolverRun]], repeats: int = 1) -> None:
        self.problems, self._repeats = tuple(runs), repeats
        self._title = f"Solvers on {len(runs)} problem" + "s" * (len(runs) != 1)
        self._parts = Named(
            (name, Comparison(f"Solvers on {name}", own, repeats)) for name, own in runs.items()
        )

    def __getitem__(self, key: Any) -> Any:
        # Names are the text of the keys that were given, which may be numbers or tuples.
        if isinstance(key, tuple) and len(key) == 2 and key not in self:
            return self[key[0]][key[1]]
        return self._parts[str(key)]

    def __contains__(self, problem: object) -> bool:
        return str(problem) in self._parts

    def __iter__(self) -> Iterator[SolverRun]:
        return (run for part in self._parts.values() for run in part)
