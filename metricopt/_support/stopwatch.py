"""A clock that stands still while a solve is being watched."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from metricopt._support.parallel import Deadline


class Stopwatch:
    """Runs from when it is made. Pauses may nest."""

    def __init__(self) -> None:
        self._started, self._excluded = time.perf_counter(), 0.0
        self._paused_at: float | None = None

    @property
    def seconds(self) -> float:
        now = time.perf_counter() if self._paused_at is None else self._paused_at
        return now - self._started - self._excluded

    @contextmanager
    def paused(self) -> Iterator[None]:
        if self._paused_at is not None:
            yield
            return
        since = self._paused_at = time.perf_counter()
        try:
            yield
        finally:
            self._excluded += time.perf_counter() - since
            self._paused_at = None

    def deadline(self, time_limit: float | None) -> Deadline:
        """The moment at which this watch shows ``time_limit``."""
        return _OnStopwatch(time_limit, self)


@dataclass(frozen=True)
class _OnStopwatch(Deadline):
    watch: Stopwatch = field(default_factory=Stopwatch)

    @property
    def passed(self) -> bool:
        return self.at is not None and self.watch.seconds >= self.at

    @property
    def remaining(self) -> float | None:
        return None if self.at is None else max(self.at - self.watch.seconds, 1e-6)
