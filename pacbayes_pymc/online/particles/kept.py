"""The rows that a particle filter keeps: all at first, and an even sample of a long stream."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from pacbayes_pymc.data import Rows

# A posterior of this many rows takes seconds to find again.
MOST_KEPT = 8192
# The multiples of this number fall evenly between 0 and 1, also those of every k-th row.
_GOLDEN = (5**0.5 - 1) / 2

# `share` is that of the stream's rows, and `parts` hold `inputs`, `response` and `places`.
Kept = dict[str, Any]
Part = dict[str, Any]
NOTHING: Kept = {"share": 1.0, "parts": []}


def appended(kept: Kept, rows: Rows, seen: int) -> Kept:
    """Add the rows that follow `seen` others. Parts merge as they grow, so copying stays rare."""
    share = kept["share"]
    places = np.arange(seen, seen + len(rows))
    new = _sampled({"inputs": rows.inputs, "response": rows.y, "places": places}, share)
    if not _size(new):
        return kept
    parts = [*kept["parts"], new]
    while len(parts) > 1 and _size(parts[-2]) < 2 * _size(parts[-1]):
        parts[-2:] = [_joined(parts[-2:])]
    if sum(map(_size, parts)) > MOST_KEPT:
        share /= 2
        parts = [_sampled(_joined(parts), share)]
    return {"share": share, "parts": parts}


def rows_of(kept: Kept) -> Rows:
    """Return the rows, indexed by their places in the stream."""
    whole = _joined(kept["parts"])
    return Rows(whole["inputs"], whole["response"], pd.Index(whole["places"]))


def changed(kept: Kept, change: Callable[[dict[str, np.ndarray], int], Any]) -> Kept:
    """Apply a function of the inputs and their number of rows."""
    parts = [own | {"inputs": change(own["inputs"], _size(own))} for own in kept["parts"]]
    return kept | {"parts": parts}


def _size(part: Part) -> int:
    return len(part["places"])


def _sampled(part: Part, share: float) -> Part:
    which = part["places"] * _GOLDEN % 1 < share
    inputs = {name: values[which] for name, values in part["inputs"].items()}
    return {"inputs": inputs} | {name: part[name][which] for name in ("response", "places")}


def _joined(parts: list[Part]) -> Part:
    inputs = {x: np.concatenate([own["inputs"][x] for own in parts]) for x in parts[0]["inputs"]}
    others = {x: np.concatenate([own[x] for own in parts]) for x in ("response", "places")}
    return {"inputs": inputs} | others
