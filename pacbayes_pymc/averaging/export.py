"""An average's draws as ArviZ data."""

import copy
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import xarray as xr

from pacbayes_pymc.averaging.average import Average
from pacbayes_pymc.averaging.ensemble import Ensemble, Member
from pacbayes_pymc.averaging.netcdf import SAMPLE_DIMS, coordinate, free_name, free_names
from pacbayes_pymc.averaging.prediction import residual_noise, with_noise
from pacbayes_pymc.classes.pymc.history.mixture_model import MIXTURE, SHARES
from pacbayes_pymc.core.draws import Draws, Variables
from pacbayes_pymc.core.execution import Seed
from pacbayes_pymc.core.versions import as_inference_data
from pacbayes_pymc.core.weights import choose, resample
from pacbayes_pymc.errors import listing, warn

# 400 MB for each group that has a value for every draw and row.
MOST_CELLS = 5 * 10**7
# So many quantiles of the residuals stand in for the noise of a fit that knows none.
_RESIDUALS = 1000


class Traces(Mapping[str, Any]):
    """The ArviZ data of each class, built on first use."""

    def __init__(self, names: list[str], build: Callable[[str], Any]) -> None:
        self._names = names
        self._build = build
        self._built: dict[str, Any] = {}

    def __getitem__(self, name: str) -> Any:
        if name not in self._names:
            raise KeyError(f"There is no class {name!r}. The classes are {listing(self._names)}.")
        if name not in self._built:
            self._built[name] = self._build(name)
        return self._built[name]

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __deepcopy__(self, memo: dict[int, Any]) -> dict[str, Any]:
        """Return a dict, because ``az.compare`` writes its scores into a deep copy."""
        return copy.deepcopy(dict(self), memo)

    def __repr__(self) -> str:
        return f"ArviZ traces of {listing(self._names)}"


def equally_weighted(draws: Draws, size: int | None = None) -> np.ndarray:
    """Return the draws themselves if they weigh the same, else copies in their proportions."""
    if draws.trace_size:
        shares = draws.weights / draws.weights.sum()
        return np.random.default_rng(0).choice(draws.theta, size or draws.trace_size, p=shares)
    if np.ptp(draws.weights) == 0 and size in (None, len(draws.theta)):
        return draws.theta
    return draws.theta[resample(draws.weights, size or len(draws.theta), np.random.default_rng(0))]


def class_trace(average: Average, name: str, seed: Seed) -> Any:
    """Return one class's posterior, predictive draws, log-likelihood and observed data."""
    member = average.ensemble.members[name]
    draws = average.posteriors[name].draws
    theta = equally_weighted(draws)
    by_row = _room_for_rows(average.ensemble, len(theta))
    groups = {"posterior": dataset(member.variables(theta, by_row), draws.chains)}
    arrays = _row_arrays(average, name, theta, seed) if by_row else {}
    return _bundle(average, member, groups, arrays, draws.chains)


def average_trace(average: Average, seed: Seed) -> Any:
    """Return draws of the class, each with a draw of that class's predictions."""
    members = average.ensemble.members
    names = list(members)
    longest = max((p.draws for p in average.posteriors.values()), key=lambda d: len(d.theta))
    size = longest.trace_size or len(longest.theta)
    picked = choose(np.broadcast_to(average.weights, (size, len(names))), seed.rng("class"))
    by_row = _room_for_rows(average.ensemble, size)
    variables = Variables(
        {"model_class": picked, "in_class": 1.0 * (picked[:, None] == np.arange(len(names)))},
        {"in_class": ("class",)},
        {"class": names},
    )
    arrays: dict[str, np.ndarray] = {}
    for place in np.unique(picked):
        name = names[place]
        slots = picked == place
        # A draw keeps its place in its chain, so that any dependence between neighbours shows.
        theta = equally_weighted(average.posteriors[name].draws, size)[slots]
        if len(names) == 1:
            variables = _with_model_class(members[name].variables(theta, by_row), picked)
        for group, values in _row_arrays(average, name, theta, seed).items() if by_row else ():
            arrays.setdefault(group, np.empty((size, values.shape[1])))[slots] = values
    groups = {"posterior": dataset(variables, longest.chains)}
    return _bundle(average, members[names[0]], groups, arrays, longest.chains)


def _with_model_class(own: Variables, picked: np.ndarray) -> Variables:
    """Add `model_class`. A variable of the user's with that name makes way."""
    moved = {"model_class": free_name("model_class", own.values)}
    values = {moved.get(name, name): draws for name, draws in own.values.items()}
    dims = {moved.get(name, name): axes for name, axes in own.dims.items()}
    return Variables(values | {"model_class": picked}, dims, own.coords)


def _room_for_rows(ensemble: Ensemble, draws: int) -> bool:
    if draws * ensemble.size <= MOST_CELLS:
        return True
    warn(
        f"The trace leaves out predictive draws and all else with a value per row, as {draws} "
        f"draws × {ensemble.size} rows is too large. Use fit.predict and fit.loo, or fewer "
        "draws."
    )
    return False


