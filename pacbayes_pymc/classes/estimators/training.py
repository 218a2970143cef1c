"""Training one estimator, from scratch or on from a past task's weights."""

import textwrap
import warnings
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from pacbayes_pymc.classes.estimators import torch_networks
from pacbayes_pymc.classes.estimators.isolation import listening, seeded

Network = dict[str, list[np.ndarray]]
# scikit-learn may list every level of an identifier in one message.
_LONGEST_FAILURE = 300
# Where scikit-learn's networks and linear models keep their weights.
_WEIGHTS = ("coefs_", "intercepts_", "coef_", "intercept_")
# PyTorch only warns of a loss whose arguments differ in shape.
_BROADCAST = "Using a target size"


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
    uses_torch: bool = False

    def outputs(self, x: Any, label_count: int | None) -> np.ndarray:
        """Return predictions, the second of two labels' probability, or all labels'."""

        def job() -> np.ndarray:
            with torch_networks.generator(0) if self.uses_torch else nullcontext():
                return self._outputs(x.copy(), label_count)

        with listening() as caught:
            found = seeded(job, 0)
        for own in caught:
            warnings.warn_explicit(own.message, own.category, own.filename, own.lineno)
        return found

    def _outputs(self, x: Any, label_count: int | None) -> np.ndarray:
        estimator = self.estimator
        if is_torch := torch_networks.is_torch(last_step(estimator)):
            x = torch_networks.inputs_for(estimator, x)
        if label_count is None:
            return np.asarray(estimator.predict(x), dtype=float).reshape(len(x))
        if is_torch:
            found = np.asarray(estimator.predict_proba(x), dtype=float)
            if found.shape != (len(x), label_count) or found.min() < 0:
                raise ValueError(f"the network must give each row {label_count} probabilities")
            found = found / found.sum(axis=1, keepdims=True)  # now in double precision
        elif hasattr(estimator, "predict_proba"):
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


def _parts(part: Any) -> Iterator[Any]:
    """Yield the estimators in an estimator or in its parameters, but for a frozen one's."""
    if isinstance(part, dict | list | tuple):
        for own in part.values() if isinstance(part, dict) else part:
            yield from _parts(own)
    elif hasattr(part, "get_params") and not isinstance(part, type):
        yield part
        if not (torch_networks.is_torch(part) or isinstance(part, FrozenEstimator)):
            yield from _parts(part.get_params(deep=False))


def networks_in(part: Any) -> list[Any]:
    """Return skorch's networks at any depth."""
    return list(filter(torch_networks.is_torch, _parts(part)))


def comes_fitted(part: Any) -> bool:
    """Whether some part keeps what it learned through cloning, as a `FrozenEstimator` does."""
    return any(
        torch_networks.has_built_module(own) if torch_networks.is_torch(own) else clone(own) is own
        for own in _parts(part)
    )


def network_of(estimator: Any) -> Network | None:
    """Return the weights of an estimator that can be trained further. They are not copied."""
    last = last_step(estimator)
    if torch_networks.is_torch(last):
        state = last.module_.state_dict()
        return {name: [values.detach().cpu().numpy()] for name, values in state.items()}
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


def unseeded(estimator: Any) -> list[str]:
    """Name the parameters that take a seed, and have none."""
    own = estimator.get_params()
    return [name for name in own if name.endswith("random_state") and own[name] is None]


def train(
    prototype: Any,
    x: Any,
    y: np.ndarray,
    converts: bool,
    settings: dict[str, Any],
    network: Network | None,
    seed: int,
    labels: np.ndarray | None,
) -> Trained:
    """Fit a clone, to `labels[y]` if there are labels. Its networks may have to convert their rows.

    Whatever goes wrong with one draw is reported, and spares the others.
    """
    is_torch = torch_networks.is_torch(last_step(prototype))

    def attempt(labels: np.ndarray | None) -> Trained:
        response = y if labels is None else labels[y]
        try:
            estimator = clone(prototype)
            if estimator is not prototype:  # a frozen one is still the user's own object
                estimator.set_params(**clone(settings, safe=False))
                estimator.set_params(**dict.fromkeys(unseeded(estimator), seed))
            networks = networks_in(estimator)
            for own in networks:
                own.set_params(verbose=0)
                if converts:
                    torch_networks.adapt(own)
            generator = torch_networks.generator(seed) if networks else nullcontext()
            with listening() as caught, generator:
                if is_torch:
                    torch_networks.fit(estimator, last_step(estimator), network, x.copy(), y)
                else:
                    if network is not None:
                        _continue_from(estimator, network, x.copy(), response)
                    estimator.fit(x.copy(), response.copy())
        except Exception as error:
            # Some libraries, such as XGBoost, take only codes.
            if not np.array_equal(response, y) and not (coded := attempt(None)).failure:
                return replace(coded, refusal=described(error))
            return Trained(failure=described(error))
        if converts and (paired := [x for x in caught if _BROADCAST in str(x.message)]):
            return Trained(failure=f"its loss pairs each row with all others: {paired[0].message}")
        converged = not any(issubclass(own.category, ConvergenceWarning) for own in caught)
        return Trained(estimator, converged=converged, labels=labels, uses_torch=bool(networks))

    # A network's outputs are in the order of the codes.
    return seeded(partial(attempt, None if is_torch else labels), seed)
