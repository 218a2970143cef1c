"""A learned prior in one Bambi model's own centring.

Bambi fits the intercept at the means of its table's predictors, which differ from table to table.
"""

from collections.abc import Sequence
from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np

from pacbayes_pymc.classes.pymc.bambi.plain_model import CENTRED, PlainModel, shift_by
from pacbayes_pymc.classes.pymc.history.summaries import REFERENCES
from pacbayes_pymc.core.class_prior import ClassPrior, TaskSummary
from pacbayes_pymc.errors import PacBayesError, listing


def recentred(prior: ClassPrior, plain: PlainModel) -> ClassPrior:
    """Return the prior with each task's intercepts moved to this model's centres."""
    # A prior may serve a new model for each of many tables, and must not keep them all alive.
    made: WeakKeyDictionary[PlainModel, ClassPrior] = prior.built(recentred, WeakKeyDictionary)
    if plain not in made:
        summaries = {task: _moved(own, plain) for task, own in prior.summaries.items()}
        made[plain] = replace(prior, summaries=summaries)
    return made[plain]


def check_references(prior: ClassPrior, plain: PlainModel) -> None:
    """Refuse a factor whose contrasts were learned against another level."""
    for term, reference in plain.references.items():
        variables = {term, f"{term}_offset", plain.scales.get(term)}
        if prior.var_names is not None and variables.isdisjoint(prior.var_names):
            continue
        contrasts = plain.model.coords.get(f"{term}_dim", ())
        for summary in prior.summaries.values():
            known = summary.get(REFERENCES, {}).get(term)
            theirs = list(summary.get("coords", {}).get(f"{term}_dim", ()))
            against = f"The model measures {term!r} against {listing(reference) or 'zero'}"
            if not set(reference).isdisjoint(theirs) if known is None else list(known) != reference:
                raise PacBayesError(
                    f"{against}, and the history does not, so its coefficients would be misread. "
                    "Code the factor as the history did, with the same first level, or leave it "
                    "out of `var_names`. If the new rows lack that level, build the model on "
                    "others and pass them as `data`."
                )
            if known is None and theirs and (level := _other_reference(contrasts, theirs)):
                raise PacBayesError(
                    f"{against}. A trace of the history has no coefficient for {level!r}, which "
                    "was either its reference level or absent from its rows. Pass "
                    "pb.from_traces(trace, its_model) in its place, which knows."
                )


def _other_reference(contrasts: Sequence[str], theirs: list[str]) -> str | None:
    """A trace does not name its reference level, but that comes before all of its contrasts."""
    return contrasts[0] if set(theirs) & set(contrasts) and contrasts[0] not in theirs else None


def _moved(summary: TaskSummary, plain: PlainModel) -> TaskSummary:
    """A task without the slopes says nothing of the level at other centres."""
    if "values" not in summary:
        return summary
    values = dict(summary["values"])
    dims = dict(summary["dims"])
    for name, means in plain.shifts.items():
        if name not in values:
            continue
        values.pop(name + CENTRED, None)
        slopes = {term: _slopes(summary, term, plain) for term in means}
        if all(own is not None and own[0].size >= means[x].size for x, own in slopes.items()):
            values[name + CENTRED] = values[name] + shift_by(means, slopes, 1)
            dims[name + CENTRED] = dims[name]
    return summary | {"values": values, "dims": dims}


def _slopes(summary: TaskSummary, term: str, plain: PlainModel) -> np.ndarray | None:
    """Return a task's draws of a term, for this model's contrasts, if it has them all."""
    values = summary["values"].get(term)
    ours = plain.model.coords.get(f"{term}_dim")
    theirs = list(summary.get("coords", {}).get(f"{term}_dim", ()))
    if values is None or ours is None or not theirs:
        return values
    return values[:, [theirs.index(x) for x in ours]] if set(ours) <= set(theirs) else None
