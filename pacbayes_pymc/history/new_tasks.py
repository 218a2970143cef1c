"""`MixturePrior.certify`: fit each held-out task to a few rows, and score it on the others.

The bound needs independent tasks. So nothing passes from one to another, but for a refusal.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from pacbayes_pymc.averaging.average import Average
from pacbayes_pymc.averaging.ensemble import ByClass, split
from pacbayes_pymc.averaging.reading import WHY_DROPPED, OwnData, read, usable_rows
from pacbayes_pymc.certificates import premises
from pacbayes_pymc.certificates.holdout import check_predictor
from pacbayes_pymc.certificates.tasks import TaskCertificate, beside_guessing, of_tasks, scores_of
from pacbayes_pymc.core.class_prior import LABELS
from pacbayes_pymc.core.execution import Runner
from pacbayes_pymc.core.protocols import Specification
from pacbayes_pymc.data import Fingerprint, Outcome, Table
from pacbayes_pymc.data.groups import EACH_ROW
from pacbayes_pymc.data.outcome import ConstantResponseError
from pacbayes_pymc.data.overlap.repeats import FALSE_ALARMS, count_shared, is_same_table
from pacbayes_pymc.errors import PacBayesError, check_count, listing, warn
from pacbayes_pymc.fitting.choices import tune
from pacbayes_pymc.fitting.options import Options
from pacbayes_pymc.fitting.stages import Given, draw, read_for
from pacbayes_pymc.history.past_task import PastTask
from pacbayes_pymc.history.reading import naming_task, read_tasks
from pacbayes_pymc.losses import Loss, ZeroOne, _Automatic
from pacbayes_pymc.tuning.scale import size_for

# One task in so many, up to the second number, sets an automatic size. The grid's price would cost
# a bound on 80 tasks as much as losing two in three of them.
_TASKS_PER_SIZING_TASK = 10
_MOST_SIZING_TASKS = 5
_ASSUMPTIONS = (
    "these tasks are independent draws from the same distribution as new tasks, and that a new "
    "task's first rows are as random as those that were drawn here",
    "the prior, the classes, any scaling or categories of the columns, and the settings were fixed "
    "without these tasks (a past task with another name and other rows cannot be recognised)",
)
_TOLD_LEVELS = "a new task's fit is told all its levels, as by a pandas Categorical"

Classes = Mapping[str, Specification]
Found = TypeVar("Found")


@dataclass(frozen=True, eq=False)
class NewTask:
    """A held-out task, cut into the `few` rows to learn from and the `rest`."""

    label: Any
    few: OwnData
    rest: OwnData


@dataclass(frozen=True, eq=False)
class Reading:
    """What the classes make of a whole task. No fit gets any of it, but for the loss's kind."""

    outcome: Outcome
    y: np.ndarray
    loss: Loss
    fingerprints: dict[str, Fingerprint]
    assumptions: list[str]


@dataclass(frozen=True, eq=False)
class Learning:
    """How any task is fitted: the classes under their priors, with their weights."""

    named: Classes
    weights: np.ndarray
    options: Options

    def tried(self, task: NewTask, use: Callable[[Average, ByClass], Found]) -> Found | str:
        """Fit a task's few rows and `use` the rest; or say why that failed."""
        seed = self.options.sampling.seed.child("task", str(task.label))
        sampling = replace(self.options.sampling, seed=seed, runner=Runner())
        options = replace(self.options, sampling=sampling)
        try:
            ensemble = split(read_for(self.named, task.few, options), self.weights, seed)
            choices = tune(ensemble.sampled_by(sampling), options, Given().tempering(ensemble))
            return use(draw(choices), ensemble.read(task.rest, True))
        except (Warning, MemoryError):  # these say nothing of the task
            raise
        except Exception as error:  # an estimator may raise anything on so few rows
            return str(error) if isinstance(error, PacBayesError) else repr(error)

    def on_each(
        self, tasks: list[NewTask], use: Callable[[Average, ByClass], Found]
    ) -> dict[Any, Found | str]:
        """Try every task, as a job of its own."""
        found = self.options.sampling.runner.map([partial(self.tried, x, use) for x in tasks], 1)
        return {task.label: own for task, own in zip(tasks, found, strict=True)}


def read_new_tasks(tasks: Any, task: Any, past: Mapping[Any, PastTask]) -> dict[Any, Any]:
    """Read the tasks, each alone. Refuse the name of a past one; a list's tasks have none."""
    tables = read_tasks(tasks, task, None, apart=True)
    texts = set(map(str, past))  # a file may have only the text of a label
    known = [label for label in tables if label in past or str(label) in texts]
    if known and not isinstance(tasks, list | tuple):
        raise PacBayesError(
            f"The prior was learned from the tasks {listing(known)}, and a bound for a new task "
            "needs tasks that it never saw. Leave them out; or, if they are other tasks under the "
            "same names, pass the tables as a list."
        )
    return tables


