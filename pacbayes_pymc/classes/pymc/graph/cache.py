"""Building graphs takes longer than a small fit, so they live as long as their model does."""

from collections.abc import Mapping
from typing import Any
from weakref import WeakKeyDictionary

import pymc as pm
from pytensor.graph.basic import Variable

from pacbayes_pymc.classes.pymc.graph.graphs import PriorGraphs
from pacbayes_pymc.classes.pymc.graph.row_graphs import RowGraphs
from pacbayes_pymc.classes.pymc.graph.structure import Structure
from pacbayes_pymc.classes.pymc.interpreter.locking import exclusive


class ModelGraphs:
    """The graphs of one state of a model. It keeps the `parts`, so that their ids stay taken."""

    def __init__(self, structure: Structure, parts: tuple[Any, ...]) -> None:
        self.structure = structure
        self.prior = PriorGraphs(structure)
        self._parts = parts
        self._for_rows: dict[tuple[Any, ...], RowGraphs] = {}

    @exclusive
    def for_rows(self, holders: Mapping[Variable, int], lengths: list[Variable]) -> RowGraphs:
        """Return the graphs in which these arrays and lengths stand for any rows."""
        key = (*holders.items(), *lengths)
        if key not in self._for_rows:
            self._for_rows[key] = RowGraphs(self.prior, holders, lengths)
        return self._for_rows[key]


_BUILT: WeakKeyDictionary[pm.Model, dict[tuple[Any, ...], ModelGraphs]] = WeakKeyDictionary()


@exclusive
def graphs_of(
    model: pm.Model,
    prediction: str | None,
    raw_predictions: bool = False,
    response: tuple[str, ...] | None = None,
) -> ModelGraphs:
    """Return the graphs of a model as it stands now."""
    parts = (*model.named_vars.values(), *model.rvs_to_transforms.values())
    key = (prediction, raw_predictions, response, *map(id, parts))
    built = _BUILT.setdefault(model, {})
    if key not in built or built[key].structure.observations.is_outdated:
        built[key] = ModelGraphs(Structure(model, prediction, raw_predictions, response), parts)
    return built[key]
