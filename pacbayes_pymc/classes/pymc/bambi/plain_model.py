"""Bambi's PyMC model, with containers in the place of the arrays that hold its rows.

Two arrays may be equal on these rows and differ on others. So the model is built on marks, which
tell in the graph which constant is which.
"""

import copy
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.traversal import toposort

from pacbayes_pymc.classes.pymc.bambi import design
from pacbayes_pymc.classes.pymc.bambi.design import Array
from pacbayes_pymc.classes.pymc.caching import kept_with
from pacbayes_pymc.classes.pymc.distributions.kinds import LABELLED, kind_of
from pacbayes_pymc.classes.pymc.graph.copying import copy_coords, copy_variables
from pacbayes_pymc.classes.pymc.graph.observations import Observed
from pacbayes_pymc.classes.pymc.interpreter.dependence import read_by_value
from pacbayes_pymc.errors import PacBayesError, listing

ROWS = "__obs__"
CENTRED = "_centered"
# The sums that make a design matrix may run in another order.
_ROUNDING = 1e-9


@dataclass(frozen=True, eq=False)
class PlainModel:
    """The `model`, with how to fill each container and the response.

    Attributes
    ----------
    rows
        The complete rows of Bambi's own table.
    shifts
        For each intercept that is fitted to centred predictors, the means of each term's columns.
    references, scales
        See `design.references` and `design.group_scales`.
    fixed
        Why some predictors' values stay in the model, if they do.
    state
        The priors and names that Bambi's model had once it was built, which reshapes some priors.
    """

    model: pm.Model
    containers: list[Array]
    response: Array
    rows: pd.DataFrame
    shifts: dict[str, dict[str, np.ndarray]]
    references: dict[str, list[str]]
    scales: dict[str, str]
    fixed: str | None
    state: str


def plain_model_of(bambi: Any) -> PlainModel:
    """Return the plain model of a Bambi model as it stands now."""
    return kept_with(bambi, None, lambda: _plain_model(bambi), lambda x: x.state == _state(bambi))


def _state(bambi: Any) -> str:
    parts = design.named_parts(bambi)
    names = ("alias", "hyperprior_alias", "prior")
    return repr([_exact(getattr(own, name, None)) for own in parts for name in names])


def _exact(prior: Any) -> Any:
    """Describe a prior with all its digits, which its own text rounds."""
    if hasattr(prior, "args") or isinstance(prior, dict):
        arguments = getattr(prior, "args", prior)
        return getattr(prior, "name", None), {key: _exact(x) for key, x in arguments.items()}
    return prior.tolist() if isinstance(prior, np.ndarray) else prior


def _marks(bambi: Any, rows: pd.DataFrame) -> Iterator[tuple[Any, str, Any]]:
    """Yield what to set while the model is built: an object, its attribute and the value."""
    rng = np.random.default_rng(0)
    for term in (*design.terms_of(bambi, "common"), *design.terms_of(bambi, "offset")):
        yield term, "data", rng.random(term.data.shape)
    for place, term in enumerate(design.terms_of(bambi, "group_specific")):
        yield term, "group_index", (np.arange(len(rows)) == place).astype(int)
        yield term.term.expr, "data", rng.random(term.predictor.shape)
    # Bambi would make one number of a bound that is the same in all rows.
    if places := list(design.bounds_of(bambi, rows)):
        response = design.response_term(bambi).term
        marked = response.data.astype(float)
        marked[:, places] = rng.random((len(rows), len(places)))
        yield response, "data", marked
    yield sys.modules["bambi"].config, "SPARSE_DOT", False


def _built(
    bambi: Any, arrays: list[Array], rows: pd.DataFrame
) -> tuple[pm.Model, dict[Array, np.ndarray]]:
    """Return Bambi's PyMC model, and what stands in it for each array."""
    built = copy.copy(bambi)  # so that the user's model stays unbuilt
    with ExitStack() as stack:
        for owner, name, mark in list(_marks(bambi, rows)):
            stack.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, mark)
        built.build()
        marks = {own: own.held() for own in arrays if own.held}
    return built.backend.model, {x: marks[x] if x.held else x.make(rows) for x in arrays}


def _plain_model(bambi: Any) -> PlainModel:
    rows = design.own_rows(bambi)
    name = design.label_of(design.response_term(bambi))
    left = list(design.response_arrays(bambi, rows))
    arrays = [*design.predictor_arrays(bambi, rows), *(x for x in left if x.name != name)]
    source, marks = _built(bambi, arrays, rows)
    (rv,) = source.observed_RVs
    observed = Observed.of(rv.name, rv, source.rvs_to_values[rv]).holder.data
    if kind_of(rv) in LABELLED:
        left = [design.labelled_response(bambi, rows, observed)]
    elif not (left := [own for own in left if _equal(own.make(rows), observed)]):
        raise PacBayesError(
            "Bambi's response cannot be made again from a table. To fit without predictions, "
            "call model.build() and pass model.backend.model."
        )
    model = pm.Model(model=None)
    copy_coords(source, model)
    containers, places, fixed = _containers(source, model, marks, rows)
    if any(term.by_levels is not None for term in design.terms_of(bambi, "hsgp")):
        fixed = "Bambi builds the rows of hsgp(..., by=...) into it"
    shifts = _shifts(bambi)
    copy_variables(source, model, replace=places, names={name: name + CENTRED for name in shifts})
    for name, means in shifts.items():
        at_zero = model[name + CENTRED] - shift_by(means, model, 0, pt)
        pm.Deterministic(name, at_zero, model=model, dims=source.named_vars_to_dims.get(name))
    named = design.references(bambi), design.group_scales(bambi)
    return PlainModel(model, containers, left[0], rows, shifts, *named, fixed, _state(bambi))


