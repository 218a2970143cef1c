"""Other ways to weigh models, each built from a classical BMA fit."""

import numpy as np

from pacbayes_pymc.averaging.average import Average, Ensemble
from pacbayes_pymc.averaging.loo import leave_one_out
from pacbayes_pymc.core.protocols import Candidate, KnownPosterior, Posterior, Tempering
from pacbayes_pymc.core.weights import normalise

PEERS = ("bic", "best", "stacking", "pseudo-bma", "soil-bic", "soil-arm")
_STACKED_SUBSETS = 12

Member = tuple[str, Candidate, Posterior]


def peer_average(
    method: str, bma: Average, rng: np.random.Generator
) -> tuple[Average, list[str]] | None:
    """Return a peer's average and the class behind each member; None if it does not apply."""
    ensemble, priors = (
        bma.ensemble,
        dict(zip(bma.posteriors, bma.ensemble.prior_weights, strict=True)),
    )
    classes = [
        (name, ensemble.candidates[name], p) for name, p in bma.posteriors.items() if priors[name]
    ]
    if method in ("best", "stacking", "pseudo-bma"):
        most = 1 if method == "best" else _STACKED_SUBSETS
        members = [(name, c, part) for name, c, whole in classes for part in c.parts(whole, most)]
    else:
        answers = [(name, c, c.classical(method, whole)) for name, c, whole in classes]
        members = [(name, c, answer) for name, c, answer in answers if answer is not None]
        if len(members) < len(classes) or (method != "bic" and len(members) > 1):
            return None
    if method in ("stacking", "pseudo-bma"):
        scores = np.array([leave_one_out(_combine([m], np.ones(1))).pointwise for m in members])
        weights = stacking_weights(scores) if method == "stacking" else _pseudo_bma(scores, rng)
    else:
        weights = normalise(np.array([np.log(priors[n]) + p.log_normalizer for n, _, p in members]))
        weights = np.eye(len(members))[weights.argmax()] if method == "best" else weights
    return _combine(members, weights), [name for name, _, _ in members]


def _combine(members: list[Member], weights: np.ndarray) -> Average:
    ensemble = Ensemble({str(place): member[1] for place, member in enumerate(members)}, weights)
    posteriors: dict[str, Posterior] = {
        str(place): KnownPosterior(0.0, posterior.draws, centre=posterior.centre)
        for place, (_, _, posterior) in enumerate(members)
    }
    return Average(ensemble, Tempering(1.0), posteriors)


def stacking_weights(scores: np.ndarray) -> np.ndarray:
    """Maximise the mixture's leave-one-out log score, given members × rows of scores, by EM."""
    densities, weights = normalise(scores), np.full(len(scores), 1 / len(scores))
    for _ in range(5000):
        slopes = (densities / (weights @ densities)).mean(axis=1)
        weights = weights * slopes
        if slopes.max() < 1 + 1e-6:  # this bounds the mean score that is still to gain
            break
    return np.where(weights > 1e-6, weights, 0) / weights[weights > 1e-6].sum()


def _pseudo_bma(scores: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Weigh by the leave-one-out score, averaged over a Bayesian bootstrap of the rows."""
    n = scores.shape[1]
    return np.mean([normalise(n * scores @ rng.dirichlet(np.ones(n))) for _ in range(300)], axis=0)
