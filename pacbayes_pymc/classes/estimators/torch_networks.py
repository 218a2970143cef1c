"""What a PyTorch network needs, if it comes wrapped by skorch. Nothing else imports PyTorch."""

import functools
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd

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


def inputs_for(estimator: Any, x: Any) -> Any:
    """Return single precision. A pipeline's first steps may still need a table's names."""
    return np.array(x, dtype=np.float32) if is_torch(estimator) or isinstance(x, np.ndarray) else x


class _Converting:
    """Gives a network the shapes and precision that it computes in, whatever step comes before."""

    def get_dataset(self: Any, X: Any, y: Any = None) -> Any:
        x = X.to_numpy(float, copy=True) if isinstance(X, pd.DataFrame) else X
        return super().get_dataset(x, y)  # type: ignore[misc]

    def infer(self: Any, x: Any, **options: Any) -> Any:
        import torch

        if torch.is_tensor(x) and x.is_floating_point():
            x = x.to(next(self.module_.parameters(), x).dtype)
        return super().infer(x, **options)  # type: ignore[misc]

    def get_loss(self: Any, y_pred: Any, y_true: Any, *more: Any, **options: Any) -> Any:
        import torch

        first = y_pred[0] if isinstance(y_pred, tuple) else y_pred
        if "NeuralNetClassifier" in _skorch_types(self):
            y_true = y_true.long()
        elif torch.is_tensor(first):
            # A loss of a column against a flat array would pair each row with every other.
            shape = first.shape if first.numel() == y_true.numel() else y_true.shape
            y_true = y_true.to(first.dtype).reshape(shape)
        return super().get_loss(y_pred, y_true, *more, **options)  # type: ignore[misc]

    def __reduce__(self: Any) -> tuple[Any, ...]:
        return _blank, (type(self).__bases__[1],), self.__getstate__()


@functools.cache
def _converting(kind: type) -> type:
    return type(kind.__name__, (_Converting, kind), {})


def _blank(kind: type) -> Any:
    return object.__new__(_converting(kind))


def adapt(network: Any) -> None:
    """Make a network of our own convert its rows. Its clones, as in a meta-estimator, will too."""
    if not isinstance(network, _Converting):
        network.__class__ = _converting(network.__class__)


@contextmanager
def generator(seed: int) -> Iterator[None]:
    """Seed PyTorch for a while. Even a prediction draws a seed for its batches."""
    import torch

    with _GENERATOR, torch.random.fork_rng():
        torch.manual_seed(seed)
        yield


def fit(
    estimator: Any, network: Any, start: dict[str, list[np.ndarray]] | None, x: Any, y: np.ndarray
) -> None:
    """Train the `estimator` that is or ends in the `network`; from a `start`, if that fits it."""
    import torch

    if "NeuralNetClassifier" in _skorch_types(network):
        y = y.astype(np.int64)
    else:
        y = y.astype(np.float32) if predicts_labels(network) else y.astype(np.float32)[:, None]
    x = inputs_for(estimator, x)
    network.set_params(warm_start=True).initialize()
    if start:
        if any(map(torch.nn.parameter.is_lazy, network.module_.state_dict().values())):
            epochs, network.max_epochs = network.max_epochs, 1
            estimator.fit(x, y)  # a lazy layer takes its shape from the first rows
            network.max_epochs = epochs
            network.initialize_optimizer().initialize_callbacks().initialize_history()
        shapes = {name: tuple(own.shape) for name, own in network.module_.state_dict().items()}
        if shapes == {name: own.shape for name, (own,) in start.items()}:
            network.module_.load_state_dict(
                {name: torch.tensor(own) for name, (own,) in start.items()}
            )
    estimator.fit(x, y)
