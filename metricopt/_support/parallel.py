"""Parallel work through joblib, with a progress bar and a deadline."""

import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

import joblib
import numpy as np
from sklearn.utils.parallel import Parallel, delayed
from threadpoolctl import LibController, ThreadpoolController
from tqdm import tqdm

from metricopt._support import checks

_LARGE_BLOCK = 30 * 2**20  # Bytes: just under the most that glibc adapts to.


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


Counts = dict[LibController, int]


def _set_threads(counts: Counts) -> None:
    for library, count in counts.items():
        library.set_num_threads(count)


def _set_threads_unowned(counts: Counts) -> None:
    """Set the counts from a thread that then ends.

    In threadpoolctl 3.8, the thread that sets OpenBLAS's count owns it for as long as it lives,
    and other threads' calls do nothing.
    """
    setter = threading.Thread(target=_set_threads, args=(counts,))
    try:
        setter.start()
    except RuntimeError:  # No thread can start, as at the interpreter's exit.
        _set_threads(counts)
    else:
        setter.join()


def _limit(setter: Callable[[Counts], None]) -> Counts:
    """The earlier counts of the libraries that ``setter`` has brought down to one thread."""
    before = {each: n for each in _blas().lib_controllers if (n := each.num_threads or 1) > 1}
    if before:
        setter(dict.fromkeys(before, 1))
    return {library: count for library, count in before.items() if library.num_threads == 1}


@dataclass
class _SharedLimit:
    """The process-wide counts to restore, once no thread is inside `one_blas_thread`."""

    counts: Counts = field(default_factory=dict)
    users: int = 0


_shared = _SharedLimit()
_limit_lock = threading.RLock()  # Garbage collection may close a `run_jobs` while it is held.


@contextmanager
def one_blas_thread(active: bool = True) -> Iterator[None]:
    """Limit BLAS to one thread.

    That makes rounding independent of ``n_jobs``, and is faster on small matrices, where NumPy's
    and SciPy's separate thread pools fight. The last one out lifts a process-wide limit. A limit
    that only this thread can set, because the count is per thread or the caller owns it through
    ``threadpool_limits``, is lifted by this thread.
    """
    if not active:
        yield
        return
    own: Counts = {}
    with _limit_lock:
        _shared.users += 1
    try:
        with _limit_lock:
            _shared.counts = {**_limit(_set_threads_unowned), **_shared.counts}
            own = _limit(_set_threads)
        yield
    finally:
        with _limit_lock:
            _shared.users -= 1
            _set_threads(own)
            if _shared.counts and not _shared.users:
                counts, _shared.counts = _shared.counts, {}
                _set_threads_unowned(counts)


def blas_threads() -> int:
    return max((library["num_threads"] for library in _blas().info()), default=1)


def on_cluster() -> bool:
    """Whether ``joblib.parallel_config(backend="dask")`` is in force."""
    backend, _ = joblib.parallel.get_active_backend()
    return type(backend).__name__ == "DaskDistributedBackend"


def _single_threaded(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    # glibc returns freed memory to the system beyond twice the largest block that it has seen. A
    # fresh worker would then fault in every kernel matrix anew. This block is never touched.
    np.empty(_LARGE_BLOCK, np.uint8)
    with one_blas_thread():
        return function(*arguments)


def _portable(function: Callable[..., object], *arguments: object) -> Callable[[], object]:
    """A call that plain pickle can send, though it holds a user's lambda."""
    return joblib.wrap_non_picklable_objects(partial(function, *arguments), keep_wrapper=False)


def _run_portably(call: Callable[[], object]) -> Callable[[], object]:
    result = call()
    return _portable(lambda: result)


def _in_one_batch(
    function: Callable[..., object], jobs: Iterable[tuple[object, ...]], n_jobs: int | None
) -> Generator[object, None, None]:
    """For the "multiprocessing" backend, which cannot stream results and lacks cloudpickle."""
    calls = (delayed(_run_portably)(_portable(_single_threaded, function, job)) for job in jobs)
    for result in Parallel(n_jobs=n_jobs, batch_size=1, max_nbytes=None)(calls):
        yield result()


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
    cluster, (backend, _) = on_cluster(), joblib.parallel.get_active_backend()
    threaded = not cluster and (threads or getattr(backend, "uses_threads", False))
    # Worker threads cannot set a limit if the caller owns the count, so it is set here.
    with one_blas_thread(threaded):
        if threaded or cluster or backend.supports_return_generator:
            pool = Parallel(
                n_jobs=-1 if cluster and n_jobs is None else n_jobs,
                return_as="generator",
                batch_size=1,
                max_nbytes=None,
                backend="threading" if threads and not cluster else None,
            )
            results = pool(delayed(_single_threaded)(function, job) for job in jobs)
        else:
            results = _in_one_batch(function, jobs, n_jobs)
        try:
            with tqdm(total=total, desc=label, disable=label is None) as bar:
                for result in results:
                    bar.update()
                    yield result
        finally:
            results.close()  # On Ctrl-C, this is what stops the workers.
