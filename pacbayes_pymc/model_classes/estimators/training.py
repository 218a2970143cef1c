"""Training one estimator, from scratch or on from a past task's weights."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.pipeline import Pipeline

Network = dict[str, list[np.ndarray]]


@dataclass(frozen=True, eq=False)
class Trained:
    """A fitted estimator, or why there is none."""

    estimator: Any = None
    failure: str | None = None
    converged: bool = True


def _last_step(estimator: Any) -> Any:
    return _last_step(estimator[-1]) if isinstance(estimator, Pipeline) else estimator


def comes_fitted(prototype: Any, settings: dict[str, Any]) -> bool:
    """Whether some part keeps what it learned through cloning, as a `FrozenEstimator` does."""
    parts = [prototype, *prototype.get_params().values(), *settings.values()]
    parts += [x for own in settings.values() if isinstance(own, Pipeline) for _, x in own.steps]
    return any(
        hasattr(part, "get_params") and not isinstance(part, type) and clone(part) is part
        for part in parts
    )


def network_of(estimator: Any) -> Network | None:
    """Return the weights of an estimator that can be trained further. They are not copied."""
    last = _last_step(estimator)
    if not (
        hasattr(type(last), "partial_fit") and {"warm_start", "max_iter"} <= set(last.get_params())
    ):
        return None
    found = {
        name: getattr(last, name)
        for name in ("coefs_", "intercepts_", "coef_", "intercept_")
        if hasattr(last, name)
    }
    return {name: own if isinstance(own, list) else [own] for name, own in found.items()} or None


def _continue_from(estimator: Any, network: Network, x: Any, y: np.ndarray) -> None:
    """Let one pass build the estimator's arrays, and then overwrite them, if they fit."""
    last = _last_step(estimator)
    passes = last.max_iter
    last.set_params(max_iter=1)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        estimator.fit(x, y)
    own = network_of(estimator) or {}
    same = {k: [a.shape for a in v] for k, v in own.items()} == {
        k: [a.shape for a in v] for k, v in network.items()
    }
    for name in network if same else ():
        for target, source in zip(own[name], network[name], strict=True):
            target[...] = source
    last.set_params(max_iter=passes, warm_start=same)


def _configured(prototype: Any, settings: dict[str, Any], seed: int) -> Any:
    """Return a clone with these settings, and with a seed wherever it has none."""
    estimator = clone(prototype)
    if estimator is prototype:  # a frozen one, which is still the user's own object
        return estimator
    estimator.set_params(**clone(settings, safe=False))
    own = estimator.get_params()
    unseeded = [name for name in own if name.endswith("random_state") and own[name] is None]
    return estimator.set_params(**dict.fromkeys(unseeded, seed))


def train(
    prototype: Any,
    settings: dict[str, Any],
    network: Network | None,
    x: Any,
    y: np.ndarray,
    seed: int,
) -> Trained:
    """Fit a clone. Whatever goes wrong with one draw is reported, and spares the others."""
    try:
        estimator = _configured(prototype, settings, seed)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            if network is not None:
                _continue_from(estimator, network, x.copy(), y)
            estimator.fit(x.copy(), y.copy())
    except Exception as error:
        return Trained(failure=f"{type(error).__name__}: {error}")
    return Trained(estimator, converged=not any(w.category is ConvergenceWarning for w in caught))
