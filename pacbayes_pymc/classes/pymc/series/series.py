"""A PyMC model's backtest, and its forecasts."""

from contextlib import suppress

import numpy as np

from pacbayes_pymc.classes.pymc.binding import Binding
from pacbayes_pymc.classes.pymc.engine import PymcEngine
from pacbayes_pymc.classes.pymc.guards.provenance import (
    HIDDEN_RESPONSE,
    PymcProvenance,
)
from pacbayes_pymc.classes.pymc.inputs.layout import FixedRowsError, try_rows
from pacbayes_pymc.classes.pymc.interpreter.dependence import reaching
from pacbayes_pymc.classes.pymc.interpreter.program import CHECKED_PARTICLES
from pacbayes_pymc.classes.pymc.predictor import PymcPredictor
from pacbayes_pymc.classes.pymc.series.earlier import Filter, PymcEarlier, places_of
from pacbayes_pymc.classes.pymc.series.frames import (
    MISFITS,
    Frame,
    Frames,
    follows_positions,
    frames_of,
)
from pacbayes_pymc.classes.pymc.series.paths import Unrolling
from pacbayes_pymc.classes.pymc.series.states import carried, times_of
from pacbayes_pymc.core.draws import Sampling, Tempering
from pacbayes_pymc.core.execution import Seed
from pacbayes_pymc.core.series import Ahead, Earlier, Paths, Series
from pacbayes_pymc.data import Rows, Table
from pacbayes_pymc.errors import PacBayesError, listing

_LOOKS_AHEAD = (
    "a row's result depends on later rows, or on a response of its own step (centre and scale "
    "with fixed numbers, as in x - data['x'].mean(), and read earlier responses only)"
)
_BY_PYMC = "or forecast by pm.sample_posterior_predictive on fit.traces"


