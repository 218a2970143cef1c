"""Single values that JSON lacks, taken apart and put together."""

import datetime
import sys
from collections.abc import Callable
from decimal import Decimal
from enum import Enum, EnumType
from fractions import Fraction
from pathlib import Path
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

# Types that their own text determines.
_BY_TEXT: dict[str, type] = {
    "decimal": Decimal,
    "fraction": Fraction,
    "complex": complex,
    "uuid": UUID,
    "path": Path,
}


def describe(value: Any) -> tuple[Any, ...]:
    """Return a tag and its reader's arguments. Of an unknown type, only the text is kept."""
    if value is pd.NA or value is pd.NaT:
        return "missing", value is pd.NaT
    if isinstance(value, Enum):
        plain = value.value if isinstance(value, int | str) else str(value)
        return "member", type(value).__module__, type(value).__qualname__, value.name, plain
    if isinstance(value, bytes):
        return "bytes", value.hex()
    if isinstance(value, frozenset):
        return "frozenset", list(value)
    if isinstance(value, range):
        return "steps", value.start, value.stop, value.step
    if isinstance(value, pd.Interval):
        return "interval", value.left, value.right, value.closed
    for tag, kind in _BY_TEXT.items():
        if isinstance(value, kind):
            return tag, str(value)
    if isinstance(value, np.datetime64 | np.timedelta64):
        return "scalar", np.asarray(value)
    if isinstance(value, pd.Period):
        return "period", value.ordinal, value.freqstr
    if isinstance(value, pd.Timestamp):
        return "timestamp", int(value.asm8.astype(np.int64)), value.unit, value.tzinfo
    if isinstance(value, pd.Timedelta):
        return "duration", int(value.asm8.astype(np.int64)), value.unit
    if isinstance(value, datetime.datetime):
        return "datetime", value.isoformat(), value.tzinfo
    if isinstance(value, datetime.date):
        return "date", value.isoformat()
    if isinstance(value, datetime.time):
        return "clock", value.replace(tzinfo=None).isoformat(), value.tzinfo
    if isinstance(value, datetime.timedelta):
        return "timedelta", value.days, value.seconds, value.microseconds
    if isinstance(value, datetime.tzinfo):
        return _describe_zone(value)
    return "text", str(value)


def _describe_zone(zone: datetime.tzinfo) -> tuple[Any, ...]:
    """A zone that has neither a name nor one offset becomes UTC, which keeps each instant."""
    if isinstance(zone, ZoneInfo) and zone.key:
        return "zone", zone.key
    offset = zone.utcoffset(None)
    if offset is not None:
        return "offset", offset
    if pytz_name := getattr(zone, "zone", None):
        return "pandas zone", pytz_name
    if dateutil_path := getattr(zone, "_filename", None):
        return "pandas zone", "dateutil/" + dateutil_path.rpartition("zoneinfo/")[2]
    return "offset", datetime.timedelta(0)


def _timestamp(ticks: int, unit: Any, zone: datetime.tzinfo | None) -> pd.Timestamp:
    moment = pd.Timestamp(np.datetime64(ticks, unit))
    return moment if zone is None else moment.tz_localize("UTC").tz_convert(zone)


def _datetime(text: str, zone: datetime.tzinfo | None) -> datetime.datetime:
    moment = datetime.datetime.fromisoformat(text)
    return moment if zone is None else moment.astimezone(zone)


def _member(module: str, qualified_name: str, name: str, plain: Any) -> Any:
    """Find an Enum's member among what the program has defined. Nothing is imported."""
    owner: Any = sys.modules.get(module)
    for part in qualified_name.split("."):
        owner = getattr(owner, "__dict__", {}).get(part)
    return owner.__members__.get(name, plain) if isinstance(owner, EnumType) else plain


READERS: dict[str, Callable[..., Any]] = {
    **_BY_TEXT,
    "text": str,
    "missing": lambda is_time: pd.NaT if is_time else pd.NA,
    "member": _member,
    "bytes": bytes.fromhex,
    "frozenset": frozenset,
    "steps": range,
    "interval": pd.Interval,
    "scalar": lambda array: array[()],
    "period": lambda ordinal, freq: pd.Period(ordinal=ordinal, freq=freq),
    "timestamp": _timestamp,
    "duration": lambda ticks, unit: pd.Timedelta(np.timedelta64(ticks, unit)),
    "datetime": _datetime,
    "date": datetime.date.fromisoformat,
    "clock": lambda text, zone: datetime.time.fromisoformat(text).replace(tzinfo=zone),
    "timedelta": datetime.timedelta,
    "zone": ZoneInfo,
    "pandas zone": lambda name: pd.DatetimeTZDtype(tz=name).tz,
    "offset": datetime.timezone,
}
