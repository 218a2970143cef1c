"""The classes of an average with their rows, before any is fitted."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, cast

import numpy as np
import pandas as pd

from pacbayes_pymc.averaging.reading import (
    WHY_DROPPED,
    OwnData,
    ReadTable,
    read,
    table_for,
    usable_rows,
)
from pacbayes_pymc.averaging.refits import Refits
from pacbayes_pymc.averaging.rounding import as_counts
from pacbayes_pymc.core.draws import KnownPosterior, Posterior, Sampling, Tempering, Variables
from pacbayes_pymc.core.execution import Runner, Seed
from pacbayes_pymc.core.protocols import (
    ClassData,
    ClassWithData,
    Engine,
    Specification,
    for_each,
    naming,
)
from pacbayes_pymc.data import Outcome, Rows
from pacbayes_pymc.data.overlap.fingerprint import is_distinct
from pacbayes_pymc.data.split import ReservedRows, Split
from pacbayes_pymc.errors import PacBayesError, warn
from pacbayes_pymc.io.text_labels import restated, texts_in

ByClass = Mapping[str, Rows]


def take(rows: ByClass, which: object) -> ByClass:
    """Select the same rows for every class."""
    return {name: own.take(which) for name, own in rows.items()}


def any_of(rows: ByClass) -> Rows:
    """Return one class's rows, for the response and the index that all share."""
    return next(iter(rows.values()))


@dataclass(frozen=True, eq=False)
class SavedClass:
    """What a file keeps of a class whose code is not at hand."""

    outcome: Outcome
    rows: Rows
    row_dim: str
    drawn: Variables
    source: Mapping[Any, Any]

    def variables(self, theta: np.ndarray, by_row: bool) -> Variables:
        """Return the saved draws' values."""
        return self.drawn


Member = ClassWithData | SavedClass


