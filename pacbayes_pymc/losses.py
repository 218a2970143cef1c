"""Losses with values in [0, 1].

A loss is called as ``loss(prediction, observed)``. For a numeric response the prediction is a
number. For two labels it is the probability of label 1. For more labels it has one further, last
axis of probabilities, and `observed` holds the labels' positions on that axis.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import ArrayLike

from pacbayes_pymc.errors import PacBayesError, check_number

__all__ = [
    "BoundedLog",
    "Brier",
    "ClippedAbsolute",
    "ClippedSquared",
    "Custom",
    "Hinge",
    "Loss",
    "Squared",
    "ZeroOne",
]

# An automatic scale is one of 10^(k/8) for k = -128 ... 128, so choosing it costs ln 257.
_STEPS_PER_DECADE = 8
_LARGEST_STEP = 128


@dataclass(frozen=True)
class Loss(ABC):
    """The type of every loss. Write one of your own with `Custom`.

    Attributes
    ----------
    convex
        Whether the loss is convex in the prediction, so that a certificate covers the average.
    """

    convex: ClassVar[bool] = False
    _for_labels: ClassVar[bool | None] = False
    _smooth: ClassVar[bool] = True

    def __call__(self, prediction: ArrayLike, observed: ArrayLike) -> np.ndarray:
        """Return the loss of each prediction."""
        self._require_scale()
        prediction, observed = np.asarray(prediction, dtype=float), np.asarray(observed)
        self._check_response(observed)
        return np.asarray(self._formula(np, prediction, observed), dtype=float)

    @abstractmethod
    def _formula(self, xp: Any, prediction: Any, observed: Any) -> Any:
        """Compute the loss with `xp`, which is NumPy or `pytensor.tensor`."""

    @abstractmethod
    def _in_words(self, risk: float) -> str:
        """Name the loss and its bound `risk`, in the response's units where it has some."""

    def _of_draws(self, prediction: np.ndarray, observed: np.ndarray) -> np.ndarray:
        """Return draws × rows of losses; NaN where the prediction is undefined."""
        with np.errstate(all="ignore"):
            values = np.asarray(self._formula(np, prediction, observed[None]), dtype=float)
            if np.isnan(prediction.sum()):
                values[np.isnan(prediction).reshape(*values.shape, -1).any(-1)] = np.nan
        return values

    def _check_response(self, observed: np.ndarray) -> None:  # noqa: B027
        """Refuse responses for which the loss would leave its range."""

    def _restrict(self, prediction: np.ndarray) -> np.ndarray:
        """Map a draw's prediction to the one that the loss scores."""
        return prediction

    @property
    def _needs_scale(self) -> bool:
        return False

    @property
    def _price(self) -> float:
        """Nats added to the KL, because the loss was chosen from the rows."""
        return 0.0

    def _require_scale(self) -> None:
        if self._needs_scale:
            raise PacBayesError(
                f"{self!r} has no scale yet: only a fit can choose one. Give a number, about "
                "three times the residuals' spread, or use the `loss` of a fit."
            )


@dataclass(frozen=True)
class _Clipped(Loss):
    scale: float | Literal["auto"] = "auto"
    # Stays with the loss, so that a second fit that reuses it pays for the choice too.
    _chosen: bool = field(default=False, repr=False, kw_only=True)

    def __post_init__(self) -> None:
        if not self._needs_scale:
            object.__setattr__(self, "scale", check_number("scale (or 'auto')", self.scale, 0))

    def __repr__(self) -> str:
        return f"{type(self).__name__}(scale={self.scale!r})"

    @property
    def _needs_scale(self) -> bool:
        return isinstance(self.scale, str) and self.scale == "auto"

    @property
    def _price(self) -> float:
        return math.log(2 * _LARGEST_STEP + 1) if self._chosen else 0.0

    def _near(self, scale: float) -> "_Clipped":
        """Return this loss at the grid's nearest scale."""
        step = _STEPS_PER_DECADE * math.log10(min(max(scale, 1e-300), 1e300))
        step = min(max(round(step), -_LARGEST_STEP), _LARGEST_STEP)
        return replace(self, scale=10 ** (step / _STEPS_PER_DECADE), _chosen=True)


