"""Classes, their posteriors and their weights, evaluated on rows a block at a time."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from pacbayes_pymc.averaging.ensemble import ByClass, Ensemble, any_of, take
from pacbayes_pymc.core.draws import Draws, KnownPosterior, Posterior, Tempering
from pacbayes_pymc.core.predictor import Predictor, energies
from pacbayes_pymc.core.threads import on_all_cores
from pacbayes_pymc.core.weights import log_of, log_sum, normalise
from pacbayes_pymc.data import Rows, blocks
from pacbayes_pymc.losses import Loss

# A class with less weight cannot change a sum in double precision.
NEGLIGIBLE = 1e-16

Found = TypeVar("Found")


class Weighting(ABC):
    """A rule for the classes' weights. A certificate holds under any."""

    name: str = "evidence"

    @property
    def follows_evidence(self) -> bool:
        """Whether leaving out a row changes a class's weight by that row's share of its Z."""
        return self.name == Weighting.name

    @abstractmethod
    def log_weights(self, average: "Average") -> np.ndarray:
        """Return the log weights, up to a constant, from the average's classes and posteriors."""

    def errors(self, average: "Average") -> np.ndarray:
        """Return the weights' Monte Carlo standard errors, NaN where they are unknown."""
        return np.full(len(average.posteriors), np.nan)


@dataclass(frozen=True)
class Evidence(Weighting):
    """Weights in proportion to prior weight times Z."""

    def log_weights(self, average: "Average") -> np.ndarray:
        log_normalizers = [own.log_normalizer for own in average.posteriors.values()]
        return log_of(average.ensemble.prior_weights) + log_normalizers

    def errors(self, average: "Average") -> np.ndarray:
        """By the delta method."""
        errors = np.array([own.error for own in average.posteriors.values()])
        slopes = np.diag(average.weights) - np.outer(average.weights, average.weights)
        return np.sqrt(np.square(slopes) @ np.square(errors))


EVIDENCE = Evidence()


@dataclass(frozen=True, eq=False)
class Stored(Weighting):
    """Weights that were found before, such as those in a file."""

    stored_log_weights: np.ndarray
    stored_errors: np.ndarray
    name: str

    def log_weights(self, average: "Average") -> np.ndarray:
        return self.stored_log_weights

    def errors(self, average: "Average") -> np.ndarray:
        return self.stored_errors


@dataclass(frozen=True, eq=False)
class Share:
    """One class's draws, with their weights in the whole average."""

    name: str
    predictor: Predictor
    theta: np.ndarray
    weights: np.ndarray


