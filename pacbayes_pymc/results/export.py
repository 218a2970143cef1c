"""An average's draws as ArviZ data."""

import copy
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pacbayes_pymc.averaging.average import Average
from pacbayes_pymc.averaging.ensemble import ByClass, Ensemble, Member, any_of
from pacbayes_pymc.averaging.excerpts import equally_weighted
from pacbayes_pymc.averaging.scenarios import predicted
from pacbayes_pymc.classes.pymc.history.mixture_model import MIXTURE, SHARES
from pacbayes_pymc.core.draws import Variables
from pacbayes_pymc.core.execution import Seed
from pacbayes_pymc.core.protocols import ClassWithData
from pacbayes_pymc.core.versions import as_inference_data
from pacbayes_pymc.core.weights import choose
from pacbayes_pymc.data import Rows, blocks
from pacbayes_pymc.diagnostics.calibration import widen_draws
from pacbayes_pymc.errors import PacBayesError, listing, warn
from pacbayes_pymc.losses import Loss
from pacbayes_pymc.results.netcdf import dataset, free_name
from pacbayes_pymc.results.prediction import learns_no_noise, residual_noise, with_noise
from pacbayes_pymc.results.variables import Picks, for_forests, shared_variables

# 400 MB for each group that has a value for every draw and row.
MOST_CELLS = 5 * 10**7
# 2 GB, for draws that were asked for by name.
_MOST_PREDICTED = 25 * 10**7
# A likelihood's sampler holds several arrays of this size.
_DRAWN_AT_ONCE = 10**7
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
            raise KeyError(
                f"There is no class {name!r}. The classes are {listing(self._names)}. Give ArviZ "
                "one class's trace, or all as dict(fit.traces)."
            )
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


def class_trace(average: Average, name: str, seed: Seed, picked: np.ndarray | None = None) -> Any:
    """Return one class's posterior, with its densities, its predictive draws and its data."""
    member = average.ensemble.members[name]
    draws = average.posteriors[name].draws
    theta = equally_weighted(draws)
    by_row = _room_for_rows(average.ensemble, len(theta))
    posterior = member.variables(theta, by_row)
    if picked is not None:
        posterior = _beside(Variables({"model_class": picked}, {}, {}), posterior)
    groups = {"posterior": dataset(posterior, draws.chains), **_data_groups(average.ensemble, name)}
    if picked is not None:
        groups["posterior"] = for_forests(average, groups["posterior"])
    if not isinstance(member, ClassWithData):
        return _bundle(average, groups)
    own = member.predictor.trace_groups()
    if own is not None:
        groups["log_prior"] = dataset(own.log_priors(theta), draws.chains)
    if by_row and not (own and own.has_response):
        for group, values in _row_arrays(average, name, theta, seed).items():
            groups[group] = _by_row(member, values, member.rows.index, draws.chains, group)
    if by_row and own is not None:
        further = {"posterior_predictive": own.replicates(theta, seed.rng(name, "further"))}
        if average.tempering.loss is None:
            further["log_likelihood"] = own.log_likelihoods(theta)
        for group, variables in further.items():
            if variables.values:
                groups[group] = _joined(groups.get(group), dataset(variables, draws.chains))
    return _bundle(average, groups)


def _joined(first: xr.Dataset | None, second: xr.Dataset) -> xr.Dataset:
    return second if first is None else first.merge(second, compat="override", join="override")


def average_trace(average: Average, seed: Seed) -> Any:
    """Return draws of the class, each with that class's variables and predictions."""
    ensemble = average.ensemble
    names = list(ensemble.members)
    picks = Picks.of(average, seed)
    picked, chains = picks.classes, picks.chains
    if len(names) == 1:
        return class_trace(average, names[0], seed, picked)
    drawn = {"model_class": picked, "in_class": np.eye(len(names))[picked]}
    by_row = ensemble.scores_rows and _room_for_rows(ensemble, len(picked))
    own = Variables(drawn, {"in_class": ("class",)}, {"class": names})
    variables = _beside(own, shared_variables(average, picks, by_row))
    groups = {
        "posterior": for_forests(average, dataset(variables, chains)),
        **_data_groups(ensemble, names[0]),
    }
    if by_row:
        thetas = picks.hypotheses(average)
        arrays = [_row_arrays(average, name, theta, seed) for name, theta in thetas.items()]
        first = ensemble.first
        for group in arrays[0]:
            values = picks.in_order([part[group] for part in arrays])
            groups[group] = _by_row(first, values, first.rows.index, chains, group)
    return _bundle(average, groups, mixes=True)


