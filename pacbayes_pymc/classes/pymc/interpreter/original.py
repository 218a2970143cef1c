"""PyTensor's own evaluation of a graph, which the interpreter has to agree with."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pytensor
from pytensor.compile.mode import Mode
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.replace import clone_replace
from pytensor.graph.traversal import graph_inputs
from pytensor.tensor.random.type import RandomType

from pacbayes_pymc.classes.pymc.caching import built_once, exclusive

Feed = Mapping[Variable, Any]

# Far above rounding, also of float32 constants, and far below what a wrong formula gives.
_TOLERANCE = 1e-5


def is_generator(variable: Variable) -> bool:
    """Whether a variable holds a random generator."""
    return isinstance(variable.type, RandomType)


def spawned(rng: np.random.Generator) -> np.random.Generator:
    """Return an independent generator, since PyTensor copies the one that it is given."""
    return np.random.default_rng(rng.integers(2**63, size=2))


class Original:
    """Evaluates outputs for one parameter value by PyTensor's Python code. Nothing is compiled."""

    def __init__(self, outputs: Sequence[Variable]) -> None:
        self._outputs = list(outputs)
        self._inputs = [x for x in graph_inputs(outputs) if not isinstance(x, Constant)]

    def __reduce__(self) -> tuple[type, tuple[list[Variable]]]:
        return Original, (self._outputs,)

    @built_once
    def _function(self) -> Any:
        places = {x: x.type() for x in self._inputs}
        return pytensor.function(
            list(places.values()),
            clone_replace(self._outputs, places),
            mode=Mode(linker="py", optimizer=None),
            accept_inplace=True,
            trust_input=True,
        )

    @exclusive
    def __call__(self, feed: Feed, rng: np.random.Generator | None = None) -> list[np.ndarray]:
        """Return the outputs. Without `rng`, the feed has to hold the graph's generators too."""
        values = [spawned(rng) if rng and is_generator(x) else feed[x] for x in self._inputs]
        arguments = [x if isinstance(x, np.random.Generator) else np.asarray(x) for x in values]
        with np.errstate(all="ignore"):
            return [np.array(x) for x in self._function(*arguments)]


def agree(found: np.ndarray, expected: np.ndarray) -> bool:
    """Whether two results differ by rounding only. All that is not finite counts as alike."""
    finite = np.isfinite(expected)
    if found.shape != expected.shape or (np.isfinite(found) != finite).any():
        return False
    if not finite.any():
        return True
    wanted = expected[finite].astype(float)
    # A value near zero may be the difference of terms as large as its neighbours.
    slack = _TOLERANCE * np.median(np.abs(wanted)) + _TOLERANCE**2
    return bool(np.allclose(found[finite], wanted, rtol=_TOLERANCE, atol=slack))
