"""Convergence: a solver's gap against time, or a learner's cost against its steps."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from metricopt._support.tables import unique_names
from metricopt.compare import Comparison, Suite
from metricopt.errors import InputError
from metricopt.models.solution import Solution
from metricopt.plot.canvas import axes, legend, panels, plain, style
from metricopt.plot.learners import costs

Curves = Mapping[str, Solution | None]


def convergence(estimator: Any, *, ax: Any = None) -> Any:
    """The gap against time or, for a fitted learner, the cost at each step.

    The gap is from the objective to the best proven bound, relative unless the optimum may be zero,
    and is never drawn below the iterate's infeasibility. A dashed line joins separate runs with
    growing budgets, and a cross ends a solve that was not certified.

    Parameters
    ----------
    estimator : a learner, a solution, a list or dict of solutions, or a table of `compare_solvers`
        Solutions and tables must come from ``history=True``.
    ax : axes, optional
        For a table of several problems, one for each; an array of them is then returned.

    Examples
    --------
    >>> import metricopt as mo
    >>> problem = mo.MetricProblem(2, mo.Linear([[2, 1], [1, 4]]) + mo.NegLogDet())
    >>> ax = mo.plot.convergence(problem.solve("BARRIER", history=True))
    """
    source = estimator
    if isinstance(source, Suite):
        return _suite(source, ax)
    if isinstance(source, Comparison):
        curves, shared = _of_table(source), True
    elif isinstance(source, Solution | Mapping | list | tuple):
        curves, shared = _of_solutions(source), False
    else:
        return costs(source, ax)
    _require_history(any(map(_recorded, curves.values())))
    ax = axes(ax)
    legend(ax, _draw(curves, shared, ax))
    return ax


def _of_table(table: Comparison) -> Curves:
    return {run.solver: run.solution for run in table}


def _of_solutions(given: Any) -> Curves:
    named = isinstance(given, Mapping)
    solutions = [given] if isinstance(given, Solution) else [*(given.values() if named else given)]
    _require_history(all(map(_recorded, solutions)))
    names = map(str, given) if named else (each.solver for each in solutions)
    return dict(zip(unique_names(names), solutions, strict=True))


def _recorded(solution: object) -> bool:
    return isinstance(solution, Solution) and solution.history is not None


def _require_history(found: bool) -> None:
    if not found:
        raise InputError(
            "There is no history to draw. Pass solutions, or a table with a solution in it, from "
            "solve or compare_solvers with history=True."
        )


def _suite(suite: Suite, ax: Any) -> Any:
    _require_history(any(_recorded(run.solution) for run in suite))
    count = len(suite.problems)
    grid = panels(count) if ax is None else list(np.ravel(ax))
    if len(grid) != count:
        raise InputError(
            f"ax has {len(grid)} axes for {count} problems. Give one for each, or draw "
            f"table[{suite.problems[0]!r}]."
        )
    lines: dict[str, Any] = {}
    for name, own in zip(suite.problems, grid, strict=True):
        for solver, line in _draw(_of_table(suite[name]), True, own).items():
            if solver not in lines or line.get_linestyle() == "--":  # The legend must explain it.
                lines[solver] = line
        own.set_title(plain(name))
    if ax is None:
        legend(
            grid[0].figure, lines, loc="outside lower center", ncols=min(len(lines), 2 * count, 4)
        )
    else:
        legend(grid[0], lines)
    return np.array(grid)


@dataclass(frozen=True)
class _Reference:
    """What gaps are measured from, the best answer's distance to it, and the least gap to draw."""

    value: float
    distance: float
    proven: bool
    least: float = 1e-16  # A logarithmic axis has no zero.


def _reference(solutions: Sequence[Solution]) -> _Reference:
    best = min((each.certificate for each in solutions), key=lambda each: each.worst)
    bounds = (row.bound for each in solutions for row in each.history or ())
    proven = [_Reference(each, abs(each - best.objective), True) for each in bounds]
    # A trivial bound, such as zero, would hide a convergence that the certificate has seen.
    estimated = [_Reference(best.bound, abs(best.bound - best.objective), best.proven)] * best.ok
    usable = (each for each in proven + estimated if np.isfinite(each.distance))
    # With no bound, the best answer must not look better than its certificate says.
    last_resort = _Reference(best.objective, 0.0, False, float(np.clip(best.worst, 1e-16, 1)))
    return min(usable, key=lambda each: each.distance, default=last_resort)


def _draw(curves: Curves, shared: bool, ax: Any) -> dict[str, Any]:
    """Solutions share a reference only if they are known to be of one problem."""
    drawn = {name: each for name, each in curves.items() if each is not None and each.history}
    references = [_reference([*drawn.values()] if shared else [each]) for each in drawn.values()]
    relative = all(abs(each.value) > each.distance for each in references)
    lines = {}
    for (name, solution), reference in zip(drawn.items(), references, strict=True):
        history = solution.history
        assert history is not None
        seconds, objectives, violations = np.array(
            [(row.seconds, row.objective, row.violation) for row in history]
        ).T
        gaps = np.abs(objectives - reference.value) / (abs(reference.value) if relative else 1)
        gaps = np.maximum(gaps, violations).clip(reference.least)
        label = name + " (from budgets)" * history.from_budgets
        [lines[name]] = ax.plot(
            seconds,
            gaps,
            **style(list(curves).index(name)),
            linestyle="--" if history.from_budgets else "-",
            markevery=None if len(history) <= 30 else [len(history) - 1],
            label=plain(label),
        )
        if not solution.certificate.ok:
            ax.scatter(seconds[-1], gaps[-1], marker="x", s=70, color="black", zorder=3)
    proven = all(each.proven for each in references)
    ax.set(xlabel="seconds", ylabel="relative " * relative + "gap" + ", estimated" * (not proven))
    if any(np.isfinite(line.get_ydata()).any() for line in lines.values()):
        ax.set(xscale="log", yscale="log")
        _tick_seconds(ax)
        ax.grid(alpha=0.3)
    return lines


def _tick_seconds(ax: Any) -> None:
    """A few plain numbers, however narrow the range is."""
    from matplotlib import ticker

    low, high = ax.get_xlim()
    span = high / low
    steps = (1, 2, 5) if span < 20 else (1, 3) if span < 100 else (1,)
    ax.xaxis.set_major_locator(ticker.MaxNLocator(4) if span < 4 else ticker.LogLocator(subs=steps))
    ax.xaxis.set_major_formatter("{x:g}")
    ax.xaxis.set_minor_formatter(ticker.NullFormatter())
