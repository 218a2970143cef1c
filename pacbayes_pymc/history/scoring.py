"""The inner loop of HDR: how well each component predicts one task, once updated on part of it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from pacbayes_pymc.averaging.average import preview
from pacbayes_pymc.averaging.ensemble import Ensemble
from pacbayes_pymc.averaging.rounding import rounded
from pacbayes_pymc.core.class_prior import POPULATION, ClassPrior
from pacbayes_pymc.core.draws import Tempering
from pacbayes_pymc.core.predictor import Predictor
from pacbayes_pymc.core.protocols import Recalled
from pacbayes_pymc.core.weights import log_sum, normalise
from pacbayes_pymc.data import Rows, blocks

# One task's first look at all components shares this many draws, within the range for each.
_ALL_DRAWS = 4000
_DRAWS = (200, 1500)
# The draws of the second and third looks, at components that are still in doubt.
_MORE_DRAWS = (2000, 16_000)
# A score from fewer effective draws is in doubt, which matters for a split's best few components.
_FEWEST_EFFECTIVE = 8
_CONTENDERS = 3
# A class with less of a component's weight is not worth drawing from.
_NEGLIGIBLE = 1e-12
# Half of fewer rows cannot scale a formula's own priors.
_FEWEST_TO_REFIT = 4
# The population's share is integrated on so many points. A larger log Bayes factor adds nothing.
_SHARES = 200
_SURE = 50.0
# Finite stand-ins for minus infinity: for a row, and lower than any sum of those, for a component.
_IMPOSSIBLE_ROW = -1e200
_IMPOSSIBLE = -1e250


@dataclass(frozen=True, eq=False)
class _Reweighted:
    """One class's draws, with log weights as splits × draws."""

    predictor: Predictor
    rows: Rows
    theta: np.ndarray
    log_weights: np.ndarray


class Verdict(NamedTuple):
    """A task's `weights` for its peers, and by split its log Bayes factor for their population."""

    weights: dict[Any, float]
    log_factors: np.ndarray


def _mean(weights: np.ndarray, by_class: list[np.ndarray]) -> np.ndarray:
    values = np.vstack(by_class)
    return weights @ np.where(np.isfinite(values), values, 0.0)


def _row_scores(clouds: list[_Reweighted], weights: np.ndarray, part: slice) -> np.ndarray:
    """Return splits × rows of log scores.

    With normal likelihoods the score is the paper's E, the density at the estimated mean and σ.
    Otherwise it is the predictive density, as for a single row, which leaves none to estimate from.
    """
    own = [(cloud.predictor, cloud.theta, cloud.rows.take(part)) for cloud in clouds]
    stated = [predictor.sigma(theta, rows) for predictor, theta, rows in own]
    sigmas = [sigma for sigma in stated if sigma is not None]
    if len(sigmas) < len(clouds) or len(clouds[0].rows) == 1:
        terms = [predictor.log_likelihood(theta, rows) for predictor, theta, rows in own]
        return np.log(_mean(weights, list(map(np.exp, terms))))
    mean = _mean(weights, [predictor.predict(theta, rows) for predictor, theta, rows in own])
    width = max(found.shape[1] for found in sigmas)
    sigma = _mean(weights, [np.broadcast_to(x, (len(x), width)) for x in sigmas])
    errors = (clouds[0].rows.y[part] - mean) / sigma
    return -np.square(errors) / 2 - np.log(np.sqrt(2 * np.pi) * sigma)


def _scores(clouds: list[_Reweighted], held_out: np.ndarray) -> np.ndarray:
    """Return by split the held-out rows' log score, the effective draws, and the others' ln Z."""
    log_weights = np.hstack([cloud.log_weights for cloud in clouds])
    weights = normalise(log_weights, axis=1)
    total = np.zeros(len(held_out))
    for part in blocks(held_out.shape[1], weights.shape[1]):
        with np.errstate(all="ignore"):
            scores = _row_scores(clouds, weights, part)
        total += np.where(held_out[:, part], np.fmax(scores, _IMPOSSIBLE_ROW), 0).sum(axis=1)
    return np.array([total, 1 / np.square(weights).sum(axis=1), log_sum(log_weights, axis=1)])


def _updated(recalled: Recalled, rows: Rows, weight: float, held_out: np.ndarray) -> _Reweighted:
    """Reweight prior draws by each split's training rows: one matrix of energies serves all."""
    predictor, theta, log_ratios = recalled
    usable = np.isfinite(theta).all(axis=1)
    theta = theta[usable]
    log_ratios = np.broadcast_to(log_ratios, len(usable))[usable]
    log_weights = np.tile(np.log(weight / len(theta)) + log_ratios, (len(held_out), 1))
    for part in blocks(len(rows), len(theta)):
        terms = np.fmax(predictor.log_likelihood(theta, rows.take(part)), _IMPOSSIBLE_ROW)
        log_weights += 1.0 * ~held_out[:, part] @ terms.T
    return _Reweighted(predictor, rows, theta, log_weights)


