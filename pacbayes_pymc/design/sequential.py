"""`SequentialDesign` and `sbs`."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import cloudpickle
import numpy as np
import pandas as pd

from pacbayes_pymc import io, losses
from pacbayes_pymc.averaging import fitting
from pacbayes_pymc.averaging.certification import predictors_of
from pacbayes_pymc.averaging.ensemble import ByClass, Ensemble, bind
from pacbayes_pymc.averaging.options import Options
from pacbayes_pymc.averaging.reopened import ReopenedEnsemble
from pacbayes_pymc.averaging.result import Fit, inside
from pacbayes_pymc.classes import specifications
from pacbayes_pymc.core.execution import Runner
from pacbayes_pymc.data import Fingerprint, Table
from pacbayes_pymc.data.outcome import ConstantResponseError
from pacbayes_pymc.design import selection, updating
from pacbayes_pymc.design.raw_rows import RawRows
from pacbayes_pymc.design.sources import Ranges, levels_of, ordered_in, positions_in
from pacbayes_pymc.errors import PacBayesError, check_count, check_number, listing, warn
from pacbayes_pymc.history import MixturePrior
from pacbayes_pymc.io.text_labels import restated, texts_in

_CHOSEN = (
    "the rows were chosen and not drawn at random, so the objective bounds nothing. "
    "fit.certify(fresh_random_rows) gives a certificate"
)
_SPREAD_AMONG = 20_000
# A batch is picked from eight times its rows, each with 500 predictions: 640 MB at this size.
_MOST_IN_BATCH = 20_000
_COLUMNS = ["rows", "volatility", "learning_rate", "empirical_risk", "kl", "objective"]


@dataclass(frozen=True, eq=False)
class _State:
    """All that changes. It is replaced whole, so a failure half-way loses nothing."""

    unused: np.ndarray
    measured: RawRows | None = None
    pending: RawRows | None = None
    batches: np.ndarray = field(default_factory=lambda: np.zeros(0, dtype=int))
    rates: np.ndarray = field(default_factory=lambda: np.zeros(0))
    loss: losses.Loss | None = None
    history: tuple[dict[str, float], ...] = ()
    asks: int = 0
    issued: int = 0
    stopped: str | None = None

    def to_record(self) -> dict[str, Any]:
        """Describe the state in plain values and arrays."""
        return {
            "unused": self.unused,
            "measured": self.measured.to_record() if self.measured else None,
            "pending": self.pending.to_record() if self.pending else None,
            "batches": self.batches,
            "rates": self.rates,
            "loss": self.loss and losses._to_record(self.loss),
            "history": self.history,
            "asks": self.asks,
            "issued": self.issued,
            "stopped": self.stopped,
        }

    @classmethod
    def from_record(cls, record: dict[str, Any], custom: losses.Custom | None) -> "_State":
        """Undo `to_record`, given any custom loss again."""
        return cls(
            unused=record["unused"],
            measured=RawRows.from_record(record["measured"]),
            pending=RawRows.from_record(record["pending"]),
            batches=record["batches"],
            rates=record["rates"],
            loss=record["loss"] and losses._restored(record["loss"], custom),
            history=record["history"],
            asks=record["asks"],
            issued=record["issued"],
            stopped=record["stopped"],
        )


@dataclass(frozen=True, eq=False)
class _PoolHashes:
    """Gives the fingerprint of a pool's predictors, which takes time and is seldom needed."""

    ensemble: Ensemble
    pool: RawRows

    @cached_property
    def _hashed(self) -> Fingerprint:
        return predictors_of(self.ensemble, self.ensemble.read(self.pool.columns, response=False))

    def __call__(self) -> Fingerprint:
        return self._hashed


