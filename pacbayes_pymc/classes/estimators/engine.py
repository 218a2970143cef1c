"""Weighing each training exactly."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy.special import gammaln

from pacbayes_pymc.classes.estimators.predictor import Trainings
from pacbayes_pymc.classes.noise import NoisyDraws, log_noise_density
from pacbayes_pymc.core.class_prior import component_table
from pacbayes_pymc.core.draws import KnownPosterior, Posterior, Sampling, Tempering
from pacbayes_pymc.core.predictor import energies
from pacbayes_pymc.core.protocols import Engine
from pacbayes_pymc.core.weights import log_sum, normalise
from pacbayes_pymc.errors import PacBayesError, listing

# σ² has a vague inverse-gamma prior, around this share of the training responses' spread.
_NOISE_DEGREES = 0.5
_NOISE_SHARE = 0.01
# An interval needs many draws of the noise. Copies share their training's weight and mass.
_NOISE_DRAWS = 2000


class EstimatorEngine(Engine):
    """No choice can bias exact weights, so a preview differs only in its draws of σ."""

    def __init__(self, trainings: Trainings, sampling: Sampling) -> None:
        self._trainings = trainings
        self._sampling = sampling
        trainings.runner = sampling.runner
        self._labels = trainings.features.outcome.labels

    def preview(self, tempering: Tempering) -> Posterior:
        return self._posterior(tempering, "preview noise")

    def sample(self, tempering: Tempering) -> Posterior:
        return self._posterior(tempering, "noise")

    def _posterior(self, tempering: Tempering, stream: str) -> Posterior:
        if tempering.loss and tempering.loss._reads_density and self._labels is None:
            raise PacBayesError(
                f"Under a loss an estimator has no σ, so it cannot learn from {tempering.loss!r}. "
                "Use pb.fit with that loss, or learn from ClippedSquared()."
            )
        trainings = self._trainings
        sampling = self._sampling
        places = np.array(list(trainings.working))
        theta = np.column_stack([places, np.zeros(len(places))])
        rates = tempering.row_rates(len(trainings.held))
        has_noise = self._labels is None and tempering.loss is None
        if has_noise:
            scores, squares, degrees = self._over_noise(theta, rates)
        else:
            scores = -energies(trainings, theta, trainings.held, tempering.loss) @ rates
        weights = normalise(scores)
        copies = np.ones(len(places), int)
        if not self._labels:
            copies = np.ceil(_NOISE_DRAWS * weights + 1e-9).astype(int)
        owner = np.repeat(np.arange(len(places)), copies)
        theta = theta[owner]
        noise_density = None
        if has_noise:
            chi_squares = sampling.seed.rng(stream).chisquare(degrees, len(owner))
            theta[:, 1] = np.sqrt(squares[owner] / chi_squares)
            noise_density = log_noise_density(chi_squares, degrees)
        count = len(trainings.schedules)
        masses = -np.log(count * copies)[owner]
        chains, size = sampling.chains, sampling.chains * sampling.draws
        shares = (weights / copies)[owner]
        components = None
        if prior := trainings.options._prior:
            after = dict.fromkeys(prior.weights, 0.0)
            for place, weight in zip(places, weights, strict=True):
                after[trainings.schedules[place].component] += weight
            components = partial(component_table, prior, after)
        return KnownPosterior(
            float(log_sum(scores)) - math.log(count),
            NoisyDraws(theta, shares, masses, chains, size, noise_log_density=noise_density),
            warnings=tuple(self._warnings()),
            notes=tuple(self._notes()),
            components=components,
        )

    def _over_noise(
        self, theta: np.ndarray, rates: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, float]:
        """Integrate σ out. Return the log scores, and the squares and degrees of its posterior."""
        trainings = self._trainings
        guess = _NOISE_DEGREES * (_NOISE_SHARE * trainings.response_spread) ** 2
        degrees = _NOISE_DEGREES + rates.sum()
        residuals = trainings.predict(theta, trainings.held) - trainings.held.y
        squares = guess + np.square(residuals) @ rates
        scores = gammaln(degrees / 2) - gammaln(_NOISE_DEGREES / 2)
        scores -= rates.sum() * math.log(math.pi) / 2
        scores += (_NOISE_DEGREES * math.log(guess) - degrees * np.log(squares)) / 2
        return scores, squares, degrees

    def _notes(self) -> Iterator[str]:
        trained = self._trainings.trained
        if slow := sum(not own.converged for own in trained):
            yield f"{slow} of {len(trained)} trainings stopped before they converged."
        if refusals := [own.refusal for own in trained if own.refusal]:
            yield (
                f"{len(refusals)} trainings refused the labels ({refusals[0]}), and got the "
                f"numbers from 0 in place of {listing(self._labels or ())}."
            )
        if dates := self._trainings.features.dates:
            yield f"The estimator got the dates in {listing(dates)} as they are, not as numbers."

    def _warnings(self) -> Iterator[str]:
        if failures := self._trainings.failures:
            yield (
                f"{len(failures)} of {len(self._trainings.schedules)} trainings failed and got "
                "weight zero. Narrow the hyperparameters' distributions. The first: "
                f"{failures[0]}"
            )
