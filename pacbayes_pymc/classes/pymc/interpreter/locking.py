"""One lock for all work that PyTensor itself does.

PyTensor's functions keep their intermediate values between calls, and it sets and restores its
global flags while it builds a graph. Neither survives two threads. Our own kernels need no lock.
"""

import threading
from collections.abc import Callable
from functools import wraps
from typing import Any, Generic, ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_LOCK = threading.RLock()


def exclusive(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Let one thread at a time into any function that is wrapped in this way."""

    @wraps(function)
    def locked(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        with _LOCK:
            return function(*arguments, **options)

    return locked


class built_once(Generic[Result]):
    """An `exclusive` cached property. Python 3.11's has a lock too, and two could deadlock."""

    def __init__(self, build: Callable[[Any], Result]) -> None:
        self._build = build
        self.__doc__ = build.__doc__

    @exclusive
    def __get__(self, instance: Any, owner: type | None = None) -> Result:
        name = self._build.__name__
        if name not in vars(instance):
            vars(instance)[name] = self._build(instance)
        return vars(instance)[name]
