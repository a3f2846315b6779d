"""Tables as text and as HTML, and the read-only mapping that results use."""

from collections.abc import ItemsView, Iterable, Iterator, Mapping, Sequence, ValuesView
from dataclasses import dataclass
from html import escape
from typing import Any, TypeVar

Value = TypeVar("Value")


class Named(Mapping[str, Value]):
    """A read-only, ordered mapping. An integer key is a position.

    ``unlisted`` items can be looked up, but are not iterated over.
    """

    _unlisted: Mapping[str, Any] = {}

    def __init__(
        self,
        items: Mapping[str, Value] | Iterable[tuple[str, Value]] = (),
        unlisted: Mapping[str, Value] | None = None,
    ) -> None:
        self._items = dict(items)
        if unlisted:
            self._unlisted = unlisted

    def __getitem__(self, key: str | int) -> Value:
        if isinstance(key, int):
            return list(self._items.values())[key]
        if key not in self:
            raise KeyError(f"{key!r} is not one of {list(self._items)}")
        return (self._items if key in self._items else self._unlisted)[key]

    def __contains__(self, key: object) -> bool:
        return key in self._items or key in self._unlisted

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def items(self) -> ItemsView[str, Value]:
        return self._items.items()

    def values(self) -> ValuesView[Value]:
        return self._items.values()

    def __repr__(self) -> str:
        return repr(self._items)


def unique_names(names: Iterable[str]) -> list[str]:
    """Number the repeats: "trace", "trace 2"."""
    result: list[str] = []
    for name in names:
        label, repeat = name, 1
        while label in result:
            repeat += 1
            label = f"{name} {repeat}"
        result.append(label)
    return result


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]

    def text(self) -> str:
        lines = [self.header, *self.rows]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        body = ("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
        return "\n".join([self.title, *(f"  {line}" for line in body)])

    def html(self) -> str:
        def line(cells: Sequence[str], tag: str) -> str:
            return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"

        body = line(self.header, "th") + "".join(line(row, "td") for row in self.rows)
        return f"<table><caption>{escape(self.title)}</caption>{body}</table>"


class Tabular:
    """Prints as its tables, in a terminal and in a notebook."""

    def tables(self) -> list[Table]:
        raise NotImplementedError

    def __repr__(self) -> str:
        return "\n".join(table.text() for table in self.tables())

    def _repr_html_(self) -> str:
        return "".join(table.html() for table in self.tables())


def summary(value: Any) -> str:
    """A number in full, or an array by its shape."""
    shape = getattr(value, "shape", ())
    return f"array of shape {shape}" if shape else f"{float(value):.6g}"
