"""The expressions of a Bambi formula, evaluated on any rows.

formulae's own `C` and `binary` take their levels from the rows at hand, and raise if one is absent.
"""

import copy
import io
import pickle
import re
from collections.abc import Collection
from typing import Any

import cloudpickle
import numpy as np
import pandas as pd


def _uncoded(data: Any, *coding: Any, **more: Any) -> Any:
    return data


class _Binary:
    """Without a stated `success`, it is the first level of the first rows that this is given."""

    __stateful_transform__ = True
    _first = None

    def __call__(self, x: Any, success: Any = None) -> np.ndarray:
        if success is None and self._first is None:
            self._first = min(x)
        return np.where(x == (self._first if success is None else success), 1, 0)


_FUNCTIONS = dict.fromkeys("CST", _uncoded) | dict.fromkeys(("B", "binary"), _Binary)


def named_by(component: Any) -> dict[str, Any]:
    """Return the user's variables and functions that a call mentions."""
    live = component.env.namespace
    return {name: live[name] for name in re.findall(r"\w+", component.name) if name in live}


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, obj: Any) -> Any:
        if type(obj).__module__.startswith("formulae.") and (env := getattr(obj, "env", None)):
            namespaces = [named_by(obj)] if hasattr(obj, "call") else []
            return object.__new__, (type(obj),), vars(obj) | {"env": type(env)(namespaces)}
        return super().reducer_override(obj)


class HoldsFormulas:
    """Is pickled without all else that formulae keeps of the scope in which a model was made."""

    def __getstate__(self) -> bytes:
        buffer = io.BytesIO()
        _Pickler(buffer).dump(vars(self))
        return buffer.getvalue()

    def __setstate__(self, state: bytes) -> None:
        vars(self).update(pickle.loads(state))


def settled(term: Any, rows: pd.DataFrame) -> Any:
    """Return a copy of a term of formulae that keeps its variables, and the levels of `rows`."""
    term = copy.copy(term)
    term.components = [copy.copy(own) for own in getattr(term, "components", ())]
    for own in term.components:
        if hasattr(own, "call"):
            own.call = copy.deepcopy(own.call)
            own.env = type(own.env)([_FUNCTIONS, named_by(own)])
            raw(own, rows)
    return term


def raw(component: Any, rows: pd.DataFrame) -> Any:
    """Evaluate a variable or a call of a settled term, without coding its levels."""
    if not hasattr(component, "call"):
        return rows[component.name]
    found = component.call.eval(rows, component.env)
    return found.eval() if type(found).__name__ == "Proportion" else found


def argument(component: Any, place: int, keyword: str) -> Any:
    """Return one argument of a call, or None if it was left out."""
    call = component.call
    return call.args[place] if place < len(call.args) else call.kwargs.get(keyword)


def names_in(expression: Any) -> list[str]:
    """Return the variables that an argument reads."""
    from formulae.terms.call_utils import CallVarsExtractor
    from formulae.utils import flatten_list

    return list(flatten_list([expression.accept(CallVarsExtractor(expression))]))


def has_state(part: Any, but: Collection[str] = ()) -> bool:
    """Whether a call takes numbers from the rows, as `scale` and `bs` do, `but` by some classes."""
    call = getattr(part, "call", part)
    own = getattr(call, "stateful_transform", None)
    if own is not None and type(own).__name__ not in but:
        return True
    return wraps_state(call, but)


def wraps_state(part: Any, but: Collection[str] = ()) -> bool:
    """Whether an argument of a call does."""
    call = getattr(part, "call", part)
    inner = [*getattr(call, "args", ()), *getattr(call, "kwargs", {}).values()]
    return any(has_state(x, but) for x in inner)


def baseline(component: Any) -> list[str]:
    """Say what the coefficients of a factor are measured against. Empty stands for zero."""
    levels = list(map(str, component.levels))
    contrasts = component.contrast_matrix.matrix
    if (contrasts < 0).any():
        return [f"the mean of {', '.join(sorted(levels))}"]
    return [level for level, row in zip(levels, contrasts, strict=True) if not row.any()]
