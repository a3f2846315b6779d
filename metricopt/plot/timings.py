"""Pictures of the times in a table of `compare_solvers`."""

from typing import Any

import numpy as np

from metricopt.compare import Comparison, Suite
from metricopt.errors import InputError
from metricopt.plot.canvas import axes, legend, plain, style


def comparison(table: Comparison, *, ax: Any = None) -> Any:
    """Each solver's time to compile and to solve, with its verdict.

    Examples
    --------
    >>> import metricopt as mo
    >>> table = mo.compare_solvers(mo.MetricProx([[2, 1], [1, -1]]), ["SCS", "CLARABEL"])
    >>> mo.plot.comparison(table).figure.savefig("solvers.png")
    """
    if isinstance(table, Suite):
        raise InputError(f"Draw one problem, as in table[{table.problems[0]!r}], or use profile.")
    runs, ax = list(table)[::-1], axes(ax, (6.4, 1.4 + 0.45 * len(table)))
    compiling, solving = np.nan_to_num([[run.compile_time, run.solve_time] for run in runs]).T
    names = [plain(run.solver) for run in runs]
    ax.barh(range(len(runs)), compiling, color="0.75", label="compile", tick_label=names)
    colours = ["C0" if run.ok else "C3" for run in runs]
    bars = ax.barh(range(len(runs)), solving, left=compiling, color=colours)
    ax.bar_label(bars, [run.status for run in runs], padding=4)
    ax.set_xlim(0, 1.35 * (compiling + solving).max() or 1.0)
    ax.set_xlabel("seconds: compile (grey), then solve and certify")
    return ax


def profile(table: Suite | Comparison, *, ax: Any = None) -> Any:
    """The share of problems that each solver certifies within a factor of the fastest's time.

    Times are medians, compiling included. A run that was not certified in time, failed or did not
    apply is unsolved at any factor.

    References
    ----------
    Dolan and Moré, "Benchmarking optimization software with performance profiles", 2002.

    Examples
    --------
    >>> import metricopt as mo
    >>> models = [mo.MetricProx([[2, b], [b, -1]]) for b in (1, 2, 3)]
    >>> table = mo.compare_solvers(models, ["SCS", "CLARABEL"], progress=False)
    >>> ax = mo.plot.profile(table)
    """
    if not isinstance(table, Suite | Comparison) or not len(table):
        raise InputError("table must come from compare_solvers, and have at least one solver.")
    names, ax = list(dict.fromkeys(run.solver for run in table)), axes(ax)
    times = np.reshape([run.seconds if run.ok else np.inf for run in table], (-1, len(names)))
    times = times.clip(1e-9)  # Below a clock's resolution.
    with np.errstate(invalid="ignore"):  # Where no solver succeeded.
        ratios = times / times.min(axis=1, keepdims=True)
    end, lines = 2 * ratios[np.isfinite(ratios)].max(initial=1.0), {}
    for position, (name, own) in enumerate(zip(names, ratios.T, strict=True)):
        factors = np.unique([1.0, *own[np.isfinite(own)], end])
        shares = (own <= factors[:, None]).mean(axis=1)
        steps = np.flatnonzero(np.diff(shares, prepend=0)).tolist()
        [lines[name]] = ax.step(
            factors,
            shares,
            where="post",
            **style(position),
            linestyle=("-", "--", "-.", ":")[position % 4],  # Profiles often lie on each other.
            markevery=steps,
            clip_on=False,
            label=plain(name),
        )
    ax.set_xscale("log", base=2)
    ax.xaxis.set_major_formatter("{x:g}")
    ax.set(xlim=(1, end), ylim=(-0.02, 1.02))
    ax.set(
        xlabel="time, as a multiple of the fastest solver's", ylabel="share of problems certified"
    )
    ax.grid(alpha=0.3)
    legend(ax, lines, loc="best")
    return ax
