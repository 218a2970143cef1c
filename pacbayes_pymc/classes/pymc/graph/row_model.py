"""Evaluating a model on rows, in pieces that fit the processor's cache."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from pytensor.graph.basic import Constant, Variable

from pacbayes_pymc.classes.pymc.distributions.kinds import bounds_of
from pacbayes_pymc.classes.pymc.graph.compiled import CompiledDensity
from pacbayes_pymc.classes.pymc.graph.parameters import Parameters
from pacbayes_pymc.classes.pymc.graph.row_graphs import RowGraphs
from pacbayes_pymc.classes.pymc.graph.structure import Structure
from pacbayes_pymc.classes.pymc.interpreter.program import Batched
from pacbayes_pymc.core.draws import Tempering
from pacbayes_pymc.core.threads import on_all_cores, stop_if_abandoned
from pacbayes_pymc.data import Rows, blocks
from pacbayes_pymc.engines.particles import LogFactor, Target
from pacbayes_pymc.engines.problem import Density
from pacbayes_pymc.losses import Loss, _Automatic

# A piece has at most this many particles × rows, and this many rows, so that it stays in the cache.
_CELLS = 2**16
_ROWS = 2**11
_CELLS_OF_LOOPS = 2**21  # each step of a loop is a call, which takes one row
_PARAMETERS_PER_CELL = 16  # a parameter goes through fewer steps than a row

Evaluate = Callable[[np.ndarray, Rows], np.ndarray]


@dataclass(frozen=True, eq=False)
class RowModel:
    """Predictions, likelihoods and energies of many particles.

    Attributes
    ----------
    holders
        The graph's inputs, under the names that `Rows.inputs` has.
    separate
        Whether each row's result is its own.
    sliceable
        Unless it is, a selection of rows is evaluated within all the rows that it came from.
    row_effects
        The variables whose elements belong to the rows by their position.
    further
        Whether an energy includes the observed variables that are not the response.
    """

    parameters: Parameters
    graphs: RowGraphs
    holders: Mapping[str, Variable]
    separate: bool = False
    sliceable: bool = False
    row_effects: tuple[str, ...] = ()
    further: bool = True

    @property
    def structure(self) -> Structure:
        """What the model is made of."""
        return self.parameters.structure

    @property
    def has_plain_rows(self) -> bool:
        """Whether some rows are in a plain array, which no table can fill."""
        return any(isinstance(holder, Constant) for holder in self.holders.values())

    @property
    def indexes(self) -> list[str]:
        """The holders that pick elements, as group codes do."""
        return [name for name, holder in self.holders.items() if holder in self.graphs.indexes]

    @property
    def _cells(self) -> int:
        return _CELLS_OF_LOOPS if self.graphs.loops else _CELLS

    def feed(self, rows: Rows) -> dict[Variable, np.ndarray]:
        """Return all inputs of the `graphs` but the parameters."""
        feed = {**self.parameters.feed, self.graphs.count: np.asarray(len(rows))}
        if rows.response is not None:
            feed[self.graphs.response] = np.asarray(rows.response, dtype=float)
        for name, holder in self.holders.items():
            place = self.graphs.inputs[holder]
            if name in rows.inputs:
                feed[place] = np.asarray(rows.inputs[name], dtype=place.dtype)
            else:  # only its length is used
                feed[place] = np.zeros((len(rows), *feed[holder].shape[1:]), dtype=place.dtype)
        return feed

    def _on_rows(self, evaluate: Evaluate, theta: np.ndarray, rows: Rows) -> np.ndarray:
        if self.sliceable or rows.origin is None:
            width = max(len(rows), theta.shape[1] // _PARAMETERS_PER_CELL)
            parts = [evaluate(theta[part], rows) for part in blocks(len(theta), width, self._cells)]
        else:
            whole, which = rows.origin
            if rows.response is not None and whole.response is not None:
                response = whole.response.astype(np.result_type(whole.response, rows.response))
                response[which] = rows.response  # it may have been changed since
                whole = replace(whole, response=response)
            parts = [
                self._on_rows(evaluate, theta[part], whole)[:, which].copy()
                for part in blocks(len(theta), len(whole))
            ]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def _run(self, theta: np.ndarray, rows: Rows, *outputs: Variable) -> list[np.ndarray]:
        function = self.parameters.graphs.function(*outputs)
        return function(self.parameters.split(theta), self.feed(rows))

    def evaluate(self, output: Variable, theta: np.ndarray, rows: Rows) -> np.ndarray:
        """Return particles × rows of one of the `graphs`."""
        return self._on_rows(lambda *at: self._run(*at, output)[0], theta, rows)

    @property
    def _essential(self) -> list[Batched]:
        """The functions that every fit calls: the factors of the posterior, and the prediction."""
        prior = self.parameters.graphs
        factors = filter(None, [*prior.log_prior, prior.potentials, prior.further])
        outputs = [self.graphs.predicted]
        outputs += [self.graphs.log_likelihoods] if self.graphs.likelihoods else []
        return [*(prior.total(*terms).value for terms in factors), *map(prior.function, outputs)]

    def check(self, theta: np.ndarray, rows: Rows) -> None:
        """Compare the interpreter with PyTensor."""
        for function in self._essential:
            function.check(self.parameters.split(theta), self.feed(rows))

    @property
    def slowness(self) -> str | None:
        """Why the model takes a slow path, if `check` has found that it does."""
        reasons = [function.slowness for function in self._essential]
        if self.parameters.graphs.sampler.differs:
            reasons.append("the fast prior draws do not reproduce PyMC's")
        return " and ".join(dict.fromkeys(filter(None, reasons))) or None

    @property
    def telling(self) -> list[Evaluate]:
        """The functions that show what a row depends on. A slow mean would show nothing more."""
        slow = self.structure.is_integrated
        functions: list[Evaluate] = [] if slow else [self.predict]
        return [*functions, self.log_likelihood] if self.graphs.likelihoods else functions

    def predict(self, theta: np.ndarray, rows: Rows) -> np.ndarray:
        """Return particles × rows of predictions, and × labels if there are more than two."""
        found = self.evaluate(self.graphs.predicted, theta, rows)
        return found if self.structure.observations.is_wide else short(found)

    def both(self, theta: np.ndarray, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        """Return `predict` and `log_likelihood` in one pass, for a few rows of a stream."""
        outputs = self.graphs.predicted, self.graphs.log_likelihoods
        predictions, log_likelihoods = self._run(theta, rows, *outputs)
        return short(predictions), log_likelihoods

    def log_likelihood(self, theta: np.ndarray, rows: Rows) -> np.ndarray:
        """Return particles × rows of log-likelihoods."""
        return self.evaluate(self.graphs.log_likelihoods, theta, rows)

    def sigma(self, theta: np.ndarray, rows: Rows) -> np.ndarray:
        """Return a normal likelihood's σ as particles × rows, or × 1 if all rows share it."""

        def evaluate(theta: np.ndarray, rows: Rows) -> np.ndarray:
            (found,) = self._run(theta, rows, self.graphs.sigma)
            return found if self.sliceable else np.broadcast_to(found, (len(theta), len(rows)))

        return self._on_rows(evaluate, theta, rows)

    def bounds(self, theta: np.ndarray, rows: Rows) -> list[np.ndarray]:
        """Return each row's lower and upper censoring bound, at one particle."""
        found = self._run(theta, rows, *bounds_of(self.graphs.likelihoods[0].owner))
        return [np.broadcast_to(own[0], len(rows)) for own in found]

    def simulate(
        self, theta: np.ndarray, rows: Rows, rng: np.random.Generator, censored: bool = True
    ) -> np.ndarray:
        """Return particles × rows of new responses, and × values if a row has several."""
        sampler = self.graphs.simulation(not censored and self.structure.predicts_uncensored)

        def draw(theta: np.ndarray, rows: Rows) -> np.ndarray:
            found = sampler(self.parameters.split(theta), self.feed(rows), len(theta), rng)
            return self.side_by_side(found, len(rows))

        return self._on_rows(draw, theta, rows)

    def side_by_side(self, drawn: list[np.ndarray], rows: int) -> np.ndarray:
        """Join the draws of the response's variables."""
        shape = (rows, -1) if self.structure.observations.is_wide else (-1,)
        return np.concatenate([x.reshape(len(x), *shape) for x in drawn], axis=-1)

    def terms(self, theta: np.ndarray, rows: Rows) -> list[np.ndarray]:
        """Return each response variable's log-likelihood, for all the training rows at once."""
        parts = blocks(len(theta), rows.y.size, _CELLS)
        found = [self._run(theta[part], rows, *self.graphs.terms) for part in parts]
        return [np.concatenate(own) for own in zip(*found, strict=True)]

    def target(self, *parts: tuple[Rows, Loss | None, float]) -> Target:
        """Return the prior with its Potentials, times the energy of some rows at each rate."""
        target = dict(self.parameters.prior.target)
        if self.parameters.potential:
            target[self.parameters.potential] = 1.0
        energies = {self.energy(rows, loss, None): rate for rows, loss, rate in parts if len(rows)}
        return target | energies

    def with_further(self, own: LogFactor) -> LogFactor:
        """Add the likelihood of the further observed variables, if those count."""
        further = self.parameters.further if self.further else None
        if further is None:
            return own

        def summed(first: Any, second: Any) -> Any:
            return first and second and (lambda theta: first(theta) + second(theta))

        return LogFactor(summed(own.values, further.values), summed(own.gradient, further.gradient))

    def energy(self, rows: Rows, loss: Loss | None, weights: np.ndarray | None) -> LogFactor:
        """Return minus the weighted sum of the rows' energies, as a factor of a target."""
        weights = np.ones(len(rows)) if weights is None else weights
        if not weights.all():
            rows = rows.take(weights > 0)
            weights = weights[weights > 0]
        pieces = [(rows, weights)]
        if self.sliceable:
            pieces = [(rows.take(part), weights[part]) for part in blocks(len(rows), 1, _ROWS)]

        def tiles(size: int) -> Iterator[tuple[slice, Rows, np.ndarray]]:
            return ((part, x, w) for x, w in pieces for part in blocks(size, len(x), self._cells))

        def of_piece(theta: np.ndarray, piece: Rows, weight: np.ndarray) -> np.ndarray:
            total = np.zeros(len(theta))
            for part in blocks(len(theta), len(piece), self._cells):
                stop_if_abandoned()
                if loss is None:
                    total[part] += self.log_likelihood(theta[part], piece) @ weight
                elif loss._reads_density:
                    densities = np.exp(self.log_likelihood(theta[part], piece))
                    total[part] -= loss._of_draws(densities, piece.y) @ weight
                else:
                    predictions = self.predict(theta[part], piece)
                    total[part] -= loss._of_draws(predictions, piece.y) @ weight
            return total

        def values(theta: np.ndarray) -> np.ndarray:
            jobs = [partial(of_piece, theta, *piece) for piece in pieces]
            return sum(on_all_cores(jobs, len(theta) * len(rows)), np.zeros(len(theta)))

        wanted = self.parameters.wants_gradients and (self.sliceable or rows.origin is None)
        smooth = loss is None or loss._smooth
        slope = self.graphs.energy(loss).gradient if wanted and smooth else None
        if slope is None:
            return self.with_further(LogFactor(values))

        def gradient(theta: np.ndarray) -> np.ndarray:
            total = np.zeros_like(theta)
            for part, piece, weight in tiles(len(theta)):
                feed = self.feed(piece) | {self.graphs.weights: weight}
                total[part] -= self.parameters.join(slope(self.parameters.split(theta[part]), feed))
            return total

        return self.with_further(LogFactor(values, gradient))

    def density(self, rows: Rows, tempering: Tempering, potential: bool) -> Density:
        """Return a posterior's compiled density."""
        weights = tempering.row_rates(len(rows))
        if self.sliceable and weights.any():
            rows = rows.take(weights > 0)
            weights = weights[weights > 0]
        while not self.sliceable and rows.origin is not None:
            rows, which = rows.origin
            among_all = np.zeros(len(rows))
            np.add.at(among_all, which, weights)
            weights = among_all
        graphs = self.graphs
        loss = tempering.loss
        unsized = loss and loss._with_size(1.0)
        parameters = self.parameters
        shapes = parameters.graphs.open_shapes or tuple(parameters.shapes)
        compiled = graphs.posterior(parameters.graphs, unsized, potential, shapes)
        size = loss._size if isinstance(loss, _Automatic) else 1.0
        feed = self.feed(rows) | {graphs.weights: weights, graphs.loss_size: size}
        feed[graphs.further_weight] = tempering.rate * self.further
        return CompiledDensity(compiled, feed, len(self.parameters.discrete))


def alone(rows: Rows, positions: np.ndarray) -> Rows:
    """Select rows that are to be evaluated by themselves."""
    return replace(rows.take(positions), origin=None)


def short(predictions: np.ndarray) -> np.ndarray:
    """Of two labels' probabilities, keep the second."""
    return predictions[..., 1] if predictions.shape[2:] == (2,) else predictions
