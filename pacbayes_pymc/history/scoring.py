"""The inner loop of HDR: how well each component predicts one task, once updated on part of it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from pacbayes_pymc.averaging.average import preview
from pacbayes_pymc.averaging.ensemble import Ensemble
from pacbayes_pymc.core.class_prior import POPULATION, ClassPrior
from pacbayes_pymc.core.draws import Tempering
from pacbayes_pymc.core.protocols import Predictor
from pacbayes_pymc.core.weights import log_sum, normalise
from pacbayes_pymc.data import Rows, blocks

# One task's first look at all components shares this many draws, within the range for each.
_ALL_DRAWS, _DRAWS = 16_000, (200, 1500)
_MORE_DRAWS = (2000, 16_000)
_FEWEST_EFFECTIVE = 8
_CONTENDERS = 3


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


def _scores(clouds: list[_Cloud], held_out: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each split's log score on its held-out rows, and its effective number of draws.

    With normal likelihoods the score is the paper's E, the density at the estimated mean and σ.
    Otherwise it is the product of the rows' predictive densities.
    """
    weights = normalise(np.hstack([cloud.log_weights for cloud in clouds]), axis=1)
    y = clouds[0].rows.y
    total = np.zeros(len(held_out))
    for part in blocks(len(y), weights.shape[1]):
        own = [(c.predictor, c.theta, c.rows.take(part)) for c in clouds]
        with np.errstate(all="ignore"):
            sigmas = [x for c, theta, rows in own if (x := c.sigma(theta, rows)) is not None]
            if len(sigmas) == len(clouds):
                mean = _mean(weights, [c.predict(theta, rows) for c, theta, rows in own])
                width = max(found.shape[1] for found in sigmas)
                sigma = _mean(weights, [np.broadcast_to(x, (len(x), width)) for x in sigmas])
                scores = -np.square((y[part] - mean) / sigma) / 2
                scores -= np.log(np.sqrt(2 * np.pi) * sigma)
            else:
                densities = [np.exp(c.log_likelihood(theta, rows)) for c, theta, rows in own]
                scores = np.log(_mean(weights, densities))
        total += np.where(held_out[:, part], np.fmax(scores, -1e200), 0).sum(axis=1)
    return total, 1 / np.square(weights).sum(axis=1)


def _updated(
    predictor: Predictor, rows: Rows, theta: np.ndarray, weight: float, held_out: np.ndarray
) -> _Cloud:
    """Reweight prior draws by each split's training rows: one matrix of energies serves all."""
    log_weights = np.full((len(held_out), len(theta)), np.log(weight / len(theta)))
    for part in blocks(len(rows), len(theta)):
        terms = np.fmax(predictor.log_likelihood(theta, rows.take(part)), -1e200)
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

    def reweighted(component: Any, size: int) -> Any:
        clouds = []
        for name, own in ensemble.classes.items():
            if (weight := class_weights[component][name]) > 1e-12:
                predictor, theta = own.history.recall(priors[name], component, task, size, rng)
                if len(theta := theta[np.isfinite(theta).all(axis=1)]):
                    clouds.append(_updated(predictor, own.rows, theta, weight, held_out))
        return _scores(clouds, held_out) if clouds else (-1e250, np.inf)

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
        for place in np.flatnonzero(doubtful().any(axis=1) & (size > 2 * first)).tolist():
            scores[place], sizes[place] = reweighted(components[place], size)
    for place, splits in enumerate(doubtful()):
        if splits.any():
            own = rebind(components[place])
            scores[place, splits] = [_refitted(own, rows) for rows in held_out[splits]]
    # The population stands for all tasks at once, so it starts level with the others together.
    scores[is_population] += np.log(len(components) - 1)
    shares = np.exp(scores - log_sum(scores, axis=0))
    return dict(zip(components, (shares / shares.sum(axis=0)).mean(axis=1).tolist(), strict=True))
