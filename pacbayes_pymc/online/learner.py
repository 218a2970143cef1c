"""What all online learners share: River's interface, certificates and files."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd

from pacbayes_pymc import io, losses
from pacbayes_pymc.core.execution import HoldsClosures, RandomSeed, Seed
from pacbayes_pymc.data import Rows
from pacbayes_pymc.data.alignment import aligned
from pacbayes_pymc.data.plain import are_plain
from pacbayes_pymc.data.text import respelled
from pacbayes_pymc.errors import PacBayesError, check_choice, check_count, check_number, listing
from pacbayes_pymc.online.certificates import FORMS, Audit, StreamCertificate
from pacbayes_pymc.online.intervals import Intervals
from pacbayes_pymc.online.progress import ROWS, TEST, Progress, State, Steps
from pacbayes_pymc.online.runs import Run
from pacbayes_pymc.online.streamed import Streamed, require_row

# A learner is offered this many rows at a time, which bounds the memory that it needs.
_MOST_AT_ONCE = 8192
# So many single rows enter the ledger together, which hides the cost of that.
_LONGEST_RUN = 512


def _in_order_of(x: Any, y: Any) -> Any:
    """Pair labelled responses with labelled rows."""
    columns = x.values() if isinstance(x, Mapping) else [x]
    first = next((own for own in columns if isinstance(own, pd.Series | pd.DataFrame)), None)
    return y if first is None else aligned(y, first.index, "y")


def _as_dict(x: Any) -> dict[Any, Any]:
    """Return one row's values by name."""
    require_row(x)
    return {name: x[name] for name in x.keys()}  # noqa: SIM118


