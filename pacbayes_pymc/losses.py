"""Losses with values in [0, 1].

A loss is called as ``loss(prediction, observed)``. For a numeric response the prediction is a
number. For two labels it is the probability of label 1. For more labels it has one further, last
axis of probabilities, and `observed` holds the labels' positions on that axis.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal, Self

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
    "LogScore",
    "Loss",
    "Squared",
    "ZeroOne",
]

# An automatic scale is one of 10^(k/8) for k = -128 ... 128, so choosing it costs ln 257.
_STEPS_PER_DECADE = 8
_LARGEST_STEP = 128
# It lies at this many standard deviations, which a normal error exceeds in 0.3% of the rows.
_CLIPPED_AT = 3
# Beyond this many nats, exp(span) times a density would overflow.
_WIDEST_SPAN = 500
# A user's loss may take the logarithm of a probability.
_DOUBT = 1e-12
_STEPS = np.arange(-_LARGEST_STEP, _LARGEST_STEP + 1)


@dataclass(frozen=True)
class Loss(ABC):
    """The type of every loss. Write one of your own with `Custom`.

    Attributes
    ----------
    convex
        Whether the loss is convex in the prediction, so that a certificate covers the average.

    Examples
    --------
    >>> import pacbayes_pymc as pb
    >>> isinstance(pb.losses.Brier(), pb.losses.Loss)
    True
    """

    convex: ClassVar[bool] = False
    _for_labels: ClassVar[bool | None] = False
    _smooth: ClassVar[bool] = True
    # Whether the "prediction" that it scores is the density that a draw gives the response.
    _reads_density: ClassVar[bool] = False
    # What a certificate calls its mean.
    _measure: ClassVar[str]

    def __call__(self, prediction: ArrayLike, observed: ArrayLike) -> np.ndarray:
        """Return the loss of each prediction."""
        self._require_scale()
        prediction, observed = np.asarray(prediction, dtype=float), np.asarray(observed)
        self._check_response(observed)
        return np.asarray(self._formula(np, prediction, observed), dtype=float)

    @abstractmethod
    def _formula(self, xp: Any, prediction: Any, observed: Any) -> Any:
        """Compute the loss with `xp`, which is NumPy or `pytensor.tensor`."""

    def _in_words(self, risk: float) -> str:
        """Name the loss and its bound `risk`, first in the response's units if it has some."""
        return f"expected {self._measure} is at most {_up(risk)}"

    def _in_brief(self, risk: float) -> str:
        """Do that in fewer words, if it can be done."""
        return self._in_words(risk)

    def _in_units(self, risk: float) -> float:
        """Convert a risk to the units that `_in_words` leads with."""
        return risk

    def _of_draws(self, prediction: np.ndarray, observed: np.ndarray) -> np.ndarray:
        """Return draws × rows of losses; NaN where the prediction is undefined."""
        with np.errstate(all="ignore"):
            values = np.asarray(self._formula(np, prediction, observed[None]), dtype=float)
            if np.isnan(prediction.sum()):
                values[np.isnan(prediction).reshape(*values.shape, -1).any(-1)] = np.nan
        return values

    def _of_point(self, prediction: np.ndarray, observed: np.ndarray) -> np.ndarray:
        """Return each row's loss of one prediction. An undefined one has the worst."""
        return np.fmin(self._of_draws(prediction[None], observed)[0], 1.0)

    def _check_response(self, observed: np.ndarray) -> None:  # noqa: B027
        """Refuse responses for which the loss would leave its range."""

    def _restrict(self, prediction: np.ndarray) -> np.ndarray:
        """Map a draw's prediction to the one that the loss scores."""
        return prediction

    def _decisions(self, chances: np.ndarray, width: int) -> np.ndarray:
        """Return the code of the label that the loss takes probabilities of this width for."""
        return chances > 0.5 if width == 1 else chances.argmax(axis=-1)

    @property
    def _needs_scale(self) -> bool:
        return False

    @property
    def _price(self) -> float:
        """Nats added to the KL, because the loss was chosen from the rows."""
        return 0.0

    def _with_size(self, size: Any) -> Self:
        """Return the loss with another size, if it has one. That may be a PyTensor variable."""
        return self

    def _require_scale(self) -> None:
        if self._needs_scale:
            raise PacBayesError(
                f"{self!r} has no scale yet: only a fit can choose one. Give a number (for a "
                "clipped loss, about three times the residuals' spread), or use a fit's `loss`."
            )


