"""Keeping trainings apart in what all threads share: the warnings, and the global generators."""

# ruff: noqa: NPY002

import pickle
import random
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

import numpy as np

Result = TypeVar("Result")


class _Warnings:
    """Hands each warning to its own thread's listener, or else shows it as usual.

    `warnings.catch_warnings` saves and restores the state of the whole process, so threads that
    overlap restore each other's. Here all share one: the first opens it, and the last closes it.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._opened = ExitStack()
        self._thread = threading.local()
        self._show_as_usual: Any = None

    def _show(self, message: Any, *details: Any, **options: Any) -> None:
        if (caught := getattr(self._thread, "caught", None)) is not None:
            caught.append(warnings.WarningMessage(message, *details, **options))
        else:
            self._show_as_usual(message, *details, **options)

    @contextmanager
    def held_open(self) -> Iterator[None]:
        """Keep the shared manager open. On closing, it also undoes what scikit-learn's own left."""
        with self._lock:
            if not self._users:
                self._opened.enter_context(warnings.catch_warnings(action="always"))
                if warnings.showwarning != self._show:
                    self._show_as_usual = warnings.showwarning
                warnings.showwarning = self._show
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    self._opened.close()

    @contextmanager
    def listening(self) -> Iterator[list[warnings.WarningMessage]]:
        """Collect this thread's warnings in place of showing them."""
        outer = getattr(self._thread, "caught", None)
        self._thread.caught = []
        try:
            with self.held_open():
                yield self._thread.caught
        finally:
            self._thread.caught = outer


def _states() -> tuple[Any, Any]:
    return np.random.get_state(legacy=False), random.getstate()


class _Generators:
    """Seeds the global generators of NumPy and Python, which a shuffling `KFold` draws from.

    The first job to start seeds them, and the last to end puts them back. A job that drew from them
    while another ran is repeated alone, so jobs that draw nothing run side by side.
    """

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


_WARNINGS = _Warnings()
held_open = _WARNINGS.held_open
listening = _WARNINGS.listening
seeded = _Generators().run
