"""The inner loop of HDR: how well each component predicts one task, once updated on part of it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from pacbayes_pymc.averaging.average import preview
from pacbayes_pymc.averaging.ensemble import Ensemble
from pacbayes_pymc.core.class_prior import POPULATION, ClassPrior
from pacbayes_pymc.core.draws import Tempering
from pacbayes_pymc.core.predictor import Predictor
from pacbayes_pymc.core.protocols import Recalled
from pacbayes_pymc.core.weights import log_sum, normalise
from pacbayes_pymc.data import Rows, blocks

# One task's first look at all components shares this many draws, within the range for each.
_ALL_DRAWS = 8000
_DRAWS = (200, 1500)
# The draws of the second and third looks, at components that are still in doubt.
_MORE_DRAWS = (2000, 16_000)
# A score from fewer effective draws is in doubt, which matters for a split's best few components.
_FEWEST_EFFECTIVE = 8
_CONTENDERS = 3
# A class with less of a component's weight is not worth drawing from.
_NEGLIGIBLE = 1e-12
# Finite stand-ins for minus infinity: for a row, and lower than any sum of those, for a component.
_IMPOSSIBLE_ROW = -1e200
_IMPOSSIBLE = -1e250


@dataclass(frozen=True, eq=False)
class _Cloud:
    """One class's draws, with log weights as splits × draws."""

    predictor: Predictor
    rows: Rows
    theta: np.ndarray
    log_weights: np.ndarray


def _mean(weights: np.ndarray, by_class: list[np.ndarray]) -> np.ndarray:
    values = np.vstack(by_class)
    return weights @ np.where(np.isfinite(values), values, 0.0)


def _row_scores(clouds: list[_Cloud], weights: np.ndarray, part: slice) -> np.ndarray:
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


def _scores(clouds: list[_Cloud], held_out: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each split's log score on its held-out rows, and its effective number of draws."""
    weights = normalise(np.hstack([cloud.log_weights for cloud in clouds]), axis=1)
    total = np.zeros(len(held_out))
    for part in blocks(held_out.shape[1], weights.shape[1]):
        with np.errstate(all="ignore"):
            scores = _row_scores(clouds, weights, part)
        total += np.where(held_out[:, part], np.fmax(scores, _IMPOSSIBLE_ROW), 0).sum(axis=1)
    return total, 1 / np.square(weights).sum(axis=1)


def _updated(recalled: Recalled, rows: Rows, weight: float, held_out: np.ndarray) -> _Cloud:
    """Reweight prior draws by each split's training rows: one matrix of energies serves all."""
    predictor, theta, log_ratios = recalled
    usable = np.isfinite(theta).all(axis=1)
    theta = theta[usable]
    log_ratios = np.broadcast_to(log_ratios, len(usable))[usable]
    log_weights = np.tile(np.log(weight / len(theta)) + log_ratios, (len(held_out), 1))
    for part in blocks(len(rows), len(theta)):
        terms = np.fmax(predictor.log_likelihood(theta, rows.take(part)), _IMPOSSIBLE_ROW)
        log_weights += 1.0 * ~held_out[:, part] @ terms.T
    return _Cloud(predictor, rows, theta, log_weights)


def _refitted(ensemble: Ensemble, held_out: np.ndarray) -> float:
    average = preview(ensemble, Tempering(1.0, None, 1.0 * ~held_out))
    clouds = [
        _Cloud(s.predictor, ensemble.rows[s.name], s.theta, np.log(s.weights)[None])
        for s in average.shares
    ]
    return float(_scores(clouds, held_out[None])[0][0])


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
) -> dict[Any, float]:
    """Return the other components' weights for one task, averaged over the splits.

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
            if np.isfinite(recalled.theta).all(axis=1).any():
                clouds.append(_updated(recalled, own.rows, weight, held_out))
        return _scores(clouds, held_out) if clouds else (_IMPOSSIBLE, np.inf)

    def doubtful() -> np.ndarray:
        matter = scores >= np.sort(scores, axis=0)[-min(_CONTENDERS, len(components))]
        return (matter | is_population[:, None]) & (sizes < _FEWEST_EFFECTIVE)

    if len(components) == 1:
        return {components[0]: 1.0}
    scores, sizes = np.empty((2, len(components), len(held_out)))
    first = int(np.clip(_ALL_DRAWS // len(components), *_DRAWS))
    for place, component in enumerate(components):
        scores[place], sizes[place] = reweighted(component, first)
    for size in _MORE_DRAWS if ensemble.first.history.recalls_cheaply else ():
        for place in np.flatnonzero(doubtful().any(axis=1)).tolist():
            again, effective = reweighted(components[place], size, near=True)
            scores[place] = np.where(effective > sizes[place], again, scores[place])
            sizes[place] = np.maximum(effective, sizes[place])
    for place, splits in enumerate(doubtful()):
        if splits.any():
            own = rebind(components[place])
            scores[place, splits] = [_refitted(own, rows) for rows in held_out[splits]]
    # The population stands for all tasks at once, so it starts level with the others together.
    scores[is_population] += np.log(len(components) - 1)
    shares = np.exp(scores - log_sum(scores, axis=0))
    return dict(zip(components, (shares / shares.sum(axis=0)).mean(axis=1).tolist(), strict=True))
