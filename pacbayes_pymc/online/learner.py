"""What all online learners share: River's interface, the burn-in, certificates and files."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import cloudpickle
import numpy as np
import pandas as pd

from pacbayes_pymc import io, losses
from pacbayes_pymc.core.execution import RandomSeed, Seed
from pacbayes_pymc.data import Rows, blocks
from pacbayes_pymc.errors import PacBayesError, check_choice, check_count, check_number, listing
from pacbayes_pymc.online.ledger import FORMS, Ledger, StreamCertificate, stream_bound
from pacbayes_pymc.online.memory import Memory
from pacbayes_pymc.online.regret import lowest_total
from pacbayes_pymc.online.streamed import Streamed

# Each row's prediction before it, and its training loss and complexity after it.
Steps = tuple[np.ndarray, np.ndarray, np.ndarray]
Hypotheses = tuple[np.ndarray, Callable[[np.ndarray, Rows], np.ndarray]]


@dataclass(frozen=True, eq=False)
class Progress:
    """All that changes. It is replaced whole, so a failure leaves the learner as it was."""

    state: dict[str, Any]
    loss: losses.Loss
    seen: int = 0
    ledger: Ledger = field(default_factory=Ledger)
    residuals: np.ndarray = field(default_factory=lambda: np.zeros(0))
    memory: Memory = field(default_factory=Memory)


class OnlineLearner(ABC):
    """Predicts a row, then learns from it."""

    _labels: tuple[Any, ...] | None
    _progress: Progress
    _obstacle: str | None = None
    _class: Streamed | None = None
    _trains: bool = True
    _renyi: bool = False

    def _configure(
        self, bound: str, delta: float, burn_in: int, random_seed: RandomSeed, **own: Any
    ) -> None:
        self._bound, self._delta = (
            check_choice("bound", bound, FORMS),
            check_number("delta", delta, 0, 1),
        )
        self._burn_in, self._seed = check_count("burn_in", burn_in, 2), Seed.of(random_seed)
        self._arguments = {"bound": bound, "delta": delta, "burn_in": burn_in, **own}

    def _begin(
        self,
        state: dict[str, Any],
        loss: losses.Loss,
        count: int | None,
        labels: Sequence[Any] | None,
    ) -> None:
        """`count` is the number of labels, if the response has any."""
        if labels is not None:
            labels = [x.item() if isinstance(x, np.generic) else x for x in labels]
        if labels is not None and not len(labels) == len(set(labels)) == count:
            raise PacBayesError(
                f"labels must name the response's {count or 'no'} labels, in the order of their "
                "codes."
            )
        self._labels = None if count is None else tuple(labels or range(count))
        self._codes = {label: code for code, label in enumerate(self._labels or ())}
        self._arguments["labels"] = labels and list(labels)
        self._progress = self._start = Progress(state, loss)

    @abstractmethod
    def _read(self, x: Any, single: bool) -> Rows:
        """Check and convert predictors."""

    @abstractmethod
    def _predict(self, rows: Rows) -> np.ndarray:
        """Predict with the current state."""

    @abstractmethod
    def _advance(self, progress: Progress, rows: Rows) -> tuple[dict[str, Any], Steps]:
        """Return the state after one or more of the first rows, leaving the old one untouched."""

    @abstractmethod
    def _hypotheses(self, rows: Rows) -> list[Hypotheses]:
        """Return, for each class, hypotheses to search from and the way they predict."""

    def _responses(self, y: Any, n: int) -> np.ndarray:
        if self._labels and isinstance(self._labels[0], tuple):  # NumPy would take these apart
            values = np.fromiter([y] if isinstance(y, tuple) else y, dtype=object)
        else:
            values = np.asarray(y, dtype=None if self._labels is None else object).ravel()
        if len(values) != n:
            raise PacBayesError(f"There are {len(values)} responses for {n} rows.")
        if self._labels is not None:
            try:
                return np.fromiter(map(self._codes.__getitem__, values), np.int64, n)
            except (KeyError, TypeError) as error:
                raise PacBayesError(
                    f"The label {error} is not one of {listing(self._labels)}. Name yours with "
                    "`labels`."
                ) from None
        if values.dtype.kind not in "biuf" or not np.isfinite(values).all():
            raise PacBayesError(
                "The response must be a finite number, but is missing, infinite or text."
            )
        self.loss._check_response(values)
        return values.astype(float)

    def predict_one(self, x: Any) -> Any:
        """Predict one row, given as a dict: a number, or the most probable label."""
        if self._labels is not None:
            return max((chances := self.predict_proba_one(x)), key=chances.__getitem__)
        return float(self.loss._restrict(self._predict(self._read(x, True)))[0])

    def predict_proba_one(self, x: Any) -> dict[Any, float]:
        """Return each label's probability."""
        if self._labels is None:
            raise PacBayesError("The response is a number. Use predict_one.")
        found = self._predict(self._read(x, True))[0]
        return dict(
            zip(
                self._labels,
                found.tolist() if found.ndim else [1 - float(found), float(found)],
                strict=True,
            )
        )

    def learn_one(self, x: Any, y: Any) -> None:
        """Record the loss of the prediction for one row, and then learn from it."""
        self._learn(self._read(x, True), y)

    def learn_many(self, X: Any, y: Any) -> None:
        """Do what `learn_one` would for each row, faster. If any is bad, none is learned."""
        self._learn(self._read(X, False), y)

    def _learn(self, rows: Rows, y: Any) -> None:
        rows, progress, done = (
            Rows(rows.inputs, self._responses(y, len(rows)), rows.index),
            self._progress,
            0,
        )
        with np.errstate(all="ignore"):
            while done < len(rows):
                room = self._burn_in - progress.seen if progress.loss._needs_scale else 8192
                block = rows if len(rows) == 1 else rows.take(slice(done, done + room))
                state, steps = self._advance(progress, block)
                progress, done = (
                    self._recorded(progress, state, steps, block.y[: len(steps[0])]),
                    done + len(steps[0]),
                )
        memory = self._progress.memory.after(rows, self._known_to_prior)
        self._progress = replace(progress, memory=memory)

    def _known_to_prior(self, rows: Rows, level: float) -> int:
        return self._class.known_to_prior(rows, level) if self._class else 0

    def _tested_memory(self) -> Memory:
        return self._progress.memory.tested(self._known_to_prior)

    def _reason(self, memory: Memory) -> str | None:
        """Say why there is no certificate, if there is none."""
        if memory.known and not self._obstacle:
            return f"its prior was learned from, or scaled to, {memory.known} of the stream's rows"
        return self._obstacle

    def _recorded(
        self, progress: Progress, state: dict[str, Any], steps: Steps, y: np.ndarray
    ) -> Progress:
        loss, seen = progress.loss, progress.seen + len(y)
        if not (isinstance(loss, losses._Clipped) and loss._needs_scale):
            test = np.fmin(loss._of_draws(steps[0][None], y)[0], 1.0)
            return Progress(state, loss, seen, progress.ledger.after(test, *steps[1:]))
        residuals = np.append(progress.residuals, np.abs(y - steps[0]))
        if seen == self._burn_in:  # the certificate leaves these rows out, so the scale is free
            late = np.nan_to_num(residuals[seen // 2 :])
            loss = type(loss)(float(f"{3 * (1.4826 * np.median(late) or late.mean() or 1):.3g}"))
        return Progress(state, loss, seen, progress.ledger, residuals)

    @property
    def loss(self) -> losses.Loss:
        """The loss that is certified. An automatic scale is filled in after the burn-in."""
        return self._progress.loss

    @property
    def rows_seen(self) -> int:
        """The number of rows learned from."""
        return self._progress.seen

    def _bound_at(self, sums: np.ndarray, training: bool, memory: Memory) -> float:
        """A copy may be easy to predict, so the summed risk is divided by the records alone."""
        rows, test, trained, complexity = sums
        if training:
            bound = stream_bound(self._bound, trained, complexity, rows, self._delta, self._renyi)
        else:
            bound = stream_bound(self._bound, test, 0.0, rows, self._delta)
        return min(1.0, bound * memory.entries)

    def _certificate(self, training: bool) -> StreamCertificate | None:
        rows, test, trained, complexity = sums = self._progress.ledger.sums
        memory = self._tested_memory()
        if not rows or self._reason(memory) or (training and not self._trains):
            return None
        assumptions = [
            "the learner, its settings and any scaling of a row were fixed without that row or "
            "later ones"
        ]
        if left_out := self.rows_seen - int(rows):
            assumptions[0] += f" (the first {left_out} rows set the loss's scale, and are left out)"
        assumptions.append("no row was skipped because of its response, such as a refused one")
        if memory.entries > 1:
            assumptions.append(
                "copies of a row count as one record (each record came about "
                f"{memory.entries:.4g} times, and the bound is raised by that factor)"
            )
        if isinstance(self.loss, losses.Squared):
            assumptions.append(
                f"every response lies from {self.loss.low:.12g} to {self.loss.high:.12g}"
            )
        risk, kl, kind = (
            (trained / rows, complexity, "training") if training else (test / rows, 0.0, "test")
        )
        bound = self._bound_at(sums, training, memory)
        return StreamCertificate(
            bound,
            float(risk),
            float(kl),
            int(rows),
            self._delta,
            self._bound,
            self.loss,
            tuple(assumptions),
            kind,
        )

    @property
    def certificate(self) -> StreamCertificate | None:
        """The bound on the expected loss of the predictions so far; None during the burn-in."""
        return self._certificate(training=False)

    @property
    def training_certificate(self) -> StreamCertificate | None:
        """The bound for each posterior on a redraw of its last row, where a theorem gives one."""
        return self._certificate(training=True)

    @property
    def history(self) -> pd.DataFrame:
        """The average loss and its bound by the number of rows seen, at up to 513 points."""
        ledger = self._progress.ledger
        points = (
            np.vstack([ledger.points, ledger.sums])
            if ledger.sums[0] % ledger.stride
            else ledger.points
        )
        table = {}
        memory = self._tested_memory()
        certified = not self._reason(memory)
        for prefix, training in [("", False), ("training_", True)][: 1 + self._trains]:
            table[f"{prefix}loss"] = points[:, 1 + training] / points[:, 0]
            table[f"{prefix}bound"] = np.array(
                [self._bound_at(p, training, memory) if certified else np.nan for p in points]
            )
        return pd.DataFrame(
            table,
            pd.Index((points[:, 0] + self.rows_seen - ledger.sums[0]).astype(int), name="rows"),
        )

    def regret(self, X: Any, y: Any) -> pd.Series:
        """Return the summed `loss` on these rows, and the `static` and `dynamic` regret.

        The rows are replayed from the learner's first state, so for the rows that it saw this is
        its own regret. The best hypotheses are found by search: true regrets can only be higher.
        """
        replay = copy.copy(self)
        replay._progress = self._start
        replay.learn_many(X, y)
        total, counted = replay._progress.ledger.sums[1], int(replay._progress.ledger.sums[0])
        if not counted:
            raise PacBayesError(f"Regret needs more rows than the burn-in of {self._burn_in}.")
        rows = replay._read(X, False)
        rows = replace(rows, response=self._responses(y, len(rows))).take(slice(-counted, None))
        fixed, by_row = np.inf, np.ones(counted)
        for theta, predict in replay._hypotheses(rows):

            def losses_of(theta: np.ndarray, rows: Rows, predict: Any = predict) -> np.ndarray:
                return np.fmin(replay.loss._of_draws(predict(theta, rows), rows.y), 1.0)

            best, lowest = lowest_total(theta, losses_of, rows, self._seed.rng("regret"))
            fixed, theta = min(fixed, lowest), np.vstack([theta, best])
            own = [
                losses_of(theta, rows.take(part)).min(axis=0)
                for part in blocks(counted, len(theta))
            ]
            by_row = np.minimum(by_row, np.concatenate(own))
        by_row = np.minimum(by_row, replay._lowest_losses(rows))
        return pd.Series({"loss": total, "static": total - fixed, "dynamic": total - by_row.sum()})

    def _lowest_losses(self, rows: Rows) -> np.ndarray:
        """Return each row's lowest possible loss, where that is known in closed form."""
        return np.ones(len(rows))

    def __repr__(self) -> str:
        head = f"{type(self).__name__} after {self.rows_seen} rows"
        if reason := self._reason(self._tested_memory()):
            return f"{head}. No certificate, because {reason}."
        return f"{head}\n{self.certificate}" if self.certificate else f"{head}. No certificate yet."

    def __getstate__(self) -> bytes:
        """PyMC classes hold closures, which only cloudpickle can carry to another process."""
        return cloudpickle.dumps(vars(self))

    def __setstate__(self, state: bytes) -> None:
        vars(self).update(cloudpickle.loads(state))

    def __copy__(self) -> Self:
        """Progress is replaced and never changed, so a shallow copy goes its own way."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def _extras(self) -> dict[str, Any]:
        """Return further things to save, which `_rebuilt` gets back."""
        return {}

    def save(self, path: io.PathLike) -> None:
        """Write the learner to a netCDF file, from which it continues as if never stopped."""
        progress = self._progress
        record = {
            "arguments": self._arguments,
            "seed": (self._seed.entropy, self._seed.path),
            "first_loss": losses._to_record(self._start.loss),
            "progress": {
                "state": progress.state,
                "loss": losses._to_record(progress.loss),
                "seen": progress.seen,
                "ledger": progress.ledger.to_record(),
                "residuals": progress.residuals,
                "memory": progress.memory.to_record(),
            },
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
        """Resume a saved learner. Pass its PyMC classes again, if any, and any `Custom` loss."""
        with io.opened(path, cls.__name__) as record:
            first, progress = losses._restored(record["first_loss"], loss), record["progress"]
            arguments = record["arguments"] | {"loss": first, "random_seed": Seed(*record["seed"])}
            learner = cls._rebuilt(classes, arguments, record["extras"])
            current = losses._from_record(progress["loss"]) if first._needs_scale else first
            ledger = Ledger.from_record(progress["ledger"])
            memory = Memory.from_record(progress["memory"])
            learner._progress = Progress(
                progress["state"], current, progress["seen"], ledger, progress["residuals"], memory
            )
        return learner
