"""The fitted map from a table to features."""

from dataclasses import dataclass
from functools import cached_property
from zlib import crc32

import numpy as np

from metricopt._support.checks import Array
from metricopt._support.limits import row_blocks
from metricopt.data.codes import Categories, Part, Quantity
from metricopt.data.columns import Column, columns_of, is_table, names_of
from metricopt.data.layout import Layout
from metricopt.errors import InputError

_FILL_ROWS = 2000


@dataclass(frozen=True, eq=False)
class Encoding:
    """What a fitted estimator's ``encoding_`` is. Its matrices are on these features.

    A column of numbers with no gaps is its own feature. Each other column has one of ``codes``.

    Attributes
    ----------
    names : the user's columns
    feature_names : list of str
    layout : ``layout.columns[j]`` is the position of the column that feature j came from
    """

    names: tuple[str, ...]
    fills: Array
    codes: dict[int, Quantity | Categories]

    @classmethod
    def fit(
        cls, X: Array | list[Column], targets: Array | None = None, groups: Array | None = None
    ) -> tuple["Encoding", Array]:
        """With the training rows' features. ``targets`` has a column for each target or class."""
        if isinstance(X, np.ndarray):
            if _is_complete(X):
                fills = np.median(X[:: -(-len(X) // _FILL_ROWS)].astype(float), axis=0)
                return cls(tuple(f"x{j}" for j in range(X.shape[1])), fills, {}), X
            X = columns_of(X)
        fills, codes, blocks, kinds = np.zeros(len(X)), {}, [], [each.meaning() for each in X]
        folds = _folds(X, kinds, groups) if targets is not None else np.empty(0)
        for position, (column, kind) in enumerate(zip(X, kinds, strict=True)):
            code: Quantity | Categories
            if kind == "category":
                code, block = Categories.fit(column, targets, folds)
            else:
                code, block = Quantity.fit(column, kind)
            if isinstance(code, Quantity) and kind == "number" and not code.marks_gaps:
                fills[position] = code.fill
            else:
                codes[position] = code
            blocks.append(block)
        return cls(tuple(column.name for column in X), fills, codes), np.hstack(blocks)

    def _code(self, position: int) -> Quantity | Categories:
        return self.codes.get(position) or Quantity("number", float(self.fills[position]), False)

    def encode(self, X: Array | list[Column]) -> Array:
        """Arrays that need no change are not copied."""
        if isinstance(X, np.ndarray):
            if not self.codes and _is_complete(X):
                return X
            X = columns_of(X)
        return np.hstack([self._code(j).encode(column) for j, column in enumerate(X)])

    def transform(self, X: object) -> Array:
        """The features of a table's rows: what to give a term that is to join this estimator."""
        table = columns_of(X if is_table(X) else np.atleast_2d(np.array(X, dtype=object)))
        numbered = self.names[0] == "x0" or not is_table(X)
        if len(table) != len(self.names) or not numbered and tuple(names_of(X)) != self.names:
            raise InputError(f"X must have the columns {list(self.names)}, in that order.")
        return self.encode(table)

    @cached_property
    def _parts(self) -> list[tuple[int, Part]]:
        return [
            (j, part) for j, name in enumerate(self.names) for part in self._code(j).parts(name)
        ]

    @property
    def feature_names(self) -> list[str]:
        return [name for _, part in self._parts for name in part.names]

    @cached_property
    def layout(self) -> Layout:
        if not self.codes:
            return Layout.plain(len(self.names))
        sizes = [len(part.names) for _, part in self._parts]
        by_part = [(j, tie, part.measured) for tie, (j, part) in enumerate(self._parts)]
        return Layout(*(np.repeat(each, sizes) for each in zip(*by_part, strict=True)))

    def features_of(self, columns: list[str | int]) -> Array:
        """The features of these columns, by name or by position."""
        for column in columns:
            if column not in (self.names if isinstance(column, str) else range(len(self.names))):
                raise InputError(f"{column!r} is not a column of X. Use {list(self.names)}.")
        positions = [self.names.index(each) if isinstance(each, str) else each for each in columns]
        return np.flatnonzero(np.isin(self.layout.columns, positions))


def _is_complete(X: Array) -> bool:
    return X.dtype.kind == "f" and all(np.isfinite(X[rows]).all() for rows in row_blocks(*X.shape))


def _folds(columns: list[Column], kinds: list[str], groups: Array | None) -> Array:
    """Five folds that keep groups, and copies of a row, together."""
    if groups is not None:
        return groups % 5
    if "category" not in kinds:
        return np.empty(0)
    rows = zip(*(column.texts for column in columns), strict=True)
    return np.array([crc32(repr(row).encode()) % 5 for row in rows])
