"""What all online learners share: River's interface, certificates and files."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, Self

import cloudpickle
import numpy as np
import pandas as pd

from pacbayes_pymc import io, losses
from pacbayes_pymc.core.execution import RandomSeed, Seed
from pacbayes_pymc.data import Rows
from pacbayes_pymc.data.alignment import aligned
from pacbayes_pymc.data.text import respelled
from pacbayes_pymc.errors import PacBayesError, check_choice, check_count, check_number, listing
from pacbayes_pymc.online.certificates import FORMS, Audit, StreamCertificate
from pacbayes_pymc.online.progress import ROWS, TEST, Progress, State, Steps
from pacbayes_pymc.online.regret import Hypotheses, in_hindsight
from pacbayes_pymc.online.streamed import Streamed

# A learner is offered this many rows at a time, which bounds the memory that it needs.
_MOST_AT_ONCE = 8192


def _in_order_of(x: Any, y: Any) -> Any:
    """Pair labelled responses with labelled rows."""
    columns = x.values() if isinstance(x, Mapping) else [x]
    first = next((own for own in columns if isinstance(own, pd.Series | pd.DataFrame)), None)
    return y if first is None else aligned(y, first.index, "y")


class _Responses:
    """Numbers, or `count` labels, which are 0, 1 and so on unless they have `names`."""

    def __init__(self, count: int | None, names: Sequence[Any] | None) -> None:
        self.names: list[Any] | None = None
        if names is not None:
            self.names = [x.item() if isinstance(x, np.generic) else x for x in names]
            if not len(self.names) == len(set(self.names)) == count:
                raise PacBayesError(
                    f"labels must name the response's {count or 'no'} labels, in the order of "
                    "their codes."
                )
        self.labels = None if count is None else tuple(self.names or range(count))
        self._codes = {label: code for code, label in enumerate(self.labels or ())}

    def read(self, y: Any, n: int, loss: losses.Loss) -> np.ndarray:
        """Return the numbers or the labels' codes of `n` rows."""
        values = self._flat(y)
        if len(values) != n:
            raise PacBayesError(f"There are {len(values)} responses for {n} rows.")
        if self.labels is not None:
            try:
                labels = respelled(values, self.labels)
                return np.fromiter(map(self._codes.__getitem__, labels), np.int64, n)
            except (KeyError, TypeError) as error:
                raise PacBayesError(
                    f"The label {error} is not one of {listing(self.labels)}. Name yours with "
                    "`labels`."
                ) from None
        if values.dtype.kind not in "biuf" or not np.isfinite(values).all():
            raise PacBayesError(
                "The response must be a finite number, but is missing, infinite or text."
            )
        loss._check_response(values)
        return values.astype(float)

    def _flat(self, y: Any) -> np.ndarray:
        if self.labels is None:
            return np.asarray(y).ravel()
        if isinstance(self.labels[0], tuple):  # NumPy would take these apart
            return np.fromiter([y] if isinstance(y, tuple) else y, dtype=object)
        return np.asarray(y, dtype=object).ravel()


class OnlineLearner(ABC):
    """Predicts a row, then learns from it."""

    _progress: Progress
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
        self._responses = _Responses(count, labels)
        self._labels = self._responses.labels
        self._arguments["labels"] = self._responses.names
        self._start = Progress(state, loss)
        self._progress = self._start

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
    def _hypotheses(self, rows: Rows) -> list[Hypotheses]:
        """Return, for each class, hypotheses to search from and the way they predict."""

    def _lowest_losses(self, rows: Rows) -> np.ndarray:
        """Return each row's lowest possible loss, where that is known in closed form."""
        return np.ones(len(rows))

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
        return float(self.loss._restrict(self._predict(self._read(x, True)))[0])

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
        found = self._predict(self._read(x, True))[0]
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
        return Rows(rows.inputs, self._responses.read(y, len(rows), self.loss), rows.index)

    def _before(self, rows: Rows) -> Progress:
        """Return the progress that these rows continue."""
        return self._progress

    def _learn(self, predictors: Rows, y: Any) -> None:
        self._progress = self._after(self._before(predictors), self._with_responses(predictors, y))

    def _after(self, progress: Progress, rows: Rows) -> Progress:
        done = 0
        with np.errstate(all="ignore"):
            while done < len(rows):
                burning_in = progress.loss._needs_scale
                room = self._burn_in - progress.seen if burning_in else _MOST_AT_ONCE
                block = rows if len(rows) == 1 else rows.take(slice(done, done + room))
                state, steps = self._advance(progress, block)
                taken = len(steps.predictions)
                progress = progress.after(state, steps, block.y[:taken], self._burn_in)
                done += taken
        return progress.remembering(progress.memory.after(rows, self._known_to_prior))

    def _known_to_prior(self, rows: Rows, level: float) -> int:
        return self._streamed.known_to_prior(rows, level) if self._streamed else 0

    def _audit(self) -> Audit:
        progress = self._progress
        tested = progress.remembering(progress.memory.tested(self._known_to_prior))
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
        return self._progress.seen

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
        rows = rows.take(slice(-counted, None))
        fixed, by_row = in_hindsight(replayed._hypotheses(rows), rows, replayed.loss, self._seed)
        changing = np.minimum(by_row, replayed._lowest_losses(rows)).sum()
        total = sums[TEST]
        return pd.Series({"loss": total, "static": total - fixed, "dynamic": total - changing})

    def __repr__(self) -> str:
        head = f"{type(self).__name__} after {self.rows_seen} rows"
        audit = self._audit()
        if audit.reason:
            return f"{head}. No certificate, because {audit.reason}."
        certificate = audit.certificate(training=False)
        if certificate:
            return f"{head}\n{certificate}"
        if self.rows_seen:
            return f"{head}. No certificate yet: the first {self._burn_in} rows set the scales."
        return f"{head}. No certificate yet."

    def __getstate__(self) -> bytes:
        """PyMC classes hold closures, which only cloudpickle can carry to another process."""
        return cloudpickle.dumps(vars(self))

    def __setstate__(self, state: bytes) -> None:
        vars(self).update(cloudpickle.loads(state))

    def __copy__(self) -> Self:
        """Progress is replaced and never changed, so a shallow copy goes its own way."""
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        return other

    def _fresh(self) -> Self:
        """Return a copy that has seen no row."""
        fresh = copy.copy(self)
        fresh._progress = self._start
        return fresh

    def _make_room(self, names: Sequence[Any]) -> None:  # noqa: B027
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
            same = {} if first._needs_scale else {"loss": first}
            learner._progress = io.from_record(Progress, record["progress"], **same)
        return learner
