"""Dataclasses as records: mappings from their fields' names to what `save` can write.

The fields' declared types say what to build, so a file names no type but one of the losses. The
names are part of the format: to add or rename a field, write a migration.
"""

from collections.abc import Callable
from dataclasses import fields, is_dataclass
from types import NoneType, UnionType
from typing import Any, TypeVar, Union, get_args, get_origin, get_type_hints, overload

from pacbayes_pymc.core import loss_records
from pacbayes_pymc.data import Fingerprint
from pacbayes_pymc.losses import Loss

Record = dict[str, Any]
Kind = TypeVar("Kind")
# The fields that files know by another name.
_KEYS = {"summaries": "lessons"}


def to_record(value: Any) -> Any:
    """Describe a dataclass, a loss or a fingerprint in plain values and arrays. None stays None."""
    return _written(type(value), value)


@overload
def from_record(kind: type[Kind], record: Record, **given: Any) -> Kind: ...
@overload
def from_record(kind: type[Kind], record: None, **given: Any) -> None: ...
def from_record(kind: Any, record: Any, **given: Any) -> Any:
    """Undo `to_record`. Fields that are `given` are not read."""
    if record is None:
        return None
    if kind is Loss:
        return loss_records.from_record(record)
    if kind is Fingerprint:
        return Fingerprint.from_record(record)
    if is_dataclass(kind):
        wanted = {name: hint for name, hint in _hints(kind).items() if name not in given}
        for name, hint in wanted.items():
            given[name] = _each(from_record, hint, record[_KEYS.get(name, name)])
        return kind(**given)  # type: ignore[operator]
    return kind(*record) if hasattr(kind, "_fields") else record  # a named tuple


def _written(kind: Any, value: Any) -> Any:
    """It goes by the declared type, since a user's label may be a dataclass too."""
    if isinstance(value, Loss):
        return loss_records.to_record(value)
    if isinstance(value, Fingerprint):
        return value.to_record()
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
