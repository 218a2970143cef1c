"""Another sampler's draws as a model's hypotheses."""

from dataclasses import replace

import numpy as np
import pandas as pd

from pacbayes_pymc.classes.pymc.binding import Binding
from pacbayes_pymc.classes.pymc.inputs.containers import SINGLE_PRECISION, are_close
from pacbayes_pymc.core.draws import Tempering
from pacbayes_pymc.core.trace import Trace
from pacbayes_pymc.engines.particles import Particles
from pacbayes_pymc.errors import PacBayesError

# The log densities of so many draws are compared. They may differ by a constant, and besides by
# this share of their spread.
_COMPARED_DRAWS = 50
_DENSITY_TOLERANCE = 0.02


def as_sampled(binding: Binding, trace: Trace) -> np.ndarray:
    """Return chains × draws × parameters of a trace that must be of this very posterior."""
    trace = binding.taken(trace)
    for name in set(binding.parameters.names) & set(trace.values):
        for _, theirs, ours in _labelled_axes(binding, trace, name):
            numbered = theirs.equals(pd.RangeIndex(len(theirs)))
            if not (numbered or theirs.equals(ours) or _is_reordering(theirs, ours)):
                raise PacBayesError(
                    f"{name!r} has other labels in the trace than in the model. Is the trace from "
                    "this model?"
                )
    _check_rows(binding, trace, is_hint=False)
    return _hypotheses(binding, trace)


def as_hints(binding: Binding, trace: Trace, enough: int) -> np.ndarray:
    """Return the same, thinned, for a trace that only shows where to start."""
    trace = binding.taken(trace)
    chains = _hypotheses(binding, trace.thinned(enough))
    _check_rows(binding, trace, is_hint=True)
    return chains


def _hypotheses(binding: Binding, trace: Trace) -> np.ndarray:
    """Return chains × draws × parameters. Elements go by their labels, if those are the model's."""
    values = {}
    for name in set(binding.parameters.names) & set(trace.values):
        values[name] = trace.values[name]
        for axis, theirs, ours in _labelled_axes(binding, trace, name):
            if _is_reordering(theirs, ours):
                values[name] = values[name].take(theirs.get_indexer(ours), axis)
    theta = binding.parameters.unconstrain(replace(trace, values=values).flat)
    return theta.reshape(trace.chains, -1, theta.shape[1])


def _check_record(binding: Binding, trace: Trace) -> None:
    """Refuse a trace that shows other data than the model holds."""
    feed = binding.parameters.feed
    structure = binding.structure
    held = {name: feed[x] for name, x in structure.containers.items()}
    held |= {own.name: feed[own.holder] for own in binding.observations.response}
    held |= {own.name: binding.values_of(own) for own in binding.observations.further}
    if binding.kept is not None:
        held[structure.name] = binding.rows.y
    for name, ours in held.items():
        if name in trace.data and not are_close(trace.data[name], np.asarray(ours)):
            raise PacBayesError(
                f"The trace was sampled with other values of {name!r} than the model holds now. "
                "After pm.set_data, put the training rows back. For the values that it holds, use "
                "pb.fit."
            )


def _check_rows(binding: Binding, trace: Trace, is_hint: bool) -> None:
    """Refuse a trace of other rows than the model holds. A mere hint may have other priors.

    Predictive draws may have replaced the trace's record of its rows, and then only its log
    densities tell.
    """
    # Beside whole numbers, NUTS reports the density halfway through a step. And PyMC counts that of
    # the imputed responses.
    is_unknown = binding.parameters.discrete.any() or binding.observations.imputed_response
    has_densities = (
        trace.log_densities is not None and trace.log_densities.ndim == 2 and not is_unknown
    )
    if not (has_densities and trace.has_predictions):
        _check_record(binding, trace)
    if has_densities and (trace.has_predictions or not is_hint):
        _check_densities(binding, trace)
    elif trace.has_predictions and binding.structure.containers and not is_hint:
        raise PacBayesError(
            "The trace's predictive draws have replaced its record of the rows, so nothing shows "
            "whether it was sampled with those that the model holds now. If it was, say so by "
            "`del idata['posterior_predictive']`. After pm.set_data, put the training rows back."
        )


def _check_densities(binding: Binding, trace: Trace) -> None:
    """Refuse draws to which their sampler gave other densities than the model does now."""
    assert trace.log_densities is not None
    some = np.s_[:1, :: max(1, trace.log_densities.shape[1] // _COMPARED_DRAWS)]
    values = {name: own[some] for name, own in trace.values.items()}
    (theta,) = _hypotheses(binding, replace(trace, values=values))
    (theirs,) = trace.log_densities[some]
    if len(theta) != len(theirs) or not np.isfinite(theta).all():
        _check_record(binding, trace)
        return
    tempering = binding.tempered or Tempering(1.0)
    target = binding.model.target((binding.rows, tempering.loss, tempering.rate))
    with np.errstate(all="ignore"):
        ours = Particles(theta, {}).scored(target).log_density(target)
        misfit = min(np.std(ours - theirs), np.std(ours + theirs))  # some report an energy
    if not misfit <= _DENSITY_TOLERANCE * theirs.std() + SINGLE_PRECISION * np.abs(theirs).max():
        raise PacBayesError(
            "The trace's log densities are not this model's, so it was sampled with other rows, "
            "priors or tempering. After pm.set_data, put the training rows back."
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
