"""The columns of a pandas, polars or pyarrow table, or of an array, in one plain form."""

import warnings
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from functools import cached_property

import narwhals.stable.v2 as nw
import numpy as np

from metricopt._support.checks import Array
from metricopt.errors import DataWarning, InputError

_DAY = 86_400
_ABSENT = {"", "nan", "NaT", "<NA>"}


class CellError(InputError, TypeError):
    """scikit-learn expects a TypeError here."""


@dataclass(frozen=True, eq=False)
class Column:
    """``values`` are floats, for numbers and dates, or else objects.

    ``kind`` is what the table declares: "number", "date" (in days since 1970), "category",
    "ordered" (with its ``order``), or "text" if the values have to speak for themselves.
    """

    name: str
    kind: str
    values: Array
    order: tuple[str, ...] = ()
    zone: str | None = None

    @cached_property
    def texts(self) -> Array:
        """A gap is the empty string."""
        return np.array([_text(value, self.name) for value in self.values.tolist()], dtype=object)

    def spelled_as(self, levels: tuple[str, ...]) -> Array:
        """`texts`, where a number stands for the level that reads as it, as 1010 for "01010"."""
        if self.kind != "number":
            return self.texts
        spellings = {_text(_number(level), self.name) or level: level for level in levels}
        return np.array([spellings.get(text, text) for text in self.texts], dtype=object)

    @cached_property
    def _distinct(self) -> tuple[Array, Array]:
        return np.unique(self.texts, return_inverse=True)

    def _parsed(self, kind: str) -> tuple[Array, Array]:
        """For each distinct text, its value or NaN, and whether it could not be read."""
        parse, texts = _number if kind == "number" else _date, self._distinct[0]
        values = np.array([parse(text) for text in texts], dtype=float)
        return values, np.isnan(values) & (texts != "")

    def meaning(self) -> str:
        """Text that nearly all reads as numbers, or as ISO dates, is that."""
        if self.kind != "text":
            return self.kind
        for kind in ("number", "date"):
            values, unread = self._parsed(kind)
            if np.count_nonzero(~np.isnan(values)) >= 5 * unread.sum():
                return kind
        return "category"

    def read_as(self, kind: str) -> Array:
        """Floats, for a "number" or a "date", with NaN at the gaps."""
        if self.values.dtype.kind == "f":
            values = self.values
            if self.kind != kind and not np.isnan(values).all():
                raise InputError(
                    f"Column {self.name!r} of X holds {self.kind}s, but fit saw {kind}s there. "
                    "Convert it."
                )
        else:
            values, unread = (each[self._distinct[1]] for each in self._parsed(kind))
            if unread.any():
                rows = np.flatnonzero(unread)
                warnings.warn(
                    f"Column {self.name!r} of X holds {kind}s, but also text such as "
                    f"{self.texts[rows[0]]!r}, in {listed(rows)}. Those cells count as gaps.",
                    DataWarning,
                    stacklevel=2,
                )
        require_no_infinity(values, self.name)
        return values

    def take(self, rows: Array) -> "Column":
        return Column(self.name, self.kind, self.values[rows], self.order, self.zone)


def listed(rows: Array) -> str:
    """Positions for a message."""
    more = f" and {len(rows) - 20} more" if len(rows) > 20 else ""
    return f"row{'s' * (len(rows) > 1)} {', '.join(map(str, rows[:20]))}{more}"


def require_no_infinity(values: Array, name: str) -> None:
    if len(rows := np.flatnonzero(np.isinf(values))):
        raise InputError(
            f"Column {name!r} of X has an infinite value in row {rows[0]}. Put NaN there, or "
            "drop the row."
        )


def is_table(X: object) -> bool:
    return bool(nw.dependencies.is_into_dataframe(X))


def names_of(table: object) -> list[str]:
    return [str(name) for name in _frame(table).columns]


def columns_of(X: object) -> list[Column]:
    """Of a table, or of a 2-D array."""
    if isinstance(X, np.ndarray):
        return [_from_values(f"x{position}", values) for position, values in enumerate(X.T)]
    frame = _frame(X)
    return [_from_series(frame.get_column(name)) for name in frame.columns]


def _frame(table: object) -> nw.DataFrame:
    try:
        return nw.from_native(table, eager_only=True)  # type: ignore[call-overload]
    except nw.exceptions.DuplicateError as error:
        raise InputError(f"X repeats a column's name. Rename one. {error}") from error


def _from_series(series: nw.Series) -> Column:
    name, dtype = str(series.name), series.dtype
    if dtype.is_nested():
        raise InputError(f"Column {name!r} of X holds lists or records. Give each part a column.")
    if dtype in (nw.Categorical, nw.Enum):
        values = np.array(series.to_list(), dtype=object)
        if not nw.is_ordered_categorical(series):
            return Column(name, "category", values)
        texts = Column(name, "category", values).texts
        order = dtype.categories if isinstance(dtype, nw.Enum) else series.cat.get_categories()
        return Column(name, "ordered", texts, tuple(_text(level, name) for level in order))
    if dtype.is_numeric() or dtype == nw.Boolean:
        if (values := series.to_numpy()).dtype.kind == "O":
            values = np.where(series.is_null().to_numpy(), np.nan, values).astype(float)
        return _from_values(name, values)
    values = np.fromiter(series.to_list(), object, len(series))
    return Column(name, "text", values, zone=getattr(dtype, "time_zone", None))


def _from_values(name: str, values: Array) -> Column:
    if values.dtype.kind == "c":
        raise InputError(f"Complex data not supported, as in column {name!r}. Give it two columns.")
    if values.dtype.kind in "fiub":
        return Column(name, "number", values if values.dtype == np.float32 else values * 1.0)
    if values.dtype.kind in "Mm":
        values = values.astype(f"{values.dtype.kind}8[us]")
    return Column(name, "text", values.astype(object))


def _text(value: object, name: str) -> str:
    """The same text for the same value, whichever library or type held it."""
    match value:
        case None:
            return ""
        case str():
            text = value.strip()
        case bool() | np.bool_():
            return str(int(value))
        case float() | np.floating():
            text = (
                str(int(value))
                if abs(float(value)) < 1e15 and value % 1 == 0
                else repr(float(value))
            )
        case timedelta():
            return _text(value.total_seconds(), name)
        case time():
            return str(3600 * value.hour + 60 * value.minute + value.second)
        case dict() | list() | set() | np.ndarray():
            kind = type(value).__name__
            raise CellError(
                f"Column {name!r} of X holds a {kind}, but each argument must be a string or a "
                "number or a date. Give each part a column."
            )
        case _:
            value = getattr(value, "start_time", value)  # Of a pandas period.
            text = value.isoformat() if isinstance(value, date) else str(value)
    return "" if text in _ABSENT else text


def _number(text: str) -> float:
    if len(text) > 15 and text.isdigit():  # An id, which a float would round.
        return np.nan
    try:
        return float(text)
    except ValueError:
        return np.nan


def _date(text: str) -> float:
    """By the local clock, which is what daily and weekly habits follow."""
    try:
        return datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp() / _DAY
    except ValueError:
        return np.nan
