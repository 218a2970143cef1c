"""Dataclasses as records: mappings from their fields' names to what `save` can write.

The fields' declared types say what to build, so a file names no type but one of the losses. The
names are part of the format: to add or rename a field, write a migration.
"""

from collections.abc import Callable
from dataclasses import fields, is_dataclass
from types import NoneType, UnionType
from typing import Any, TypeVar, Union, get_args, get_origin, get_type_hints, overload

import numpy as np

from pacbayes_pymc import losses
from pacbayes_pymc.data import Fingerprint
from pacbayes_pymc.errors import PacBayesError
from pacbayes_pymc.losses import Custom, Loss

Record = dict[str, Any]
Kind = TypeVar("Kind")
# The fields that files know by another name.
_KEYS = {"summaries": "lessons"}
_LOSSES = {name: getattr(losses, name) for name in losses.__all__ if name != "Loss"}


def to_record(value: Any, kind: type | None = None) -> Any:
    """Describe a dataclass, a loss or a fingerprint in plain values and arrays. None stays None.

    With a `kind`, the fields that a subclass adds are left out.
    """
    return _written(kind or type(value), value)


@overload
def from_record(kind: type[Kind], record: Record, **given: Any) -> Kind: ...
@overload
def from_record(kind: type[Kind], record: None, **given: Any) -> None: ...
def from_record(kind: Any, record: Any, **given: Any) -> Any:
    """Undo `to_record`. Fields that are `given` are not read."""
    if record is None:
        return None
    if kind is Loss:
        return _loss(record)
    if kind is Fingerprint:
        return Fingerprint.of_hashes(record)
    if is_dataclass(kind):
        wanted = {name: hint for name, hint in _hints(kind).items() if name not in given}
        for name, hint in wanted.items():
            given[name] = _each(from_record, hint, record[_KEYS.get(name, name)])
        return kind(**given)  # type: ignore[operator]
    return kind(*record) if hasattr(kind, "_fields") else record  # a named tuple


def saved_loss(record: Record, given: Loss | None) -> Loss:
    """Return a file's loss, or the same one `given` again with its function."""
    if given is not None and to_record(losses._check_loss(given)) != record:
        raise PacBayesError(f"The file's loss is {_loss(record)!r}, not {given!r}.")
    return given or _loss(record)


def _loss(record: Record) -> Loss:
    kind: type[Loss] = _LOSSES[record["kind"]]
    if kind is Custom:
        return Custom(_absent(record["function"]), record["upper"])
    return from_record(kind, record)


def _absent(name: str) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    """Stand in for a custom function, of which a file holds only the name."""

    def refuse(prediction: np.ndarray, observed: np.ndarray) -> np.ndarray:
        raise PacBayesError(
            f"The custom loss {name!r} is code, which files do not hold. "
            "Pass it again as `loss` when you load the file."
        )

    refuse.__name__ = name
    return refuse


def _written(kind: Any, value: Any) -> Any:
    """It goes by the declared type, since a user's label may be a dataclass too."""
    if isinstance(value, Loss):
        record = {"kind": type(value).__name__} | vars(value)
        if isinstance(value, Custom):  # code is kept by name only
            record["function"] = getattr(value.function, "__name__", "function")
        return record
    if isinstance(value, Fingerprint):
        return value.hashes()
    if not is_dataclass(kind):
        return value
    return {
        _KEYS.get(name, name): _each(_written, hint, getattr(value, name))
        for name, hint in _hints(kind).items()
    }


def _hints(kind: Any) -> dict[str, Any]:
    hints = get_type_hints(kind)
    return {own.name: hints[own.name] for own in fields(kind) if own.init}


def _each(convert: Callable[[Any, Any], Any], hint: Any, value: Any) -> Any:
    """Convert a value, or each item of a list, a tuple or a dict."""
    origin, parts = get_origin(hint), get_args(hint)
    if value is None:
        return None
    if origin in (Union, UnionType) and parts[1:] == (NoneType,):
        return _each(convert, parts[0], value)
    if origin is dict:
        return {key: _each(convert, parts[1], item) for key, item in value.items()}
    if origin is list or parts[1:] == (...,):
        return origin(_each(convert, parts[0], item) for item in value)
    return convert(hint, value)