@dataclass(frozen=True, eq=False)
class Average:
    """The posterior over classes and their parameters."""

    ensemble: Ensemble
    tempering: Tempering
    posteriors: dict[str, Posterior]
    weighting: Weighting = EVIDENCE
    _by_class: dict[Any, list[Any]] = field(default_factory=dict, init=False, repr=False)

    def weighed_by(self, weighting: Weighting) -> "Average":
        """Return the same draws under another rule for the classes' weights."""
        other = replace(self, weighting=weighting)
        other._by_class.update(self._by_class)
        return other

    def alone(self, name: str) -> "Average":
        """Return one class as an average of its own."""
        whole = self.ensemble
        own = Ensemble({name: whole.classes[name]}, np.ones(1), whole.split, refits=whole.refits)
        return Average(own, self.tempering, {name: self.posteriors[name]})

    def by_class(self, function: Callable[["Average"], Found]) -> list[Found]:
        """Apply a function to each class alone. That takes a pass over all draws, so it is kept."""
        if function not in self._by_class:
            self._by_class[function] = [function(self.alone(name)) for name in self.posteriors]
        return self._by_class[function]

    @property
    def settled_weights(self) -> Weighting:
        """The rule for other rates. Only weights by evidence change much with the rate."""
        if self.weighting.follows_evidence:
            return EVIDENCE
        return Stored(self.log_weights, self.weighting.errors(self), self.weighting.name)

    @property
    def is_stack(self) -> bool:
        """Whether several classes are stacked."""
        return not self.weighting.follows_evidence and len(self.posteriors) > 1

    @property
    def has_probabilities(self) -> bool:
        """Whether the weights of classes and of subsets are those of Bayes' rule."""
        return self.tempering.is_bayes and not self.is_stack

    @cached_property
    def log_weights(self) -> np.ndarray:
        """The classes' log weights, up to a constant."""
        if len(self.posteriors) == 1:  # ln Z may take time, and is not needed
            return np.zeros(1)
        return self.weighting.log_weights(self)

    @cached_property
    def weights(self) -> np.ndarray:
        """The classes' weights, which sum to 1."""
        return normalise(self.log_weights)

    @property
    def heaviest(self) -> str:
        """The name of the class with the most weight."""
        return list(self.posteriors)[self.weights.argmax()]

    @property
    def log_normalizer(self) -> float:
        """ln Z of all classes together."""
        return float(log_sum(EVIDENCE.log_weights(self)))

    @cached_property
    def components(self) -> pd.DataFrame | None:
        """A learned prior's components with their prior and posterior weights, over all classes."""
        weights = zip(self.ensemble.prior_weights, self.weights, strict=True)
        parts = [
            posterior.components() * list(pair)
            for posterior, pair in zip(self.posteriors.values(), weights, strict=True)
            if posterior.components
        ]
        if not parts:
            return None
        table = pd.concat(parts).groupby(level=0, sort=False).sum().rename_axis("component")
        return table.div(table.sum().clip(lower=1e-300)).sort_values("posterior", ascending=False)

    def counting(self, above: float = NEGLIGIBLE) -> dict[str, float]:
        """Return the weights that are above a limit, by class."""
        pairs = zip(self.posteriors, self.weights, strict=True)
        return {name: weight for name, weight in pairs if weight > above}

    @cached_property
    def shares(self) -> list[Share]:
        """The draws that count. Predictions and certificates both rest on exactly these."""
        shares = []
        for name, weight in self.counting().items():
            draws = self.posteriors[name].draws
            predictor = self.ensemble.classes[name].predictor
            shares.append(Share(name, predictor, draws.weighted, weight * draws.positive_weights))
        return shares

    @cached_property
    def draw_weights(self) -> np.ndarray:
        """The weights of all shares' draws, in order."""
        return np.concatenate([share.weights for share in self.shares])

    @cached_property
    def fewest_rows(self) -> int:
        """The rows that a block needs, if the work on the parameters is not to take over."""
        return max(own.fewest_rows for own in self.ensemble.classes.values())

    def blocks(self, rows: ByClass) -> Iterator[ByClass]:
        """Cut rows into blocks for which all draws' predictions fit in a little memory."""
        width = len(self.draw_weights) * self.ensemble.outcome.width
        parts = blocks(len(any_of(rows)), width, fewest=self.fewest_rows)
        return (take(rows, part) for part in parts)

    def work(self, rows: int) -> int:
        """Gauge a pass over all draws for `on_all_cores`. An estimator may be unsafe in threads."""
        is_ours = all(own.predictor.parametric for own in self.shares)
        return is_ours * rows * len(self.draw_weights)

    def by_block(self, function: Callable[[ByClass], np.ndarray], rows: ByClass) -> np.ndarray:
        """Join what a function gives for each row of each of the `blocks`."""
        jobs = [partial(function, block) for block in self.blocks(rows)]
        return np.concatenate(on_all_cores(jobs, self.work(len(any_of(rows)))))

    def thinned(self, most: int) -> "Average":
        """Return the average with the same weights, and evenly spaced draws of each class."""
        posteriors = dict(self.posteriors)
        for name in self.counting():
            if not (own := posteriors[name]).draws.is_exact:
                kept = slice(None, None, math.ceil(len(own.draws.theta) / most))
                weights = own.draws.weights[kept]
                draws = Draws(own.draws.theta[kept], weights / weights.sum(), weights)
                posteriors[name] = KnownPosterior(math.nan, draws, centre=own.centre)
        weighting = Stored(self.log_weights, np.full(len(posteriors), np.nan), self.weighting.name)
        return Average(self.ensemble, self.tempering, posteriors, weighting)

    def predictions(self, rows: ByClass) -> np.ndarray:
        """Return all draws × rows of predictions. Call it on a block."""
        return np.concatenate([s.predictor.predict(s.theta, rows[s.name]) for s in self.shares])

    def mean(self, rows: ByClass) -> np.ndarray:
        """Return the averaged prediction; exactly, for a class that knows its posterior mean."""
        counting = self.counting().items()
        return np.sum([weight * self.mean_of(name, rows[name]) for name, weight in counting], 0)

    def mean_of(self, name: str, rows: Rows) -> np.ndarray:
        """Return one class's posterior mean prediction."""
        own, posterior = self.ensemble.classes[name], self.posteriors[name]
        if posterior.centre is not None:
            theta, weights = posterior.centre[None], np.ones(1)
        else:
            theta, weights = posterior.draws.weighted, posterior.draws.positive_weights

        def of_block(part: slice) -> np.ndarray:
            return np.tensordot(weights, own.predictor.predict(theta, rows.take(part)), 1)

        return np.concatenate(own.by_block(of_block, len(rows), len(theta)))

    def draw_losses(self, rows: ByClass, loss: Loss) -> np.ndarray:
        """Return all draws × a block's rows of losses. An undefined prediction has the worst, 1."""
        parts = [energies(s.predictor, s.theta, rows[s.name], loss) for s in self.shares]
        return np.fmin(parts[0] if len(parts) == 1 else np.concatenate(parts), 1.0)

    def row_losses(self, rows: ByClass, loss: Loss) -> np.ndarray:
        """Return the draws' mean loss on each row."""
        found = self.by_block(lambda block: self.draw_weights @ self.draw_losses(block, loss), rows)
        return np.minimum(found, 1.0)

    def risk(self, rows: ByClass, loss: Loss) -> float:
        """Return the draws' mean loss."""
        return float(self.row_losses(rows, loss).mean())

    def log_densities(self, rows: ByClass) -> np.ndarray:
        """Return each row's log predictive density."""
        log_weights = np.log(self.draw_weights)[:, None]

        def of_block(block: ByClass) -> np.ndarray:
            terms = [s.predictor.log_density(s.theta, block[s.name]) for s in self.shares]
            return log_sum(log_weights + np.concatenate(terms), axis=0)

        return self.by_block(of_block, rows)


def preview(ensemble: Ensemble, tempering: Tempering, weighting: Weighting = EVIDENCE) -> Average:
    """Return a rough average, to guide a choice."""
    return Average(ensemble, tempering, ensemble.posteriors(tempering, final=False), weighting)