def _equal(made: np.ndarray, held: np.ndarray) -> bool:
    """Whether two arrays are the same but for rounding, and for axes of length one."""
    made = np.squeeze(made)
    size = np.abs(made[np.isfinite(made)]).max(initial=0)
    return made.shape == held.squeeze().shape and np.allclose(
        made, held.squeeze(), rtol=0, atol=_ROUNDING * size
    )


def _containers(
    source: pm.Model, model: pm.Model, marks: dict[Array, np.ndarray], rows: pd.DataFrame
) -> tuple[list[Array], dict[Variable, Variable], str | None]:
    """Add a container for each array in the graph. Say what it stands for, and why any has none."""
    (rv,) = source.observed_RVs
    constants = [
        x
        for x in read_by_value([*rv.owner.inputs, *source.deterministics], source.free_RVs)
        if isinstance(x, Constant) and np.shape(x.data)[:1] == (len(rows),)
    ]
    made = {own: np.asarray(own.make(rows)) for own in marks}
    used: dict[Array, str] = {}
    places = dict.fromkeys(_row_counts(rv, len(rows)), model.dim_lengths[ROWS])
    fixed = None
    for constant in constants:
        matches = [own for own, mark in marks.items() if _equal(mark, constant.data)]
        if len({own.expression for own in matches}) > 1:
            raise PacBayesError(
                f"{listing(own.name for own in matches)} are equal on the model's rows, so they "
                "cannot be told apart. Build it on rows where they differ."
            )
        if not matches:
            if (constant.data == constant.data[0]).all():
                shape = (model.dim_lengths[ROWS], *constant.data.shape[1:])
                places[constant] = pt.broadcast_to(constant.data[0], shape)
            continue
        first = matches[0]
        if first.held and not _equal(made[first], first.held()):
            places[constant] = pt.as_tensor(np.reshape(first.held(), constant.data.shape))
            fixed = (
                f"{listing(first.expression)} no longer gives what it gave when the model was "
                "created (write the values of its variables into the formula)"
            )
            continue
        # One container serves all terms that code one expression in the same way.
        alike = (own for own in marks if own.expression == first.expression)
        found = next(own for own in alike if _equal(made[own], made[first]))
        name = found.name + "_" * (found.name in source.named_vars)
        if found not in used:
            used[found] = name
            values = made[found].astype(int if found.levels else float)
            pm.Data(name, values, dims=(ROWS, *[None] * (values.ndim - 1)), model=model)
        shaped = model[name]
        if constant.data.shape != made[found].shape:
            shaped = shaped.reshape((shaped.shape[0], *constant.data.shape[1:]))
        places[constant] = pt.specify_shape(shaped, (None, *constant.data.shape[1:]))
    # `held` would keep Bambi's own terms alive, and through their scope its model.
    containers = [replace(own, name=used[own], held=None) for own in marks if own in used]
    return containers, places, fixed


def joined(bambi: Any, plain: PlainModel) -> list[Array]:
    """Return the containers under the quirk `merges_equal_arrays`."""
    made = {own: np.asarray(own.make(plain.rows)) for own in plain.containers}
    bounds = [own.name for own in design.bounds_of(bambi, plain.rows).values()]

    def merged(own: Array, values: np.ndarray) -> Array:
        first = next(other for other in made if _equal(made[other], values))
        if own.name in bounds and (values == values[0]).all():
            first = replace(own, make=lambda rows: np.full(len(rows), values[0]))
        shape = (-1, *values.shape[1:])
        return replace(own, columns=first.columns, make=lambda x: np.reshape(first.make(x), shape))

    return [merged(own, values) for own, values in made.items()]


def _row_counts(rv: Variable, rows: int) -> list[Variable]:
    """Return the constants that fix the length of some array's first axis to the rows."""
    nodes = [node for node in toposort([rv]) if type(node.op).__name__ in ("SpecifyShape", "Alloc")]
    lengths = [node.inputs[1] for node in nodes if len(node.inputs) > 1]
    return [x for x in lengths if isinstance(x, Constant) and x.data == rows]


def _shifts(bambi: Any) -> dict[str, dict[str, np.ndarray]]:
    return {
        design.label_of(own.intercept_term): {
            design.label_of(term): np.atleast_1d(term.data.mean(axis=0))
            if term.coords
            else term.data.mean()
            for term in own.common_terms.values()
        }
        for own in design.predicted_parameters(bambi).values()
        if design.is_centred(bambi, own)
    }


def shift_by(means: dict[str, np.ndarray], coefficients: Any, axis: int, xp: Any = np) -> Any:
    """Return what terms add at the means of their columns, which lie along an axis if several."""
    pairs = ((coefficients[term], mean) for term, mean in means.items())
    return sum(xp.tensordot(b, x, axes=([axis], [0])) if np.ndim(x) else x * b for b, x in pairs)
