"""Seeding the global generators of NumPy and Python, which a shuffling `KFold` draws from.

Threads share them. So a job that drew from them while another ran is repeated alone, and jobs that
draw nothing run side by side.
"""

# ruff: noqa: NPY002

import pickle
import random
import threading
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

Result = TypeVar("Result")


def _states() -> tuple[Any, Any]:
    return np.random.get_state(legacy=False), random.getstate()


class _Turns:
    """The first job to start seeds the generators, and the last to end puts them back."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._running: list[int] = []
        self._started = 0
        self._is_taken = False
        self._saved: Any = None

    def run(self, job: Callable[[], Result], seed: int, alone: bool = False) -> Result:
        """Return what the job gives after the generators were seeded."""
        thread = threading.get_ident()
        if thread in self._running:  # an estimator that fits another
            return job()
        with self._changed:
            self._changed.wait_for(lambda: not (self._running and (alone or self._is_taken)))
            if is_first := not self._running:
                self._saved = _states()
                np.random.seed(seed)
                random.seed(seed)
            before = pickle.dumps(_states())
            self._is_taken = alone
            self._running.append(thread)
            self._started += 1
            place = self._started
        try:
            result = job()
            if (is_first and place == self._started) or pickle.dumps(_states()) == before:
                return result
        finally:
            with self._changed:
                self._running.remove(thread)
                if not self._running:
                    np.random.set_state(self._saved[0])
                    random.setstate(self._saved[1])
                    self._changed.notify_all()
        return self.run(job, seed, alone=True)


seeded = _Turns().run
