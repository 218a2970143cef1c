"""A `scan` takes each step for all particles at once."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Variable

from pacbayes_pymc.classes.pymc.caching import built_for_each, built_once
from pacbayes_pymc.classes.pymc.interpreter.rewriting import (
    INLINE,
    SIMPLIFY,
    Feed,
    rewritten,
    stabilised,
    substitute,
    with_common_shapes,
)
from pacbayes_pymc.core.versions import inner_graph

Arrays = Sequence[np.ndarray]
Step = Callable[[Feed], list[np.ndarray]]


class _Code(NamedTuple):
    """The arguments of `machine.run` that follow from the shapes, and each output's registers."""

    once: np.ndarray
    step: np.ndarray
    registers: np.ndarray
    outputs: list[np.ndarray]


class Loop:
    """The kernel of a plain loop: by the `machine` where that can, and else by NumPy.

    A loop reads `series` step by step, earlier values of its `states`, and `others` that stay as
    they are. Each has a first axis of particles, of length 1 if all share it.
    """

    def __init__(self, node: Apply, interpret: Callable[[list[Variable]], Step]) -> None:
        info, inner = node.op.core_op.info, inner_graph(node.op.core_op)
        self._interpret = interpret
        self._inputs = [x.type() for x in inner.inputs]
        outputs = substitute(inner.outputs, dict(zip(inner.inputs, self._inputs, strict=True)))
        self._outputs = stabilised(rewritten(outputs, INLINE))
        self._taps = [*info.mit_sot_in_slices, *info.sit_sot_in_slices]
        self._lags = [-min(own) for own in self._taps] + [0] * info.n_nit_sot
        ends = np.cumsum([1, info.n_seqs, len(self._taps), info.n_nit_sot])
        self._parts = slice(1, ends[1]), slice(ends[1], ends[2]), slice(ends[3], None)
        shared = [x.type.broadcastable[0] for x in node.inputs]
        self._shared_series, _, self._shared_others = (shared[part] for part in self._parts)

    def __call__(self, *values: np.ndarray) -> Any:
        """Return the states with their first values, and then the further outputs."""
        size = max(map(len, values))
        (count,) = set(values[0].tolist())
        series, states, others = (values[part] for part in self._parts)
        shapes = [x.shape[2:] for x in (*series, *states)] + [x.shape[1:] for x in others]
        code = self._code(*shapes)
        if code is None:
            results = self._by_numpy(size, count, series, states, others)
        else:
            results = self._by_machine(code, size, count, series, states, others)
        return results if len(results) > 1 else results[0]

    @built_for_each
    def _code(self, *shapes: tuple[int, ...]) -> _Code | None:
        """List one step's operations, which end by moving each state's values one place back."""
        from pacbayes_pymc.classes.pymc.interpreter.unrolling import Listing

        listing = Listing()
        first, last = len(self._shared_series), len(self._shared_series) + len(self._taps)
        try:
            windows = [
                listing.new(np.zeros((lag, *shape)), varying=True)
                for lag, shape in zip(self._lags, shapes[first:last], strict=False)
            ]
            others = [listing.new(np.zeros(shape)) for shape in shapes[last:]]
            order = sorted(range(first), key=lambda i: not self._shared_series[i])
            series = {i: listing.new(np.zeros(shapes[i]), varying=True) for i in order}
            earlier = [x[tap] for x, own in zip(windows, self._taps, strict=True) for tap in own]
            given = [*(series[i] for i in range(first)), *earlier, *others]
            found = listing.follow(self._simplified, dict(zip(self._inputs, given, strict=True)))
            # An output may be an earlier value, whose register is about to be written.
            held = sum(x.size for x in windows)
            found = [listing.apply("Identity", x) if (x < held).any() else x for x in found]
            for window, new in zip(windows, found, strict=False):
                new = np.broadcast_to(new, window.shape[1:])
                listing.apply("Identity", np.concatenate([window[1:], new[None]]), to=window)
        except NotImplementedError:
            return None
        once, step = (np.array(x, np.uint32).reshape(-1, 5) for x in (listing.once, listing.step))
        return _Code(once, step, np.array(listing.registers), found)

    @built_once
    def _simplified(self) -> list[Variable]:
        return rewritten(self._outputs, SIMPLIFY)

    def _by_machine(
        self, code: _Code, size: int, count: int, series: Arrays, states: Arrays, others: Arrays
    ) -> list[np.ndarray]:
        from pacbayes_pymc.classes.pymc.interpreter.machine import run

        windows = [x[:, :lag] for x, lag in zip(states, self._lags, strict=False)]
        pairs = list(zip(series, self._shared_series, strict=True))
        fixed = _by_number([*windows, *others], size)
        common = _by_number([x[:, :count] for x, shared in pairs if shared], 1, count)
        own = _by_number([x[:, :count] for x, shared in pairs if not shared], size, count)
        written = np.concatenate([x.ravel() for x in code.outputs]).astype(np.uint32)
        lead = max(self._lags)
        numbers = np.empty((len(written), size, lead + count))
        run(code.once, code.step, code.registers, fixed, common, own, written, numbers)
        results, first = [], 0
        for i, (names, lag) in enumerate(zip(code.outputs, self._lags, strict=True)):
            block = numbers[first : first + names.size, :, lead - lag :].transpose(1, 2, 0)
            block = block.reshape(size, lag + count, *names.shape)
            if lag:
                block[:, :lag] = windows[i]
            results.append(block.astype(self._outputs[i].dtype, copy=False))
            first += names.size
        return results

    @built_once
    def _step(self) -> tuple[list[Variable], Step]:
        # What all particles share stays as it is, so that it can serve as an index.
        alike = [*self._shared_series, *(False for own in self._taps for _ in own)]
        places = [
            x.type() if shared else pt.tensor(dtype=x.dtype, shape=(None, *x.type.shape))
            for x, shared in zip(self._inputs, alike + self._shared_others, strict=True)
        ]
        outputs = with_common_shapes(self._outputs, dict(zip(self._inputs, places, strict=True)))
        return places, self._interpret(rewritten(outputs, SIMPLIFY))

    def _by_numpy(
        self, size: int, count: int, series: Arrays, states: Arrays, others: Arrays
    ) -> list[np.ndarray]:
        def full(x: np.ndarray) -> np.ndarray:
            return np.broadcast_to(x, (size, *x.shape[1:]))

        places, step = self._step
        pairs = zip(series, self._shared_series, strict=True)
        series = [x[0] if shared else full(x).swapaxes(0, 1) for x, shared in pairs]
        pairs = zip(others, self._shared_others, strict=True)
        others = [x[0] if shared else full(x) for x, shared in pairs]
        kept, lags = [full(x).swapaxes(0, 1).copy() for x in states], self._lags
        for t in range(count):
            earlier = (kept[i][t + lags[i] + k] for i, own in enumerate(self._taps) for k in own)
            given = [*(x[t, ...] for x in series), *earlier, *others]
            for i, found in enumerate(step(dict(zip(places, given, strict=True)))):
                if i == len(kept):
                    shape = found.shape[found.ndim - self._outputs[i].ndim :]
                    kept.append(np.empty((count, size, *shape), found.dtype))
                kept[i][t + lags[i]] = found
        return [x.swapaxes(0, 1) for x in kept]


def _by_number(arrays: Arrays, *leading: int) -> np.ndarray:
    """Join arrays with these leading axes, so that all their other axes become the first."""
    widths = [math.prod(x.shape[len(leading) :]) for x in arrays]
    joined, first = np.empty((sum(widths), *leading)), 0
    for x, width in zip(arrays, widths, strict=True):
        flat = x.reshape(*x.shape[: len(leading)], width)
        joined[first : first + width] = flat.transpose(-1, *range(len(leading)))
        first += width
    return joined
