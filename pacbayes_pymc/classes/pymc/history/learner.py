"""Draws from earlier fits, matched to a model's variables by name and label."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from pymc.distributions.transforms import Ordered
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from pytensor.scalar import Mul

from pacbayes_pymc.classes.pymc.caching import built_for_each
from pacbayes_pymc.classes.pymc.distributions.kinds import is_normalised, kind_of
from pacbayes_pymc.classes.pymc.graph.observations import value_of
from pacbayes_pymc.classes.pymc.graph.parameters import Parameters
from pacbayes_pymc.classes.pymc.graph.prior_graphs import PriorGraphs, graphs_of
from pacbayes_pymc.classes.pymc.graph.structure import Structure
from pacbayes_pymc.classes.pymc.history.summaries import HIERARCHIES, KIND, MOST_DRAWS, variables_in
from pacbayes_pymc.core.class_prior import POPULATION, ClassPrior, TaskSummary
from pacbayes_pymc.core.protocols import PriorValues
from pacbayes_pymc.core.weights import log_mean
from pacbayes_pymc.engines.densities.normals import Normals
from pacbayes_pymc.engines.densities.pooling import between_tasks
from pacbayes_pymc.engines.densities.scales import robust_units
from pacbayes_pymc.engines.problem import MOST_DENSE
from pacbayes_pymc.errors import PacBayesError, listing

# With less of their population within the support, estimates must be on another scale.
_LEAST_INSIDE = 0.5
# A learned normal is at least this share as wide as the prior, between its quantiles at ±1 σ.
_NARROWEST = 1e-3
_QUANTILES = (0.16, 0.84)
# A stand-in's tails cover those of the logarithm of a gap or a scale.
STAND_IN_DEGREES = 5.0
# Eighty megabytes. A large hierarchy is described by fewer draws.
_MOST_VALUES = 10**7


class Learner:
    """Turns a class's summaries into normals over the unconstrained space of one model.

    Attributes
    ----------
    learned
        The variables that the history speaks for. The others keep their own prior.
    columns
        Their columns among all parameters.
    stand_ins
        For a learned variable whose own density does not integrate to 1, such as an `ordered` one,
        the centres and spreads of the independent t's that take its place in the base component.
    """

    def __init__(self, model: pm.Model, graphs: PriorGraphs, prior: ClassPrior) -> None:
        prior.check_kind(KIND)
        self.graphs = graphs
        self.prior = prior
        structure = graphs.structure
        self._coords = _coords_of(model)
        self.parameters = Parameters(graphs, structure.held())
        self.shapes = dict(zip(structure.free, self.parameters.shapes, strict=True))
        known = variables_in(prior.summaries.values())
        wanted = known if prior.var_names is None else known & set(prior.var_names)
        self._lacking: set[Any] = set()
        if all(summary[HIERARCHIES] for summary in prior.summaries.values()):
            if prior.var_names is None:
                wanted -= {rv.name for rv in self._new_effects()}
            own = {rv for rv in structure.free if rv.name in graphs.restricted or _is_lkj(rv)}
            self._lacking = {rv for rv in own if rv.name in wanted}
        self.learned = [rv for rv in structure.free if rv.name in wanted and self._can_learn(rv)]
        if not self.learned:
            raise PacBayesError(
                f"The history has none of the variables {listing(self.parameters.names)} in a form "
                "that can be learned. Check the names, and `var_names`."
            )
        labels = self.parameters.labels
        self.columns = np.flatnonzero(np.isin(labels, [rv.name for rv in self.learned]))
        if len(self.columns) > MOST_DENSE:
            raise PacBayesError(
                f"The history would set a prior on {len(self.columns):,} parameters, and the limit "
                f"is {MOST_DENSE}. Name the hyperparameters in `var_names`."
            )
        theta = self._own_prior(2 * MOST_DRAWS, np.random.default_rng(0))
        theta = theta[np.isfinite(theta[:, self.columns]).all(axis=1)]
        self._own_draws = self.parameters.constrain(theta)
        low, high = np.quantile(theta[:, self.columns], _QUANTILES, axis=0)
        self._floor = _NARROWEST * (high - low)
        lacking = [rv for rv in self.learned if rv in self._lacking]
        self.stand_ins = {rv: robust_units(theta[:, labels == rv.name]) for rv in lacking}

    def is_outdated(self, model: pm.Model) -> bool:
        """Whether the model's labels or `pm.Data` have changed, of which this holds copies."""
        held = self.parameters.feed
        return self._coords != _coords_of(model) or not all(
            np.array_equal(value_of(x), held[x], equal_nan=held[x].dtype.kind == "f")
            for x in self.graphs.structure.shared
        )

    def _new_effects(self) -> Iterator[Any]:
        """Yield the effects of groups that no past task names. Positions are no names."""
        structure = self.graphs.structure
        for rv in _group_effects(structure, self.shapes):
            dims = structure.dims.get(rv.name) or (None,) * rv.ndim
            labels = pd.Index(self._coords.get(dims[np.argmax(self.shapes[rv])], []))
            past = (
                summary["coords"][dim]
                for summary in self.prior.summaries.values()
                for dim in summary["dims"].get(rv.name, ())
                if dim in summary["coords"]
            )
            counts = [list(range(first, first + len(labels))) for first in (0, 1)]
            if labels.tolist() in counts or not any(labels.isin(own).any() for own in past):
                yield rv

    def _own_prior(self, size: int, rng: np.random.Generator) -> np.ndarray:
        """Draw all parameters. Few draws of a long `ordered` one would be in order by chance."""
        parameters = self.parameters
        transforms = self.graphs.structure.transforms
        ordered = [rv.name for rv in self._lacking if _is_ordered(transforms[rv])]
        if not ordered:
            return parameters.draw(size, rng)
        drawn = self.graphs.sampler([], parameters.feed, size, rng)[len(parameters.names) :]
        natural = dict(zip(parameters.names, drawn, strict=True))
        return parameters.unconstrain(natural | {name: np.sort(natural[name]) for name in ordered})

    def _can_learn(self, rv: Any) -> bool:
        """The base prior becomes a mixture component, which takes a proper, continuous density."""
        family = [x for x in self.graphs.structure.free if x in ancestors([rv])]
        family = [x for x in family if x not in self._lacking]
        return is_normalised(family, given=self._lacking) and all(
            x.dtype.startswith("float")
            and x.name not in self.graphs.restricted
            and kind_of(x) != "VonMises"
            for x in family
        )

    def _matched(self, summary: TaskSummary, name: str, size: int, own: np.ndarray) -> np.ndarray:
        """Return a variable's draws in the model's order, and its `own` for those it lacks."""
        structure = self.graphs.structure
        result = np.array(own[np.arange(size) % len(own)])
        if name not in summary["values"]:
            return result
        values = summary["values"][name]
        theirs = summary["dims"][name]
        ours = structure.dims.get(name, ())
        if values.ndim == 1 and own[0].size == 1:
            return values[:size].reshape(result.shape)
        if theirs != ours and len(ours) == values.ndim - 1 and set(theirs) == set(ours):
            values = values.transpose(0, *(1 + theirs.index(dim) for dim in ours))
            theirs = ours
        mismatch = PacBayesError(
            f"{name!r} has shape {values.shape[1:]} in the history and {own.shape[1:]} in the "
            "model, and no labels to match by. Give it dims and coords, or leave it out of "
            "`var_names`."
        )
        if values.ndim != own.ndim:
            raise mismatch
        sources = [np.arange(size)]
        targets = [np.arange(size)]
        for axis, length in enumerate(own.shape[1:]):
            labels = self._coords.get(ours[axis]) if axis < len(ours) else None
            old = summary["coords"].get(theirs[axis]) if axis < len(theirs) else None
            if labels is not None and old is not None and old.is_unique:
                places = old.get_indexer(pd.Index(labels))
            elif values.shape[1 + axis] == length:
                places = np.arange(length)
            else:
                raise mismatch
            sources.append(places[places >= 0])
            targets.append(np.flatnonzero(places >= 0))
        shared = values[np.ix_(*sources)]
        transform = structure.transforms[structure.free[self.parameters.names.index(name)]]
        if getattr(transform, "ndim_supp", 0) and not shared.shape == values.shape == result.shape:
            raise PacBayesError(
                f"{name!r} has other labels in the history, and its elements constrain each other. "
                "Leave it out of `var_names`."
            )
        result[np.ix_(*targets)] = shared
        return result

    def _as_parameters(self, summary: TaskSummary) -> np.ndarray:
        """Return a task's draws as all parameters of this model."""
        size = min(map(len, summary["values"].values()), default=MOST_DRAWS)
        parameters = self.parameters
        learned = {rv.name for rv in self.learned}
        natural = {}
        for name, own in self._own_draws.items():
            fits = summary["values"].get(name, own[0]).shape[1:] == own.shape[1:]
            usable = summary if fits or name in learned else {"values": {}}
            natural[name] = self._matched(usable, name, size, own)
        for rv in self.learned if summary[HIERARCHIES] else ():
            # What the task lacks follows its hyperparameters, and not those of the model's prior.
            gaps = self._matched(summary, rv.name, size, np.nan * self._own_draws[rv.name])
            if np.isnan(gaps).any() and set(ancestors(rv.owner.inputs)) & set(self.learned):
                theta = parameters.unconstrain(natural)
                fresh = parameters.redrawn(theta, (rv,), np.random.default_rng(0))
                own = parameters.constrain(fresh)[rv.name]
                natural[rv.name] = np.where(np.isnan(gaps), own, gaps)
        return parameters.unconstrain(natural)

    @built_for_each
    def of_task(self, task: Any) -> Normals:
        """Return one task's posterior."""
        summary = self.prior.summaries[task]
        if "normals" in summary:
            if len(self.columns) > 1:
                raise PacBayesError(
                    f"An estimate is one number, but {self.learned[0].name!r} has "
                    f"{len(self.columns)}. Give that number a variable of its own."
                )
            if not self.graphs.structure.transforms[self.learned[0]]:
                return Normals(*summary["normals"])
        theta = self._as_parameters(summary)[:, self.columns]
        inside = np.isfinite(theta).all(axis=1)
        if inside.mean() <= _LEAST_INSIDE * ("normals" in summary):
            raise PacBayesError(
                f"The draws of {task!r} lie outside the support of the model's priors. Check that "
                "both are on the same scale."
            )
        return Normals.of_draws(theta[inside], self._floor)

    def of_component(self, component: Any, without: Any = None) -> Normals:
        """Return a task's posterior, or the population, which may be made `without` one task."""
        if component in self.prior.summaries:
            return self.of_task(component)
        moments = [self.of_task(task).moments for task in self.prior.summaries if task != without]
        return Normals.single(*between_tasks(*map(np.array, zip(*moments, strict=True))))

    def population_factors(self) -> np.ndarray:
        """Return each task's log Bayes factor for the others' population against those themselves.

        A task's posterior, taken for normal, stands in for its likelihood.
        """
        moments = {task: self.of_task(task).moments for task in self.prior.summaries}

        def log_evidence(task: Any, mean: np.ndarray, covariance: np.ndarray) -> float:
            own, spread = moments[task]
            return Normals.single(mean, covariance + spread).density.log_density(own[None])[0]

        found = []
        for task in moments:
            peers = [log_evidence(task, *own) for other, own in moments.items() if other != task]
            pooled = log_evidence(task, *self.of_component(POPULATION, task).moments)
            found.append(pooled - log_mean(np.array(peers)))
        return np.array(found)

    def mixture(self, wider: Collection[str] = (), scale: float = 1.0) -> Normals:
        """Return the prior without its base, with each component `wider` in some variables."""
        weights = self.prior.learned_weights
        parts = [self.of_component(name) for name in weights]
        if wider:
            factors = np.where(np.isin(self.parameters.labels[self.columns], [*wider]), scale, 1.0)
            parts = [part.stretched(factors) for part in parts]
        return Normals.joined(parts, np.array(list(weights.values())))

    def draw(self, normals: Normals, size: int, rng: np.random.Generator) -> np.ndarray:
        """Return all parameters: the learned ones from `normals`, the rest from their prior."""
        theta = np.zeros((size, len(self.parameters.discrete)))
        theta[:, self.columns] = normals.density.draw(size, rng)
        if len(self.columns) == theta.shape[1]:
            return theta
        others = tuple(rv for rv in self.graphs.structure.free if rv not in self.learned)
        return self.parameters.redrawn(theta, others, rng)

    def base_draws(self, size: int, rng: np.random.Generator) -> np.ndarray:
        """Return all parameters, as the base component has them."""
        theta = self.parameters.draw(size, rng)
        for rv, (centre, spread) in self.stand_ins.items():
            noise = rng.standard_t(STAND_IN_DEGREES, (size, len(centre)))
            theta[:, self.parameters.labels == rv.name] = centre + spread * noise
        return theta

    def named(self, theta: np.ndarray) -> dict[str, np.ndarray]:
        """Return the draws of each element of the learned variables, named as ArviZ would."""
        natural = self.parameters.constrain(theta[np.isfinite(theta[:, self.columns]).all(axis=1)])
        found = {}
        for rv in self.learned:
            values = natural[rv.name]
            dims = self.graphs.structure.dims.get(rv.name) or (None,) * rv.ndim
            pairs = zip(dims, values.shape[1:], strict=True)
            axes = [self._coords.get(dim, range(length)) for dim, length in pairs]
            elements = values.reshape(len(values), -1).T
            for labels, draws in zip(product(*axes), elements, strict=True):
                found[f"{rv.name}[{', '.join(map(str, labels))}]" if labels else rv.name] = draws
        return found


