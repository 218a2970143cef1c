"""Pairing columns by their index labels."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from pacbayes_pymc.errors import PacBayesError

_LABELLED = pd.Series | pd.DataFrame


def aligned(values: Any, index: pd.Index, name: str) -> Any:
    """Put values in the order of an index, if they have its labels. Refuse labels in doubt."""
    if _is_reordered(values, index):
        return values.loc[index]
    require_order(values, index, name)
    return values


def in_one_order(data: Mapping[Any, Any]) -> Mapping[Any, Any]:
    """Where all columns have labels, let them follow the first."""
    if not data or not all(isinstance(own, _LABELLED) for own in data.values()):
        return data
    index = next(iter(data.values())).index
    moved = {name: own.loc[index] for name, own in data.items() if _is_reordered(own, index)}
    return {**data, **moved} if moved else data


def require_order(values: Any, index: pd.Index, name: str) -> None:
    """Refuse to pair by position what shares labels with the rows. Mere positions are no labels."""
    if not _differs(values, index):
        return
    own, others = set(values.index), set(index)
    positions = pd.RangeIndex(len(index))
    is_numbered = index.equals(positions) or values.index.equals(positions)
    if own == others or not (is_numbered or own.isdisjoint(others)):
        raise PacBayesError(
            f"{name} and the other columns share index labels, but in different orders. To pair "
            "them by label, give all the same unique labels. To pair by position, pass .to_numpy()."
        )


def _differs(values: Any, index: pd.Index) -> bool:
    is_alike = isinstance(values, _LABELLED) and len(values) == len(index)
    return is_alike and not values.index.equals(index)


def _is_reordered(values: Any, index: pd.Index) -> bool:
    return _differs(values, index) and index.is_unique and set(values.index) == set(index)