class SequentialDesign:
    """Asks for the rows that are most worth measuring, batch by batch.

    Parameters
    ----------
    classes
        As in `fit`. PyMC classes need their rows in `pm.Data` containers.
    pool
        The rows that could be measured.
    bounds
        In place of a pool: ``(low, high)`` for each numeric column, or a list of a factor's levels.
    batch_size
        The rows in a batch.
    threshold
        The mean volatility that a batch must exceed: one number, or one for each batch. The first
        batch is exempt.
    random_share
        The share of each later batch that is taken at random. It guards against wrong models.
    **options
        As in `fit`. ``learning_rate="bound"`` picks a rate for each batch; otherwise all rows
        share one.
    """

    _reopened = False

    def __init__(
        self,
        classes: Any,
        pool: Any = None,
        bounds: Any = None,
        batch_size: int = 10,
        threshold: float | Sequence[float] | None = None,
        *,
        random_share: float = 0.0,
        **options: Any,
    ) -> None:
        if (pool is None) == (bounds is None):
            raise PacBayesError("Give either `pool`, the rows to choose from, or `bounds`.")
        self._size = check_count("batch_size", batch_size)
        self._share = check_number("random_share", random_share, 0, 1, closed=True)
        given: Any = [] if threshold is None else np.atleast_1d(np.array(threshold, dtype=object))
        self._thresholds = [check_number("threshold", value, 0, closed=True) for value in given]
        self._options = Options.of(**options)
        self._seed, named = self._options.sampling.seed, specifications(classes)
        named, self._weights = self._options.with_prior(named)
        self._named = {name: own._for_partial_data() for name, own in named.items()}
        self._responses = next(iter(named.values()))._response_names()
        self._ranges = None if bounds is None else Ranges(bounds)
        self._pool = None if pool is None else RawRows.of(pool)
        largest = min(self._size, len(self._pool)) if self._pool else self._size
        check_count("batch_size", largest, most=_MOST_IN_BATCH)
        levels = self._ranges.levels if self._ranges else levels_of(pool)
        self._levels = {name: own for name, own in levels.items() if name not in self._responses}
        self._ordered = [] if pool is None else ordered_in(pool)
        self._scout = self._rehearse()
        self._state = _State(np.ones(len(self._pool) if self._pool else 0, dtype=bool))
        self._fit: Fit | None = None

    def _bind(
        self, rows: RawRows, stream: str, levels: dict[Any, list[Any]] | None = None
    ) -> Ensemble:
        sampling = self._options.sampling
        own = replace(
            sampling,
            seed=self._seed.child(stream, len(rows)),
            runner=Runner(sampling.runner.executor),
        )
        table = rows.for_user(levels or self._levels, self._ordered)
        return bind(self._named, table, self._weights, own)

    def _candidates(self, rng: np.random.Generator) -> tuple[RawRows, np.ndarray]:
        if self._ranges is not None:
            raw = self._ranges.candidates(self._size, rng)
            return raw, np.arange(len(raw))
        assert self._pool is not None
        return self._pool, np.flatnonzero(self._state.unused)

    def _rehearse(self) -> Ensemble:
        """Bind the classes to candidates with made-up responses, to refuse bad ones now."""
        rng = self._seed.rng("rehearsal")
        raw = self._pool or self._candidates(rng)[0]
        sample = raw.take(np.resize(rng.permutation(len(raw))[:2000], max(2, min(len(raw), 2000))))
        inputs = {name: x for name, x in sample.columns.items() if name not in self._responses}
        self._inputs = list(inputs)
        ensemble = self._bind(
            RawRows(inputs | {self._responses[0]: 1 + np.arange(len(sample)) % 2}, sample.index),
            "rehearsal",
        )
        if ensemble.split.claim.training:
            raise PacBayesError("A design takes PyMC classes and formulas, but no Estimator.")
        for start in range(0, len(raw), 100_000):
            self._read(ensemble, raw, slice(start, start + 100_000))
        return ensemble

    @staticmethod
    def _read(ensemble: Ensemble, raw: RawRows, rows: Any = slice(None)) -> ByClass:
        return ensemble.read(raw.take(rows).columns, response=False)

    def ask(self) -> Any:
        """Return the next batch of rows, none of which was asked for or told before.

        The batch is empty, with a warning, if none reaches the `threshold`.
        """
        state, rng = self._state, self._seed.rng("ask", self._state.asks)
        raw, free = self._candidates(rng)
        if not len(free):
            raise PacBayesError(
                f"The pool is exhausted: all its {len(raw)} rows were asked for or told."
            )
        size = min(self._size, len(free))
        if self._ranges and not len(state.rates):
            raw, picked = self._ranges.space_filling(size, 0, rng), np.arange(size)
        else:
            picked = (
                self._volatile(raw, free, size, rng)
                if len(state.rates)
                else self._spread(raw, free, size, rng)
            )
        batch, unused = raw.take(picked), state.unused.copy()
        if not len(batch):
            return batch.for_user()
        if self._ranges:
            batch = replace(batch, index=pd.RangeIndex(state.issued, state.issued + len(batch)))
        else:
            unused[picked] = False
        pending = state.pending.followed_by(batch) if state.pending else batch
        self._state = replace(
            state,
            unused=unused,
            pending=pending,
            asks=state.asks + 1,
            issued=state.issued + len(batch),
            stopped=None,
        )
        return batch.for_user()

    def _spread(
        self, raw: RawRows, free: np.ndarray, size: int, rng: np.random.Generator
    ) -> np.ndarray:
        free = rng.permutation(free)[: max(_SPREAD_AMONG, size)]
        earlier = [rows for rows in (self._state.measured, self._state.pending) if rows]
        points = []
        for part in [*earlier, raw.take(free)]:
            arrays = [
                x.reshape(len(part), -1)
                for own in self._read(self._scout, part).values()
                for x in own.inputs.values()
            ]
            points.append(np.hstack([np.zeros((len(part), 1)), *arrays]))
        return free[selection.maximin(np.vstack(points), sum(map(len, earlier)), size)]

    def _volatile(
        self, raw: RawRows, free: np.ndarray, size: int, rng: np.random.Generator
    ) -> np.ndarray:
        state, ensemble = self._state, inside(self.fit).average.ensemble
        uncertainty = selection.Uncertainty(inside(self.fit).average, rng)
        volatility = uncertainty.volatility(partial(self._read, ensemble, raw), free)
        needed = (
            self._thresholds[min(state.asks, len(self._thresholds) - 1)]
            if self._thresholds
            else -1.0
        )
        top = np.argpartition(-volatility, size - 1)[:size]
        if volatility[top].mean() <= needed:
            reason = (
                f"No batch reaches the threshold {needed:.3g}: the most volatile one has "
                f"{volatility[top].mean():.3g}. The design stops here."
            )
            self._state = replace(state, stopped=reason)
            warn(reason)
            return free[:0]
        random = rng.choice(len(free), round(self._share * size), replace=False)
        listed = np.setdiff1d(selection.shortlist(volatility, size, rng), random)
        promised = [
            self._read(ensemble, rows) for rows in (state.pending, raw.take(free[random])) if rows
        ]
        picked = random
        if len(random) < size:
            chosen = uncertainty.pick(
                self._read(ensemble, raw, free[listed]), promised, size - len(random)
            )
            picked = np.append(listed[chosen], random)
        return free[picked if volatility[picked].mean() > needed else top]

    def tell(self, measured_rows: Any) -> None:
        """Learn from rows with their responses: a batch, part of one, or any others.

        If this raises, the design is as it was before.
        """
        if self._reopened:
            texts = {name: texts_in(own) for name, own in self._levels.items()}
            measured_rows = restated(measured_rows, texts)
        state, table = self._state, Table(measured_rows)
        if not (given := [name for name in self._responses if name in table]):
            raise PacBayesError(f"The rows lack the response, {listing(self._responses)}.")
        table.require(given[:1])
        told, known = RawRows.of(measured_rows), self._inputs
        self._scout.read(measured_rows, response=False)
        inputs = RawRows({n: x for n, x in told.columns.items() if n in known}, told.index)
        levels = self._levels
        if isinstance(getattr(table.column(given[0]), "dtype", None), pd.CategoricalDtype):
            levels = levels | {self._responses[0]: table.levels(given[0])}
        told = RawRows(inputs.columns | {self._responses[0]: told.columns[given[0]]}, told.index)
        batches = np.append(state.batches, np.full(len(told), state.batches.max(initial=0) + 1))
        measured = state.measured.followed_by(told) if state.measured else told
        state = replace(self._ticked_off(inputs), measured=measured, batches=batches)
        state = self._learned(state, levels)
        self._state, self._levels, self._fit = state, levels, None

    def _ticked_off(self, told: RawRows) -> _State:
        state = self._state
        pending, unused = state.pending, state.unused.copy()
        if pending:
            places = positions_in(pending, told, np.ones(len(pending), dtype=bool))
            pending, told = (
                pending.take(np.setdiff1d(np.arange(len(pending)), places)),
                told.take(places < 0),
            )
        if self._pool and len(told):
            places = positions_in(self._pool, told, unused)
            unused[places[places >= 0]] = False
        return replace(state, pending=pending, unused=unused)

    def _learned(self, state: _State, levels: dict[Any, list[Any]]) -> _State:
        assert state.measured is not None
        options, fresh = self._options, slice(len(state.rates), None)
        try:
            ensemble = self._bind(state.measured, "update", levels)
            ensemble.outcome.check_varies(ensemble.y)
        except ConstantResponseError:
            return state  # the rows are kept, and count towards the next update
        volatility = np.nan
        if len(state.rates):
            uncertainty = selection.Uncertainty(
                inside(self.fit).average, self._seed.rng("volatility")
            )
            before, batch = inside(self.fit).average.ensemble, state.measured.take(fresh)
            with suppress(PacBayesError):  # a level may be new to the last fit
                read = partial(self._read, before, batch)
                volatility = uncertainty.volatility(read, np.arange(len(batch))).mean()
        settings = options.settings(ensemble, self._seed.child("update", len(state.measured)))
        rates, loss, found = updating.update(
            ensemble, state.rates, options.from_loss, options.rate, settings
        )
        row = {
            "batch": state.batches[-1],
            "rows": len(rates) - len(state.rates),
            "volatility": volatility,
        }
        return replace(
            state, rates=rates, loss=loss, history=(*state.history, row | found), stopped=None
        )

    @property
    def fit(self) -> Fit:
        """The average of all rows so far. It has no certificate, but `fit.certify` gives one."""
        state, options = self._state, self._options
        if state.measured is None or state.loss is None:
            raise PacBayesError(
                "There is no fit yet. Tell the design some rows whose responses differ."
            )
        if self._fit is None:
            ensemble = self._bind(state.measured, "fit")
            if self._reopened:
                ensemble = ReopenedEnsemble(
                    ensemble.members, ensemble.prior_weights, ensemble.split
                )
            tempering = updating.tempering_for(
                state.rates, state.loss if options.from_loss else None
            )
            settings = replace(
                options.settings(ensemble, self._seed), loss=state.loss, obstacle=_CHOSEN
            )
            if (pool := self._pool) is not None:
                settings = replace(settings, pool=_PoolHashes(ensemble, pool))
            self._fit = Fit(fitting.draw(ensemble, tempering, settings, Runner()))
        return self._fit

    @property
    def history(self) -> pd.DataFrame:
        """For each update: its rows, their volatility beforehand, the rate, and the objective.

        The objective has the form of a bound, but is none.
        """
        return pd.DataFrame(list(self._state.history), columns=["batch", *_COLUMNS]).set_index(
            "batch"
        )

    @property
    def measured(self) -> Any:
        """The rows told so far, or None."""
        return self._state.measured.for_user() if self._state.measured else None

    @property
    def pending(self) -> Any:
        """The rows that were asked for and are not yet told, or None."""
        return self._state.pending.for_user() if self._state.pending else None

    @property
    def stopped(self) -> str | None:
        """Why the last `ask` gave no batch, if it gave none."""
        return self._state.stopped

    def __getstate__(self) -> bytes:
        """The fit may point back here, and is rebuilt on demand. Classes hold closures."""
        return cloudpickle.dumps(vars(self) | {"_fit": None})

    def __setstate__(self, state: bytes) -> None:
        vars(self).update(cloudpickle.loads(state))

    def __repr__(self) -> str:
        state = self._state
        pending = len(state.pending or ())
        head = f"Sequential design: {len(state.batches)} rows measured, {pending} pending"
        return "\n".join(
            [
                head,
                *([self.history.round(3).to_string()] if state.history else []),
                *filter(None, [state.stopped]),
            ]
        )

    def save(self, path: io.PathLike) -> None:
        """Write the design, with its pool and all measurements, to a netCDF file."""
        prior = self._options.prior
        record = {
            "state": self._state.to_record(),
            "pool": self._pool and self._pool.to_record(),
            "bounds": self._ranges and self._ranges.bounds,
            "levels": self._levels,
            "ordered": self._ordered,
            "classes": list(self._named),
            "design": {
                "batch_size": self._size,
                "threshold": self._thresholds or None,
                "random_share": self._share,
            },
            "options": self._options.to_record(),
            "prior": prior._to_record() if isinstance(prior, MixturePrior) else None,
        }
        io.save(path, "SequentialDesign", record)

    @classmethod
    def load(
        cls, path: io.PathLike, classes: Any, *, loss: losses.Loss | None = None
    ) -> "SequentialDesign":
        """Resume a saved design. Pass its classes again, and any `Custom` loss."""
        with io.opened(path, "SequentialDesign") as record:
            if list(specifications(classes)) != record["classes"]:
                raise PacBayesError(
                    f"The file's classes are {listing(record['classes'])}. Pass the same."
                )
            options = Options.from_record(record["options"], loss)
            options["prior"] = record["prior"] and MixturePrior._from_record(record["prior"])
            pool = RawRows.from_record(record["pool"])
            design = cls(
                classes,
                pool and pool.for_user(record["levels"], record["ordered"]),
                record["bounds"],
                **record["design"],
                **options,
            )
            custom = loss if isinstance(loss, losses.Custom) else None
            design._state = _State.from_record(record["state"], custom)
            design._pool = pool
            design._levels = record["levels"]
            design._reopened = True
        return design
