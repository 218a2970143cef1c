"""Catching the warnings of one thread, which `warnings.catch_warnings` alone cannot do.

That manager saves and restores the state of the whole process, so threads that overlap restore each
other's. Here all listeners share one: the first opens it, and the last closes it.
"""

import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any


class _Switchboard:
    """Hands each warning to its own thread's listener, or else shows it as usual."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._opened = ExitStack()
        self._lists: dict[int, list[list[warnings.WarningMessage]]] = {}
        self._show_as_usual: Any = None

    def _show(self, message: Any, *details: Any, **options: Any) -> None:
        if own := self._lists.get(threading.get_ident()):
            own[-1].append(warnings.WarningMessage(message, *details, **options))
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
        thread = threading.get_ident()
        stack = self._lists.setdefault(thread, [])
        stack.append([])
        try:
            with self.held_open():
                yield stack[-1]
        finally:
            stack.pop()
            if not stack:
                del self._lists[thread]


_SWITCHBOARD = _Switchboard()
held_open = _SWITCHBOARD.held_open
listening = _SWITCHBOARD.listening