class PymcSeries(Series):
    """Finds by trial how a row depends on the others, and never shows the model a later one."""

    predictor: PymcPredictor

    def __init__(self, binding: Binding, provenance: PymcProvenance, steps: np.ndarray) -> None:
        self._binding = binding
        self.predictor = PymcPredictor(binding)
        if reason := self.predictor.why_no_row_scores:
            raise PacBayesError(f"It cannot go through the rows in their order, because {reason}.")
        self._places = places_of(binding)
        # A row without a response counts to the step of the next that has one.
        following = np.searchsorted(self._places, np.arange(len(binding.all_rows)))
        self._frames = frames = frames_of(binding, np.append(steps, steps.max() + 1)[following])
        self._is_sorted = bool((np.diff(frames.steps) >= 0).all())
        self._is_panel = len(steps) > steps.max() + 1
        if not self._is_sorted and (frames.looks_ahead or not self._is_panel):
            self._require_sorted()
        found = provenance.forward_obstacle()
        self.obstacle = found.text if found else _LOOKS_AHEAD if frames.looks_ahead else None
        self.has_states = bool(frames.lengths.states)
        self.carries_over = not binding.model.separate or self.has_states
        self.histories = [x for name in binding.histories for x in binding.reader.columns_of(name)]
        self.assumptions = (*PymcProvenance.assumptions, *binding.assumptions)
        structure = frames.lengths.model.structure
        if kept := [own.name for own in (*structure.potentials, *structure.observations.further)]:
            self.assumptions += (f"nothing in {listing(kept)} was learned from later rows",)

    def _require_sorted(self) -> None:
        if follows_positions(self._binding.model, self._binding.all_rows):
            raise PacBayesError(
                "A row's result depends on its place among the rows, and these are not in the "
                "order of time. Sort the table by time, and build the model on that."
            )

    def before(
        self, known: np.ndarray, tempering: Tempering, sampling: Sampling, latest: Earlier | None
    ) -> Earlier:
        frames = self._frames
        frame = frames.of(self._places[known])
        engine = PymcEngine(self._binding.on(frame.model, frame.wanted), sampling)
        posterior = None
        if (
            isinstance(latest, PymcEarlier)
            and latest.frames is frames
            and not frames.lengths.states
        ):
            with suppress(PacBayesError):  # none of its draws allows the new rows
                posterior = engine.preview_from(*latest.fitted, tempering)
        fitted = engine, tempering, posterior or engine.preview(tempering)
        kind = Filter if frames.lengths.states else PymcEarlier
        return kind(self._binding, frames, frame.model, known, fitted)

    def read(self, table: Table) -> Rows:
        return self._binding.read_later(table, response=True)

    def after(self, theta: np.ndarray, ahead: Ahead, seed: Seed, scored: bool = False) -> Paths:
        binding = self._binding
        is_plain = self._frames.are_plain
        if is_plain and not ahead.is_fed().any():
            return super().after(theta, ahead, seed, scored)
        if reason := self._against_going_on():
            raise PacBayesError(f"It cannot be continued, because {reason}.")
        read = self.predictor.read if is_plain else binding.read_later
        frames = self._with_later(read(Table(ahead.table), scored), ahead.steps)
        self._check_longer(frames, theta[:CHECKED_PARTICLES])
        positions = np.arange(len(binding.all_rows), len(frames.rows))
        memory = frames.memory(theta, self._places)
        hidden = [] if scored else binding.histories
        unrolling = Unrolling(self.predictor, frames, memory, positions, ahead, hidden, scored)
        return unrolling.paths(theta, binding.parameters, seed)

    def _against_going_on(self) -> str | None:
        binding, frames = self._binding, self._frames
        if frames.looks_ahead:
            return _LOOKS_AHEAD
        if frames.hides_response:
            return HIDDEN_RESPONSE
        if not binding.model.separate and not self._is_sorted:
            return (
                "a row's result depends on its place, and the rows are not in the order of time "
                "(sort them by time, or pick each row's values by codes for its time and group)"
            )
        if not binding.model.separate and self._places[-1] < len(binding.all_rows) - 1:
            return (
                "its last rows lack the response, so new rows could stand for these or follow them "
                "(fit it without them; or read their draws in fit.traces)"
            )
        if frames.lengths.has_arrays:
            return (
                "it holds a value for each row or time in an array that new rows cannot add to "
                "(put every predictor in a pm.Data with one value for each row)"
            )
        if not frames.fewer:
            return self._tied()
        free = binding.structure.free
        states = [free[own.place] for own in frames.lengths.states]
        read = set(reaching([x for rv in states for x in rv.owner.inputs], blockers=free))
        if names := [name for name, x in binding.containers.of_rows.items() if x in read]:
            return (
                f"the prior of {listing(rv.name for rv in states)} reads {listing(names)} (let "
                "that prior be free of the rows, and add their part afterwards)"
            )
        return None

    def _tied(self) -> str:
        if names := self._binding.model.row_effects:
            return (
                f"the values of {listing(names)} belong to the training rows, and no rule says how "
                "they go on, as one does for a random walk, an autoregression or independent "
                f"values that no Potential reads (for a GP use pm.gp.HSGP, {_BY_PYMC})"
            )
        return (
            "its results change with the number of rows, or it takes no other number (take each "
            f"length from a pm.Data, and scale with fixed numbers; {_BY_PYMC})"
        )

    def _with_later(self, later: Rows, steps: np.ndarray) -> Frames:
        """Put new rows behind the table. What they need not bring, they copy from its last."""
        frames, model = self._frames, self._binding.model
        old, clocks = frames.rows, {own.clock for own in frames.lengths.states}
        for clock in filter(None, clocks):
            if times_of(later, clock).min() < times_of(old, clock).max():
                raise PacBayesError(
                    f"{clock!r} holds the codes of the rows' times, and the new rows go back "
                    f"before the last, {times_of(old, clock).max()}. Let them count on from there."
                )
        if self._is_panel and not model.separate:
            last = frames.steps == frames.steps[-1]
            units = (name for name in model.indexes if name in later.inputs and name not in clocks)
            pairs = [
                (np.full(last.sum(), 0), 0 * steps),
                *((old.inputs[x][last], later.inputs[x]) for x in units),
            ]
            if not all(
                np.array_equal(x, y[steps == s]) for x, y in pairs for s in np.unique(steps)
            ):
                raise PacBayesError(
                    "A row's result depends on its place in the panel, so each new step needs the "
                    "rows that the last one has, in their order."
                )
        stand_ins = old.take(np.full(len(later), len(old) - 1))
        response = stand_ins.y if later.response is None else later.y
        rows = Rows.joined([old, Rows(stand_ins.inputs | later.inputs, response, later.index)])
        return Frames(frames.lengths, rows, np.append(frames.steps, frames.steps.max() + steps))

    def _check_longer(self, frames: Frames, theta: np.ndarray) -> None:
        """See that the longer model still says of the table's rows what the model does."""
        binding = self._binding
        old = np.arange(len(binding.all_rows))
        longer = Frame.of_all(frames.lengths.at(frames.rows), frames.rows, old)
        parameters = binding.parameters, longer.model.parameters
        try:
            theta = carried(theta, frames.lengths.states, *parameters, np.random.default_rng(0))
            try_rows(longer.model, binding.containers, theta, frames.rows)
            if frames.agree(theta, Frame.of_all(binding.model, binding.all_rows, old), longer):
                return
        except MISFITS as error:
            if isinstance(error, PacBayesError) and not isinstance(error, FixedRowsError):
                raise
        raise PacBayesError(f"It cannot be continued, because {self._tied()}.")
