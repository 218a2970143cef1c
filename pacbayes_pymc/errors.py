"""The one family of errors and warnings, and the argument checks that raise them."""

import math
import sys
import warnings
from collections.abc import Collection, Iterable
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import numpy as np


class PacBayesError(ValueError):
    """Input that cannot be used. The message names the cause and the remedy.

    Parameters
    ----------
    *args
        The message.

    Examples
    --------
    >>> import pacbayes_pymc as pb
    >>> try:
    ...     pb.fit("y ~ x", {"y": [1, 2, 3]})
    ... except pb.PacBayesError as error:
    ...     "lack 'x'" in str(error)
    True
    """


class PacBayesWarning(UserWarning):
    """A result that needs a second look. The message names the remedy.

    Parameters
    ----------
    *args
        The message.

    Examples
    --------
    >>> import pacbayes_pymc as pb
    >>> import warnings
    >>> with warnings.catch_warnings():
    ...     warnings.simplefilter("error", pb.PacBayesWarning)  # stop at the first one
    """


def warn(message: str) -> None:
    """Issue a `PacBayesWarning` that points at the caller's own line."""
    package = str(Path(__file__).parent)
    level = 1
    frame = sys._getframe()
    while frame.f_back is not None and frame.f_code.co_filename.startswith(package):
        level += 1
        frame = frame.f_back
    warnings.warn(message, PacBayesWarning, stacklevel=level)


def listing(items: Iterable[Any], most: int = 8) -> str:
    """Quote some names for a message."""
    quoted = [repr(item.item() if hasattr(item, "item") else item) for item in items]
    rest = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest


def check_number(
    name: str, value: Any, low: float = -math.inf, high: float = math.inf, *, closed: bool = False
) -> float:
    """Return `value` as a finite float between `low` and `high`; `closed` admits both ends."""
    if isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value):
        number = float(value)
        if low < number < high or (closed and number in (low, high)):
            return number
    span = ""
    if math.isfinite(high):
        span = f" from {low:g} to {high:g}" if closed else f" strictly between {low:g} and {high:g}"
    elif math.isfinite(low):
        span = f" of at least {low:g}" if closed else f" above {low:g}"
    raise PacBayesError(f"{name} must be a finite number{span}, but is {value!r}.")


def check_count(name: str, value: Any, least: int = 1, most: int | None = None) -> int:
    """Return `value` as a whole number of at least `least`; `most` is what memory allows."""
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
        raise PacBayesError(f"{name} must be a whole number of at least {least}, but is {value!r}.")
    if most is not None and int(value) > most:
        raise PacBayesError(
            f"{name} is {int(value):,}, and the limit is {most:,}, to keep memory in bounds. "
            "Ask for fewer."
        )
    return int(value)


def check_choice(name: str, value: Any, choices: Collection[str]) -> str:
    """Return `value` if it is one of `choices`."""
    if isinstance(value, str) and value in choices:
        return value
    raise PacBayesError(
        f"{name} must be one of {listing(choices, len(choices))}, but is {value!r}."
    )


def check_weights(name: str, keys: list[Any], given: Any) -> np.ndarray:
    """Return weights that sum to 1, from None (equal), a mapping by key or a sequence."""
    if given is None:
        return np.full(len(keys), 1 / len(keys))
    if hasattr(given, "items"):
        by_key = dict(given.items())
    else:
        by_key = dict(zip(keys, given, strict=True)) if np.shape(given) == (len(keys),) else {}
    if set(by_key) != set(keys):
        raise PacBayesError(f"{name} must give one weight for each of {listing(keys)}.")
    weights = np.array([check_number(f"{name}[{k!r}]", by_key[k], 0, closed=True) for k in keys])
    if not weights.any():
        raise PacBayesError(f"{name} are all zero. At least one must be positive.")
    weights = weights / weights.max()
    return weights / weights.sum()
