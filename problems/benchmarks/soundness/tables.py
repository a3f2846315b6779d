"""Small tables in awkward units, and supervision on their rows."""

from dataclasses import dataclass

import numpy as np

import metricopt as mo
from problems.benchmarks.soundness.base import log_uniform, pick


@dataclass(frozen=True)
class Supervision:
    kind: str
    near: np.ndarray
    far: np.ndarray
    stated: object  # As the library takes it.


@dataclass(frozen=True)
class Table:
    """X = Z * units, exactly. The similar ``pairs`` span every direction in which rows differ."""

    Z: np.ndarray
    units: np.ndarray
    labels: np.ndarray
    pairs: Supervision
    defect: str  # "constant", "collinear" or "".
    odd: int  # The column with the defect.
    duplicates: int

    @property
    def X(self):
        return self.Z * self.units

    @property
    def d(self):
        return len(self.units)

    @property
    def squares(self):
        """A * squares is A in standardised units."""
        return np.outer(self.units, self.units)

    def __str__(self):
        notes = [f"{len(self.Z)} rows in units [{' '.join(f'{u:.0e}' for u in self.units)}]"]
        notes += [f"column {self.odd} {self.defect}"] * bool(self.defect)
        return ", ".join(notes + ["duplicate rows"] * bool(self.duplicates))


def differences(X, pairs):
    return X[pairs[:, 0]] - X[pairs[:, 1]]


def draw_table(rng, defect=None):
    d = int(rng.integers(2, 6))
    if defect is None:
        defect = pick(rng, ["", "", "", "", "constant", "collinear"])
    while True:
        n, odd = int(rng.integers(d + 6, 26)), int(rng.integers(d))
        labels = rng.permutation(np.arange(n) % rng.integers(2, 4))
        Z = rng.normal(size=(n, d)) + rng.uniform(0, 1.5) * rng.normal(size=(3, d))[labels]
        # On a binary grid, collinearity is exact. The offsets keep a column's values distinct.
        Z = np.round(64 * Z) / 64 + rng.permutation(n)[:, None] / 2048
        if defect == "constant":
            Z[:, odd] = rng.integers(3)
        elif defect == "collinear":
            Z[:, odd] = Z[:, odd - 1] - (Z[:, odd - 2] / 2 if d > 2 else 0)
        duplicates = pick(rng, [0, 0, 0, 1, 2])
        Z[:duplicates] = Z[rng.integers(duplicates, n, duplicates)]
        pairs = _draw_pairs(rng, labels, d)
        spectrum = np.linalg.svd(differences(Z, pairs.near), compute_uv=False)
        if (spectrum > 0.3).sum() == d - bool(defect):
            return Table(Z, _draw_units(rng, d), labels, pairs, defect, odd, duplicates)


def _draw_units(rng, d):
    spread = pick(rng, ["each"] * 4 + ["shared", "mild"])
    if spread == "each":
        units = log_uniform(rng, 1e-6, 1e6, d)
    else:
        units = log_uniform(rng, 0.3, 3, d)
        units *= log_uniform(rng, 3e-6, 3e5) if spread == "shared" else 1
    mantissa, exponent = np.frexp(units)
    return np.ldexp(np.round(256 * mantissa) / 256, exponent)  # Few bits, so products are exact.


def _draw_pairs(rng, labels, d):
    every = rng.permutation(np.column_stack(np.triu_indices(len(labels), 1)))
    same = labels[every[:, 0]] == labels[every[:, 1]]
    near, far = every[same][: rng.integers(d + 2, 13)], every[~same][: rng.integers(4, 13)]
    return Supervision("pairs", near, far, mo.Pairs(near, far, n_samples=len(labels)))


def implied_triplets(table, n_neighbors):
    # Ties make the neighbours a matter of choice, so the library's choice is taken as data.
    stated = mo.Triplets.from_neighbors(table.X, table.labels, n_neighbors)
    listed = mo.Triplets.from_neighbors(table.X, table.labels, n_neighbors).indices
    return Supervision("implied triplets", listed[:, :2], listed[:, [0, 2]], stated)


def draw_supervision(rng, table, kinds=("pairs", "triplets", "quadruplets")):
    kind, labels, n = pick(rng, kinds), table.labels, len(table.labels)
    if kind == "pairs":
        return table.pairs
    if kind == "implied triplets":
        return implied_triplets(table, 1)
    rows = rng.integers(n, size=(2000, 4))
    if kind == "triplets":
        rows[:, 2] = rows[:, 0]
    a, b, c, e = labels[rows].T
    rows = rows[(a == b) & (c != e) & (rows[:, 0] != rows[:, 1])][: rng.integers(8, 26)]
    if kind == "triplets":
        stated = mo.Triplets(rows[:, [0, 1, 3]], n_samples=n)
    else:
        stated = mo.Quadruplets(rows, n_samples=n)
    return Supervision(kind, rows[:, :2], rows[:, 2:], stated)


def draw_definite(rng, d):
    """A well-conditioned matrix with a diagonal near one."""
    L = rng.normal(size=(d, d + 2))
    return 0.7 * (L @ L.T) / (d + 2) + 0.3 * np.eye(d)


def draw_symmetric(rng, d):
    M = rng.normal(size=(d, d))
    return (M + M.T) / 2
