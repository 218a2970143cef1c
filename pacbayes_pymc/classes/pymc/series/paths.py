"""Simulating the rows ahead, for a model that does not read each row by itself."""

from dataclasses import dataclass

import numpy as np

from pacbayes_pymc.classes.pymc.distributions.kinds import kind_of
from pacbayes_pymc.classes.pymc.graph.parameters import Parameters
from pacbayes_pymc.classes.pymc.predictor import PymcPredictor
from pacbayes_pymc.classes.pymc.series.frames import Frame, Frames
from pacbayes_pymc.classes.pymc.series.states import carried
from pacbayes_pymc.core.execution import Seed
from pacbayes_pymc.core.series import Ahead, Paths
from pacbayes_pymc.data import blocks


@dataclass(frozen=True, eq=False)
class Unrolling:
    """The rows `ahead`, at their `positions` among those of some frames.

    Attributes
    ----------
    hidden
        The inputs that hold the response, in which each draw's own takes the place of the true one.
    """

    predictor: PymcPredictor
    frames: Frames
    memory: int | None
    positions: np.ndarray
    ahead: Ahead
    hidden: list[str]
    scored: bool

    def paths(self, theta: np.ndarray, parameters: Parameters, seed: Seed) -> Paths:
        """Return the paths of draws of these `parameters`, whose states first go on."""
        last = self.frames.of(self.positions, self.memory)
        parts = []
        for part in blocks(len(theta), len(last.rows) + theta.shape[1], 2**22):
            rng = seed.rng(part.start)
            states = self.frames.lengths.states
            whole = carried(theta[part], states, parameters, last.model.parameters, rng)
            parts.append(self._paths(whole, last, rng))
        return Paths.joined(parts, axis=0)

    def _paths(self, theta: np.ndarray, last: Frame, rng: np.random.Generator) -> Paths:
        ahead, rows = self.ahead, self.frames.rows
        first = rows.y[self.frames.steps.argmin()]
        responses = np.full((len(theta), len(self.positions), *first.shape), first, dtype=float)
        own = dict.fromkeys(self.hidden, responses)
        is_fed, columns = ahead.is_fed(), [feed.column for feed in ahead.feeds]
        for here in self._turns(last):
            if is_fed[here].any():
                fed = self.predictor.binding.read_later(ahead.fed(here, responses), False)
                for name in fed.inputs:
                    if name in last.model.indexes and name not in columns:
                        continue
                    if name not in own:
                        own[name] = _for_each(rows.inputs[name][self.positions], theta)
                    own[name][:, here] = fed.inputs[name].reshape(own[name][:, here].shape)
            frame = last
            if (end := here[-1] + 1) < len(self.positions):
                frame = self.frames.of(self.positions[:end], self.memory)
            cut = carried(
                theta, self.frames.lengths.states, last.model.parameters, frame.model.parameters
            )
            responses[:, here] = self._respond(cut, frame, own, frame.places[here], rng)
        scored = self.scored and ahead.noise is None
        found = last.model.predict_own(theta, last.rows, _versions(last, own), scored)
        means, *densities = (x[:, last.places] for x in found)
        return Paths(means, responses, *densities)

    def _turns(self, last: Frame) -> list[np.ndarray]:
        """Go step by step, unless no row could affect another's random numbers."""
        steps, structure = self.ahead.steps, last.model.structure
        is_normal = all(kind_of(rv) == "Normal" for rv in structure.distributions)
        if is_normal and not self.hidden and not self.ahead.is_fed().any():
            return [np.arange(len(steps))]
        return [np.flatnonzero(steps == step) for step in np.unique(steps)]

    def _respond(
        self,
        theta: np.ndarray,
        frame: Frame,
        own: dict[str, np.ndarray],
        places: np.ndarray,
        rng: np.random.Generator,
    ) -> np.ndarray:
        model, rows, versions = frame.model, frame.rows, _versions(frame, own)
        means = np.zeros(0)
        if self.ahead.noise is not None:
            means = model.predict_own(theta, rows, versions, False)[0][:, places]

        def simulate() -> np.ndarray:
            return model.simulate_own(theta, rows, versions, rng, censored=False)[:, places]

        return self.ahead.respond(means, self.predictor.limits(rows), simulate, rng)


def _for_each(values: np.ndarray, theta: np.ndarray) -> np.ndarray:
    return np.repeat(values[None].astype(float), len(theta), axis=0)


def _versions(frame: Frame, own: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Put each draw's values for the rows ahead among those of a frame."""
    found = {}
    for name, values in own.items():
        found[name] = _for_each(frame.rows.inputs[name], values)
        found[name][:, frame.places] = values[:, : len(frame.places)]
    return found
