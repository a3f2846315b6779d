"""How each kind of column becomes features. A code is plain data, so it saves without pickle."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from sklearn.feature_extraction import FeatureHasher
from sklearn.preprocessing import OneHotEncoder, TargetEncoder

from metricopt._support.checks import Array
from metricopt.data.columns import Column
from metricopt.errors import InputError

MOST_LEVELS = 24
_HASHED = 16
_PERIODS = {"day": 1.0, "week": 7.0, "year": 365.2425}


class Part(NamedTuple):
    """Features that share a scale and a weight. ``measured`` ones are quantities, not marks."""

    names: list[str]
    measured: bool = False


@dataclass(frozen=True, eq=False)
class Quantity:
    """A number, a date or a rank, filled with its median, and marked if the fit saw gaps.

    A date also has its phase in each of ``periods``.
    """

    kind: str
    fill: float
    marks_gaps: bool
    order: tuple[str, ...] = ()
    periods: tuple[str, ...] = ()
    zone: str | None = None

    @classmethod
    def fit(cls, column: Column, kind: str) -> tuple["Quantity", Array]:
        values = cls(kind, 0.0, False, column.order).read(column)
        present = values[~np.isnan(values)].astype(float)
        periods = [
            name
            for name, days in _PERIODS.items()
            if kind == "date" and np.ptp(present) > 1.5 * days and np.ptp(present % days) > 1e-6
        ]
        fill = float(np.median(present)) if len(present) else 0.0
        code = cls(
            kind, fill, 0 < len(present) < len(values), column.order, tuple(periods), column.zone
        )
        return code, code.features(values)

    def read(self, column: Column) -> Array:
        if self.zone and column.zone and self.zone != column.zone:
            raise InputError(
                f"Column {column.name!r} of X is in the time zone {column.zone}, but fit saw "
                f"{self.zone}, whose clock it learned. Convert it."
            )
        if self.kind != "ordered":
            return column.read_as(self.kind)
        ranks = {level: rank for rank, level in enumerate(self.order)}
        return np.array(
            [ranks.get(text, np.nan) for text in column.spelled_as(self.order)], dtype=float
        )

    def encode(self, column: Column) -> Array:
        return self.features(self.read(column))

    def features(self, values: Array) -> Array:
        gaps = np.isnan(values)
        features = [np.where(gaps, self.fill, values)]
        for period in self.periods:
            angle = 2 * np.pi * (features[0] / _PERIODS[period] % 1)
            features += [np.sin(angle) * ~gaps, np.cos(angle) * ~gaps]
        return np.column_stack(features + [gaps] * self.marks_gaps)

    def parts(self, name: str) -> list[Part]:
        phases = [Part([f"{name}: {each} sine", f"{name}: {each} cosine"]) for each in self.periods]
        gaps = [Part([f"{name}: gap"])] * self.marks_gaps
        return [Part([name], self.kind != "ordered"), *phases, *gaps]


@dataclass(frozen=True, eq=False)
class Categories:
    """A mark for each of the commonest ``levels``. A gap is a level, and an unseen one has none.

    Where there are more, each value in ``known`` also has its row of ``means``, the shrunk means
    of the targets, whose last row is for unseen values. Without targets, the other values are
    ``hashed``, so that equal ones still meet.
    """

    levels: tuple[str, ...]
    hashed: bool = False
    known: tuple[str, ...] = ()
    means: Array | None = None

    @classmethod
    def fit(cls, column: Column, targets: Array | None, folds: Array) -> tuple["Categories", Array]:
        """The training rows' means come from other folds, or each would hold its own target."""
        values, counts = np.unique(column.texts, return_counts=True)
        if len(values) <= MOST_LEVELS:
            code = cls(tuple(values))
            return code, code.encode(column)
        commonest = np.sort(np.argsort(-counts, kind="stable")[:MOST_LEVELS])
        levels = tuple(values[commonest[counts[commonest] > 1]])
        if targets is None or np.ptp(folds) == 0:
            code = cls(levels, hashed=True)
            return code, code.encode(column)
        code = cls(levels, False, *_means(column.texts, targets))
        features = code.encode(column)
        met, texts = 0, column.texts
        for held in (folds == fold for fold in np.unique(folds)):
            known, means = _means(texts[~held], targets[~held])
            means[-1] = np.asarray(code.means)[-1]  # Or a fold's own mean would show in it.
            features[held] = cls(levels, False, known, means).encode(column.take(held))
            met += len(set(texts[held]).intersection(known))
        if met < MOST_LEVELS:  # As for ids: training could not show what a mean is worth.
            code = cls(levels or (values[0],))
            return code, code.encode(column)
        return code, features

    def encode(self, column: Column) -> Array:
        texts, marks = (
            column.spelled_as(self.known or self.levels),
            np.empty((len(column.values), 0)),
        )
        if self.levels:
            options = {"sparse_output": False, "handle_unknown": "ignore"}
            encoder = OneHotEncoder(categories=[np.array(self.levels, dtype=object)], **options)
            marks = encoder.fit_transform(texts[:, None])
        if self.means is not None:
            rows = {value: row for row, value in enumerate(self.known)}
            return np.hstack([marks, self.means[[rows.get(text, -1) for text in texts]]])
        if self.hashed:
            keys = ([f"{k} {text}" for k in range(4)] for text in texts)
            hashes = FeatureHasher(_HASHED, input_type="string").transform(keys).toarray() / 2
            return np.hstack([marks, hashes * ~marks.any(axis=1, keepdims=True)])
        return (1 + np.diff(marks)) / 2 if len(self.levels) == 2 else marks

    def parts(self, name: str) -> list[Part]:
        marks = [f"{name}={level}" if level else f"{name}: gap" for level in self.levels]
        if self.means is not None:
            means = Part([f"{name}: mean of target {k}" for k in range(self.means.shape[1])])
            return [Part(marks), means] if marks else [means]
        if self.hashed:
            return [Part(marks + [f"{name}: hash {k}" for k in range(_HASHED)])]
        return [Part(marks[1:] if len(marks) == 2 else marks)]


def _means(texts: Array, targets: Array) -> tuple[tuple[str, ...], Array]:
    fits = [TargetEncoder(target_type="continuous").fit(texts[:, None], y) for y in targets.T]
    means = [np.append(fit.encodings_[0], fit.target_mean_) for fit in fits]
    return tuple(fits[0].categories_[0]), np.column_stack(means)