def predictive_trace(
    average: Average, rows: ByClass, seed: Seed, residuals: list[tuple[np.ndarray, Any]]
) -> Any:
    """Return the average's draws of new responses, widened at some positions to `residuals`."""
    ensemble = average.ensemble
    picks = Picks.of(average, seed)
    picked, chains = picks.classes, picks.chains
    index = any_of(rows).index
    outcome = ensemble.outcome
    _check_room(len(picked), len(index), outcome.width)
    shape = (len(picked), len(index), *([outcome.width] if outcome.values else []))
    values = np.empty(shape, np.int64 if outcome.discrete else float)
    for name, theta in picks.hypotheses(average).items():
        places = np.flatnonzero(picked == list(average.posteriors).index(name))
        for part in blocks(len(theta), len(index) * outcome.width, _DRAWN_AT_ONCE):
            own = seed.child("new rows", name, part.start)
            values[places[part]] = _responses(average, name, theta[part], rows[name], own, new=True)
    for positions, standardised in residuals:
        if standardised is not None:
            widen_draws(average, rows, values, positions, standardised, seed.rng("ties"))
    drawn = _by_row(ensemble.first, values, index, chains, "posterior_predictive")
    return as_inference_data({"posterior_predictive": drawn, "predictions": drawn})


def mean_trace(average: Average, rows: ByClass, loss: Loss, seed: Seed) -> Any:
    """Return the average's draws of each row's mean; for labels, of their probabilities."""
    ensemble = average.ensemble
    outcome = ensemble.outcome
    picks = Picks.of(average, seed)
    index = any_of(rows).index
    _check_room(len(picks.classes), len(index), outcome.width)
    labels = outcome.parts
    values = np.empty((len(picks.classes), len(index), *([len(labels)] if labels else [])))
    for name, theta in picks.hypotheses(average).items():
        places = np.flatnonzero(picks.classes == list(average.posteriors).index(name))
        for draws, part, means in predicted(ensemble, name, theta, rows[name], loss, seed):
            values[places[draws], part] = means
    name = free_name(outcome.name)
    dims = (free_name(ensemble.first.row_dim, [name]), f"{name}_value")[: values.ndim - 1]
    coords = dict(zip(dims, (index, labels), strict=False))
    drawn = dataset(Variables({name: values}, {name: dims}, coords), picks.chains)
    return as_inference_data({"posterior_predictive": drawn, "predictions": drawn})


def _check_room(draws: int, rows: int, width: int) -> None:
    if draws * rows * width > _MOST_PREDICTED:
        raise PacBayesError(
            f"{draws} draws × {rows} rows is more than the limit of {_MOST_PREDICTED:,} values. "
            "Pass the rows in parts, or use fit.predict."
        )


def _beside(ours: Variables, theirs: Variables) -> Variables:
    """Add our variables to the user's, whose names and dims make way."""
    taken = [*theirs.values, *theirs.coords]
    moved = {name: free_name(name, taken) for name in [*ours.values, *ours.coords]}
    values = {moved.get(name, name): own for name, own in theirs.values.items()}
    dims = {
        moved.get(name, name): tuple(dim and moved.get(dim, dim) for dim in axes)
        for name, axes in theirs.dims.items()
    }
    coords = {moved.get(name, name): own for name, own in theirs.coords.items()}
    return Variables(values | ours.values, dims | ours.dims, coords | ours.coords)


def _room_for_rows(ensemble: Ensemble, draws: int) -> bool:
    if draws * ensemble.y.size <= MOST_CELLS:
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
    own = average.ensemble.classes[name]
    found = {"posterior_predictive": _responses(average, name, theta, own.rows, seed.child(name))}
    if average.tempering.loss is None:
        found["log_likelihood"] = own.predictor.log_likelihood(theta, own.rows)
    return found


