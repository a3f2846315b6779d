"""Which rows each member of an ensemble sees, and the splits behind every held-out error."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.model_selection import GroupKFold, check_cv

from metricopt._support import checks
from metricopt._support.checks import Array
from metricopt.errors import InputError
from metricopt.supervision.sampling import label_codes

SCHEMES = ("subsample", "bootstrap", "disjoint")
MEMBER_ROWS = (1000, 2000)  # The most rows that an SVRML trains and validates on.
Split = tuple[Array, Array]


def user_splits(cv: Any, X: Array, y: Any, groups: Any) -> list[Split] | None:
    """The splits that ``cv`` or ``groups`` ask for; None if rows may be split at random."""
    if cv is None and groups is None:
        return None
    try:
        if groups is not None:
            groups = checks.array(label_codes(groups, name="groups"), "groups", (len(X),))
            if cv is None or isinstance(cv, Integral):
                cv = GroupKFold(min(5, int(groups.max()) + 1) if cv is None else cv)
        splits = list(check_cv(cv).split(X, y, groups))
    except ValueError as error:
        raise InputError(f"cv cannot split these rows and groups: {error}") from error
    rows = np.arange(len(X))
    splits = [(rows[train], rows[test]) for train, test in splits]
    if not splits or not all(len(train) and len(test) for train, test in splits):
        raise InputError("cv must give at least one split, each with training and test rows.")
    return splits


def at_most(rows: Array, size: int, rng: np.random.Generator) -> Array:
    return rows if len(rows) <= size else np.sort(rng.choice(rows, size, replace=False))


def restrict(splits: list[Split] | None, rows: Array) -> list[Split] | None:
    """The splits among ``rows``, as positions in it. Those left with an empty side are dropped."""
    if splits is None:
        return None
    found = (tuple(np.flatnonzero(np.isin(rows, side)) for side in split) for split in splits)
    return [(train, test) for train, test in found if len(train) > 1 and len(test)]


@dataclass(frozen=True, eq=False)
class Sampler:
    """Training and validation rows for member k, from the seed and k alone.

    "subsample" is the paper's scheme: two independent draws without replacement, which overlap.
    "bootstrap" draws with replacement. "disjoint" validates on the rows left out, and successive
    members take turns, so every row is held out equally often. ``splits`` replace all three.
    """

    n_rows: int
    scheme: str
    size: int
    seed: int
    splits: list[Split] | None = None
    caps: tuple[int, int] | None = None

    def rng(self, *key: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, *key])

    def sample(self, size: int) -> tuple[Array, list[Split] | None]:
        """At most ``size`` rows for a search, and the user's splits among them."""
        rows = at_most(np.arange(self.n_rows), size, self.rng(4))
        return rows, restrict(self.splits, rows)

    def draw(self, member: int) -> Split:
        n, rng = self.n_rows, self.rng(1, member)
        if self.splits is not None:
            train, validation = self.splits[-1 - member % len(self.splits)]
        elif self.scheme == "disjoint":
            held = max(n - self.size, 1)
            turns = max(round(n / held), 1)
            order = np.roll(self.rng(2, member // turns).permutation(n), -(member % turns) * held)
            train, validation = np.sort(order[held:]), np.sort(order[:held])
        else:
            again = self.scheme == "bootstrap"
            train, validation = (np.sort(rng.choice(n, self.size, replace=again)) for _ in "tv")
        if self.caps is None:
            return train, validation
        return at_most(train, self.caps[0], rng), at_most(validation, self.caps[1], rng)


def sample_size(max_samples: Any, n_rows: int, scheme: str) -> int:
    """From a share of the rows, or a count."""
    most = n_rows - (scheme == "disjoint")
    if isinstance(max_samples, Integral):
        if not 1 <= int(max_samples) <= most:
            raise InputError(f"max_samples must be from 1 to {most} rows, not {max_samples}.")
        return int(max_samples)
    if checks.number(max_samples, "max_samples") > 1:
        raise InputError(f"max_samples must be a share up to 1.0 or a count, not {max_samples}.")
    return int(np.clip(round(max_samples * n_rows), min(2, most), most))
