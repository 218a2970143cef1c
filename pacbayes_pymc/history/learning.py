"""`learn_prior`: fit each past task, then weigh the fits by how they serve the other tasks."""

import math
from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from contextlib import suppress
from functools import partial
from itertools import chain, compress
from typing import Any, Literal

import numpy as np

from pacbayes_pymc.averaging.average import Average
from pacbayes_pymc.averaging.ensemble import Ensemble, split
from pacbayes_pymc.averaging.reading import WHY_DROPPED, OwnData, read
from pacbayes_pymc.classes import specifications
from pacbayes_pymc.core.class_prior import BASE, POPULATION, ClassPrior
from pacbayes_pymc.core.draws import Sampling, Tempering
from pacbayes_pymc.core.execution import RandomSeed, Runner, Seed
from pacbayes_pymc.core.protocols import Specification
from pacbayes_pymc.data.outcome import ConstantResponseError
from pacbayes_pymc.errors import PacBayesError, check_choice, check_count, listing, warn
from pacbayes_pymc.history import scoring
from pacbayes_pymc.history.mixture_prior import MixturePrior
from pacbayes_pymc.history.past_task import PastTask, check_names
from pacbayes_pymc.history.reading import check_share, naming_task, read_tasks

Classes = dict[str, Specification]
Batch = dict[Any, OwnData]
_MOST_SPLITS = 1000  # an update holds splits × draws of weights
_BATCH = 10  # tasks in one job, which then share the graphs that a worker builds
_MOST_PEERS = 20  # tasks that are scored on each other, so that time stays linear in the tasks
# A task's posterior is only summarised, so it needs fewer draws than a fit. Two chains check it.
_DRAWS = 500
_CHAINS = 2
_FOR_ONE_ROW = " Use a PyMC model, or for estimates pb.MixturePrior.from_estimates."


def learn_prior(
    classes: Any,
    tasks: Any,
    *,
    task: Any = None,
    var_names: list[str] | None = None,
    splits: int = 10,
    base_share: float = 0.1,
    population: bool = True,
    carry: Literal["everything", "subsets"] = "everything",
    columns: Mapping[Any, Any] | None = None,
    executor: Executor | None = None,
    random_seed: RandomSeed = None,
    progressbar: bool = True,
) -> MixturePrior:
    """Learn a prior over the classes and their parameters from past tasks.

    Each task's posterior becomes a component. Its weight is how well it predicts the other tasks,
    once it is updated on half of their rows. More than 20 tasks are compared in random groups.

    Parameters
    ----------
    classes
        As in `fit`. PyMC classes need their rows in `pm.Data` containers.
    tasks
        A list or a mapping of tables, or one long table.
    task
        The long table's column that tells the tasks apart.
    var_names
        The PyMC variables to learn. By default those are all continuous ones, but for the effects
        of a hierarchy's groups that no labels match.
    splits
        The number of random halvings of each task.
    base_share
        The weight of the classes' own prior. Irrelevant history costs at most ln(1/share) nats.
    population
        Whether to add a component for the spread between the tasks.
    carry
        ``"subsets"`` lets formulas carry only which terms mattered, and not their coefficients.
        That suits past tasks in other units, or of other responses.
    columns
        New names for columns: ``{old: new}``, or such a mapping for each task.
    executor, random_seed, progressbar
        As in `fit`. The tasks are shared among the executor's workers.

    Returns
    -------
    MixturePrior

    References
    ----------
    Huang, Huang, Li and Li (2020). Meta-learning PAC-Bayes priors in model averaging. AAAI.
    Algorithm 1.

    Examples
    --------
    >>> import pacbayes_pymc as pb
    >>> from sklearn.datasets import load_diabetes
    >>> patients = load_diabetes(as_frame=True, scaled=False).frame
    >>> tasks = [patients[:150], patients[150:300]]
    >>> prior = pb.learn_prior("target ~ bmi", tasks, random_seed=1, progressbar=False)
    >>> list(prior.weights.index)
    [0, 1, 'population', 'base']
    """
    splits = check_count("splits", splits, most=_MOST_SPLITS)
    share = check_share(base_share)
    seed = Seed.of(random_seed)
    runner = Runner(executor)
    subsets_only = check_choice("carry", carry, ("everything", "subsets")) == "subsets"
    given = specifications(classes)
    if subsets_only and not all(own._has_terms for own in given.values()):
        raise PacBayesError("Only formulas have subsets. For a PyMC model, use `var_names`.")
    named = {name: own._for_partial_data() for name, own in given.items()}
    tables = {
        label: OwnData({n: own._completed(data) for n, own in named.items()})
        for label, data in read_tasks(tasks, task, columns).items()
    }
    dropped = {}
    for label, data in tables.items():
        # Read before the long work. A formula cannot scale its priors to a constant response.
        with naming_task(label), suppress(ConstantResponseError):
            dropped[label] = read(named, data).dropped
    if count := sum(dropped.values()):
        warn(f"{count} rows of the past tasks were dropped, {WHY_DROPPED}.")
    usable = list(dropped)
    if not usable:
        raise PacBayesError(f"No task can be fitted: each has a constant response.{_FOR_ONE_ROW}")
    for own in _bind(named, usable[0], tables[usable[0]], seed).classes.values():
        own.history.check_size(var_names)
    groups = _groups({label: tables[label] for label in usable}, seed)
    batches = [batch for group in groups for batch in group]
    with runner.showing("Learning from history", 2 * len(batches), progressbar):
        jobs = [partial(_fit_tasks, named, batch, seed, len(groups) > 1) for batch in batches]
        fitted = {label: own for batch in runner.map(jobs, 1) for label, own in batch.items()}
        learned = {label: fitted[label][0] for label in usable}
        if subsets_only:
            learned = {label: own.without_sizes() for label, own in learned.items()}
        names = check_names(var_names, learned)
        scores = []
        for group in groups:
            peers = {label: learned[label] for batch in group for label in batch}
            if len(learned) == 1:
                scores.append(scoring.Verdict(dict.fromkeys(peers, 1.0), np.zeros(0)))
                continue
            scorer = _scorer(named, peers, names, population, splits, seed)
            scores += chain.from_iterable(runner.map([partial(scorer, own) for own in group], 1))
    if troubled := [label for label in usable if fitted[label][1]]:
        warn(f"The tasks {listing(troubled)} were sampled poorly. Fit one with pb.bma to see why.")
    components = [*tables, POPULATION] if population and len(learned) > 1 else list(tables)
    prior = MixturePrior(_mean_weights(components, scores, share), learned, names)
    return prior._described(given)


