"""Running compiled jobs side by side."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

# In nanoseconds. Less work is done before the threads have started.
WORTH_THREADS = 2e6


def on_all_cores(jobs: Sequence[Callable[[], Any]], work: float) -> list[Any]:
    """Run short compiled jobs, in threads if their `work` in nanoseconds pays for those."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    if work < WORTH_THREADS or len(jobs) == 1 or cores == 1:
        return [job() for job in jobs]
    pool = ThreadPoolExecutor(cores)
    try:
        return list(pool.map(lambda job: job(), jobs))
    finally:
        pool.shutdown(cancel_futures=True)