def _refitted(ensemble: Ensemble, held_out: np.ndarray) -> tuple[float, float]:
    average = preview(ensemble, Tempering(1.0, None, 1.0 * ~held_out))
    clouds = [
        _Reweighted(s.predictor, ensemble.rows[s.name], s.theta, np.log(s.weights)[None])
        for s in average.shares
    ]
    return float(_scores(clouds, held_out[None])[0, 0]), average.log_normalizer


def split_rows(n: int, splits: int, rng: np.random.Generator) -> np.ndarray:
    """Return splits × rows, marking the half that is held out."""
    return np.array([rng.permutation(n) >= n // 2 for _ in range(splits)])


def component_weights(
    ensemble: Ensemble,
    task: Any,
    priors: dict[str, ClassPrior],
    class_weights: dict[Any, dict[str, float]],
    held_out: np.ndarray,
    rebind: Callable[[Any], Ensemble],
    rng: np.random.Generator,
) -> Verdict:
    """Let one task weigh the other components.

    Where reweighting leaves too few draws, the components that could matter get more, and in the
    end are fitted properly: `rebind` gives the task's classes under one component.
    """
    components = [component for component in class_weights if component != task]
    is_population = np.array([component == POPULATION for component in components])

    def reweighted(component: Any, size: int, near: bool = False) -> Any:
        clouds = []
        for name, own in ensemble.classes.items():
            weight = class_weights[component][name]
            if weight <= _NEGLIGIBLE:
                continue
            recall = own.history.recall_near if near else own.history.recall
            recalled = recall(priors[name], component, task, size, rng)
            if own.predictor.rounded:
                recalled = recalled._replace(predictor=rounded(recalled.predictor))
            if np.isfinite(recalled.theta).all(axis=1).any():
                clouds.append(_updated(recalled, own.rows, weight, held_out))
        return _scores(clouds, held_out) if clouds else [[_IMPOSSIBLE], [np.inf], [_IMPOSSIBLE]]

    def doubtful() -> np.ndarray:
        matter = scores >= np.sort(scores, axis=0)[-min(_CONTENDERS, len(components))]
        matter |= not has_sizes
        return (matter | is_population[:, None]) & (sizes < _FEWEST_EFFECTIVE)

    peers = [component for component in components if component != POPULATION]
    has_sizes = all(prior.has_sizes for prior in priors.values())  # or there is nothing to draw
    if len(components) == 1 or not (has_sizes or ensemble.size >= _FEWEST_TO_REFIT):
        return Verdict(dict.fromkeys(peers, 1 / len(peers)), np.zeros(1))
    found = np.zeros((3, len(components), len(held_out)))
    scores, sizes, evidence = found
    first = int(np.clip(_ALL_DRAWS // len(components), *_DRAWS))
    for place, component in enumerate(components if has_sizes else ()):
        found[:, place] = reweighted(component, first)
    for size in _MORE_DRAWS if has_sizes and ensemble.first.history.recalls_cheaply else ():
        for place in np.flatnonzero(doubtful().any(axis=1)).tolist():
            again = np.asarray(reweighted(components[place], size, near=True))
            found[:, place] = np.where(again[1] > sizes[place], again, found[:, place])
    for place, splits in enumerate(doubtful()):
        if splits.any():
            own = rebind(components[place])
            refitted = [_refitted(own, rows) for rows in held_out[splits]]
            scores[place, splits], evidence[place, splits] = np.transpose(refitted)
    if held_out.shape[1] == 1:  # no row is left to update on, so the score is the evidence
        evidence = scores
    weights = normalise(scores[~is_population]).mean(axis=1)
    mixed = log_sum(evidence[~is_population], axis=0) - np.log(len(peers))
    factors = evidence[is_population] - mixed
    return Verdict(dict(zip(peers, weights.tolist(), strict=True)), factors.ravel())


def population_share(verdicts: list[Verdict]) -> float:
    """Return the posterior mean share of tasks that the population explains better than a peer.

    Beforehand all shares are equally probable.
    """
    shares = np.arange(0.5, _SHARES)[:, None] / _SHARES
    terms = [
        np.logaddexp(np.log(shares) + np.clip(own.log_factors, -_SURE, _SURE), np.log1p(-shares))
        for own in verdicts
    ]
    return float(normalise(np.sum([own.mean(axis=1) for own in terms], axis=0)) @ shares[:, 0])
