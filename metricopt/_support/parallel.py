"""Parallel work through joblib, with a progress bar and a deadline."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

import joblib
from sklearn.utils.parallel import Parallel, delayed
from threadpoolctl import ThreadpoolController
from tqdm import tqdm

from metricopt._support import checks


@dataclass(frozen=True)
class Deadline:
    """A wall-clock time, so that it means the same in a worker process."""

    at: float | None = None

    @classmethod
    def after(cls, time_limit: float | None) -> "Deadline":
        if time_limit is None:
            return cls()
        return cls(time.time() + checks.number(time_limit, "time_limit"))

    @property
    def passed(self) -> bool:
        return self.at is not None and time.time() >= self.at

    @property
    def remaining(self) -> float | None:
        """Seconds left. Never zero, which solvers read as no limit."""
        return None if self.at is None else max(self.at - time.time(), 1e-6)


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


_limit_lock = threading.Lock()
_limits: list[Any] = []


@contextmanager
def one_blas_thread(active: bool = True) -> Iterator[None]:
    """Limit BLAS to one thread.

    That makes rounding independent of ``n_jobs``, and is faster on small matrices, where NumPy's
    and SciPy's separate thread pools fight. It is process-wide, so the last one out lifts it.
    """
    if not active:
        yield
        return
    with _limit_lock:
        _limits.append(_limits[0] if _limits else _blas().limit(limits=1))
    try:
        yield
    finally:
        with _limit_lock:
            limiter = _limits.pop()
            if not _limits:
                limiter.restore_original_limits()


def blas_threads() -> int:
    return max((library["num_threads"] for library in _blas().info()), default=1)


def on_cluster() -> bool:
    """Whether ``joblib.parallel_config(backend="dask")`` is in force."""
    backend, _ = joblib.parallel.get_active_backend()
    return type(backend).__name__ == "DaskDistributedBackend"


def _single_threaded(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    with one_blas_thread():
        return function(*arguments)


def run_jobs(
    function: Callable[..., Any],
    jobs: Iterable[tuple[Any, ...]],
    *,
    n_jobs: int | None,
    total: int | None = None,
    label: str | None = None,
    threads: bool = False,
) -> Iterator[Any]:
    """Yield ``function(*job)`` for each job, in order, each on one BLAS thread.

    ``label`` turns the progress bar on. ``threads`` prefers threads to processes. With a Dask
    backend and ``n_jobs=None``, the whole cluster is used.
    """
    cluster = on_cluster()
    pool = Parallel(
        n_jobs=-1 if cluster and n_jobs is None else n_jobs,
        return_as="generator",
        batch_size=1,
        max_nbytes=None,
        backend="threading" if threads and not cluster else None,
    )
    results = pool(delayed(_single_threaded)(function, job) for job in jobs)
    try:
        with tqdm(total=total, desc=label, disable=label is None) as bar:
            for result in results:
                bar.update()
                yield result
    finally:
        results.close()  # On Ctrl-C, this is what stops the workers.
