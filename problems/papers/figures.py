"""The pictures of the paper's experiments."""

import numpy as np
from matplotlib.figure import Figure


def times(seconds):
    figure = Figure((9, 3.6), layout="constrained")
    ax = seconds.plot.bar(ax=figure.subplots(), logy=True, width=0.8, rot=40, legend=False)
    ax.set(xlabel="", ylabel="seconds")
    figure.legend(loc="outside upper center", ncols=4)
    return figure


def curves(table):
    """A panel for each set, and a line for each column."""
    figure = Figure((9, 5), layout="constrained")
    for ax, (name, rows) in zip(figure.subplots(2, 3).flat, table.groupby("name"), strict=True):
        rows.droplevel("name").plot(ax=ax, title=name, marker=".", ylabel="RMSE", legend=False)
        ax.xaxis.get_major_locator().set_params(integer=True)
    figure.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return figure


def heat_maps(matrices):
    """The noise features lie below and right of the red lines. Brighter is larger."""
    grid = matrices.unstack()
    figure = Figure((7, 8.2), layout="constrained")
    for (row, column), ax in np.ndenumerate(figure.subplots(*grid.shape)):
        A, noise = np.abs(grid.iloc[row, column]), grid.columns[column]
        ax.imshow(A, cmap="gray")
        for line in (ax.axhline, ax.axvline):
            line(len(A) - noise - 0.5, color="red", lw=0.5)
        ax.set(xticks=[], yticks=[], title="" if row else f"{noise} noise")
        ax.set_ylabel("" if column else grid.index[row])
    return figure
