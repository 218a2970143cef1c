"""The classes' variables side by side, and the draws of the average that mix them."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import xarray as xr

from pacbayes_pymc.averaging.average import Average
from pacbayes_pymc.averaging.ensemble import SavedClass
from pacbayes_pymc.averaging.excerpts import equally_weighted
from pacbayes_pymc.averaging.terms import has_one_scale
from pacbayes_pymc.core.draws import Variables
from pacbayes_pymc.core.execution import Seed
from pacbayes_pymc.core.weights import choose
from pacbayes_pymc.errors import PacBayesError, listing
from pacbayes_pymc.results.netcdf import dataset, free_name

# A formula's variables by term. For a term that it lacks they are 0.
BY_TERM = ("beta", "included")
# Those of its variables that have no unit.
COUNTS = ("included", "size")

Labelled = TypeVar("Labelled", xr.Dataset, xr.DataArray)


@dataclass(frozen=True, eq=False)
class Picks:
    """Which draw of which class each draw of the average is.

    A draw keeps its place in its chain. So chains that disagree within a class disagree in the
    average too, and any dependence between neighbours shows.

    Attributes
    ----------
    classes
        The position of each draw's class.
    places
        By class, the positions among its equally weighted draws of those that are picked.
    """

    classes: np.ndarray
    places: dict[str, np.ndarray]
    chains: int

    @classmethod
    def of(cls, average: Average, seed: Seed) -> "Picks":
        """Pick as many as the longest trace has."""
        draws = {name: own.draws for name, own in average.posteriors.items()}
        longest = max(draws.values(), key=lambda own: len(own.theta))
        size = longest.trace_length
        picked = choose(np.broadcast_to(average.weights, (size, len(draws))), seed.rng("class"))
        places = {
            name: np.flatnonzero(picked == place) * own.trace_length // size
            for place, (name, own) in enumerate(draws.items())
        }
        return cls(picked, places, longest.chains)

    def hypotheses(self, average: Average) -> dict[str, np.ndarray]:
        """Return those of each class that has any."""
        return {
            name: equally_weighted(average.posteriors[name].draws)[places]
            for name, places in self.places.items()
            if len(places)
        }

    def in_order(self, parts: list[np.ndarray]) -> np.ndarray:
        """Put values for the picked draws, class after class, into the average's order."""
        return np.concatenate(parts)[np.argsort(np.argsort(self.classes, kind="stable"))]


def posterior_of(
    average: Average, name: str, by_row: bool, places: np.ndarray | None = None
) -> xr.Dataset:
    """Return a class's equally weighted draws; or some of them, as one chain."""
    draws = average.posteriors[name].draws
    member = average.ensemble.members[name]
    theta = equally_weighted(draws)
    if places is None:
        return dataset(member.variables(theta, by_row), draws.chains)
    found = member.variables(theta[places], by_row)
    if isinstance(member, SavedClass):
        found = replace(found, values={key: own[places] for key, own in found.values.items()})
    return dataset(found, 1)


def aligned(arrays: Mapping[str, xr.DataArray], fill: float | None) -> dict[str, xr.DataArray]:
    """Give the classes' values the same axes, matched by label, after chain and draw.

    Labels that some class lacks are refused, unless there is a value to `fill` in.
    """
    first = next(iter(arrays.values()))
    dims = first.dims[2:]
    if any(own.ndim != first.ndim for own in arrays.values()):
        raise _disagreement(arrays)
    renamed = {name: _with_dims(own, dims) for name, own in arrays.items()}
    labels = {}
    for dim in dims:
        indexes = [own.get_index(dim) for own in renamed.values()]
        union = pd.Index(pd.unique(np.concatenate([own.astype(object) for own in indexes])))
        if all(len(own) == len(union) for own in indexes):
            labels[dim] = indexes[0]
        elif fill is None or any(own.equals(pd.RangeIndex(len(own))) for own in indexes):
            raise _disagreement(arrays)
        else:
            labels[dim] = union.infer_objects()
    return {name: own.reindex(labels, fill_value=fill or 0) for name, own in renamed.items()}


def _with_dims(array: xr.DataArray, dims: tuple[Any, ...]) -> xr.DataArray:
    """Match axes by their names, or else by their order."""
    own = array.dims[2:]
    if set(own) == set(dims):
        array = array.transpose(..., *dims)
        own = dims
    labels = {new: array.get_index(old).rename(new) for old, new in zip(own, dims, strict=True)}
    return xr.DataArray(array.to_numpy(), labels, [*array.dims[:2], *dims])


def _disagreement(arrays: Mapping[str, xr.DataArray]) -> PacBayesError:
    shapes = []
    for name, own in arrays.items():
        axes = [f"{dim} ({listing(own.get_index(dim), 4)})" for dim in own.dims[2:]]
        shapes.append(f"in {name!r} it has {' × '.join(axes) or 'one value'}")
    return PacBayesError(
        f"The classes disagree on its shape: {'; '.join(shapes)}. Pick one element by a function "
        "of the draws, or use fit.effect. Where PyMC models label an axis with coords, `absent` "
        "stands in for the labels that some lack."
    )


def shared_variables(average: Average, picks: Picks, by_row: bool) -> Variables:
    """Return the average's draws of each variable that all classes have in one shape."""
    # One more draw shows the variables of a class that is never picked.
    found = {
        name: posterior_of(average, name, by_row, np.append(places, 0))
        for name, places in picks.places.items()
    }
    are_formulas = all(own.terms for own in average.posteriors.values())
    shared = Variables({}, {}, {})
    for key in next(iter(found.values())).data_vars:
        is_comparable = key in COUNTS or has_one_scale(average)
        if is_comparable and all(key in own.data_vars for own in found.values()):
            with suppress(PacBayesError):
                fill = 0 if are_formulas and key in BY_TERM else None
                parts = list(
                    aligned({name: own[key] for name, own in found.items()}, fill).values()
                )
                shared.values[str(key)] = picks.in_order([own.to_numpy()[0, :-1] for own in parts])
                shared.dims[str(key)] = tuple(map(str, parts[0].dims[2:]))
                shared.coords.update(parts[0].indexes)
    return shared


def for_forests(average: Average, draws: Labelled) -> Labelled:
    """Rename the dim of a formula's slopes, as ArviZ's forest plot keeps `column` for itself."""
    if "column" in draws.dims and any(own.terms for own in average.posteriors.values()):
        return draws.rename(column=free_name("coefficient", map(str, draws.coords)))
    return draws
