"""A posterior's density and gradient at one point, compiled by PyTensor's Numba back end.

The rows, their weights and a loss's size are inputs. So one function serves every rate, fold and
task of a class.
"""

import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import accumulate
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.traversal import graph_inputs
from pytensor.tensor.variable import TensorVariable

from pacbayes_pymc.classes.pymc.caching import built_once, exclusive
from pacbayes_pymc.classes.pymc.interpreter.rewriting import Feed, stabilised, substitute

# A length may be a graph, which is then fed like the rows.
Shapes = tuple[tuple[Any, ...], ...]


@contextmanager
def _compiling() -> Iterator[None]:
    """Keep the order of sums, or code from the cache would round otherwise than fresh code."""
    with warnings.catch_warnings(), pytensor.config.change_flags(numba__fastmath=False):
        warnings.simplefilter("ignore")  # they are on the speed of PyTensor's code
        yield


class Compiled:
    """One number of the free variables' `values`, as a function of their flattened columns."""

    @exclusive
    def __init__(self, values: list[TensorVariable], shapes: Shapes, output: Variable) -> None:
        (output,) = stabilised([output])
        slopes = pytensor.grad(output, values, disconnected_inputs="ignore")
        outputs = [output, pt.concatenate([slope.ravel() for slope in slopes])]
        ends = list(accumulate(math.prod(shape) for shape in shapes))
        theta = pt.tensor(dtype="float64", shape=(ends[-1] if isinstance(ends[-1], int) else None,))
        places: dict[Variable, Variable] = {}
        for value, shape, start, end in zip(values, shapes, [0, *ends], ends, strict=False):
            part = theta[start:end].reshape(shape) if shape else theta[start]
            places[value] = value.type.filter_variable(part)
        read = graph_inputs([*outputs, *(x for x in ends if isinstance(x, Variable))])
        self.fed = {x: x.type() for x in read if not isinstance(x, Constant) and x not in places}
        self._inputs = [theta, *self.fed.values()]
        self._outputs = substitute(substitute(outputs, places), self.fed)

    def __getstate__(self) -> dict[str, Any]:
        """Another process compiles for itself, or reads PyTensor's cache."""
        return {name: value for name, value in vars(self).items() if name != "function"}

    @built_once
    def function(self) -> Callable[..., tuple[np.ndarray, np.ndarray]]:
        """Numba's own function, which unlike PyTensor's wrapper keeps no state."""
        with _compiling():
            function = pytensor.function(self._inputs, self._outputs, mode="NUMBA").vm.jit_fn
        function.targetoptions["nogil"] = True  # it is compiled on its first call
        return function


class CompiledDensity:
    """A compiled function with its rows. Where it raises or is undefined, the density is 0."""

    @exclusive
    def __init__(self, compiled: Compiled, feed: Feed, columns: int) -> None:
        self._compiled = compiled
        self._arguments = tuple(
            np.array(feed[x], x.dtype, order="C") if isinstance(x, TensorVariable) else feed[x]
            for x in compiled.fed
        )
        self._nothing = np.zeros(columns)
        self._function = compiled.function
        with _compiling():
            self(self._nothing)

    def __reduce__(self) -> tuple[type, tuple[Compiled, Feed, int]]:
        feed = dict(zip(self._compiled.fed, self._arguments, strict=True))
        return CompiledDensity, (self._compiled, feed, len(self._nothing))

    def __call__(self, theta: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the log density and its gradient."""
        # Numba would compile again for an array of another layout.
        if not theta.flags.carray:
            theta = np.array(theta, order="C")
        try:
            value, force = self._function(theta, *self._arguments)
        except (ArithmeticError, AssertionError, ValueError):
            return -math.inf, self._nothing
        found = float(value)
        return found if found < math.inf else -math.inf, force