@dataclass(frozen=True)
class _Automatic(Loss):
    """A loss with one number, its size, which a fit may choose from a grid."""

    # Stays with the loss, so that a second fit that reuses it pays for the choice too.
    _chosen: bool = field(default=False, repr=False, kw_only=True)
    _size_name: ClassVar[str]

    def __post_init__(self) -> None:
        if not self._needs_scale:
            size = check_number(f"{self._size_name} (or 'auto')", self._size, 0)
            object.__setattr__(self, self._size_name, size)

    @property
    def _size(self) -> Any:
        return getattr(self, self._size_name)

    @property
    def _needs_scale(self) -> bool:
        return isinstance(self._size, str) and self._size == "auto"

    @property
    def _price(self) -> float:
        return math.log(len(_STEPS)) if self._chosen else 0.0

    def _near(self, size: float) -> Self:
        """Return this loss at the grid's nearest size."""
        step = min(max(round(_step_of(size)), -_LARGEST_STEP), _LARGEST_STEP)
        return self._with_size(10 ** (step / _STEPS_PER_DECADE), chosen=True)

    def _with_size(self, size: Any, chosen: bool = False) -> Self:
        resized = replace(self, _chosen=chosen)
        object.__setattr__(resized, self._size_name, size)
        return resized

    def _unchosen(self) -> Self:
        """Return the loss as it was before any rows chose its size."""
        return self._with_size("auto") if self._chosen else self


def _step_of(size: float) -> float:
    return _STEPS_PER_DECADE * math.log10(min(max(size, 1e-300), 1e300))


@dataclass(frozen=True)
class _Clipped(_Automatic):
    scale: float | Literal["auto"] = "auto"
    _size_name: ClassVar[str] = "scale"
    _power: ClassVar[str]
    _exponent: ClassVar[int]

    @property
    def _point_cap(self) -> float:
        """The error whose loss is one half. Up to it, a bound on the draws passes to a point."""
        return float(self.scale) / 2 ** (1 / self._exponent)

    def _in_brief(self, risk: float) -> str:
        bound, cap = _up(self._in_units(risk)), _down(float(self.scale))
        return f"{self._measure} is at most {bound}, counting errors above {cap} as {cap}"

    def _in_words(self, risk: float) -> str:
        clipped = f"a clipped {self._power} loss of at most {_up(risk)}"
        return f"capped {self._in_brief(risk)} ({clipped})"


class ClippedSquared(_Clipped):
    """min(1, (error / scale)²), the default for a numeric response.

    Parameters
    ----------
    scale
        The error at which the loss reaches 1. With ``"auto"`` a fit takes about three robust
        standard deviations of its residuals, and the certificate pays for that choice.

    Examples
    --------
    >>> import pacbayes_pymc as pb
    >>> pb.losses.ClippedSquared(2)([1.0, 9.0], [0.0, 0.0]).round(2).tolist()
    [0.25, 1.0]
    """

    _measure = "root mean squared error"
    _power = "squared"
    _exponent = 2

    def _formula(self, xp: Any, prediction: Any, observed: Any) -> Any:
        return xp.minimum(xp.square((prediction - observed) / self.scale), 1.0)

    def _in_units(self, risk: float) -> float:
        return float(self.scale) * math.sqrt(risk)


class ClippedAbsolute(_Clipped):
    """min(1, |error| / scale), with `scale` as in `ClippedSquared`.

    Parameters
    ----------
    scale
        The error at which the loss is cut off, or ``"auto"``.

    Examples
    --------
    >>> import pacbayes_pymc as pb
    >>> pb.losses.ClippedAbsolute(2)([1.0, 9.0], [0.0, 0.0]).round(2).tolist()
    [0.5, 1.0]
    """

    _measure = "mean absolute error"
    _power = "absolute"
    _exponent = 1

    def _formula(self, xp: Any, prediction: Any, observed: Any) -> Any:
        return xp.minimum(xp.abs(prediction - observed) / self.scale, 1.0)

    def _in_units(self, risk: float) -> float:
        return float(self.scale) * risk


