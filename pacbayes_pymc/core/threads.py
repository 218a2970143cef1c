"""Running jobs side by side, if they spend their time outside Python's lock."""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from contextvars import copy_context
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

# In nanoseconds. Less work is done before the threads have started.
WORTH_THREADS = 2e6

_worker = threading.local()
_libraries = cache(ThreadpoolController)


def cores() -> int:
    """Return the number of cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _without_blas_threads() -> AbstractContextManager:
    """They would spin on the cores that the jobs need. One thread alone sets and restores that."""
    if threading.current_thread() is not threading.main_thread():
        return nullcontext()
    return _libraries().limit(limits=1, user_api="blas")


def on_all_cores(jobs: Sequence[Callable[[], Any]], work: float = WORTH_THREADS) -> list[Any]:
    """Run jobs, in threads if their `work` in nanoseconds pays for those."""
    if work < WORTH_THREADS or len(jobs) <= 1 or cores() == 1 or hasattr(_worker, "abandoned"):
        return [job() for job in jobs]
    abandoned = threading.Event()
    pool = ThreadPoolExecutor(cores(), initializer=lambda: setattr(_worker, "abandoned", abandoned))
    try:
        # The context holds NumPy's error state.
        contexts = [copy_context() for _ in jobs]
        with _without_blas_threads():
            return list(pool.map(lambda job, own: own.run(job), jobs, contexts))
    finally:
        abandoned.set()
        pool.shutdown(cancel_futures=True)


def stop_if_abandoned() -> None:
    """End a long job whose result nobody waits for any more, as after Ctrl-C."""
    if hasattr(_worker, "abandoned") and _worker.abandoned.is_set():
        raise CancelledError
