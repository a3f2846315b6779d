"""Arrays, each kept once and in few bytes. They come back bit for bit, in the same memory order.

An array is described by a member's name, or by one of these:

``{"range": n}``
    The 64-bit integers from 0 to n - 1.
``{"transpose": description}``
    A matrix in Fortran order.
``{"shape": ..., "positions": name, "values": name, "signs": name or null}``
    A mostly zero matrix. ``signs`` holds the packed sign bits, if some zeros are negative.
``{"size": n, "triangle": name}``
    A symmetric matrix, by the rows of its lower triangle.
``{"table": name, "rows": name}``
    Rows of a table that all matrices of one width share, as an ensemble's members share samples.
"""

import hashlib
import math
from collections.abc import Callable

import numpy as np

from metricopt._support.checks import Array
from metricopt.storage.archive import require_room

_SMALL_BYTES = 1024  # Below this, the headers of further members outweigh any saving.
_SHARED_ROWS = 50_000  # Rows are looked up one at a time, and no SVR keeps more.


def _indices(values: Array) -> Array:
    return values.astype(np.min_scalar_type(values.max(initial=0)))


class Packer:
    def __init__(self) -> None:
        self._members: dict[tuple[object, ...], tuple[str, Array]] = {}
        self._tables: dict[int, dict[bytes, int]] = {}

    def members(self) -> dict[str, Array]:
        """What the archive must hold, by name."""
        tables = {
            f"rows-{width}.npy": np.frombuffer(b"".join(rows)).reshape(-1, width)
            for width, rows in self._tables.items()
        }
        return {**dict(self._members.values()), **tables}

    def pack(self, array: Array) -> object:
        if array.flags.f_contiguous and not array.flags.c_contiguous:
            return {"transpose": self.pack(array.T)}
        array = np.asarray(array, order="C")
        if array.nbytes < _SMALL_BYTES:
            return self._member(array)
        if array.dtype == np.int64 and np.array_equal(array, np.arange(len(array))):
            return {"range": len(array)}
        if array.dtype != np.float64 or array.ndim != 2:
            return self._member(array)
        if np.count_nonzero(array) < array.size / 4:
            return self._sparse(array)
        if np.array_equal(bits := array.view(np.uint64), bits.T):
            lower = np.tri(len(array), dtype=bool)
            return {"size": len(array), "triangle": self._member(array[lower])}
        return self._shared_rows(array) if len(array) <= _SHARED_ROWS else self._member(array)

    def _member(self, array: Array) -> str:
        key = array.dtype, array.shape, hashlib.sha256(array.tobytes()).digest()
        return self._members.setdefault(key, (f"{len(self._members)}.npy", array))[0]

    def _sparse(self, array: Array) -> object:
        positions, signs = np.flatnonzero(array), np.signbit(array)
        # The sign of a zero steers LAPACK's reflections, and so the last digits of a prediction.
        signed = signs[array == 0].any()
        return {
            "shape": list(array.shape),
            "positions": self._member(_indices(positions)),
            "values": self._member(array.ravel()[positions]),
            "signs": self._member(np.packbits(signs)) if signed else None,
        }

    def _shared_rows(self, array: Array) -> object:
        table = self._tables.setdefault(width := array.shape[1], {})
        rows = np.array([table.setdefault(row.tobytes(), len(table)) for row in array])
        return {"table": f"rows-{width}.npy", "rows": self._member(_indices(rows))}


class Unpacker:
    """Gives each use its own array, so that changing one attribute changes no other."""

    def __init__(self, member: Callable[[str], Array]) -> None:
        self._member, self._bytes = member, 0

    def unpack(self, description: object) -> Array:
        match description:
            case str(name):
                self._reserve(self._member(name).nbytes)
                return self._member(name).copy()
            case {"range": int(count)}:
                self._reserve(8 * count)
                return np.arange(count, dtype=np.int64)
            case {"transpose": inner}:
                return self.unpack(inner).T
            case {"shape": [int(n), int(m)], "positions": at, "values": values, "signs": signs}:
                result = self._zeros(n, m)
                if signs is not None:
                    negative = np.unpackbits(self._member(signs), count=n * m).view(bool)
                    result.ravel()[negative] = -0.0
                result.ravel()[self._member(at)] = self._member(values)
                return result
            case {"size": int(size), "triangle": triangle}:
                result, lower = self._zeros(size, size), np.tri(size, dtype=bool)
                result[lower] = result.T[lower] = self._member(triangle)
                return result
            case {"table": table, "rows": rows}:
                self._reserve(self._member(rows).size * self._member(table)[0].nbytes)
                return self._member(table)[self._member(rows)]
        raise ValueError(f"no array is described by {description!r:.80}")

    def _zeros(self, *shape: int) -> Array:
        self._reserve(8 * math.prod(shape))
        return np.zeros(shape)

    def _reserve(self, n_bytes: int) -> None:
        self._bytes += abs(n_bytes)
        require_room(self._bytes)
