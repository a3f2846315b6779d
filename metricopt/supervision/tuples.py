"""Tuples as scikit-learn's samples: an array of their rows, or of indices into a table."""

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import column_or_1d

from metricopt._support import checks
from metricopt._support.checks import Array
from metricopt.errors import InputError
from metricopt.supervision.pairs import Pairs


def cells(values: object) -> Array:
    """Floats if they are all numbers, and otherwise the values as they are."""
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise InputError("The rows differ in length. Give each the same columns.") from error
    if array.dtype.kind in "fiub":
        return array if array.dtype == np.float32 else array.astype(float, copy=False)
    return array if isinstance(values, np.ndarray) else np.asarray(values, dtype=object)


def tuple_rows(tuples: object, size: int, n_columns: int | None = None) -> Array:
    """The rows of each tuple in turn."""
    array = cells(tuples)
    if array.ndim != 3 or not array.size or array.shape[1:] != (size, n_columns or array.shape[2]):
        raise InputError(
            f"The tuples have shape {array.shape}; pass a non-empty "
            f"(n, {size}, {n_columns or 'n_features'}) array."
        )
    return array.reshape(-1, array.shape[2])


def index_pairs(X: object) -> tuple[Array | None, Array]:
    """The distinct rows of an (n, 2, d) array and pairs of their indices; or None and X's own."""
    if isinstance(X, Pairs):
        raise InputError(
            "Pairs are samples here. Pass np.vstack([pairs.similar, pairs.dissimilar]) as X, and "
            "a label for each as y."
        )
    if (array := cells(X)).ndim != 3:
        if array.ndim != 2 or array.shape[1] != 2 or not len(array):
            raise InputError(
                f"X has shape {array.shape}. Pass pairs of rows, of shape (n, 2, n_features), or "
                "of indices into a table, of shape (n, 2)."
            )
        return None, checks.indices(array, "X", None, 2)
    rows, seen = tuple_rows(array, 2), dict[object, int]()
    # Unlike the values, their bytes and their text make one NaN equal to another.
    keys = map(repr, rows.tolist()) if rows.dtype.hasobject else (row.tobytes() for row in rows)
    places = np.array([seen.setdefault(key, len(seen)) for key in keys])
    return rows[np.unique(places, return_index=True)[1]], places.reshape(-1, 2)


def match_labels(y: ArrayLike | None, n_pairs: int) -> tuple[Array, Array]:
    """The labels of a non-match and of a match, and whether each pair matches."""
    if y is None:
        raise InputError("This requires y to be passed, but the target y is None. Label each pair.")
    labels = np.asarray(y)
    if labels.shape == (n_pairs, 1):
        labels = column_or_1d(labels, warn=True)
    if labels.shape != (n_pairs,):
        raise InputError(f"y has shape {labels.shape}, but there are {n_pairs} pairs. Label each.")
    found = set(labels.tolist())
    if not (found <= {0, 1} or found <= {-1, 1}):
        raise InputError(
            f"Unknown label type: y has {', '.join(sorted(map(repr, found))[:4])}. Only binary "
            "classification is supported. Mark a match with True or 1, and the rest with False, 0 "
            "or -1."
        )
    labels = np.array(labels.tolist()) if labels.dtype.hasobject else labels
    return np.unique(labels), labels == 1