def _row_arrays(
    average: Average, name: str, theta: np.ndarray, seed: Seed
) -> dict[str, np.ndarray]:
    ensemble = average.ensemble
    if not ensemble.has_code:
        return {}
    predictor = ensemble.classes[name].predictor
    rows = ensemble.rows[name]
    seed = seed.child(name)
    rng = seed.rng("predictive")
    if average.tempering.loss is None:
        return {
            "posterior_predictive": predictor.simulate(theta, rows, rng),
            "log_likelihood": predictor.log_likelihood(theta, rows),
        }
    predictions = predictor.predict(theta, rows)
    if ensemble.outcome.labels is None:
        noise = rng.choice(residual_noise(average, _RESIDUALS, seed), predictions.shape)
        return {"posterior_predictive": with_noise(average, predictions, noise)}
    if predictions.ndim == 2:
        predictions = np.stack([1 - predictions, predictions], axis=-1)
    codes = choose(predictions.reshape(-1, predictions.shape[-1]), rng)
    return {"posterior_predictive": codes.reshape(predictions.shape[:2])}


def _bundle(
    average: Average,
    member: Member,
    groups: dict[str, xr.Dataset],
    arrays: dict[str, np.ndarray],
    chains: int,
) -> Any:
    name = free_name(member.outcome.name)
    dim = free_name(member.row_dim, [name])
    index = member.rows.index
    kind = np.int64 if member.outcome.discrete else float
    coords = {dim: coordinate(dim, index, len(index))}
    for group, values in arrays.items():
        values = values.astype(kind if group == "posterior_predictive" else float)
        by_chain = dataset(Variables({name: values}, {name: (dim,)}, {}), chains)
        groups[group] = by_chain.assign_coords(coords)
    groups["observed_data"] = xr.Dataset({name: (dim, member.rows.y.astype(kind))}, coords)
    tempering = average.tempering
    for group_data in groups.values():
        group_data.attrs.update(
            inference_library="pacbayes_pymc",
            learning_rate=tempering.rate,
            tempered="likelihood" if tempering.loss is None else "loss",
        )
    trace = as_inference_data(groups)
    plain_rate = tempering.rate == 1 and tempering.weights is None
    if tempering.loss is not None or ("log_likelihood" in groups and not plain_rate):
        from pacbayes_pymc.averaging.tempered_trace import TemperedTrace

        trace.__class__ = TemperedTrace
    return trace


def _axes_of(variables: Variables, name: str) -> list[tuple[str, int]]:
    """Return each axis's dim, and how often that came before: xarray takes a dim only once."""
    given = variables.dims.get(name, ())
    dims = [
        (given[axis] if axis < len(given) else None) or f"{name}_dim_{axis}"
        for axis in range(variables.values[name].ndim - 1)
    ]
    return [(dim, dims[:axis].count(dim)) for axis, dim in enumerate(dims)]


def dataset(variables: Variables, chains: int) -> xr.Dataset:
    """Split draws into chains, and name every axis. Where names clash, the variable keeps its."""
    names = free_names(variables.values)
    axes = {name: _axes_of(variables, name) for name in variables.values}
    every_axis = dict.fromkeys(axis for own in axes.values() for axis in own)
    first = free_names((dim for dim, _ in every_axis), names.values())
    dims: dict[tuple[str, int], str] = {}
    for dim, repeats in every_axis:
        taken = [*names.values(), *first.values(), *dims.values()]
        dims[dim, repeats] = free_name(dim, taken) if repeats else first[dim]
    arrays = {}
    coords: dict[str, Any] = {}
    for name, values in variables.values.items():
        values = values.reshape(chains, len(values) // chains, *values.shape[1:])
        arrays[names[name]] = ([*SAMPLE_DIMS, *(dims[axis] for axis in axes[name])], values)
        coords |= dict(zip(SAMPLE_DIMS, map(np.arange, values.shape), strict=False))
        for axis, length in zip(axes[name], values.shape[2:], strict=True):
            labels = variables.coords.get(axis[0], ())
            coords[dims[axis]] = coordinate(dims[axis], labels, length)
    return xr.Dataset(arrays, coords)


def scalars(member: Member, theta: np.ndarray) -> dict[str, np.ndarray]:
    """Return the draws of each element of the user's own variables, named as ArviZ would."""
    found = {}
    for name, values in dataset(member.variables(theta, by_row=False), 1).data_vars.items():
        for place in np.ndindex(values.shape[2:]) if name not in (MIXTURE, SHARES) else ():
            labels = [
                str(values[d].to_numpy()[i]) for d, i in zip(values.dims[2:], place, strict=True)
            ]
            found[f"{name}[{', '.join(labels)}]" if labels else str(name)] = np.moveaxis(
                values.to_numpy()[0], 0, -1
            )[place]
    return found
