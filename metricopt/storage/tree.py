"""What a file holds, as a tree that knows no class, and that tree as JSON.

A tree is made of None, booleans, numbers, strings, lists, tuples, dicts, `Named`, arrays and
`Record`. In JSON, what is not a scalar or a list is an object with one tag. Each distinct record
is written once, in the list ``records``, and is referred to by its position there.
"""

import json
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from metricopt._support.checks import Array
from metricopt._support.tables import Named
from metricopt.storage.arrays import Packer, Unpacker


@dataclass(frozen=True, eq=False)
class Record:
    """One saved thing: the name of its schema, and a tree for each field."""

    schema: str
    fields: dict[str, object]


def encode(root: object) -> tuple[dict[str, object], dict[str, Array]]:
    """The JSON, and the arrays that it names."""
    packer, records = Packer(), list[object]()
    by_content: dict[str, int] = {}
    by_identity: dict[Record, int] = {}

    def position(record: Record) -> int:
        if record not in by_identity:
            fields = {name: node(item) for name, item in record.fields.items()}
            entry = {"schema": record.schema, "fields": fields}
            by_identity[record] = by_content.setdefault(json.dumps(entry), len(records))
            if by_identity[record] == len(records):
                records.append(entry)
        return by_identity[record]

    def node(value: object) -> object:
        match value:
            case float() if not math.isfinite(value):
                return {"float": str(value)}
            case list():
                return [node(item) for item in value]
            case tuple():
                return {"tuple": node(list(value))}
            case dict() | Named():
                items = [[node(key), node(item)] for key, item in value.items()]
                return {"named" if isinstance(value, Named) else "dict": items}
            case np.ndarray() if value.dtype.hasobject:
                return {"objects": node(value.tolist())}
            case np.ndarray():
                return {"array": packer.pack(value)}
            case Record():
                return {"record": position(value)}
        return value

    model = node(root)
    return {"records": records, "model": model}, packer.members()


def decode(entries: list[object], root: object, member: Callable[[str], Array]) -> object:
    unpacker, records = Unpacker(member), list[Record]()

    def value(node: object) -> object:
        match node:
            case {"array": description}:
                return unpacker.unpack(description)
            case {"record": int(position)}:  # Only an earlier one, so there are no cycles.
                return records[position]
        return plain_value(node, value)

    for entry in entries:
        match entry:
            case {"schema": str(schema), "fields": dict(fields)}:
                records.append(Record(schema, {key: value(node) for key, node in fields.items()}))
            case _:
                raise ValueError("a record lacks its schema or its fields")
    return value(root)


def plain_value(node: object, value: Callable[[object], object]) -> object:
    """Scalars and containers, which every format spells alike. ``value`` reads their items."""
    match node:
        case None | bool() | int() | float() | str():
            return node
        case list():
            return [value(item) for item in node]
        case {"float": str(text)}:
            return float(text)
        case {"tuple": list(items)}:
            return tuple(map(value, items))
        case {"dict": list(items)}:
            return {value(key): value(item) for key, item in items}
        case {"named": list(items)}:
            return Named((key, value(item)) for key, item in items)
        case {"objects": items}:
            return np.array(value(items), dtype=object)
    raise ValueError(f"no value is described by {node!r:.80}")