def learner_for(model: pm.Model, prediction: str | None, prior: ClassPrior) -> Learner:
    """Return what turns the prior's summaries into normals over this model's parameters."""
    graphs = graphs_of(model, prediction)
    # The learner gets a copy. The graphs of a model that it makes refer to it, and are kept for as
    # long as that model lives, so the prior that owns the model would never be freed.
    build = partial(Learner, model, graphs, replace(prior))
    return prior.built(graphs, build, lambda own: own.is_outdated(model))


def values_under(
    model: pm.Model, prediction: str | None, prior: ClassPrior, size: int, rng: np.random.Generator
) -> PriorValues:
    """Draw each learned variable's elements."""
    if not prior.learned_weights:
        return PriorValues({}, {})
    learner = learner_for(model, prediction, prior)
    size = min(size, _MOST_VALUES // len(learner.parameters.discrete))
    counts = prior.learned_counts(size, rng)
    parts = [learner.draw(learner.of_component(name), n, rng) for name, n in counts.items()]
    return PriorValues(*map(learner.named, (np.vstack(parts), learner.base_draws(size, rng))))


def _coords_of(model: pm.Model) -> dict[str, tuple[Any, ...]]:
    return {dim: tuple(labels) for dim, labels in model.coords.items() if labels is not None}


def _group_effects(
    structure: Structure, shapes: Mapping[Variable, tuple[int, ...]]
) -> set[Variable]:
    """Return the variables that rows pick from by their group, and that have a population.

    That population is in their own prior, or in a variable that multiplies them.
    """
    free = set(structure.free)
    graph = [x for x in ancestors(structure.row_outputs, free) if x.owner and x not in free]

    def behind(variable: Variable) -> set[Variable]:
        return free.intersection(ancestors([variable], blockers=free))

    picked = set()
    for x in graph:
        if type(x.owner.op).__name__.startswith("AdvancedSubtensor"):
            source, *codes = x.owner.inputs
            arrays = {rv for rv in behind(source) if shapes[rv]}
            longest = max((max(shapes[rv]) for rv in arrays), default=0)
            if not any(map(behind, codes)):
                picked |= {rv for rv in arrays if longest in shapes[rv] and not _is_lkj(rv)}
    pooled = {rv for rv in picked if any(map(behind, rv.owner.inputs))}
    for x in graph:
        is_product = isinstance(getattr(x.owner.op, "scalar_op", None), Mul)
        if is_product or "Dot" in type(getattr(x.owner.op, "core_op", x.owner.op)).__name__:
            factors = list(map(behind, x.owner.inputs))
            if any(own and not own & picked for own in factors):
                pooled |= picked & set().union(*factors)
    return pooled


def _is_lkj(rv: Variable) -> bool:
    """Whether this is a matrix of correlations, or a packed factor of covariances."""
    return "LKJ" in type(rv.owner.op).__name__


def _is_ordered(transform: Any) -> bool:
    """Whether a transform keeps the elements in ascending order."""
    parts = getattr(transform, "transform_list", [transform])
    return any(isinstance(own, Ordered) and getattr(own, "ascending", True) for own in parts)
