"""Thread pools. Kernels release the GIL, so a plain `ThreadPoolExecutor` runs them in parallel."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import ContextVar
from copy import copy
from functools import cache, partial
from typing import Any, Protocol

lazy from threadpoolctl import OpenBLASController, ThreadpoolController

from svdcodec.base.options import check_integer
from svdcodec.errors import SvdiError

THREADS_VARIABLE = "SVDI_THREADS"

progress_callback: ContextVar[Callable[[int, int], None] | None] = ContextVar("progress_callback", default=None)
"""Called with (completed count, total count) during each pass over an image's tiles."""


class Job(Protocol):
    def result(self) -> Any: ...


type Submit = Callable[..., Job]
"""Takes a function and its arguments."""


class _DeferredJob:
    """A job that runs in the first thread to ask for its result."""

    def __init__(self, function: Callable[..., Any], *args: Any) -> None:
        self.call: Callable[[], Any] | None = partial(function, *args)

    def result(self) -> Any:
        if self.call:
            self.value = self.call()
            self.call = None  # its owner may hold this job, and that cycle would keep the value until a collection
        return self.value


def resolve_thread_count(threads: int | None) -> int:
    """Return `threads`, else the value of SVDI_THREADS, else the number of usable cores."""
    if threads is not None:
        return check_integer("threads", threads, 1)
    setting = os.environ.get(THREADS_VARIABLE, "").strip()
    if not setting:
        return os.process_cpu_count() or 1
    if not setting.isdecimal():
        raise ValueError(f"{THREADS_VARIABLE} must be an integer of 1 or more, not {setting!r}")
    return check_integer(THREADS_VARIABLE, int(setting), 1)


@cache
def _get_pool(thread_count: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(thread_count, "svdcodec")


def run_jobs(thread_count: int, job_count: int, submit_all: Callable[[Submit], Iterable[Job]]) -> list[Any]:
    """Return the results of the `job_count` jobs that `submit_all` submits and returns.

    Jobs start in the order of submission, so a job may wait for an earlier one. A job must not itself run jobs on
    more than one thread.
    """
    pending: set[Future[Any]] = set()
    job_errors: list[BaseException] = []

    def record_outcome(future: Future[Any]) -> None:
        if not future.cancelled() and (job_error := future.exception()):
            job_errors.append(job_error)
        pending.discard(future)

    def submit_to_pool(function: Callable[..., Any], *args: Any) -> Job:
        try:
            future = _get_pool(thread_count).submit(function, *args)
        except RuntimeError:  # pools accept no work once the main thread has returned
            return _DeferredJob(function, *args)
        pending.add(future)
        future.add_done_callback(record_outcome)
        return future

    report_progress = progress_callback.get()
    results = []
    try:
        for job in submit_all(submit_to_pool if min(thread_count, job_count) > 1 else _DeferredJob):
            results.append(job.result())
            if report_progress:
                report_progress(len(results), job_count)
    except BaseException as error:
        running = [future for future in list(pending) if not future.cancel()]
        if isinstance(error, Exception):  # an interrupt does not wait
            wait(running)
        if not isinstance(error, SvdiError):
            raise
        # A failed future and its error's frames form a cycle, which would keep the output array until a collection.
        detached_errors = [copy(error).with_traceback(error.__traceback__)]
        for job_error in (error, *job_errors):
            job_error.__traceback__ = None
        raise detached_errors.pop() from None  # a local name would make a new cycle
    return results


def parallel_map[T, R](function: Callable[[T], R], items: Iterable[T], thread_count: int) -> list[R]:
    arguments = list(items)
    return run_jobs(thread_count, len(arguments), lambda submit: [submit(function, item) for item in arguments])


@cache
def _get_blas_controller() -> Any:
    return ThreadpoolController().select(user_api="blas")


_blas_limiters: list[Any] = []
_blas_lock = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_blas_lock.acquire, after_in_parent=_blas_lock.release)
    os.register_at_fork(after_in_child=_blas_lock.release)
    os.register_at_fork(after_in_child=_get_pool.cache_clear)  # a child has none of its parent's threads


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Keep BLAS from competing with our threads. Its limit is global, so the last caller to exit restores it."""
    with _blas_lock:
        _blas_limiters.append(_get_blas_controller().limit(limits=1))
        # threadpoolctl ignores every other thread, the caller's too, while one thread has control.
        OpenBLASController.clear_controlling_thread()
    try:
        yield
    finally:
        with _blas_lock:
            _blas_limiters.pop().restore_original_limits()
            OpenBLASController.clear_controlling_thread()
