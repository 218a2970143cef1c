"""A loss as a file holds it."""

from collections.abc import Callable
from typing import Any

import numpy as np

from pacbayes_pymc.errors import PacBayesError
from pacbayes_pymc.losses import (
    BoundedLog,
    Brier,
    ClippedAbsolute,
    ClippedSquared,
    Custom,
    Hinge,
    LogScore,
    Loss,
    Squared,
    ZeroOne,
    _check_loss,
    _Clipped,
)


def to_record(loss: Loss) -> dict[str, Any]:
    """Describe a loss in plain values. A custom function is kept by name only."""
    record: dict[str, Any] = {"kind": type(loss).__name__}
    if isinstance(loss, _Clipped):
        record |= {"scale": loss.scale, "_chosen": loss._chosen}
    elif isinstance(loss, LogScore):
        record |= {"top": loss.top, "span": loss.span, "_chosen": loss._chosen}
    elif isinstance(loss, Squared):
        record |= {"low": loss.low, "high": loss.high}
    elif isinstance(loss, BoundedLog):
        record |= {"floor": loss.floor}
    elif isinstance(loss, Custom):
        record |= {"function": getattr(loss.function, "__name__", "function"), "upper": loss.upper}
    return record


def _absent(name: str) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    """Stand in for a custom function, of which a file holds only the name."""

    def refuse(prediction: np.ndarray, observed: np.ndarray) -> np.ndarray:
        raise PacBayesError(
            f"The custom loss {name!r} is code, which files do not hold. "
            "Pass it again as `loss` when you load the file."
        )

    refuse.__name__ = name
    return refuse


_READERS: dict[str, Callable[[dict[str, Any]], Loss]] = {
    "BoundedLog": lambda record: BoundedLog(record["floor"]),
    "Brier": lambda record: Brier(),
    "ClippedAbsolute": lambda record: ClippedAbsolute(record["scale"], _chosen=record["_chosen"]),
    "ClippedSquared": lambda record: ClippedSquared(record["scale"], _chosen=record["_chosen"]),
    "Custom": lambda record: Custom(_absent(record["function"]), record["upper"]),
    "Hinge": lambda record: Hinge(),
    "LogScore": lambda record: LogScore(record["top"], record["span"], _chosen=record["_chosen"]),
    "Squared": lambda record: Squared(record["low"], record["high"]),
    "ZeroOne": lambda record: ZeroOne(),
}


def from_record(record: dict[str, Any]) -> Loss:
    """Undo `to_record`."""
    return _READERS[record["kind"]](record)


def restored(record: dict[str, Any], given: Loss | None) -> Loss:
    """Return a file's loss, or the same one `given` again with its function."""
    if given is not None and to_record(_check_loss(given)) != record:
        raise PacBayesError(f"The file's loss is {from_record(record)!r}, not {given!r}.")
    return given or from_record(record)