@dataclass(frozen=True)
class Squared(Loss):
    """(error / (high − low))², for a response that is known to lie from `low` to `high`.

    Each draw's prediction is clipped to that range before it is scored or averaged. Take the
    range from the measuring scale, never from the rows.

    Parameters
    ----------
    low, high
        The least and the largest possible response.

    Examples
    --------
    >>> import pacbayes_pymc as pb
    >>> pb.losses.Squared(0, 10)([1.0, 9.0], [0.0, 0.0]).round(2).tolist()
    [0.01, 0.81]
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
        within = np.minimum(np.maximum(prediction, self.low), self.high)
        return np.where(np.isnan(within), (self.low + self.high) / 2, within)

    def _check_response(self, observed: np.ndarray) -> None:
        if outside := np.count_nonzero((observed < self.low) | (observed > self.high)):
            raise PacBayesError(
                f"{outside} responses lie outside the range of {self!r}: they run from "
                f"{observed.min():g} to {observed.max():g}. State a range that holds for every "
                "possible row, or use ClippedSquared()."
            )

    def _in_words(self, risk: float) -> str:
        return (
            f"root mean squared error is at most {_up(self._in_units(risk))} (a squared loss on "
            f"[{self.low:.12g}, {self.high:.12g}] of at most {_up(risk)})"
        )

    def _in_units(self, risk: float) -> float:
        return (self.high - self.low) * math.sqrt(risk)


@dataclass(frozen=True)
class ZeroOne(Loss):
    """1 if the most probable label is wrong, else 0. The default for labels.

    Examples
    --------
    >>> import pacbayes_pymc as pb
    >>> pb.losses.ZeroOne()([0.9, 0.4], [1, 1]).round(2).tolist()
    [0.0, 1.0]
    """

    _for_labels: ClassVar[bool] = True
    _smooth: ClassVar[bool] = False
    _measure = "error rate"

    def _formula(self, xp: Any, prediction: Any, observed: Any) -> Any:
        many = prediction.ndim > observed.ndim
        label = xp.argmax(prediction, axis=-1) if many else prediction > 0.5
        return xp.not_equal(label, observed) if xp is np else xp.neq(label, observed)


@dataclass(frozen=True)
class Brier(Loss):
    """Half the squared distance from the probabilities to the one-hot label.

    For two labels this is (probability − label)².

    Examples
    --------
    >>> import pacbayes_pymc as pb
    >>> pb.losses.Brier()([0.9, 0.4], [1, 1]).round(2).tolist()
    [0.01, 0.36]
    """

    convex: ClassVar[bool] = True
    _for_labels: ClassVar[bool] = True
    _measure = "Brier score"

    def _formula(self, xp: Any, prediction: Any, observed: Any) -> Any:
        if prediction.ndim <= observed.ndim:
            return xp.square(xp.clip(prediction, 0.0, 1.0) - observed)
        gap = prediction - _one_hot(xp, prediction, observed)
        return xp.minimum(xp.square(gap).sum(axis=-1) / 2, 1.0)


@dataclass(frozen=True)
class Hinge(Loss):
    """1 − margin, clipped to [0, 1]; never below the 0-1 loss.

    The margin is the log odds of the true label against its strongest rival. In a logistic model
    that is the linear predictor, signed by the label.

    Examples
    --------
    >>> import pacbayes_pymc as pb
    >>> pb.losses.Hinge()([0.9, 0.4], [1, 1]).round(2).tolist()
    [0.0, 1.0]
    """

    _for_labels: ClassVar[bool] = True
    _measure = "clipped hinge loss"

    def _formula(self, xp: Any, prediction: Any, observed: Any) -> Any:
        true = _true_probability(xp, prediction, observed)
        if prediction.ndim > observed.ndim:
            rival = (prediction * (1 - _one_hot(xp, prediction, observed))).max(axis=-1)
        else:
            rival = 1 - true
        margin = xp.log(xp.maximum(true, 1e-12)) - xp.log(xp.maximum(rival, 1e-12))
        return xp.clip(1 - margin, 0.0, 1.0)


@dataclass(frozen=True)
class BoundedLog(Loss):
    """The log loss of labels, ln(floor + (1 − floor) p) / ln(floor) for the true label's p.

    Parameters
    ----------
    floor
        The probability at which the loss is cut off.

    Examples
    --------
    >>> import pacbayes_pymc as pb
    >>> pb.losses.BoundedLog(0.01)([0.9, 0.4], [1, 1]).round(2).tolist()
    [0.02, 0.2]
    """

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
            f"bounded log loss is at most {_up(self._in_units(risk))} nats, with probabilities "
            f"lifted to at least {self.floor:g} (a bounded log loss of at most {_up(risk)})"
        )

    def _in_units(self, risk: float) -> float:
        return -risk * math.log(self.floor)


@dataclass(frozen=True)
class LogScore(_Automatic):
    """The negative log density that the likelihood gives a response, bounded at both ends.

    With p that density or probability, the loss is −ln(min(p, top) + ε) mapped to [0, 1], where ε
    is ``top · exp(−span)``. It suits counts, mixtures and survival times, where a squared error
    means little. Call it with p as the prediction.

    Parameters
    ----------
    top
        The density above which nothing more is gained. With ``"auto"`` a fit takes one that few of
        its pilot rows exceed.
    span
        The nats from `top` down to ε. A certificate's gap, in nats, grows in proportion.

    Examples
    --------
    >>> import pacbayes_pymc as pb
    >>> pb.losses.LogScore(top=1)([0.5, 0.01], [3, 3]).round(2).tolist()
    [0.14, 0.82]
    """

    top: float | Literal["auto"] = "auto"
    span: float = 5.0
    convex: ClassVar[bool] = True
    _for_labels: ClassVar[None] = None
    _reads_density: ClassVar[bool] = True
    _size_name: ClassVar[str] = "top"

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "span", check_number("span", self.span, 0, _WIDEST_SPAN))

    @property
    def _range(self) -> float:
        """ln((top + ε)/ε)."""
        return math.log1p(math.exp(self.span))

    def _formula(self, xp: Any, prediction: Any, observed: Any) -> Any:
        share = xp.clip(prediction / self.top, 0.0, 1.0)
        return xp.clip(1 - xp.log1p(share * math.exp(self.span)) / self._range, 0.0, 1.0)

    def _in_brief(self, risk: float) -> str:
        return f"bounded negative log density is at most {_up(self._in_units(risk))} nats"

    def _in_words(self, risk: float) -> str:
        top = float(self.top)
        return (
            f"{self._in_brief(risk)}, with densities capped at {_up(top)} and then raised by "
            f"{_up(top * math.exp(-self.span))} (a bounded log score of at most {_up(risk)})"
        )

    def _in_units(self, risk: float) -> float:
        return self.span - math.log(float(self.top)) - (1 - risk) * self._range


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

    Examples
    --------
    >>> import pacbayes_pymc as pb
    >>> pb.losses.Custom(lambda p, y: 1.0 * (p > y), 1)([1.0, -9.0], [0.0, 0.0]).round(2).tolist()
    [1.0, 0.0]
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

    def _decisions(self, chances: np.ndarray, width: int) -> np.ndarray:
        """Take the label whose certain prediction costs most nearly the same, whatever is true.

        So a threshold inside the function is found, and the costs of a smooth one cancel.
        """
        if (saved := getattr(self.function, "saved_threshold", None)) is not None:
            return chances > saved if width == 1 else super()._decisions(chances, width)
        codes = np.arange(max(width, 2))

        def costs(own: np.ndarray) -> np.ndarray:
            shape = own.shape[: own.ndim - (width > 1)]
            with np.errstate(all="ignore"):
                found = [self._formula(np, own, np.full(shape, k)) for k in codes]
            return np.nan_to_num(np.stack(found, axis=-1), nan=1.0)

        certain = costs(_as_certain(codes, width))
        spans = np.ptp(certain, axis=0)
        if len(np.unique(certain, axis=0)) < len(codes):  # it does not tell the labels apart
            return super()._decisions(chances, width)
        found = costs(np.clip(chances, _DOUBT, 1 - _DOUBT))
        gaps = [np.square((found - own) / np.where(spans, spans, 1)).sum(-1) for own in certain]
        return np.argmin(gaps, axis=0)

    def _in_words(self, risk: float) -> str:
        return (
            f"expected loss {self!r} is at most {_up(self._in_units(risk))} ({_up(risk)} of its "
            "largest value)"
        )

    def _in_units(self, risk: float) -> float:
        return risk * self.upper


def _as_certain(codes: np.ndarray, width: int) -> np.ndarray:
    """Return the probabilities that leave next to no doubt of these labels."""
    return np.clip(np.eye(width)[codes] if width > 1 else codes, _DOUBT, 1 - _DOUBT)


def _one_hot(xp: Any, prediction: Any, observed: Any) -> Any:
    return 1.0 * (xp.abs(observed[..., None] - xp.arange(prediction.shape[-1])) < 0.5)


def _true_probability(xp: Any, prediction: Any, observed: Any) -> Any:
    if prediction.ndim > observed.ndim:
        return (prediction * _one_hot(xp, prediction, observed)).sum(axis=-1)
    return xp.where(observed > 0.5, prediction, 1 - prediction)


def _up(bound: float) -> str:
    """Print an upper bound to three digits, never rounding it down."""
    if bound == 0:
        return "0"
    unit = 10.0 ** (math.floor(math.log10(abs(bound))) - 2)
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