def _mean_weights(
    components: list[Any], scores: list[scoring.Verdict], base_share: float
) -> dict[Any, float]:
    """Average the weights that the tasks give each other, and make room for the others."""
    weights = dict.fromkeys(components, 0.0)
    left = 1 - base_share
    if POPULATION in weights:
        weights[POPULATION] = left * scoring.population_share(scores)
        left -= weights[POPULATION]
    for own in scores:
        for component, weight in own.weights.items():
            weights[component] += left * weight / len(scores)
    if base_share:
        weights[BASE] = base_share
    return weights


def _groups(tasks: Batch, seed: Seed) -> list[list[Batch]]:
    """Deal the tasks at random into groups of about equal size, each in batches and in order."""
    count = math.ceil(len(tasks) / _MOST_PEERS)
    dealt = seed.rng("groups").permutation(len(tasks)) % count
    groups = [list(compress(tasks.items(), dealt == own)) for own in range(count)]
    return [[dict(own[j : j + _BATCH]) for j in range(0, len(own), _BATCH)] for own in groups]


def _bind(
    named: Classes, label: Any, data: OwnData, seed: Seed, weights: np.ndarray | None = None
) -> Ensemble:
    weights = np.full(len(named), 1 / len(named)) if weights is None else weights
    own = seed.child("task", str(label))
    return split(read(named, data), weights, own).sampled_by(Sampling(_DRAWS, _CHAINS, own))


def _fit_tasks(
    named: Classes, batch: Batch, seed: Seed, many: bool
) -> dict[Any, tuple[PastTask, bool]]:
    """Return each task's summary, and whether it was sampled poorly.

    Among `many` tasks each counts for little. So only a batch's first gets the checking chains.
    """
    tempering = Tempering(1.0)
    found: dict[Any, tuple[PastTask, bool]] = {}
    for label, data in batch.items():
        with naming_task(label):
            ensemble = _bind(named, label, data, seed)
            rough = many and bool(found)
            posteriors = {}
            for name, engine in ensemble.engines.items():
                draw = engine.preview if rough and engine.previews_quickly else engine.sample
                posteriors[name] = draw(tempering)
            task = PastTask.of_average(Average(ensemble, tempering, posteriors))
            found[label] = task, any(posterior.warnings for posterior in posteriors.values())
    return found


def _scorer(
    named: Classes,
    peers: dict[Any, PastTask],
    var_names: list[str] | None,
    population: bool,
    splits: int,
    seed: Seed,
) -> Callable[[Batch], list[scoring.Verdict]]:
    """Return the job in which each task of a batch weighs its `peers`."""
    by_task = {label: task.weights for label, task in peers.items()}
    priors = {}
    for name in named:
        summaries = {label: task.summaries[name] for label, task in peers.items()}
        priors[name] = ClassPrior({}, summaries, var_names)

    def score(label: Any, data: OwnData) -> scoring.Verdict:
        weights = dict(by_task)
        if population:
            others = [own for other, own in by_task.items() if other != label]
            weights[POPULATION] = {n: float(np.mean([own[n] for own in others])) for n in named}

        def rebind(component: Any) -> Ensemble:
            under = {n: named[n]._with_prior(priors[n].only(component, label)) for n in named}
            by_class = np.array([weights[component][name] for name in named])
            return _bind(under, label, data, seed.child(str(component)), by_class)

        with naming_task(label):
            own = _bind(named, label, data, seed)
            rng = seed.rng("splits", str(label))
            held_out = scoring.split_rows(own.size, splits, rng)
            return scoring.component_weights(own, label, priors, weights, held_out, rebind, rng)

    return lambda batch: [score(label, data) for label, data in batch.items()]
