"""Refusal of dense problems that cannot fit, and blocks for those that can be streamed."""

import os
from collections.abc import Iterator

from metricopt._support import checks
from metricopt.errors import TooLargeError

VARIABLE = "METRICOPT_MAX_GB"
DEFAULT_GB = 8.0


def require_memory(n_bytes: float, what: str, fix: str) -> None:
    limit = checks.number(float(os.environ.get(VARIABLE, DEFAULT_GB)), VARIABLE)
    if n_bytes > limit * 1e9:
        raise TooLargeError(
            f"{what} needs about {n_bytes / 1e9:,.1f} GB of memory, over the limit of {limit:g} "
            f"GB. {fix} If the machine has the memory, raise the {VARIABLE} environment variable."
        )


def require_exact_kernel(n_rows: int, fix: str, copies: int = 3) -> None:
    require_memory(8.0 * copies * n_rows**2, f"An exact kernel on {n_rows:,} rows", fix)


def row_blocks(n_rows: int, n_columns: int, entries: int = 2**20) -> Iterator[slice]:
    """Slices of rows, each of about ``entries`` matrix entries."""
    step = max(1, entries // max(1, n_columns))
    return (slice(start, min(start + step, n_rows)) for start in range(0, n_rows, step))
