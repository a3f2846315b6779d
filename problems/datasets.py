"""The public data sets of the experiments, and their splits. docs/papers.md gives the sources."""

from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

# Rows, and rows for training, from Table 1 of Zou et al.
PAPER_SETS = {
    "housing": (506, 455),
    "mpg": (392, 353),
    "triazines": (186, 167),
    "abalone": (4177, 3759),
    "mg": (1385, 1247),
    "pyrim": (74, 67),
    "space_ga": (3107, 2796),
    "energy": (768, 691),
    "concrete": (1030, 927),
    "slump": (103, 93),
    "cpusmall": (8192, 4096),
    "bodyfat": (252, 227),
    "eunite2001": (336, 302),
    "yacht": (308, 277),
    "winequality": (4898, 2449),
}


@cache
def load(data, name, task="regression"):
    table = pd.read_csv(Path(data) / task / f"{name}.csv")
    return table.drop(columns="y").to_numpy(float), table["y"].to_numpy()


def n_splits(name):
    rows = PAPER_SETS[name][0]
    return 20 if rows <= 510 else 5 if rows <= 1400 else 2


def split(data, name, k, *, at_most=None, noise=0):
    """X, y, X_test, y_test of split k. Sets outside the paper train on 90% of their rows."""
    X, y = load(data, name)
    rng = np.random.default_rng(k)
    order = rng.permutation(len(y))
    # The paper's noise features have mean 10 and variance 100.
    X = np.hstack([X, rng.normal(10, 10, (len(y), noise))])
    size = PAPER_SETS[name][1] if name in PAPER_SETS else round(0.9 * len(y))
    train, test = order[:size][:at_most], order[size:]
    return X[train], y[train].astype(float), X[test], y[test].astype(float)
