"""Other ways to weigh models, each built from a classical BMA fit."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from pacbayes_pymc.averaging.average import EVIDENCE, Average, Weighting
from pacbayes_pymc.averaging.ensemble import Ensemble
from pacbayes_pymc.averaging.loo import left_out_log_densities
from pacbayes_pymc.averaging.stacking import STACKING
from pacbayes_pymc.comparison.soil import soil
from pacbayes_pymc.core.draws import KnownPosterior, Posterior, Sampling
from pacbayes_pymc.core.execution import Seed
from pacbayes_pymc.core.protocols import ClassWithData
from pacbayes_pymc.core.weights import log_of, normalise
from pacbayes_pymc.data import blocks

# Each subset needs a fit and a leave-one-out score of its own, so only the leading ones compete.
_STACKED_SUBSETS = 12
# Gives the weights a Monte Carlo error of at most 0.03.
_BOOTSTRAPS = 300


class Best(Weighting):
    """All weight on the class with the most evidence."""

    def log_weights(self, average: Average) -> np.ndarray:
        return log_of(np.eye(len(average.posteriors))[EVIDENCE.log_weights(average).argmax()])


@dataclass(frozen=True, eq=False)
class PseudoBma(Weighting):
    """Weights from the leave-one-out score, averaged over a Bayesian bootstrap of the rows."""

    rng: np.random.Generator

    def log_weights(self, average: Average) -> np.ndarray:
        scores = np.array(average.by_class(left_out_log_densities))
        ensemble = average.ensemble
        totals = ensemble.repeats.sum() * scores * ensemble.powers / ensemble.repeats
        resampled = [totals @ self.rng.dirichlet(ensemble.repeats) for _ in range(_BOOTSTRAPS)]
        return log_of(normalise(np.array(resampled), axis=1).mean(axis=0))


@dataclass(frozen=True)
class _Peer:
    """`members` gives what stands for a class, which is nothing if the peer does not apply."""

    members: Callable[[ClassWithData, Posterior, Sampling], list[Posterior]]
    weighting: Callable[[np.random.Generator], Weighting] = lambda rng: EVIDENCE
    takes_several_classes: bool = True
    # Whether it uses the BMA fit's results, and so is charged that fit's time.
    needs_bma: bool = True


def _single_models(
    most: int, own: ClassWithData, whole: Posterior, sampling: Sampling
) -> list[Posterior]:
    return own.terms.single_models(whole, most, sampling) if own.terms else [whole]


def _by_bic(own: ClassWithData, whole: Posterior, sampling: Sampling) -> list[Posterior]:
    if own.terms:
        return list(filter(None, [own.terms.by_bic(sampling)]))
    if own.parameters is None:
        return []
    theta = whole.draws.theta
    n = len(own.rows)
    best = max(
        own.predictor.log_likelihood(theta[part], own.rows).sum(axis=1).max()
        for part in blocks(len(theta), n)
    )
    return [KnownPosterior(best - own.parameters * np.log(n) / 2, whole.draws)]


def _by_soil(
    arm: bool, own: ClassWithData, whole: Posterior, sampling: Sampling
) -> list[Posterior]:
    x = own.terms.linear_columns() if own.terms else None
    return [] if x is None else [soil(x, own.rows.y, arm, sampling.seed.rng("soil"))]


PEERS = {
    "bic": _Peer(_by_bic),
    "best": _Peer(partial(_single_models, 1), lambda rng: Best()),
    "stacking": _Peer(partial(_single_models, _STACKED_SUBSETS), lambda rng: STACKING),
    "pseudo-bma": _Peer(partial(_single_models, _STACKED_SUBSETS), PseudoBma),
    "soil-bic": _Peer(partial(_by_soil, False), takes_several_classes=False, needs_bma=False),
    "soil-arm": _Peer(partial(_by_soil, True), takes_several_classes=False, needs_bma=False),
}


def peer_average(method: str, bma: Average, seed: Seed) -> tuple[Average, list[str]] | None:
    """Return a peer's average and the class behind each member; None if it does not apply."""
    peer = PEERS[method]
    classes = bma.ensemble.classes
    priors = dict(zip(classes, bma.ensemble.prior_weights, strict=True))
    by_class = {
        name: peer.members(own, bma.posteriors[name], bma.ensemble.sampling_of(name))
        for name, own in classes.items()
        if priors[name]
    }
    if not all(by_class.values()) or (len(by_class) > 1 and not peer.takes_several_classes):
        return None
    owners = [name for name, members in by_class.items() for _ in members]
    members = [member for own in by_class.values() for member in own]
    weights = np.array([priors[name] for name in owners])
    ensemble = Ensemble(
        {str(place): classes[name] for place, name in enumerate(owners)},
        weights / weights.sum(),
        bma.ensemble.split,
    )
    posteriors = dict(zip(ensemble.members, members, strict=True))
    average = Average(ensemble, bma.tempering, posteriors, peer.weighting(seed.rng(method)))
    average.weights  # noqa: B018  (part of the peer's time, and not of the scoring's)
    return average, owners
