"""Simulating the rows ahead, of which each draw has its own version."""

from dataclasses import dataclass, replace

import numpy as np

from pacbayes_pymc.classes.pymc.distributions.kinds import kind_of
from pacbayes_pymc.classes.pymc.graph.parameters import Parameters
from pacbayes_pymc.classes.pymc.predictor import PymcPredictor
from pacbayes_pymc.classes.pymc.series.frames import Frame, Frames
from pacbayes_pymc.classes.pymc.series.places import results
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
        responses = np.zeros((len(theta), len(self.positions), *rows.y.shape[1:]))
        own: dict[str, np.ndarray] = {}
        is_fed, parts = ahead.is_fed(), []
        for here in self._turns(last):
            if is_fed[here].any():
                self._feed(own, here, responses)
            frame = last
            if len(here) < len(self.positions):
                frame = self.frames.of(self.positions[here], self.memory)
            parameters = last.model.parameters, frame.model.parameters
            cut = carried(theta, self.frames.lengths.states, *parameters)
            parts.append(self._step(cut, *self._versions(frame, here, own, responses), rng))
            responses[:, here] = parts[-1].responses
        return Paths.joined(parts, axis=1)

    def _turns(self, last: Frame) -> list[np.ndarray]:
        """Go step by step, unless no row could affect another's random numbers."""
        steps, structure = self.ahead.steps, last.model.structure
        is_normal = all(kind_of(rv) == "Normal" for rv in structure.distributions)
        if is_normal and not self.hidden and not self.ahead.is_fed().any():
            return [np.arange(len(steps))]
        return [np.flatnonzero(steps == step) for step in np.unique(steps)]

    def _feed(self, own: dict[str, np.ndarray], here: np.ndarray, responses: np.ndarray) -> None:
        """Give each draw its `own` inputs in the rows of one step, once these differ."""
        fed = self.predictor.binding.read_later(self.ahead.fed(here, responses), response=False)
        for name, values in fed.inputs.items():
            given = self.frames.rows.inputs[name][self.positions]
            values = values.reshape(len(responses), *given[here].shape)
            if name not in own and (values != given[here]).any():
                own[name] = _for_each(given, responses)
            if name in own:
                own[name][:, here] = values

    def _versions(
        self, frame: Frame, here: np.ndarray, own: dict[str, np.ndarray], responses: np.ndarray
    ) -> tuple[Frame, dict[str, np.ndarray]]:
        """Return a step's frame without its true responses, and the inputs that are each draw's."""
        rows = self.frames.rows
        inputs = dict(frame.rows.inputs)
        for name in self.hidden:
            inputs[name] = inputs[name].copy()
            inputs[name][frame.places] = rows.y[self.frames.steps.argmin()]
        drawn = dict.fromkeys(self.hidden, responses[:, : here[0]]) if here[0] else {}
        found = {}
        for name, values in (own | drawn).items():
            so_far = self.positions[: min(here[-1] + 1, values.shape[1])]
            _, theirs, ours = np.intersect1d(frame.sources, so_far, return_indices=True)
            found[name] = _for_each(inputs[name], values)
            found[name][:, theirs] = values[:, ours]
        return frame._replace(rows=replace(frame.rows, inputs=inputs)), found

    def _step(
        self, theta: np.ndarray, frame: Frame, own: dict[str, np.ndarray], rng: np.random.Generator
    ) -> Paths:
        is_own_noise = self.ahead.noise is None
        names = ["means", *["log_densities"] * (self.scored and is_own_noise)]
        found = results(frame, theta, own, *names, rng=rng if is_own_noise else None)
        limits = self.predictor.limits(frame.rows)
        responses = self.ahead.respond(found["means"], limits, lambda: found["responses"], rng)
        return Paths(found["means"], responses, found.get("log_densities"))


def _for_each(values: np.ndarray, draws: np.ndarray) -> np.ndarray:
    return np.repeat(values[None].astype(float), len(draws), axis=0)