class ClippedSquared(_Clipped):
    """min(1, (error / scale)²), the default for a numeric response.

    Parameters
    ----------
    scale
        The error at which the loss reaches 1. With ``"auto"`` a fit takes about three robust
        standard deviations of its residuals, and the certificate pays for that choice.
    """

    def _formula(self, xp: Any, prediction: Any, observed: Any) -> Any:
        return xp.minimum(xp.square((prediction - observed) / self.scale), 1.0)

    def _in_words(self, risk: float) -> str:
        scale = float(self.scale)
        cap = _down(scale)
        return (
            f"clipped squared loss is at most {_up(risk)} (a root mean squared error of at most "
            f"{_up(scale * math.sqrt(risk))}, counting errors above {cap} as {cap})"
        )


class ClippedAbsolute(_Clipped):
    """min(1, |error| / scale), with `scale` as in `ClippedSquared`."""

    def _formula(self, xp: Any, prediction: Any, observed: Any) -> Any:
        return xp.minimum(xp.abs(prediction - observed) / self.scale, 1.0)

    def _in_words(self, risk: float) -> str:
        scale = float(self.scale)
        cap = _down(scale)
        return (
            f"clipped absolute loss is at most {_up(risk)} (a mean absolute error of at most "
            f"{_up(scale * risk)}, counting errors above {cap} as {cap})"
        )


@dataclass(frozen=True)
class Squared(Loss):
    """(error / (high − low))², for a response that is known to lie from `low` to `high`.

    Each draw's prediction is clipped to that range before it is scored or averaged. Take the
    range from the measuring scale, never from the rows.
    """

    low: float
    high: float
    convex: ClassVar[bool] = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "low", check_number("low", self.low))
        object.__setattr__(self, "high", check_number("high", self.high, self.low))

    def _formula(self, xp: Any, prediction: Any, observed: Any) -> Any:
        error = xp.clip(prediction, self.low, self.high) - observed
        return xp.square(error / (self.high - self.low))

    def _restrict(self, prediction: np.ndarray) -> np.ndarray:
        # An undefined draw is certified at the worst loss, so any value in range may stand in.
        return np.clip(
            np.nan_to_num(prediction, nan=(self.low + self.high) / 2), self.low, self.high
        )

    def _check_response(self, observed: np.ndarray) -> None:
        if outside := np.count_nonzero((observed < self.low) | (observed > self.high)):
            raise PacBayesError(
                f"{outside} responses lie outside the range of {self!r}: they run from "
                f"{observed.min():g} to {observed.max():g}. State a range that holds for every "
                "possible row, or use ClippedSquared()."
            )

    def _in_words(self, risk: float) -> str:
        return (
            f"squared loss on [{self.low:.12g}, {self.high:.12g}] is at most {_up(risk)} (a root "
            f"mean squared error of at most {_up((self.high - self.low) * math.sqrt(risk))})"
        )


@dataclass(frozen=True)
class ZeroOne(Loss):
    """1 if the most probable label is wrong, else 0. The default for labels."""

    _for_labels: ClassVar[bool] = True
    _smooth: ClassVar[bool] = False

    def _formula(self, xp: Any, prediction: Any, observed: Any) -> Any:
        many = prediction.ndim > observed.ndim
        label = xp.argmax(prediction, axis=-1) if many else prediction > 0.5
        return xp.not_equal(label, observed) if xp is np else xp.neq(label, observed)

    def _in_words(self, risk: float) -> str:
        return f"error rate is at most {_up(risk)}"


