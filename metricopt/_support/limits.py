"""Refusal of dense problems that cannot fit, and blocks for those that can be streamed."""

import math
import os
import sys
from collections.abc import Iterator

from metricopt._support import checks
from metricopt.errors import TooLargeError

VARIABLE = "METRICOPT_MAX_GB"
DEFAULT_GB = 8.0
_INTERPRETER = 5e8  # The bytes of Python and its libraries.


def require_memory(n_bytes: float, what: str, fix: str, reserved: float = 0.0) -> None:
    """``reserved`` is the address space that native code then takes, and crashes without."""
    limit = checks.number(float(os.environ.get(VARIABLE, DEFAULT_GB)), VARIABLE)
    if n_bytes > limit * 1e9:
        raise TooLargeError(
            f"{what} needs about {n_bytes / 1e9:,.1f} GB of memory, over the limit of {limit:g} "
            f"GB. {fix} If the machine has the memory, raise the {VARIABLE} environment variable."
        )
    if (peak := max(n_bytes, reserved)) > 1e8 and peak + _INTERPRETER > (room := _room()):
        raise TooLargeError(
            f"{what} needs about {(peak + _INTERPRETER) / 1e9:,.1f} GB of memory, and this "
            f"process can have {room / 1e9:.1f} GB. {fix}"
        )


def _room() -> float:
    """The machine's memory, or the limit on this process's address space."""
    if sys.platform == "win32":
        return math.inf
    import resource

    limit = resource.getrlimit(resource.RLIMIT_AS)[0]
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return memory if limit == resource.RLIM_INFINITY else min(memory, limit)


def require_matrix(d: int) -> None:
    """Whatever its structure, a metric and its slopes are held as dense matrices."""
    require_memory(130.0 * d**2, f"A metric on {d:,} features", "Reduce them with PCA.")


def require_exact_kernel(n_rows: int, fix: str, copies: int = 3) -> None:
    require_memory(8.0 * copies * n_rows**2, f"An exact kernel on {n_rows:,} rows", fix)


def row_blocks(n_rows: int, n_columns: int, entries: int = 2**20) -> Iterator[slice]:
    """Slices of rows, each of about ``entries`` matrix entries."""
    step = max(1, entries // max(1, n_columns))
    return (slice(start, min(start + step, n_rows)) for start in range(0, n_rows, step))
