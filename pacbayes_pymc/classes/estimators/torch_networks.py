"""What a PyTorch network needs, if it comes wrapped by skorch. Nothing else imports PyTorch."""

import threading
from typing import Any

import numpy as np

# PyTorch has one generator for the whole process, so trainings take turns with it.
_GENERATOR = threading.Lock()


def _skorch_types(estimator: Any) -> set[str]:
    return {own.__name__ for own in type(estimator).__mro__ if own.__module__.startswith("skorch.")}


def is_torch(estimator: Any) -> bool:
    """Whether this is one of skorch's networks."""
    return "NeuralNet" in _skorch_types(estimator)


def predicts_labels(network: Any) -> bool:
    """Every one has `predict_proba`, so that does not tell."""
    return any("Classifier" in name for name in _skorch_types(network))


def has_built_module(network: Any) -> bool:
    """Whether its module is an object, which may have been trained, and no class."""
    return hasattr(network.module, "state_dict") and not isinstance(network.module, type)


def weights_of(network: Any) -> dict[str, list[np.ndarray]]:
    """Return its parameters and buffers as arrays."""
    state = network.module_.state_dict()
    return {name: [values.detach().cpu().numpy()] for name, values in state.items()}


def inputs_for(estimator: Any, x: Any) -> Any:
    """Return single precision. A pipeline's first steps may still need a table's names."""
    return np.array(x, dtype=np.float32) if is_torch(estimator) or isinstance(x, np.ndarray) else x


def fit(
    estimator: Any,
    network: Any,
    start: dict[str, list[np.ndarray]] | None,
    x: Any,
    y: np.ndarray,
    seed: int,
) -> None:
    """Train the `estimator` that is or ends in the `network`; from a `start`, if that fits it."""
    import torch

    if "NeuralNetClassifier" in _skorch_types(network):
        y = y.astype(np.int64)
    else:
        y = y.astype(np.float32) if predicts_labels(network) else y.astype(np.float32)[:, None]
    with _GENERATOR, torch.random.fork_rng():
        torch.manual_seed(seed)
        network.set_params(verbose=0, warm_start=True).initialize()
        shapes = {name: tuple(own.shape) for name, own in network.module_.state_dict().items()}
        if start and shapes == {name: own.shape for name, (own,) in start.items()}:
            network.module_.load_state_dict(
                {name: torch.tensor(own) for name, (own,) in start.items()}
            )
        estimator.fit(inputs_for(estimator, x), y)


def outputs(estimator: Any, x: Any, label_count: int | None) -> np.ndarray:
    """Return what `Trained.outputs` does. Even a prediction draws a seed for its batches."""
    import torch

    with _GENERATOR, torch.random.fork_rng():
        method = estimator.predict if label_count is None else estimator.predict_proba
        found = np.asarray(method(inputs_for(estimator, x)), dtype=float)
    if label_count is None:
        return found.reshape(len(x))
    if found.shape != (len(x), label_count) or found.min() < 0:
        raise ValueError(f"the network must give each row {label_count} probabilities")
    found /= found.sum(axis=1, keepdims=True)
    return found if label_count > 2 else found[:, 1]