@dataclass(frozen=True, eq=False)
class Ensemble:
    """The classes by name, their prior weights, which sum to 1, and the split of their rows.

    Attributes
    ----------
    dropped
        How many rows of the user's table some class could not use.
    excerpt
        Some rows of all its columns, which may show that rows depend on each other. No file has it.
    sampling, engines
        How to draw, and what finds each class's posteriors, if the classes are to be fitted.
    reopened
        Whether the rows come from a file, which may have kept only the text of some labels.
    refits
        The classes without some of their rows. If None, only importance sampling leaves out rows.
    """

    members: Mapping[str, Member]
    prior_weights: np.ndarray
    split: Split
    dropped: int = 0
    excerpt: Mapping[Any, Any] = field(default_factory=dict)
    sampling: Sampling | None = None
    engines: Mapping[str, Engine] = field(default_factory=dict)
    reopened: bool = False
    refits: Refits | None = None

    @property
    def classes(self) -> Mapping[str, ClassWithData]:
        """The members, for all that needs their code."""
        return cast(Mapping[str, ClassWithData], self.members)

    def sampled_by(self, sampling: Sampling) -> "Ensemble":
        """Return the classes with engines. These refuse at once what they cannot draw."""
        ready = replace(self, sampling=sampling, refits=self.refits or Refits(sampling))
        engines = for_each(self.classes, lambda name, own: own.engine(ready.sampling_of(name)))
        return replace(ready, engines=engines)

    def posteriors(self, tempering: Tempering, final: bool) -> dict[str, Posterior]:
        """Ask each engine for its sample, or else for its preview.

        With more classes than chains, other processes get whole classes in place of chains.
        """
        jobs = {
            name: partial(_asked, name, engine, tempering, final)
            for name, engine in self.engines.items()
        }
        runner = self.sampling.runner if self.sampling else Runner()
        away = []
        if self.sampling and runner.pickles and len(jobs) > self.sampling.chains:
            away = [name for name in jobs if self.engines[name].travels(tempering, final)]
        found = runner.by_name(jobs, away, advance=final)
        for name in away:
            vars(self.engines[name]).update(vars(found[name][1]))
        return {name: posterior for name, (posterior, _) in found.items()}

    def sampling_of(self, name: str) -> Sampling:
        """Return how to draw one class, with a random stream of its own."""
        assert self.sampling is not None
        return replace(self.sampling, seed=self.sampling.seed.child("class", name))

    @property
    def first(self) -> ClassWithData:
        """Any of the classes. They share their rows and their response."""
        return next(iter(self.classes.values()))

    @property
    def outcome(self) -> Outcome:
        """The kind of response."""
        return next(iter(self.members.values())).outcome

    @property
    def rows(self) -> ByClass:
        """The rows that are weighed on, as each class reads them."""
        return {name: member.rows for name, member in self.members.items()}

    @property
    def y(self) -> np.ndarray:
        """Their responses."""
        return any_of(self.rows).y

    @property
    def size(self) -> int:
        """Their number."""
        return len(self.y)

    @property
    def data(self) -> dict[str, ClassData]:
        """The whole table, as each class reads it."""
        return {name: own.data for name, own in self.classes.items()}

    @property
    def table(self) -> ByClass:
        """Its rows, also those that are not weighed on."""
        return {name: own.rows for name, own in self.data.items()}

    @property
    def records(self) -> np.ndarray | None:
        """The unit of each of `rows`, unless each is one."""
        records = self.split.records
        return None if records is None else records[self.split.weighed]

    @cached_property
    def leaves_out_groups(self) -> bool:
        """Whether a row is scored without its whole group. That takes another group at least."""
        split = self.split
        return self.refits is not None and split.grouped and split.count(split.weighed) > 1

    def folds(self, count: int) -> np.ndarray:
        """Return the fold of each of `rows`."""
        return self.split.folds(count)[self.split.weighed]

    @cached_property
    def has_ties(self) -> bool:
        """Whether some records are equal to every class, and were taken for distinct."""
        rows = self.first.data.rows
        if self.split.groups or is_distinct(rows.y):
            return False
        hashes = sum(own.fingerprint(own.rows).keyed for own in self.data.values())
        return bool(len(pd.unique(hashes)) < self.split.record_count)

    @property
    def predicts_means(self) -> bool:
        """Whether every class can be judged by its mean. Otherwise all are by their density."""
        return all(own.predictor.predicts_means for own in self.classes.values())

    @property
    def scores_rows(self) -> bool:
        """Whether every class has a likelihood and a prediction for each row."""
        return not any(own.predictor.why_no_row_scores for own in self.classes.values())

    def require_row_scores(self, refusal: str, remedy: str = "") -> None:
        """Unless every class has those, give the `refusal` with its reason."""
        for own in self.classes.values():
            if reason := own.predictor.why_no_row_scores:
                raise PacBayesError(f"{refusal}, because {reason}. {remedy}".strip())

    @property
    def has_rows(self) -> bool:
        """Whether every class scores the rows of a table, one by one."""
        return all(own.predictor.has_rows for own in self.classes.values())

    def usable(self, data: Any, response: bool, groups: Any = None) -> tuple[Any, Any]:
        """Return new rows and their `groups`, without those that some class leaves out."""
        if data is None:
            return None, groups
        marks = {name: partial(own.unusable, response=response) for name, own in self.data.items()}
        data, groups, dropped = usable_rows(marks, data, groups)
        if dropped:
            warn(f"{dropped} of these rows are left out, {WHY_DROPPED}.")
        return data, groups

    def case_weights(self, rows: ByClass) -> np.ndarray:
        """Return how much each row counts in a mean score; on average 1."""
        stated = (own.predictor.case_weights(rows[name]) for name, own in self.classes.items())
        weights = next((own for own in stated if own is not None), np.ones(len(any_of(rows))))
        return weights / weights.mean()

    @cached_property
    def powers(self) -> np.ndarray:
        """How often the likelihood of each of `rows` counts. The classes agree on that."""
        found = self.first.predictor.powers(self.first.rows)
        return np.ones(self.size) if found is None else found

    @cached_property
    def repeats(self) -> np.ndarray:
        """How many equal cases each of `rows` stands for, which fractions of a weight do not."""
        return self.powers if (self.powers == self.powers.round()).all() else np.ones(self.size)

    @cached_property
    def count_column(self) -> Any:
        """The column of counts, if the rows are the cells of a table of cases."""
        columns = {own.predictor.count_column() for own in self.classes.values()}
        return columns.pop() if len(columns) == 1 else None

    def read(self, data: object, response: bool, new_groups: bool = False) -> ByClass:
        """Check and convert the user's rows; None means the training rows."""
        if data is None:
            return self.rows
        if self.reopened and not isinstance(data, OwnData):
            data = restated(data, self._texts)
        readers = {
            name: own.predictor.read_new_groups if new_groups else own.predictor.read
            for name, own in self.classes.items()
        }
        return for_each(readers, lambda name, read: read(table_for(name, data), response))

    @cached_property
    def _texts(self) -> dict[Any, frozenset[str]]:
        texts = {}
        for own in self.data.values():
            for name, values in own.source.items():
                has_labels = np.ndim(values) == 1 and values.dtype.kind == "O"
                texts[name] = texts_in(pd.Series(values).unique() if has_labels else ())
        return texts


