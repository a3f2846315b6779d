"""From users' tables to arrays, with errors that name the column."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from metricopt._support import checks
from metricopt._support.checks import Array
from metricopt._support.limits import require_memory
from metricopt.errors import InputError


def features(estimator: Any, X: Any, *, reset: bool, least: int = 1) -> Array:
    """A finite 2-D array. Float arrays, memory-mapped ones included, are not copied."""
    if sparse.issparse(X):
        require_memory(8.0 * np.prod(X.shape), "X as a dense array", "Reduce it with TruncatedSVD.")
        X = X.toarray()
    # scikit-learn checks the order of columns only if their names are strings.
    columns = [str(name) for name in X.columns] if hasattr(X, "columns") else None
    if columns == []:
        raise InputError("X has no columns. If it came from a file, check the separator.")
    if columns and {isinstance(name, str) for name in X.columns} == {True, False}:
        X = X.set_axis(columns, axis=1)  # As get_dummies leaves a table without a header.
    try:
        result = validate_data(
            estimator, X, reset=reset, dtype=[np.float64, np.float32], ensure_min_samples=least
        )
    except (ValueError, TypeError) as error:
        if (fault := _bad_column(X, columns)) is None and isinstance(error, TypeError):
            raise
        raise InputError(fault or str(error)) from error
    if reset:
        estimator._columns = columns
    elif None not in (columns, estimator._columns) and columns != estimator._columns:
        raise InputError(
            f"X has the columns {columns}, but fit saw {estimator._columns}. Use that order."
        )
    return result


def new_rows(estimator: Any, X: Any) -> Array:
    check_is_fitted(estimator)
    return features(estimator, X, reset=False)


def _bad_column(X: Any, columns: list[str] | None) -> str | None:
    table = X if columns is not None or isinstance(X, np.ndarray) else np.asarray(X, dtype=object)
    if np.ndim(table) != 2:
        return None
    for position, name in enumerate(columns or range(table.shape[1])):
        values = np.asarray(
            table.iloc[:, position] if hasattr(table, "iloc") else table[:, position]
        )
        if fault := _fault(values):
            return f"Column {name!r} of X {fault}"
    return None


def _fault(values: Array) -> str | None:
    """What is wrong with a column, and the fix."""
    if values.dtype.kind in "Mm":
        return "holds dates or durations. Convert them to numbers."
    suspects = (
        np.flatnonzero(~np.isfinite(values)) if values.dtype.kind in "fiubc" else range(len(values))
    )
    for row in suspects:
        value = values[row]
        try:
            number = np.nan if value is None or str(value) in ("<NA>", "NaT") else float(value)
        except ValueError:
            return (
                f"holds text, such as {str(value)!r} in row {row}. Encode it (pandas.get_dummies "
                "or OneHotEncoder) or drop it; if that marks a missing value, use na_values."
            )
        except TypeError:
            return None
        if not np.isfinite(number):
            return (
                f"has a missing (NaN) or infinite value in row {row}. Drop those rows, or fill "
                "them with SimpleImputer."
            )
    return None


def labels(estimator: Any, y: Any, n_rows: int, name: str = "y") -> Array:
    """One value of any type for each row."""
    if y is None:
        raise InputError(
            f"{type(estimator).__name__} requires {name} to be passed, but the target {name} is "
            "None."
        )
    values = np.asarray(y, dtype=object if isinstance(y, list | tuple) else None)
    if values.ndim == 2 and values.shape[1] == 1:
        values = column_or_1d(np.asarray(y), warn=True)
    if values.shape != (n_rows,):
        raise InputError(
            f"{name} has shape {values.shape}, but X has {n_rows} rows. {name} should be a 1d "
            "array of that length; for several targets, use MultiOutputRegressor."
        )
    return values


def targets(estimator: Any, y: Any, n_rows: int, name: str = "y") -> Array:
    values = labels(estimator, y, n_rows, name)
    if fault := _fault(values):
        raise InputError(f"{name} {fault}")
    return checks.array(values, name, (n_rows,))


def validation_set(estimator: Any, X_val: Any, y_val: Any) -> tuple[Array, Array] | None:
    if X_val is None and y_val is None:
        return None
    if X_val is None or y_val is None:
        raise InputError("Give both X_val and y_val, or neither.")
    try:
        X_val = features(estimator, X_val, reset=False)
    except InputError as error:
        raise InputError(f"X_val does not suit: {error}") from error
    return X_val, targets(estimator, y_val, len(X_val), "y_val")
