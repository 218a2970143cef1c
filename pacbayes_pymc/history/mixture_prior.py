"""The learned prior that users hold."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm

from pacbayes_pymc import io
from pacbayes_pymc.averaging.ensemble import bind
from pacbayes_pymc.certificates.tasks import TaskCertificate
from pacbayes_pymc.classes import applied_model, ordinary, specifications, summary_of_normals
from pacbayes_pymc.core.class_prior import BASE, LABELS, POPULATION, ClassPrior
from pacbayes_pymc.core.execution import Seed
from pacbayes_pymc.core.protocols import Specification, naming
from pacbayes_pymc.core.versions import MODEL_TYPES
from pacbayes_pymc.engines.densities.pooling import new_study
from pacbayes_pymc.errors import (
    PacBayesError,
    check_choice,
    check_number,
    check_weights,
    listing,
    warn,
)
from pacbayes_pymc.fitting.entry import options_of
from pacbayes_pymc.fitting.options import LearnedPrior
from pacbayes_pymc.history.new_tasks import certify_tasks, read_new_tasks
from pacbayes_pymc.history.past_task import PastTask, check_names, is_one_task, past_task
from pacbayes_pymc.history.reading import check_share, labelled, read_estimates
from pacbayes_pymc.history.scoring import Verdict, population_share
from pacbayes_pymc.history.worth import effective_rows
from pacbayes_pymc.losses import Loss

# A component with less of a class's weight than this would never be drawn, and is left out.
_NEGLIGIBLE = 1e-12
# The components that a printed prior lists.
_SHOWN = 8
# A description keeps no quantiles further out.
_HIGHEST_PROB = 0.998
# These give a mean to within 1% of the sd. The base component gets as many, for its wide tails.
_DRAWS = 20_000
# The probabilities at which quantiles are kept, between which they are interpolated.
_LEVELS = np.linspace(0.001, 0.999, 999)


@dataclass(frozen=True, eq=False)
class Description:
    """Each variable's mean, sd and quantiles: in the `whole` prior, and without the base.

    In this form they need the classes no longer.
    """

    names: list[str]
    whole: np.ndarray
    learned: np.ndarray

    @classmethod
    def of(cls, specification: Specification, prior: ClassPrior) -> "Description":
        """Draw from the prior."""
        rng = np.random.default_rng(0)
        drawn = specification._values_under(prior, _DRAWS, rng)
        learned = pd.DataFrame(drawn.learned)
        whole = without_base = _figures(learned, np.ones(len(learned)))
        share = prior.base_share
        if drawn.base and share:
            base = pd.DataFrame(drawn.base)
            sizes = np.array([len(learned), len(base)])
            weights = np.repeat(np.array([1 - share, share]) / sizes, sizes)
            whole = _figures(pd.concat([learned, base]), weights)
        return cls(list(learned), whole, without_base)

    def table(self, prob: float, base: bool) -> pd.DataFrame:
        """Return the means, sds and central intervals."""
        ends = [(1 - prob) / 2, (1 + prob) / 2]
        rows = [
            [*own[:2], *np.interp(ends, _LEVELS, own[2:])]
            for own in (self.whole if base else self.learned)
        ]
        index = pd.Index(self.names, name="variable")
        return pd.DataFrame(rows, index, ["mean", "sd", "lower", "upper"], dtype=float)


def _figures(draws: pd.DataFrame, weights: np.ndarray) -> np.ndarray:
    if draws.empty:
        return np.zeros((0, 2 + len(_LEVELS)))
    values = draws.to_numpy()
    weights = weights / weights.sum()
    mean = weights @ values
    with np.errstate(over="ignore"):
        spread = np.sqrt(weights @ np.square(values - mean))
    quantiles = np.quantile(values, _LEVELS, axis=0, weights=weights, method="inverted_cdf")
    return np.vstack([mean, spread, quantiles]).T


class MixturePrior(LearnedPrior):
    """A mixture of past tasks' posteriors, to pass as `prior` to `fit`, `rbm` or `bma`.

    Make one with `learn_prior`, `from_traces`, `from_estimates` or `load`.

    Parameters
    ----------
    weights, tasks, var_names
        For the package's own use.

    Examples
    --------
    >>> import pymc as pm
    >>> import pacbayes_pymc as pb
    >>> with pm.Model() as trial:
    ...     _ = pm.Normal("y", pm.Normal("effect", 0, 3), 0.3, observed=[0.1])
    >>> prior = pb.MixturePrior.from_estimates([0.4, 0.2, 0.5], [0.2, 0.1, 0.3], trial)
    >>> list(prior.summary())
    ['mean', 'sd', 'lower', 'upper']
    """

    def __init__(
        self,
        weights: Mapping[Any, float],
        tasks: Mapping[Any, PastTask],
        var_names: list[str] | None,
    ) -> None:
        self._weights = dict(weights)
        self._tasks = dict(tasks)
        self._var_names = var_names
        names = (name for task in tasks.values() for name in task.summaries)
        self._classes = list(dict.fromkeys(names))
        self._parts: dict[Any, tuple[float, ClassPrior]] = {}
        self._descriptions: dict[str, Description] = {}

    @classmethod
    def from_traces(
        cls,
        traces: Any,
        model: Any,
        *,
        weights: Any = None,
        var_names: list[str] | None = None,
        base_share: float = 0.1,
        population: bool = True,
    ) -> "MixturePrior":
        """Make a prior from earlier posteriors, without their data.

        Parameters
        ----------
        traces
            ArviZ data or `Fit` objects: one, a list, or a mapping from names to them. For
            several classes, each task's traces are a mapping from the classes' names. Traces do
            not say which class fitted best, so the classes then get equal weights.
        model
            The classes that the prior is for. Variables are matched by name, and their elements by
            label.
        weights
            The traces' weights; by default equal.
        var_names
            The variables to learn. The others keep the model's own prior.
        base_share
            The weight of the model's own prior, which limits the harm of irrelevant history.
        population
            Whether to add a component for the spread between the tasks, if there are several.

        Returns
        -------
        MixturePrior
        """
        named = specifications(model)
        share = check_share(base_share)
        given = labelled([traces] if is_one_task(traces, list(named)) else traces, "traces")
        shares = dict(zip(given, check_weights("weights", list(given), weights), strict=True))
        tasks = {x: past_task(trace, x, list(named)) for x, trace in given.items() if shares[x]}
        names = check_names(var_names, tasks)

        def mixed(pooled: float) -> "MixturePrior":
            own = {x: float((1 - share) * (1 - pooled) * weight) for x, weight in shares.items()}
            own |= {POPULATION: (1 - share) * pooled} if pooled else {}
            return cls(own | {BASE: share}, tasks, names)

        prior = mixed(0.0)
        if population and len(tasks) > 1:
            prior = mixed(prior._population_share(named))
        return prior._described(named)

    def _population_share(self, named: Mapping[str, Specification]) -> float:
        """Judge it as `learn_prior` does, with each task's posterior in place of its rows."""
        shares = []
        for name, specification in named.items():
            with naming(name):
                weight, part = self._for_class(name, named, 1 / len(named))
                factors = specification._population_factors(part)
            verdicts = [Verdict({}, np.array([own])) for own in factors]
            shares.append((population_share(verdicts), weight))
        values, weights = np.transpose(shares)
        return float(np.average(values, weights=weights))

    @classmethod
    def from_estimates(
        cls,
        estimates: Any,
        standard_errors: Any,
        model: Any,
        var_name: str = "effect",
        *,
        heterogeneity: float | None = None,
        base_share: float = 0.1,
    ) -> "MixturePrior":
        """Make a prior for one variable from studies that published only an estimate of it.

        Its `population` is what a random-effects meta-analysis predicts for one more study.

        Parameters
        ----------
        estimates, standard_errors
            One of each for every study, on the scale of the variable, such as log odds ratios.
        model
            The PyMC model of the new study, or a mapping from names to several.
        var_name
            Its variable for what the studies estimate. The others keep their own prior.
        heterogeneity
            The scale of the half-normal prior of τ, the sd between the studies' true effects. By
            default it is twice the spread of the estimates and their errors together. With fewer
            than five studies it matters, so state it.
        base_share
            The weight of the model's own prior, which limits the harm of irrelevant history.

        Returns
        -------
        MixturePrior

        References
        ----------
        Schmidli, Gsteiger, Roychoudhury, O'Hagan, Spiegelhalter and Neuenschwander (2014). Robust
        meta-analytic-predictive priors in clinical trials with historical control information.
        """
        named = specifications(model)
        share = check_share(base_share)
        if not all(own._has_variables for own in named.values()):
            raise PacBayesError(
                "from_estimates needs a PyMC model, with a variable for the effect."
            )
        normals = new_study(*read_estimates(estimates, standard_errors), heterogeneity)
        summaries = dict.fromkeys(named, summary_of_normals(var_name, normals))
        task = PastTask(dict.fromkeys(named, 1 / len(named)), summaries, [])
        weights = {POPULATION: 1 - share, BASE: share}
        return cls(weights, {POPULATION: task}, [var_name])._described(named)

    def _described(self, named: Mapping[str, Specification]) -> "MixturePrior":
        """Keep what `summary` needs. A mismatch thereby shows now, and not at the first fit."""
        for name, specification in named.items():
            with naming(name):
                part = self._for_class(name, named, 1 / len(named))[1]
                orders = (own[LABELS] for own in part.summaries.values() if LABELS in own)
                part.check_labels(next(orders, None))
                self._descriptions[name] = Description.of(specification, part)
        return self

    def summary(self, prob: float = 0.9, *, base: bool = True, classes: Any = None) -> pd.DataFrame:
        """Describe each learned variable under this prior, from 20,000 draws.

        Parameters
        ----------
        prob
            The probability of the central intervals.
        base
            Whether to include the base component. That of a formula is scaled to the new rows, so
            it is always left out, as is the part of its population that keeps no sizes.
        classes
            The classes to describe it for, if not those that it was made with.

        Returns
        -------
        DataFrame
            The `mean`, `sd`, `lower` and `upper` of each number; by class, if there are several.
        """
        prob = check_number("prob", prob, 0, _HIGHEST_PROB)
        own = self
        if classes is not None:
            own = MixturePrior(self._weights, self._tasks, self._var_names)
            own._described(specifications(classes))
        if not own._descriptions:
            raise PacBayesError("This file needs its classes: prior.summary(classes=model).")
        tables = {name: found.table(prob, base) for name, found in own._descriptions.items()}
        return pd.concat(tables, names=["class"]) if len(tables) > 1 else tables.popitem()[1]

    def effective_rows(self, model: Any, data: Any = None, name: str = "model") -> float:
        """Say how many rows like these the prior is worth.

        That is the prior's Fisher information over a row's, which for a Beta(a, b) prior and rows
        of one trial is a + b. With several learned numbers it is the harmonic mean over their
        directions. The base component counts as worth nothing.

        Parameters
        ----------
        model
            A PyMC model or a formula, or a mapping from names to these.
        data
            Rows like those of the new task; by default the model's own. Their responses are not
            used. To count patients, give each row one trial.
        name
            The class, if the prior has several.

        Returns
        -------
        float
            The number of rows, to within about 5%.

        References
        ----------
        Neuenschwander, Weber, Schmidli and O'Hagan (2020). Predictively consistent prior effective
        sample sizes.
        """
        if isinstance(model, Mapping):
            name = next(iter(model)) if len(model) == 1 else name
            model = model[check_choice("name", name, model)]
        (specification,) = specifications({name: model}).values()
        _, prior = self._for_class(name, [name], 1 / len(self._classes))
        if specification._has_terms:  # keeps the columns that these rows lack
            specification = specification._with_prior(prior)
        return effective_rows(bind({name: specification}, data).first, prior, Seed(0).rng())

    def certify(
        self,
        classes: Any,
        tasks: Any,
        task: Any = None,
        rows: int = 10,
        loss: Loss | None = None,
        *,
        predictor: str | None = None,
        **options: Any,
    ) -> TaskCertificate:
        """Bound the loss on a new task, once it has learned from this prior and a few rows.

        Each task is fitted to `rows` random rows, and scored on its others. The bound is on the
        mean over new tasks that have more than `rows` rows, and promises nothing for any one.

        Parameters
        ----------
        classes
            As in `learn_prior`. They must have been written, or built by Bambi, without `tasks`.
        tasks, task
            As in `learn_prior`: tasks that the prior never saw. Shared tasks or rows are refused.
        rows
            How many rows a new task learns from.
        loss
            As in `fit`. An automatic size is set on a tenth of the tasks, at most five, which are
            then not counted.
        predictor
            As in `Fit.certify`; by default the column `mean` of `Fit.predict`, and under `ZeroOne`
            its `label`.
        **options
            Those of `fit`, but for `prior` and `order`. They say how each task is fitted, so
            `bound` and `reference` do not choose this bound. The tasks are shared among the
            workers of an `executor`. `groups` may only be ``"rows"``.

        Returns
        -------
        Certificate
            It also has `without_history`, the certificate of the classes' own priors at a `delta`
            of its own; `task_losses`; `failures`, the tasks that count at the worst loss; and
            `too_small` and `set_aside`, those that do not count.

        References
        ----------
        Huang, Huang, Li and Li (2020). Meta-learning PAC-Bayes priors in model averaging. AAAI.
        Theorem 1 is about this risk.

        Examples
        --------
        >>> import pacbayes_pymc as pb
        >>> from sklearn.datasets import load_diabetes
        >>> patients = load_diabetes(as_frame=True, scaled=False).frame
        >>> sites = [patients[start::12] for start in range(12)]
        >>> prior = pb.learn_prior("target ~ bmi", sites[:3], random_seed=1, progressbar=False)
        >>> prior.certify("target ~ bmi", sites[3:], random_seed=1, progressbar=False).units
        'tasks'
        """
        for name in {"prior", "order"} & set(options):
            raise PacBayesError(
                f"Leave out `{name}`: each task learns from this prior and from random rows."
            )
        stated = options_of(loss=loss, prior=self, **options)
        tables = read_new_tasks(tasks, task, self._tasks)
        return certify_tasks(specifications(classes), tables, self._tasks, rows, predictor, stated)

    @property
    def weights(self) -> pd.Series:
        """The weight of each past task, of the `population` if there is one, and of the `base`."""
        index = pd.Index(self._weights, dtype=object, name="component", tupleize_cols=False)
        return pd.Series(list(self._weights.values()), index, name="weight")

    @property
    def class_weights(self) -> pd.Series:
        """Each class's prior weight in a new task, if the base prior weighs them equally."""
        equal = 1 / len(self._classes)
        weights = [self._for_class(name, self._classes, equal)[0] for name in self._classes]
        return pd.Series(weights, pd.Index(self._classes, name="class"), name="weight")

    def _for_class(self, name: str, names: Any, base_weight: float) -> tuple[float, ClassPrior]:
        """Return a class's share of the mixture, and the mixture given that class."""
        if len(names) == len(self._classes) == 1:  # a lone class may go by any name
            name = self._classes[0]
        elif not set(names) & set(self._classes):
            raise PacBayesError(
                f"The prior knows the classes {listing(self._classes)}, and not {listing(names)}."
            )
        if (name, base_weight) in self._parts:
            return self._parts[name, base_weight]
        tasks = {label: task for label, task in self._tasks.items() if name in task.summaries}
        shares = {label: task.weights[name] for label, task in tasks.items()}
        shares[POPULATION] = float(np.mean(list(shares.values()))) if shares else 0.0
        shares[BASE] = base_weight
        joint = {label: weight * shares.get(label, 0.0) for label, weight in self._weights.items()}
        total = sum(joint.values())
        weights = {label: own / total for label, own in joint.items() if own > _NEGLIGIBLE * total}
        summaries = {label: task.summaries[name] for label, task in tasks.items()}
        seen = [rows for task in self._tasks.values() for rows in task.seen]
        part = ClassPrior(weights or {BASE: 1.0}, summaries, self._var_names, seen)
        return self._parts.setdefault((name, base_weight), (total, part))

    def apply(self, model: pm.Model, name: str = "model") -> pm.Model:
        """Return a copy of a model with this prior, for ``pm.sample`` and prior predictive draws.

        A short fit to the model's rows makes the chains start in the posterior's bulk, and warns
        if it has modes between which NUTS cannot move. So apply the prior after setting the data.

        Parameters
        ----------
        model
            A `pm.Model`.
        name
            The class, if the prior has several.

        Returns
        -------
        pm.Model
            Its variables keep their names and dims. It adds the Deterministic
            `component_probability`, of each component given them.
        """
        if not isinstance(model, MODEL_TYPES):
            raise PacBayesError(
                "apply takes a pm.Model. For other classes, use pb.fit(..., prior=...)."
            )
        _, prior = self._for_class(name, [name], 1 / len(self._classes))
        result, count = applied_model(ordinary(model), prior)
        if count > 1:
            warn(
                f"The posterior has {count} modes that are too far apart for NUTS, which would "
                "stay in one with a good R-hat. Use pb.fit(model, prior=...), or pm.sample_smc."
            )
        return result

    def __repr__(self) -> str:
        top = self.weights.sort_values(ascending=False).head(_SHOWN).rename_axis(None).round(3)
        source = "estimates" if POPULATION in self._tasks else f"{len(self._tasks)} tasks"
        return f"Mixture prior from {source}. Heaviest:\n{top.to_string()}"

    def _to_record(self) -> dict[str, Any]:
        tasks = {label: io.to_record(task) for label, task in self._tasks.items()}
        return {
            "weights": self._weights,
            "tasks": tasks,
            "var_names": self._var_names,
            "descriptions": {name: io.to_record(own) for name, own in self._descriptions.items()},
        }

    @classmethod
    def _from_record(cls, record: dict[str, Any]) -> "MixturePrior":
        tasks = {label: io.from_record(PastTask, task) for label, task in record["tasks"].items()}
        prior = cls(record["weights"], tasks, record["var_names"])
        described = record["descriptions"]
        prior._descriptions = {name: Description(**own) for name, own in described.items()}
        return prior

    def save(self, path: io.PathLike) -> None:
        """Write the prior to a netCDF file. It holds draws and hashes of the rows, but no rows.

        Parameters
        ----------
        path
            The file's name.
        """
        io.save(path, "MixturePrior", self._to_record())

    @classmethod
    def load(cls, path: io.PathLike) -> "MixturePrior":
        """Read what `save` wrote.

        Parameters
        ----------
        path
            The file's name.

        Returns
        -------
        MixturePrior
        """
        with io.opened(path, "MixturePrior") as record:
            return cls._from_record(record)