class SavedEnsemble(Ensemble):
    """Classes that were loaded from a file alone. They have their draws, and predict nothing."""

    @property
    def classes(self) -> Mapping[str, ClassWithData]:
        raise PacBayesError(
            "A file holds no code, so this needs the classes: use pb.load(path, classes)."
        )

    @property
    def scores_rows(self) -> bool:
        return False


def split(table: ReadTable, weights: np.ndarray, seed: Seed) -> Ensemble:
    """Set aside what the classes reserve. A file's classes must find the same split again."""
    records = table.records
    count = len(next(iter(table.data.values())).rows) if records is None else int(records.max()) + 1
    reserved = _reserved(table.data, count)
    rows = Split.shuffled(count, records, reserved, table.groups, seed.rng("reserved"))
    if table.timeline:
        rows = Split(np.argsort(table.timeline.in_time), None, reserved, None, table.timeline)
    classes = {}
    for name, own in table.data.items():
        with naming(name):
            found = with_rows(own, rows, seed.child("class", name), name in table.rounded)
            classes[name] = found
            if found.prior:
                found.prior.check_labels(own.outcome.labels)
    return Ensemble(classes, weights, rows, table.dropped, table.excerpt)


def with_rows(data: ClassData, rows: Split, seed: Seed, rounded: bool) -> ClassWithData:
    """Return one class as an average weighs it."""
    found = data.bind(rows, seed)
    return _on_held_back_rows(as_counts(found) if rounded else found, rows.weighed)


def _reserved(read: Mapping[str, ClassData], count: int) -> ReservedRows:
    wanted = for_each(read, lambda _, own: own.reserve(count)).values()
    training = {own.training for own in wanted if own.training}
    if len(training) > 1:
        sizes = ", ".join(str(count - own) for own in sorted(training))
        raise PacBayesError(
            f"The classes have different numbers of rows to weigh on ({sizes}). Weights compare "
            "classes only on the same rows, so give all the same `holdout`."
        )
    return ReservedRows(max(training, default=0), max(own.scaling for own in wanted))


def bind(
    named: Mapping[str, Specification],
    data: Any,
    seed: Seed | None = None,
    groups: Any = None,
    by_likelihood: bool = True,
) -> Ensemble:
    """Read and split, for those who need the classes with their rows and equal weights."""
    table = read(named, data, groups, by_likelihood)
    return split(table, np.full(len(named), 1 / len(named)), seed or Seed(0))


def _on_held_back_rows(own: ClassWithData, weighed: np.ndarray) -> ClassWithData:
    """Weigh a class that learns from all rows on the same as one that holds some back."""
    if len(own.rows) == np.count_nonzero(weighed):
        return own

    def engine(sampling: Sampling) -> Engine:
        return _GivenTraining(own.engine(sampling), weighed)

    return replace(own, rows=own.rows.take(weighed), engine=engine, parameters=None, terms=None)


@dataclass(eq=False)
class _GivenTraining(Engine):
    """Its Z is that of the held-back rows given the training rows: Z(all) / Z(training)."""

    engine: Engine
    weighed: np.ndarray

    def preview(self, tempering: Tempering) -> Posterior:
        return self._given_training(self.engine.preview, tempering)

    def sample(self, tempering: Tempering) -> Posterior:
        return self._given_training(self.engine.sample, tempering)

    def _with_weights(self, tempering: Tempering, held_back: np.ndarray | float) -> Tempering:
        weights = np.ones(len(self.weighed))
        weights[self.weighed] = held_back
        return replace(tempering, weights=weights)

    def _given_training(
        self, solve: Callable[[Tempering], Posterior], tempering: Tempering
    ) -> Posterior:
        whole = tempering
        if tempering.weights is not None:
            whole = self._with_weights(tempering, tempering.weights)
        after = solve(whole)  # first, so that the other run cannot guide the certified draws
        before = solve(self._with_weights(tempering, 0.0))
        return KnownPosterior(
            after.log_normalizer - before.log_normalizer,
            after.draws,
            float(np.hypot(after.error, before.error)),
            after.warnings,
            after.centre,
            after.notes,
            after.terms,
            after.components,
        )


def _asked(
    name: str, engine: Engine, tempering: Tempering, final: bool
) -> tuple[Posterior, Engine]:
    """The engine is returned too, since it has learned where the posterior lies."""
    with naming(name):
        return (engine.sample if final else engine.preview)(tempering), engine
