"""Another sampler's draws as a model's hypotheses."""

from dataclasses import replace

import numpy as np
import pandas as pd

from pacbayes_pymc.classes.pymc.model.binding import Binding
from pacbayes_pymc.core.trace import Trace
from pacbayes_pymc.errors import PacBayesError

# A trace may hold its data in single precision.
_SINGLE_PRECISION = 1e-6


def hypotheses(binding: Binding, trace: Trace) -> np.ndarray:
    """Return chains × draws × parameters. Elements go by their labels, if those are the model's."""
    values = {}
    for name in set(binding.parameters.names) & set(trace.values):
        values[name] = trace.values[name]
        for axis, theirs, ours in _labelled_axes(binding, trace, name):
            if _is_reordering(theirs, ours):
                values[name] = values[name].take(theirs.get_indexer(ours), axis)
    theta = binding.parameters.unconstrain(replace(trace, values=values).flat)
    return theta.reshape(trace.chains, -1, theta.shape[1])


def check_origin(binding: Binding, trace: Trace) -> None:
    """Refuse a trace that shows other data, or other labels, than the model holds."""
    feed = binding.parameters.feed
    structure = binding.structure
    held = {name: feed[x] for name, x in structure.containers.items()}
    for name, ours in (held | {structure.name: feed[structure.observed]}).items():
        if name in trace.data and not _are_equal(trace.data[name], np.asarray(ours)):
            raise PacBayesError(
                f"The trace was sampled with other values of {name!r} than the model holds now. "
                "After pm.set_data, put the training rows back."
            )
    for name in set(binding.parameters.names) & set(trace.values):
        for _, theirs, ours in _labelled_axes(binding, trace, name):
            numbered = theirs.equals(pd.RangeIndex(len(theirs)))
            if not (numbered or theirs.equals(ours) or _is_reordering(theirs, ours)):
                raise PacBayesError(
                    f"{name!r} has other labels in the trace than in the model. Is the trace from "
                    "this model?"
                )


def _labelled_axes(
    binding: Binding, trace: Trace, name: str
) -> list[tuple[int, pd.Index, pd.Index]]:
    """Return each axis that the model labels, with the trace's labels and the model's."""
    pairs = zip(binding.structure.dims.get(name, ()), trace.labels[name], strict=False)
    return [
        (axis, pd.Index(theirs), pd.Index(list(binding.coords[dim]), tupleize_cols=False))
        for axis, (dim, theirs) in enumerate(pairs, start=2)
        if dim in binding.coords
    ]


def _is_reordering(theirs: pd.Index, ours: pd.Index) -> bool:
    unique = theirs.is_unique and ours.is_unique
    return unique and len(theirs) == len(ours) and bool(ours.isin(theirs).all())


def _are_equal(theirs: np.ndarray, ours: np.ndarray) -> bool:
    if theirs.size != ours.size:
        return False
    return np.allclose(theirs.ravel(), ours.ravel(), _SINGLE_PRECISION, atol=0, equal_nan=True)