def _responses(
    average: Average, name: str, theta: np.ndarray, rows: Rows, seed: Seed, new: bool = False
) -> np.ndarray:
    """Draw a response for each hypothesis and row: as observed, or if `new` as predicted."""
    ensemble = average.ensemble
    predictor = ensemble.classes[name].predictor
    rng = seed.rng("predictive")
    if not learns_no_noise(average):
        return (predictor.simulate_new if new else predictor.simulate)(theta, rows, rng)
    predictions = predictor.predict_jointly(theta, rows, rng)
    if ensemble.outcome.labels is None:
        noise = rng.choice(residual_noise(average, _RESIDUALS, seed), predictions.shape)
        return with_noise(average, {name: rows}, predictions, noise)
    if predictions.ndim == 2:
        predictions = np.stack([1 - predictions, predictions], axis=-1)
    return choose(predictions.reshape(-1, predictions.shape[-1]), rng).reshape(len(theta), -1)


def _by_row(
    member: Member, values: np.ndarray, index: pd.Index, chains: int, group: str
) -> xr.Dataset:
    """Name draws × rows of log-likelihoods, or of responses, which may have several values."""
    outcome = member.outcome
    is_response = group != "log_likelihood"
    own = member.predictor.trace_groups() if isinstance(member, ClassWithData) else None
    if is_response and own and own.has_response:
        return dataset(own.named(values, index), chains)
    name = free_name(outcome.name)
    dims = (free_name(member.row_dim, [name]), f"{name}_value")[: values.ndim - 1]
    values = values.astype(np.int64 if is_response and outcome.discrete else float, copy=False)
    coords = dict(zip(dims, (index, outcome.values), strict=False))
    return dataset(Variables({name: values}, {name: dims}, coords), chains)


def _data_groups(ensemble: Ensemble, name: str) -> dict[str, xr.Dataset]:
    member = ensemble.members[name]
    rows = member.rows
    response = _by_row(member, rows.y[None], rows.index, 1, "observed_data")
    groups = {"observed_data": response.isel(chain=0, draw=0, drop=True)}
    if not isinstance(member, ClassWithData):
        return groups
    own = member.predictor.trace_groups()
    if own is not None:
        groups["observed_data"] = _joined(groups["observed_data"], _without_draws(own.further()))
    constants = own.constants() if own else _columns(member, ensemble.split.weighed)
    return groups | ({"constant_data": _without_draws(constants)} if constants.values else {})


def _columns(own: ClassWithData, weighed: np.ndarray) -> Variables:
    """Return the numeric predictors of a class that has no containers."""
    values = {
        name: np.asarray(column)[weighed]
        for name, column in own.data.source.items()
        if name != own.outcome.name and np.asarray(column).dtype.kind in "biuf"
    }
    return Variables(values, dict.fromkeys(values, (own.row_dim,)), {own.row_dim: own.rows.index})


def _without_draws(variables: Variables) -> xr.Dataset:
    values = {name: np.array(own)[None] for name, own in variables.values.items()}
    one_draw = dataset(replace(variables, values=values), 1)
    return one_draw.isel(chain=0, draw=0, drop=True, missing_dims="ignore")


def _bundle(average: Average, groups: dict[str, xr.Dataset], mixes: bool = False) -> Any:
    """Return ArviZ data. It `mixes` if its draws are of several classes."""
    tempering = average.tempering
    for group_data in groups.values():
        group_data.attrs.update(
            inference_library="pacbayes_pymc",
            learning_rate=tempering.rate,
            tempered="likelihood" if tempering.loss is None else "loss",
        )
    is_stack = mixes and average.is_stack
    is_plain = tempering.is_bayes and not is_stack
    if "log_likelihood" in groups and not (is_plain and (average.ensemble.powers == 1).all()):
        # ArviZ would take it for the factor that made the posterior, and has no word for a rate.
        groups["untempered_log_likelihood"] = groups.pop("log_likelihood")
    return as_inference_data(groups)


def scalars(member: Member, theta: np.ndarray) -> dict[str, np.ndarray]:
    """Return the draws of each element of the user's own variables, named as ArviZ would."""
    found = {}
    for name, values in dataset(member.variables(theta, by_row=False), 1).data_vars.items():
        draws = np.moveaxis(values.to_numpy()[0], 0, -1)
        axes = [values[dim].to_numpy() for dim in values.dims[2:]]
        for place in np.ndindex(values.shape[2:]) if name not in (MIXTURE, SHARES) else ():
            labels = ", ".join(str(axis[i]) for axis, i in zip(axes, place, strict=True))
            found[f"{name}[{labels}]" if axes else str(name)] = draws[place]
    return found
