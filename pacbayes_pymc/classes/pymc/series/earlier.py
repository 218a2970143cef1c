"""A PyMC model that has learned from the earlier rows."""

from functools import cached_property

import numpy as np

from pacbayes_pymc.classes.pymc.binding import Binding
from pacbayes_pymc.classes.pymc.engine import PymcEngine
from pacbayes_pymc.classes.pymc.graph.row_model import RowModel
from pacbayes_pymc.classes.pymc.guards.provenance import HIDDEN_RESPONSE
from pacbayes_pymc.classes.pymc.predictor import PymcPredictor
from pacbayes_pymc.classes.pymc.series.frames import Frames
from pacbayes_pymc.classes.pymc.series.paths import Unrolling
from pacbayes_pymc.classes.pymc.series.places import results
from pacbayes_pymc.classes.pymc.series.states import carried
from pacbayes_pymc.core.draws import Posterior, Tempering
from pacbayes_pymc.core.execution import Seed
from pacbayes_pymc.core.series import Ahead, Earlier, Paths
from pacbayes_pymc.core.weights import effective_share, log_mean, normalise, resample
from pacbayes_pymc.data import Rows, blocks
from pacbayes_pymc.errors import PacBayesError

# A filter resamples below this effective share. It asks for a refit once its draws descend from so
# few of the posterior's, but only after the rows have grown by this factor, which bounds the cost.
_LEAST_EFFECTIVE = 0.5
_FEWEST_FAMILIES = 10
_LEAST_GROWTH = 1.15


def places_of(binding: Binding) -> np.ndarray:
    """Return where the rows that have a response are among all."""
    return np.arange(len(binding.rows)) if binding.kept is None else np.flatnonzero(binding.kept)


class _InFrames(PymcPredictor):
    """Evaluates a selection of the binding's rows with those before it, for draws of a `model`."""

    def __init__(self, binding: Binding, frames: Frames, model: RowModel) -> None:
        super().__init__(binding)
        self.frames = frames
        self.model = model
        self.memory: int | None = None
        self.places = places_of(binding)

    def _result(self, name: str, theta: np.ndarray, rows: Rows) -> np.ndarray:
        positions = np.arange(len(rows))
        while rows is not self.binding.rows:
            assert rows.origin is not None
            rows, which = rows.origin
            positions = np.arange(len(rows))[which][positions]
        frame = self.frames.of(self.places[positions], self.memory)
        parameters = self.model.parameters, frame.model.parameters
        theta = carried(theta, self.frames.lengths.states, *parameters)
        parts = blocks(len(theta), len(frame.rows))
        return np.concatenate([results(frame, theta[part], {}, name)[name] for part in parts])

    def predict(self, theta: np.ndarray, rows: Rows) -> np.ndarray:
        return self._result("means", theta, rows)

    def log_likelihood(self, theta: np.ndarray, rows: Rows) -> np.ndarray:
        return self._result("log_densities", theta, rows)


class PymcEarlier(Earlier):
    """It was `fitted` by an engine on a `model` of these `frames`, under some tempering."""

    def __init__(
        self,
        binding: Binding,
        frames: Frames,
        model: RowModel,
        known: np.ndarray,
        fitted: tuple[PymcEngine, Tempering, Posterior],
    ) -> None:
        self.frames, self.fitted = frames, fitted
        self._framed = _InFrames(binding, frames, model)
        plain = frames.are_plain
        super().__init__(
            PymcPredictor(binding) if plain else self._framed, fitted[2], binding.rows, known
        )
        self._framed.memory = frames.memory(self.theta, self._framed.places[known])

    def paths(self, theta: np.ndarray, positions: np.ndarray, ahead: Ahead, seed: Seed) -> Paths:
        own = self._framed
        if self.frames.hides_response and ahead.steps.max() > 1:
            raise PacBayesError(f"It can forecast only one step, because {HIDDEN_RESPONSE}.")
        if self.frames.are_plain and not ahead.is_fed().any():
            return super().paths(theta, positions, ahead, seed)
        hidden = own.binding.histories
        unrolling = Unrolling(
            own, self.frames, own.memory, own.places[positions], ahead, hidden, True
        )
        return unrolling.paths(theta, own.model.parameters, seed)


class Filter(PymcEarlier):
    """A particle filter: at each step the states go on by their prior, and the rows weigh them."""

    @cached_property
    def _families(self) -> np.ndarray:
        return np.arange(len(self.theta))

    @cached_property
    def _steps(self) -> np.ndarray:
        return self.frames.steps[self._framed.places]

    @cached_property
    def _fitted_rows(self) -> int:
        return int(self.known.sum())

    def learn(self, known: np.ndarray, tempering: Tempering, rng: np.random.Generator) -> bool:
        may_refit = known.sum() > _LEAST_GROWTH * self._fitted_rows
        own, states = self._framed, self.frames.lengths.states
        for step in np.unique(self._steps[known & ~self.known]):
            rows = self._steps <= step
            model = self.frames.of(own.places[self._steps == step]).model
            self.theta = carried(self.theta, states, own.model.parameters, model.parameters, rng)
            own.model, before = model, self.log_weights
            super().learn(rows, tempering, rng)
            if self.log_weights is before:  # no draw allows these rows
                return False
            if effective_share(self.log_weights) < _LEAST_EFFECTIVE:
                self._resample(rng)
        return not may_refit or len(np.unique(self._families)) >= _FEWEST_FAMILIES

    def _resample(self, rng: np.random.Generator) -> None:
        parents = resample(normalise(self.log_weights), len(self.theta), rng)
        self.theta, self._families = self.theta[parents], self._families[parents]
        self.log_weights = np.full(len(parents), log_mean(self.log_weights))

    def paths(self, theta: np.ndarray, positions: np.ndarray, ahead: Ahead, seed: Seed) -> Paths:
        """Origins cannot share their states, so first take in the steps up to this one."""
        known = self._steps <= self._steps[positions[0]] - ahead.steps[0]
        if (known & ~self.known).any():
            rng = seed.rng("filter")
            self.learn(known, self.fitted[1], rng)
            theta = self.some_draws(len(theta), rng)
        return super().paths(theta, positions, ahead, seed)