@dataclass(frozen=True)
class Brier(Loss):
    """Half the squared distance from the probabilities to the one-hot label.

    For two labels this is (probability − label)².
    """

    convex: ClassVar[bool] = True
    _for_labels: ClassVar[bool] = True

    def _formula(self, xp: Any, prediction: Any, observed: Any) -> Any:
        if prediction.ndim <= observed.ndim:
            return xp.square(xp.clip(prediction, 0.0, 1.0) - observed)
        gap = prediction - _one_hot(xp, prediction, observed)
        return xp.minimum(xp.square(gap).sum(axis=-1) / 2, 1.0)

    def _in_words(self, risk: float) -> str:
        return f"Brier score is at most {_up(risk)}"


@dataclass(frozen=True)
class Hinge(Loss):
    """1 − margin, clipped to [0, 1]; never below the 0-1 loss.

    The margin is the log odds of the true label against its strongest rival. In a logistic model
    that is the linear predictor, signed by the label.
    """

    _for_labels: ClassVar[bool] = True

    def _formula(self, xp: Any, prediction: Any, observed: Any) -> Any:
        true = _true_probability(xp, prediction, observed)
        if prediction.ndim > observed.ndim:
            rival = (prediction * (1 - _one_hot(xp, prediction, observed))).max(axis=-1)
        else:
            rival = 1 - true
        margin = xp.log(xp.maximum(true, 1e-12)) - xp.log(xp.maximum(rival, 1e-12))
        return xp.clip(1 - margin, 0.0, 1.0)

    def _in_words(self, risk: float) -> str:
        return f"clipped hinge loss is at most {_up(risk)}"


@dataclass(frozen=True)
class BoundedLog(Loss):
    """The log loss of labels, ln(floor + (1 − floor) p) / ln(floor) for the true label's p."""

    floor: float = 1e-3
    convex: ClassVar[bool] = True
    _for_labels: ClassVar[bool] = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "floor", check_number("floor", self.floor, 0, 1))

    def _formula(self, xp: Any, prediction: Any, observed: Any) -> Any:
        true = xp.clip(_true_probability(xp, prediction, observed), 0.0, 1.0)
        lifted = self.floor + (1 - self.floor) * true
        return xp.clip(xp.log(lifted) / math.log(self.floor), 0.0, 1.0)

    def _in_words(self, risk: float) -> str:
        return (
            f"bounded log loss is at most {_up(risk)} ({_up(-risk * math.log(self.floor))} nats, "
            f"with probabilities lifted to at least {self.floor:g})"
        )


@dataclass(frozen=True)
class Custom(Loss):
    """A loss of your own, divided by its largest value.

    Parameters
    ----------
    function
        ``function(prediction, observed)`` on NumPy arrays of one shape (with more than two labels,
        `prediction` has a further, last axis). It must treat each element on its own.
    upper
        The largest value that `function` can return. A value outside [0, upper] is an error.
    """

    function: Callable[[np.ndarray, np.ndarray], ArrayLike]
    upper: float
    _for_labels: ClassVar[None] = None
    _smooth: ClassVar[bool] = False

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise PacBayesError(f"function must be callable, but is {self.function!r}.")
        object.__setattr__(self, "upper", check_number("upper", self.upper, 0))

    def __repr__(self) -> str:
        return f"Custom({getattr(self.function, '__name__', 'function')}, upper={self.upper:g})"

    def _formula(self, xp: Any, prediction: Any, observed: Any) -> Any:
        if prediction.ndim > observed.ndim:
            observed = np.broadcast_to(observed, prediction.shape[:-1])
        else:
            prediction, observed = np.broadcast_arrays(prediction, observed)
        values = np.asarray(self.function(prediction, observed), dtype=float)
        if values.shape != observed.shape:
            raise PacBayesError(
                f"{self!r} returned shape {values.shape} for responses of shape {observed.shape}. "
                "It must return one loss for each element, and not their mean."
            )
        if (outside := (values < 0) | (values > self.upper)).any():
            raise PacBayesError(
                f"{self!r} returned {values[outside][0]:g}, outside its stated range from 0 to "
                f"{self.upper:g}. Clip the function, or raise `upper` to a value that always holds."
            )
        return values / self.upper

    def _in_words(self, risk: float) -> str:
        return (
            f"loss {self!r} is at most {_up(risk)} ({_up(risk * self.upper)} in the function's "
            "own units)"
        )