def certify_tasks(
    given: Classes,
    tables: Mapping[Any, Any],
    past: Mapping[Any, PastTask],
    rows: int,
    predictor: str | None,
    options: Options,
) -> TaskCertificate:
    """Certify the classes under the options' prior, and under their own."""
    rows = check_count("rows", rows)
    if options.groups is not None and not np.array_equal(options.groups, EACH_ROW):
        raise PacBayesError("The tasks are the groups here. Leave out `groups`, or pass 'rows'.")
    plain = replace(options, prior=None)
    learning = Learning(*options.with_prior(given), plain)
    partial_classes = {name: own._for_partial_data() for name, own in given.items()}
    alone = Learning(*plain.with_prior(partial_classes), plain)
    tasks, readings = _cut(learning, tables, past, rows)
    first = next(iter(readings.values()))
    loss = first.loss
    predictor = predictor or ("label" if isinstance(loss, ZeroOne) else "mean")
    check_predictor(predictor, loss, loss, first.outcome)
    aside = []
    if loss._needs_scale:
        order = options.sampling.seed.rng("sizing").permutation(len(tasks))
        count = min(math.ceil(len(tasks) / _TASKS_PER_SIZING_TASK), _MOST_SIZING_TASKS)
        aside = [tasks[place] for place in order[:count]]
    counted = [task for task in tasks if task not in aside]
    if not counted:
        raise PacBayesError("One task cannot both size the loss and be counted. Pass more tasks.")
    steps = len(aside) + 2 * len(counted)
    with options.sampling.runner.showing("Trying new tasks", steps, options.progressbar):
        if aside:
            assert isinstance(loss, _Automatic)
            sizes = learning.on_each(aside, lambda own, rest: size_for(own, first.loss, rest))
            loss = loss._near(float(np.median(_successes(sizes, rows))))
        score = partial(scores_of, loss=loss, predictor=predictor)
        stated = replace(plain, loss=loss)
        scores = replace(learning, options=stated).on_each(counted, score)
        _successes(scores, rows)
        scores_alone = replace(alone, options=stated).on_each(counted, score)
    responses = [readings[task.label].y for task in counted if task.label in readings]
    assumptions = (x for own in readings.values() for x in own.assumptions)
    large = {task.label for task in tasks}
    shared: dict[str, Any] = {
        "assumptions": tuple(dict.fromkeys([*_ASSUMPTIONS, *assumptions])),
        "predictor": predictor,
        "scope": f"of a new task, after learning from {rows} of its rows",
        "rows": rows,
        "too_small": tuple(label for label in tables if label not in large),
        "set_aside": tuple(task.label for task in aside),
    }

    def certified(own: dict[Any, list[float] | str], **more: Any) -> TaskCertificate:
        # A size that another fit has chosen may come from these very tasks.
        found = of_tasks(own, loss, options.delta, 0.0 if aside else loss._price)
        scored = [x for x in own.values() if not isinstance(x, str)]
        return beside_guessing(replace(found, **shared, **more), scored, first.outcome, responses)

    return certified(scores, without_history=certified(scores_alone))


def _successes(found: Mapping[Any, Found | str], rows: int) -> list[Found]:
    """Return the results. If there are none, the cause is hardly in the tasks."""
    if results := [own for own in found.values() if not isinstance(own, str)]:
        return results
    label, reason = next(iter(found.items()))
    raise PacBayesError(
        f"None of the tasks {listing(found, 3)} can be fitted to {rows} rows and scored on its "
        f"others. Task {label!r}: {reason}"
    )


def _cut(
    learning: Learning, tables: Mapping[Any, Any], past: Mapping[Any, PastTask], rows: int
) -> tuple[list[NewTask], dict[Any, Reading]]:
    """Check every task before the long work, and cut those that have rows to spare."""
    tasks, dropped = [], 0
    readings: dict[Any, Reading] = {}
    named, seed = learning.named, learning.options.sampling.seed
    marks = {name: own._unusable for name, own in named.items()}
    for label, table in tables.items():
        size = max(map(len, table.values()), default=0)
        if size <= rows:
            continue
        with naming_task(label):
            data, _, lost = usable_rows(marks, _for_classes(named, table, tables, past), None)
            dropped, size = dropped + lost, size - lost
            places = np.arange(size)
            try:
                places, size, reading = _read_whole(learning, data, past, rows, len(tables))
            except ConstantResponseError:  # its fit will say so too
                reading = None
        if len(places) > rows:
            order = seed.rng("rows", str(label)).permutation(len(places))
            parts = np.split(places[order], [rows])
            cut = (
                {x: Table(own).selected(part, size) for x, own in data.items()} for part in parts
            )
            tasks.append(NewTask(label, *map(OwnData, cut)))
            readings |= {label: replace(reading, y=reading.y[order])} if reading else {}
    if not readings:
        raise PacBayesError(f"No task has more than {rows} rows, and a response that varies.")
    if dropped:
        warn(f"{dropped} rows of these tasks were dropped, {WHY_DROPPED}.")
    _check_apart(readings, learning.options)
    return tasks, readings