class OnlineLearner(HoldsClosures, ABC):
    """Predicts a row, then learns from it."""

    # The progress before the single rows of the `_run`, if there is one.
    _entered: Progress
    _run: Run | None = None
    # The user's classes, unless the predictor is linear.
    _streamed: Streamed | None = None
    # Whether a theorem gives a training bound, and whether that pays a Rényi divergence.
    _trains: bool = True
    _renyi: bool = False

    def _configure(
        self, bound: str, delta: float, burn_in: int, random_seed: RandomSeed, **own: Any
    ) -> None:
        """Check the shared arguments, and keep them with a learner's `own` for its file."""
        self._bound = check_choice("bound", bound, FORMS)
        self._delta = check_number("delta", delta, 0, 1)
        self._burn_in = check_count("burn_in", burn_in, 2)
        self._seed = Seed.of(random_seed)
        self._arguments = {"bound": bound, "delta": delta, "burn_in": burn_in, **own}

    def _begin(
        self, state: State, loss: losses.Loss, count: int | None, labels: Sequence[Any] | None
    ) -> None:
        """`count` is the number of labels, if the response has any."""
        if loss._reads_density:
            raise PacBayesError(
                f"{loss!r} scores a density, and an online learner is certified on the predictions "
                "that it made. Use BoundedLog() for labels, or a clipped loss for numbers."
            )
        if labels is not None:
            labels = [x.item() if isinstance(x, np.generic) else x for x in labels]
            if not len(labels) == len(set(labels)) == count:
                raise PacBayesError(
                    f"labels must name the response's {count or 'no'} labels, in the order of "
                    "their codes."
                )
        self._arguments["labels"] = labels
        self._labels = None if count is None else tuple(labels or range(count))
        self._codes = {label: code for code, label in enumerate(self._labels or ())}
        intervals = Intervals() if count is None else None
        self._progress = self._start = Progress(state, loss, intervals=intervals)

    @property
    def _progress(self) -> Progress:
        if self._run and self._run.taken:
            self._progress = self._run.finished()
        return self._entered

    @_progress.setter
    def _progress(self, progress: Progress) -> None:
        self._run, self._entered = None, progress

    def _new_run(self, start: Progress) -> Run | None:
        """Return a quick route for single rows, if the learner has one by now."""
        return None

    def _running(self) -> Run | None:
        if self._run is None:
            self._run = self._new_run(self._entered)
            self._longest = min(_LONGEST_RUN, self._room(self._entered))
        return self._run

    def _end_run(self) -> None:
        self._progress = self._progress

    def _plain_response(self, y: Any) -> float | None:
        """Return what `_responses` would for one row, or None to leave that to it."""
        if self._labels is not None:
            return self._codes.get(y)
        if not are_plain((y,)):
            return None
        self._entered.loss._check_response(np.asarray(y))
        return float(y)

    def _responses(self, y: Any, n: int, loss: losses.Loss) -> np.ndarray:
        """Return the numbers or the labels' codes of `n` rows."""
        if self._labels and isinstance(self._labels[0], tuple):  # NumPy would take these apart
            values = np.fromiter([y] if isinstance(y, tuple) else y, dtype=object)
        else:
            values = np.asarray(y, dtype=object if self._labels else None).ravel()
        if len(values) != n:
            raise PacBayesError(f"There are {len(values)} responses for {n} rows.")
        if self._labels is not None:
            try:
                labels = respelled(values, self._labels)
                return np.fromiter(map(self._codes.__getitem__, labels), np.int64, n)
            except (KeyError, TypeError) as error:
                raise PacBayesError(
                    f"The label {error} is not one of {listing(self._labels)}. Name yours with "
                    "`labels`."
                ) from None
        if values.dtype.kind not in "biuf" or not np.isfinite(values).all():
            raise PacBayesError(
                "The response must be a finite number, but is missing, infinite or text."
            )
        loss._check_response(values)
        return values.astype(float)

    @abstractmethod
    def _read(self, x: Any, single: bool) -> Rows:
        """Check and convert predictors."""

    @abstractmethod
    def _predict(self, rows: Rows) -> np.ndarray:
        """Predict with the current state."""

    @abstractmethod
    def _advance(self, progress: Progress, rows: Rows) -> tuple[State, Steps]:
        """Return the state after one or more of the first rows, leaving the old one untouched."""

    @abstractmethod
    def _in_hindsight(self, rows: Rows) -> tuple[float, np.ndarray]:
        """Return the lowest total loss of a fixed hypothesis, and each row's lowest loss."""

    def _predict_one(self, x: Any) -> Any:
        run = self._run or self._running()
        try:
            found = run.predict(x if type(x) is dict else _as_dict(x)) if run else None
        except Exception:  # the route of batches will say what is wrong
            found = None
        return self._predict(self._read(x, True))[0] if found is None else found

    def predict_one(self, x: Any) -> Any:
        """Predict one row, given as a dict: a number, or the most probable label.

        Parameters
        ----------
        x
            One row's values by name.

        Returns
        -------
        float or label
        """
        if self._labels is not None:
            chances = self.predict_proba_one(x)
            return max(chances, key=chances.__getitem__)
        return float(self._entered.loss._restrict(self._predict_one(x)))

    def predict_interval(self, x: Any, prob: float = 0.9) -> tuple[float, float]:
        """Return an interval for one row's response, by adaptive conformal prediction.

        On any sequence, the intervals for n rows running miss at most (1 − `prob`) n + 33 of them,
        if each row is learned before the next is predicted. That says nothing of a single row.

        Parameters
        ----------
        x
            One row's values by name.
        prob
            The share of rows to cover. Asking changes nothing, so any may be asked at any time.

        Returns
        -------
        lower, upper : float
            Both ends belong to it. It is unbounded for the first row, and where a level has
            missed 20 rows too many.

        Examples
        --------
        >>> import pacbayes_pymc as pb
        >>> from sklearn.datasets import load_diabetes
        >>> patients = load_diabetes(as_frame=True, scaled=False).frame
        >>> learner = pb.OnlineGradientDescent(loss=pb.losses.ClippedSquared())
        >>> learner.learn_many(patients[["bmi", "bp"]], patients["target"])
        >>> lower, upper = learner.predict_interval({"bmi": 30.0, "bp": 100.0}, prob=0.8)
        >>> lower < 200 < upper
        True
        """
        prob = check_number("prob", prob, 0, 1)
        progress = self._progress
        if progress.intervals is None:
            raise PacBayesError(
                "The response is a label, which has no interval. Use predict_proba_one."
            )
        prediction = self.predict_one(x)
        intervals = progress.intervals.settled()
        if intervals is not progress.intervals:
            self._progress = replace(progress, intervals=intervals)
        ends = intervals.calibration.interval(self._centre(prediction), prediction, prob)
        lower, upper = self.loss._restrict(np.array(ends)).tolist()
        return lower, upper

    def _centre(self, prediction: float) -> float:
        """Return the point from which the next row's error will be measured."""
        return prediction

    def predict_proba_one(self, x: Any) -> dict[Any, float]:
        """Return each label's probability.

        Parameters
        ----------
        x
            One row's values by name.

        Returns
        -------
        dict
        """
        if self._labels is None:
            raise PacBayesError("The response is a number. Use predict_one.")
        found = self._predict_one(x)
        chances = found.tolist() if found.ndim else [1 - float(found), float(found)]
        return dict(zip(self._labels, chances, strict=True))

    def learn_one(self, x: Any, y: Any) -> None:
        """Record the loss of the prediction for one row, and then learn from it.

        Parameters
        ----------
        x
            One row's values by name.
        y
            Its response.
        """
        run = self._run or self._running()
        learned = False
        try:
            if run and (response := self._plain_response(y)) is not None:
                learned = run.learn(x if type(x) is dict else _as_dict(x), response)
        except Exception:  # the route of batches will say what is wrong
            pass
        finally:  # also after an interrupt, half way through the row
            if not (run and learned and len(run.taken) < self._longest):
                self._end_run()
        if not learned:
            self._learn(self._read(x, True), y)

    def learn_many(self, X: Any, y: Any) -> None:
        """Do what `learn_one` would for each row, faster. If any is bad, none is learned.

        Parameters
        ----------
        X
            A table, or a mapping of arrays; for a linear learner also a matrix.
        y
            The responses. If they have the rows' index labels, they are paired by label.
        """
        self._learn(self._read(X, False), _in_order_of(X, y))

    def _with_responses(self, rows: Rows, y: Any) -> Rows:
        return Rows(rows.inputs, self._responses(y, len(rows), self.loss), rows.index)

    def _learn(self, predictors: Rows, y: Any) -> None:
        self._progress = self._after(self._progress, self._with_responses(predictors, y))

    def _room(self, progress: Progress) -> int:
        """Return how many rows may enter together. The loss changes at the end of the burn-in."""
        return self._burn_in - progress.seen if progress.loss._needs_scale else _MOST_AT_ONCE

    def _after(self, progress: Progress, rows: Rows) -> Progress:
        done = 0
        with np.errstate(all="ignore"):
            while done < len(rows):
                room = self._room(progress)
                block = rows if len(rows) == 1 else rows.take(slice(done, done + room))
                state, steps = self._advance(progress, block)
                taken = len(steps.predictions)
                progress = progress.after(state, steps, block.y[:taken], self._burn_in)
                done += taken
        return progress.remembering(progress.memory.after(rows, self._streamed))

    def _audit(self) -> Audit:
        progress = self._progress
        tested = progress.remembering(progress.memory.tested(self._streamed))
        obstacle = self._streamed.obstacle if self._streamed else None
        joined = self._streamed.joined.values() if self._streamed else ()
        units = sum(len(own["units"]) for own in joined)
        return Audit(tested, self._bound, self._delta, self._renyi, self._trains, obstacle, units)

    @property
    def loss(self) -> losses.Loss:
        """The loss that is certified. An automatic scale is filled in after the burn-in."""
        return self._progress.loss

    @property
    def rows_seen(self) -> int:
        """The number of rows learned from."""
        return self._entered.seen + (len(self._run.taken) if self._run else 0)

    @property
    def certificate(self) -> StreamCertificate | None:
        """The bound on the expected loss of the predictions so far; None during the burn-in."""
        return self._audit().certificate(training=False)

    @property
    def training_certificate(self) -> StreamCertificate | None:
        """The bound for each posterior on a redraw of its last row, where a theorem gives one."""
        return self._audit().certificate(training=True)

    @property
    def history(self) -> pd.DataFrame:
        """The average loss and its bound by the number of rows seen, at up to 513 points."""
        return self._audit().history()

    def regret(self, X: Any, y: Any) -> pd.Series:
        """Return the summed `loss` on these rows, and the `static` and `dynamic` regret.

        The rows are replayed from the learner's first state, so for the rows that it saw this is
        its own regret. The best hypotheses are found by search: true regrets can only be higher.

        Parameters
        ----------
        X, y
            As in `learn_many`.

        Returns
        -------
        Series
        """
        replayed = self._fresh()
        replayed.learn_many(X, y)
        sums = replayed._progress.ledger.sums
        counted = int(sums[ROWS])
        if not counted:
            raise PacBayesError(f"Regret needs more rows than the burn-in of {self._burn_in}.")
        rows = replayed._with_responses(replayed._read(X, False), _in_order_of(X, y))
        fixed, by_row = replayed._in_hindsight(rows.take(slice(-counted, None)))
        total = sums[TEST]
        return pd.Series({"loss": total, "static": total - fixed, "dynamic": total - by_row.sum()})

    def __repr__(self) -> str:
        head = f"{type(self).__name__} after {self.rows_seen} rows"
        audit = self._audit()
        if audit.reason:
            return f"{head}. No certificate, because {audit.reason}."
        if certificate := audit.certificate(training=False):
            return f"{head}\n{certificate}"
        if self.rows_seen:
            return f"{head}. No certificate yet: the first {self._burn_in} rows set the scales."
        return f"{head}. No certificate yet."

    def __copy__(self) -> Self:
        """Progress is replaced and never changed, so a shallow copy goes its own way."""
        self._end_run()
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        return other

    def __getstate__(self) -> bytes:
        self._end_run()
        return super().__getstate__()

    def _fresh(self) -> Self:
        """Return a copy that has seen no row."""
        fresh = copy.copy(self)
        fresh._progress = self._start
        return fresh

    def _make_room(self, names: Sequence[Any]) -> None:
        """Take in features that have been 0 so far, if the learner still can."""

    def _feature_names(self) -> list[Any]:
        """Name the numeric features that the learner has met in rows."""
        return []

    def _extras(self) -> dict[str, Any]:
        """Return further things to save, which `_rebuilt` gets back."""
        return {}

    def save(self, path: io.PathLike) -> None:
        """Write the learner to a netCDF file, from which it continues as if never stopped.

        Parameters
        ----------
        path
            The file's name.
        """
        progress = self._progress
        record = {
            "arguments": self._arguments,
            "seed": (self._seed.entropy, self._seed.path),
            "first_loss": io.to_record(self._start.loss),
            "progress": io.to_record(progress.remembering(progress.memory.compact())),
            "extras": self._extras(),
        }
        io.save(path, type(self).__name__, record)

    @classmethod
    @abstractmethod
    def _rebuilt(cls, classes: Any, arguments: dict[str, Any], extras: dict[str, Any]) -> Self:
        """Make a new learner like the saved one."""

    @classmethod
    def load(
        cls, path: io.PathLike, classes: Any = None, *, loss: losses.Loss | None = None
    ) -> Self:
        """Resume a saved learner. Pass its PyMC classes again, if any, and any `Custom` loss.

        Parameters
        ----------
        path
            The file's name.
        classes, loss
            The code that no file holds.

        Returns
        -------
        The learner
        """
        with io.opened(path, cls.__name__) as record:
            first = io.saved_loss(record["first_loss"], loss)
            arguments = record["arguments"] | {"loss": first, "random_seed": Seed(*record["seed"])}
            learner = cls._rebuilt(classes, arguments, record["extras"])
            # Only an automatic scale makes the loss differ from the first.
            same: dict[str, Any] = {} if first._needs_scale else {"loss": first}
            if record["progress"]["intervals"] is None:
                same["intervals"] = learner._start.intervals
            learner._progress = io.from_record(Progress, record["progress"], **same)
        return learner