def _one_hot(xp: Any, prediction: Any, observed: Any) -> Any:
    return 1.0 * (xp.abs(observed[..., None] - xp.arange(prediction.shape[-1])) < 0.5)


def _true_probability(xp: Any, prediction: Any, observed: Any) -> Any:
    if prediction.ndim > observed.ndim:
        return (prediction * _one_hot(xp, prediction, observed)).sum(axis=-1)
    return xp.where(observed > 0.5, prediction, 1 - prediction)


def _up(bound: float) -> str:
    """Print an upper bound to three digits, never rounding it down."""
    if bound <= 0:
        return "0"
    unit = 10.0 ** (math.floor(math.log10(bound)) - 2)
    return f"{math.ceil(bound / unit - 1e-9) * unit:.6g}"


def _down(cap: float) -> str:
    """Print a cap on the errors to four digits. A higher cap would claim more than is proven."""
    unit = 10.0 ** (math.floor(math.log10(cap)) - 3)
    return f"{math.floor(cap / unit + 1e-9) * unit:.6g}"


def _check_loss(loss: Any) -> Loss:
    if isinstance(loss, Loss):
        return loss
    raise PacBayesError(
        f"loss must be made by pb.losses, such as pb.losses.ClippedSquared(), but is {loss!r}. "
        "Wrap a function of your own in pb.losses.Custom(function, upper)."
    )


def _to_record(loss: Loss) -> dict[str, Any]:
    """Describe a loss in plain values. A custom function is kept by name only."""
    record: dict[str, Any] = {"kind": type(loss).__name__}
    if isinstance(loss, _Clipped):
        record |= {"scale": loss.scale, "_chosen": loss._chosen}
    elif isinstance(loss, Squared):
        record |= {"low": loss.low, "high": loss.high}
    elif isinstance(loss, BoundedLog):
        record |= {"floor": loss.floor}
    elif isinstance(loss, Custom):
        record |= {"function": getattr(loss.function, "__name__", "function"), "upper": loss.upper}
    return record


def _absent(name: str) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    """Stand in for a custom function, of which a file holds only the name."""

    def refuse(prediction: np.ndarray, observed: np.ndarray) -> np.ndarray:
        raise PacBayesError(
            f"The custom loss {name!r} is code, which files do not hold. "
            "Pass it again as `loss` when you load the file."
        )

    refuse.__name__ = name
    return refuse


_READERS: dict[str, Callable[[dict[str, Any]], Loss]] = {
    "BoundedLog": lambda record: BoundedLog(record["floor"]),
    "Brier": lambda record: Brier(),
    "ClippedAbsolute": lambda record: ClippedAbsolute(record["scale"], _chosen=record["_chosen"]),
    "ClippedSquared": lambda record: ClippedSquared(record["scale"], _chosen=record["_chosen"]),
    "Custom": lambda record: Custom(_absent(record["function"]), record["upper"]),
    "Hinge": lambda record: Hinge(),
    "Squared": lambda record: Squared(record["low"], record["high"]),
    "ZeroOne": lambda record: ZeroOne(),
}


def _from_record(record: dict[str, Any]) -> Loss:
    """Undo `_to_record`."""
    return _READERS[record["kind"]](record)


def _restored(record: dict[str, Any], given: Loss | None) -> Loss:
    """Return a file's loss, or the same one `given` again with its function."""
    if given is not None and _to_record(_check_loss(given)) != record:
        raise PacBayesError(f"The file's loss is {_from_record(record)!r}, not {given!r}.")
    return given or _from_record(record)
