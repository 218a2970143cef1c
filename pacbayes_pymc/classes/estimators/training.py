"""Training one estimator, from scratch or on from a past task's weights."""

import textwrap
import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.pipeline import Pipeline

from pacbayes_pymc.classes.estimators import torch_networks
from pacbayes_pymc.classes.estimators.listening import listening

Network = dict[str, list[np.ndarray]]
# scikit-learn may list every level of an identifier in one message.
_LONGEST_FAILURE = 300
# Where scikit-learn's networks and linear models keep their weights.
_WEIGHTS = ("coefs_", "intercepts_", "coef_", "intercept_")


@dataclass(frozen=True, eq=False)
class Trained:
    """A fitted estimator, or why there is none.

    `labels` are what it was trained on in place of the codes from 0, and `refusal` is its error if
    it would take only those codes.
    """

    estimator: Any = None
    failure: str | None = None
    converged: bool = True
    labels: np.ndarray | None = None
    refusal: str | None = None

    def outputs(self, x: Any, label_count: int | None) -> np.ndarray:
        """Return predictions, the second of two labels' probability, or all labels'."""
        with listening() as caught:
            found = self._outputs(x.copy(), label_count)
        for own in caught:
            warnings.warn_explicit(own.message, own.category, own.filename, own.lineno)
        return found

    def _outputs(self, x: Any, label_count: int | None) -> np.ndarray:
        estimator = self.estimator
        if torch_networks.is_torch(last_step(estimator)):
            return torch_networks.outputs(estimator, x, label_count)
        if label_count is None:
            return np.asarray(estimator.predict(x), dtype=float).reshape(len(x))
        if hasattr(estimator, "predict_proba"):
            found = np.zeros((len(x), label_count))
            found[:, self._codes(estimator.classes_)] = estimator.predict_proba(x)
        else:
            found = np.eye(label_count)[self._codes(estimator.predict(x))]
        return found if label_count > 2 else found[:, 1]

    def _codes(self, values: Any) -> np.ndarray:
        if self.labels is None:
            return np.asarray(values, dtype=int)
        places = {label: place for place, label in enumerate(self.labels.tolist())}
        return np.array([places[value] for value in np.ravel(values).tolist()])


def described(error: Exception) -> str:
    """Quote an estimator's error, briefly."""
    return textwrap.shorten(f"{type(error).__name__}: {error}", _LONGEST_FAILURE)


def labels_for_training(labels: tuple[Any, ...] | None) -> np.ndarray | None:
    """Return labels as an array, if they are of a kind that scikit-learn takes for labels."""
    if labels is None:
        return None
    kind = pd.api.types.infer_dtype(labels)
    whole = kind == "floating" and all(label.is_integer() for label in labels)
    if kind == "string":
        return np.array(labels, dtype=object)
    return np.array(labels) if whole or kind in ("integer", "boolean") else None


def last_step(estimator: Any) -> Any:
    """Return the part of a pipeline that predicts, or any other estimator itself."""
    return last_step(estimator[-1]) if isinstance(estimator, Pipeline) else estimator


def comes_fitted(part: Any) -> bool:
    """Whether some part keeps what it learned through cloning, as a `FrozenEstimator` does."""
    if isinstance(part, dict):
        return comes_fitted(list(part.values()))
    if isinstance(part, list | tuple):
        return any(map(comes_fitted, part))
    if isinstance(part, type) or not hasattr(part, "get_params"):
        return False
    if torch_networks.is_torch(part):
        return torch_networks.has_built_module(part)
    return clone(part) is part or comes_fitted(part.get_params(deep=False))


def network_of(estimator: Any) -> Network | None:
    """Return the weights of an estimator that can be trained further. They are not copied."""
    last = last_step(estimator)
    if torch_networks.is_torch(last):
        return torch_networks.weights_of(last)
    if not hasattr(type(last), "partial_fit"):
        return None
    if not {"warm_start", "max_iter"} <= set(last.get_params()):
        return None
    found = {name: getattr(last, name) for name in _WEIGHTS if hasattr(last, name)}
    return {name: own if isinstance(own, list) else [own] for name, own in found.items()} or None


def _shapes(network: Network) -> dict[str, list[tuple[int, ...]]]:
    return {name: [array.shape for array in arrays] for name, arrays in network.items()}


def _continue_from(estimator: Any, network: Network, x: Any, y: np.ndarray) -> None:
    """Let one pass build the estimator's arrays, and then overwrite them, if they fit."""
    last = last_step(estimator)
    passes = last.max_iter
    last.set_params(max_iter=1)
    with listening():  # one pass does not converge
        estimator.fit(x, y)
    own = network_of(estimator) or {}
    same = _shapes(own) == _shapes(network)
    if same:
        for name, arrays in network.items():
            for target, source in zip(own[name], arrays, strict=True):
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
    labels: np.ndarray | None,
) -> Trained:
    """Fit a clone, to `labels[y]` if there are labels.

    Whatever goes wrong with one draw is reported, and spares the others.
    """
    is_torch = torch_networks.is_torch(last_step(prototype))
    labels = None if is_torch else labels  # its outputs are in the order of the codes
    response = y if labels is None else labels[y]
    try:
        estimator = _configured(prototype, settings, seed)
        with listening() as caught:
            if is_torch:
                torch_networks.fit(estimator, last_step(estimator), network, x.copy(), y, seed)
            else:
                if network is not None:
                    _continue_from(estimator, network, x.copy(), response)
                estimator.fit(x.copy(), response.copy())
    except Exception as error:
        if not np.array_equal(response, y):  # some libraries, such as XGBoost, take only codes
            coded = train(prototype, settings, network, x, y, seed, None)
            if not coded.failure:
                return replace(coded, refusal=described(error))
        return Trained(failure=described(error))
    converged = not any(issubclass(own.category, ConvergenceWarning) for own in caught)
    return Trained(estimator, converged=converged, labels=labels)
