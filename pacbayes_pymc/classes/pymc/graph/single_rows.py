"""Evaluating fixed particles on one row after another: first its inputs, and then its response."""

from typing import Any

import numpy as np
import pandas as pd
from pytensor.graph.basic import Variable

from pacbayes_pymc.classes.pymc.caching import built_for_each
from pacbayes_pymc.classes.pymc.graph.row_model import RowModel
from pacbayes_pymc.classes.pymc.interpreter.program import Batched
from pacbayes_pymc.classes.pymc.interpreter.stages import Staged
from pacbayes_pymc.core.stream import OneByOne
from pacbayes_pymc.data import Rows

_PARTICLES, _INPUTS, _RESPONSE = range(3)
_BLANK = Rows({}, None, pd.RangeIndex(1))


@built_for_each
def _staged(function: Batched, *stages: tuple[Variable, ...]) -> Staged:
    stacks, outputs = function.stacked()
    return Staged(outputs, [[*stacks, *stages[0]], *stages[1:]])


class SingleRows(OneByOne):
    """The rows fill the containers with these `names`, and have a response if `scored`."""

    def __init__(self, model: RowModel, theta: np.ndarray, names: list[str], scored: bool) -> None:
        graphs = model.graphs
        outputs = [graphs.predicted, *([graphs.log_likelihoods] if scored else [])]
        places = [graphs.inputs[model.holders[name]] for name in names]
        self._dtypes = [(name, np.dtype(x.dtype)) for name, x in zip(names, places, strict=True)]
        fixed = {x: own for x, own in model.feed(_BLANK).items() if x not in places}
        function = model.parameters.graphs.function(*outputs)
        self._program = _staged(function, (*fixed,), (*places,), (graphs.response,))
        stacks = model.parameters.split(np.asfortranarray(theta))
        self._values = self._program.after(_PARTICLES, [*stacks, *fixed.values()], None)

    def predict(self, inputs: dict[str, np.ndarray]) -> tuple[np.ndarray, Any]:
        given = [np.asarray(inputs[name], dtype) for name, dtype in self._dtypes]
        values = self._program.after(_INPUTS, given, self._values)
        found = self._program.outputs(values)[0]
        return found[..., 1] if found.shape[-1] == 2 else found, values

    def score(self, kept: Any, y: np.ndarray) -> np.ndarray:
        return self._program.outputs(self._program.after(_RESPONSE, (y,), kept))[1]
