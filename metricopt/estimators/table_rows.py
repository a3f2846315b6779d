"""The rows that `MetricSVR` and `MetricSVC` learn from, and what they say of those set aside."""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from metricopt._support.checks import Array
from metricopt.data.codes import Categories
from metricopt.data.columns import listed
from metricopt.data.encoding import Encoding
from metricopt.errors import DataWarning
from metricopt.estimators import inputs
from metricopt.learning.cleaning import Cleaned
from metricopt.learning.copies import row_keys
from metricopt.learning.dirt import wild_beside
from metricopt.learning.training import Training
from metricopt.supervision.sampling import label_codes


@dataclass(frozen=True, eq=False)
class TableRows:
    """``positions`` are those in the user's table of the rows of nonzero weight.

    ``features`` are theirs as `predict` would see them. For training, a column with many values
    has means from other rows instead.
    """

    encoding: Encoding
    positions: Array
    features: Array
    y: Array
    cleaned: Cleaned

    @classmethod
    def of(
        cls, rows: inputs.Rows, given: Training, groups: Any, *, cells: bool, targets: bool
    ) -> "TableRows":
        """``given`` has all but the features."""
        positions = given.weighted_rows()
        rows, data = inputs.take(rows, positions), given.weighted()
        codes = None if groups is None else label_codes(groups, name="groups")[positions]
        y = data.y.reshape(len(data.y), -1)
        encoding, X = Encoding.fit(rows, y, codes)
        cleaned = Cleaned.of(replace(data, X=X), encoding.layout, cells=cells, targets=targets)
        if not any(isinstance(c, Categories) and c.known for c in encoding.codes.values()):
            return cls(encoding, positions, X, data.y, cleaned)
        if len(cleaned.wild_rows):  # They must not live on in their categories' means.
            y = y.copy()
            y[cleaned.wild_rows] = np.median(y, axis=0)
            encoding, X = Encoding.fit(rows, y, codes)
            mended = np.where(encoding.layout.measured, cleaned.data.X, X[cleaned.rows])
            cleaned = replace(cleaned, data=replace(cleaned.data, X=mended))
        return cls(encoding, positions, encoding.encode(rows), data.y, cleaned)

    @classmethod
    def again(cls, encoding: Encoding, given: Training, wild_keys: Array) -> "TableRows":
        """Under an earlier fit's encoding, and without the rows that it found wild."""
        data = given.weighted()
        wild = np.isin(row_keys(np.column_stack([data.X, data.y])), wild_keys)
        cleaned = Cleaned.of(data, encoding.layout, cells=False, targets=False, known=wild)
        return cls(encoding, given.weighted_rows(), data.X, data.y, cleaned)

    @property
    def wild_keys(self) -> Array:
        wild = np.isin(self.positions, self.wild_rows)
        return row_keys(np.column_stack([self.features[wild], self.y[wild]]))

    @property
    def wild_rows(self) -> Array:
        rows = [self.cleaned.wild_rows, *self.cleaned.wild_cells.values()]
        return self.positions[np.unique(np.concatenate(rows))]

    def warn(self) -> None:
        names, columns = self.encoding.names, self.encoding.layout.columns
        found = [
            f"column {names[columns[feature]]!r} in {listed(self.positions[rows])}"
            for feature, rows in self.cleaned.wild_cells.items()
        ]
        if len(rows := self.cleaned.wild_rows):
            found.insert(0, f"the target in {listed(self.positions[rows])}")
        if found:
            warnings.warn(
                f"These values are far from all the others, and were set aside: "
                f"{'; '.join(found[:10])}{'; and more' * (len(found) > 10)}. Rows count from 0, "
                'and wild_rows_ lists them. If they are right, set outliers="keep".',
                DataWarning,
                stacklevel=5,
            )


def sound_validation(y_val: Array, y: Array) -> Array:
    """The validation rows whose targets are not wild."""
    if len(wild := wild_beside(y_val, y)):
        message = f"y_val is far from all other targets in {listed(wild)}, which were set aside."
        warnings.warn(
            f'{message} If they are right, set outliers="keep".', DataWarning, stacklevel=5
        )
    return np.delete(np.arange(len(y_val)), wild)


def warn_of_counts(X: Array, y: Array, weights: Array | None) -> None:
    """In a table of counts, the rows that are left to predict a row are those that disagree."""
    if weights is None or weights.min() == weights.max():
        return
    distinct = (len(np.unique(row_keys(each))) for each in (X, np.column_stack([X, y])))
    if next(distinct) <= 0.6 * len(X) and next(distinct) == len(X):
        warnings.warn(
            "These rows look like a table of counts, but a weighted row is held out as one row, so "
            "little can be learned. Repeat each row by its count instead.",
            DataWarning,
            stacklevel=5,
        )