def _for_classes(
    named: Classes, table: Any, tables: Mapping[Any, Any], past: Mapping[Any, PastTask]
) -> OwnData:
    """Give a task the history's labels, which it may not all have, and stand-ins for columns."""
    summaries = (own for task in past.values() for own in task.summaries.values())
    labels: list[Any] = next((own[LABELS] for own in summaries if LABELS in own), [])
    for name in {name for own in named.values() for name in own._response_names()} & set(table):
        if Table(table).has_labels(name) and set(Table(table).distinct(name)) <= set(labels):
            table[name] = pd.Series(table[name]).astype(object).astype(pd.CategoricalDtype(labels))
    found = OwnData({name: own._completed(table) for name, own in named.items()})
    for name in {name for own in found.values() for name in own} - set(table):
        if not any(name in other for other in tables.values()):
            raise PacBayesError(f"No task has the column {name!r}.")
    return found


def _read_whole(
    learning: Learning, data: OwnData, past: Mapping[Any, PastTask], rows: int, count: int
) -> tuple[np.ndarray, int, Reading | None]:
    """Return the places of a task's distinct records among all its rows, and their number.

    Refuse a task that the classes know already, or cannot predict row by row.
    """
    options = learning.options
    table = read(learning.named, data, options.groups, not options.from_loss)
    first = next(iter(table.data.values()))
    kept = np.ones(len(first.rows), dtype=bool) if first.kept is None else first.kept
    places = np.flatnonzero(kept)
    if table.records is not None:  # a copy of a row that was learned from would be no new row
        places = places[np.unique(table.records, return_index=True)[1]]
    if len(places) <= rows:
        return places, len(kept), None
    ensemble = split(table, learning.weights, options.sampling.seed)
    loss = options.loss_for(ensemble)
    history = [own for task in past.values() for own in task.seen]
    fingerprints = {}
    for name, own in ensemble.classes.items():
        reason = own.provenance.holdout_obstacle(own.data.rows)
        if loss._reads_density:
            reason = reason or own.provenance.density_obstacle(own.data.rows)
        if reason:
            raise PacBayesError(f"No theorem covers class {name!r}, because {reason}.")
        fingerprints[name] = new = own.data.fingerprint(own.data.rows)
        if _shares(new, [*history, *own.provenance.shaping_rows], options, count):
            raise PacBayesError(
                f"It has rows from which the prior was learned, or class {name!r} was built. A "
                "bound for a new task needs tasks that neither has seen: leave it out, and build "
                "a Bambi model on the past tasks. If equal rows are distinct records, pass "
                "groups='rows'."
            )
    assumptions = premises.of_scores(ensemble, loss)
    if any(own.provenance.factors() for own in ensemble.classes.values()):
        assumptions.append(_TOLD_LEVELS)
    if table.records is not None:
        assumptions.append("copies of a row count as one record, in a new task too")
    if options.groups is not None:
        assumptions.append("every row is a record of its own, whatever it equals (groups='rows')")
    y = first.rows.y[np.cumsum(kept)[places] - 1]
    return places, len(kept), Reading(ensemble.outcome, y, loss, fingerprints, assumptions)


def _shares(new: Fingerprint, sets: list[Fingerprint], options: Options, tests: int) -> bool:
    """Whether some of a task's rows are in other sets. So many `tests` share the false alarms."""
    if options.groups is None:
        return bool(count_shared(new, sets, FALSE_ALARMS / tests))
    return any(len(old.keyed) and is_same_table(new, old) for old in sets)


def _check_apart(readings: Mapping[Any, Reading], options: Options) -> None:
    """Refuse tasks that share rows. Each meets the earlier ones as one set, which is quicker."""
    for name in next(iter(readings.values())).fingerprints:
        earlier: list[Fingerprint] = []
        by_tally: dict[bytes, list[Fingerprint]] = {}
        for label, reading in readings.items():
            new = reading.fingerprints[name]
            alike = by_tally.setdefault(np.sort(new.responses).tobytes(), [])
            if any(_shares(new, sets, options, len(readings)) for sets in (earlier, alike)):
                raise PacBayesError(
                    f"Task {label!r} shares rows with an earlier one of these tasks, and the bound "
                    "needs independent ones. Give each row to one task. If equal rows are distinct "
                    "records, pass groups='rows'."
                )
            earlier = [Fingerprint.joined([*earlier, new])]
            alike.append(new)
