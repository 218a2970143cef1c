"""Building graphs takes longer than a small fit, so each is built once, and under one lock.

PyTensor's functions keep their intermediate values between calls, and it sets and restores its
global flags while it builds a graph. Neither survives two threads. Our own kernels need no lock.
"""

import threading
from collections.abc import Callable, Hashable
from functools import wraps
from typing import Any, Generic, TypeVar, cast
from weakref import WeakKeyDictionary

Function = TypeVar("Function", bound=Callable[..., Any])
Result = TypeVar("Result")

_LOCK = threading.RLock()
# A user's model cannot hold these itself, or they would go into each copy of it.
_BY_MODEL: WeakKeyDictionary[Any, dict[Hashable, Any]] = WeakKeyDictionary()


def exclusive(function: Function) -> Function:
    """Let one thread at a time into any function that is wrapped in this way."""

    @wraps(function)
    def locked(*arguments: Any, **options: Any) -> Any:
        with _LOCK:
            return function(*arguments, **options)

    return cast(Function, locked)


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


def built_for_each(build: Function) -> Function:
    """Keep each result in the first argument, as a method does. Only building takes the lock."""
    name = f"_{build.__name__}_by_arguments"

    @wraps(build)
    def method(instance: Any, *arguments: Hashable) -> Any:
        built = vars(instance).setdefault(name, {})
        if arguments not in built:
            with _LOCK:
                if arguments not in built:
                    built[arguments] = build(instance, *arguments)
        return built[arguments]

    return cast(Function, method)


@exclusive
def kept_with(
    model: Any, key: Hashable, build: Callable[[], Result], is_current: Callable[[Result], bool]
) -> Result:
    """Keep what is built from a user's model while that lives. It must not refer to the model."""
    built = _BY_MODEL.setdefault(model, {})
    if key not in built or not is_current(built[key]):
        built[key] = build()
    return built[key]
