"""The draws of a quantity, spread as widely as its estimate would vary between tables."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import scipy

from pacbayes_pymc.averaging.average import Average
from pacbayes_pymc.core.weights import weighted_quantiles
from pacbayes_pymc.diagnostics import jackknife

Scale = tuple[Callable[[np.ndarray], np.ndarray], Callable[[np.ndarray], np.ndarray]]

# Scales on which draws may be stretched, so that they keep their sign or stay within 0 and 1.
_SCALES: tuple[Scale, ...] = (
    (np.positive, np.positive),
    (np.log, np.exp),
    (lambda x: np.log(-x), lambda x: -np.exp(x)),
    (scipy.special.logit, scipy.special.expit),
)


@dataclass(frozen=True, eq=False)
class QuantityDraws:
    """Draws × elements of `values`, with the draws' `weights`.

    Attributes
    ----------
    present
        Marks the values that are the quantity's own. The others are a spike.
    spread, stretch
        The values after stretching, and each element's factor.
    """

    values: np.ndarray
    present: np.ndarray
    weights: np.ndarray
    spread: np.ndarray
    stretch: np.ndarray

    def stretched(self, factors: np.ndarray, scales: list[Scale]) -> "QuantityDraws":
        """Spread each element's present values about their centre, on its scale."""
        spread = self.values.copy()
        for place in np.flatnonzero(factors > 1):
            there, back = scales[place]
            own = self.present[:, place]
            scaled = there(spread[own, place])
            centre = np.average(scaled, weights=self.weights[own])
            spread[own, place] = back(centre + factors[place] * (scaled - centre))
        return replace(self, spread=spread, stretch=factors)

    def summary(
        self, prob: float, null: float, given_presence: bool = False
    ) -> dict[str, np.ndarray]:
        """Return a table's columns, by element. The mean is that before any stretching."""
        found = np.full((5, self.values.shape[1]), np.nan)
        levels = [(1 - prob) / 2, (1 + prob) / 2]
        for place, spread in enumerate(self.spread.T):
            weights = self.weights * (self.present[:, place] | (not given_presence))
            if weights.any():
                weights = weights / weights.sum()
                gaps = spread - spread[weights.argmax()]  # a spike has no spread, to the last bit
                sd = np.sqrt(weights @ np.square(gaps - weights @ gaps))
                ends = weighted_quantiles(spread[:, None], weights, levels)[:, 0]
                positive = min(weights @ (spread > null), 1.0)
                found[:, place] = weights @ self.values[:, place], sd, *ends, positive
        names = ("mean", "sd", "lower", "upper", "p_positive")
        return dict(zip(names, found, strict=True)) | {"stretch": self.stretch}


def as_drawn(
    weights: np.ndarray, values: list[np.ndarray], present: list[np.ndarray]
) -> list[QuantityDraws]:
    """Return each class's draws, and last all together under the classes' `weights`."""
    sizes = [len(own) for own in values]
    shares = [*(np.full(size, 1 / size) for size in sizes), np.repeat(weights / sizes, sizes)]
    parts = zip([*values, np.vstack(values)], [*present, np.vstack(present)], shares, strict=True)
    return [QuantityDraws(x, mask, own, x, np.ones(x.shape[1])) for x, mask, own in parts]


def honest(average: Average, drawn: list[QuantityDraws], prob: float) -> list[QuantityDraws]:
    """Stretch those draws as far as the jackknife asks, for intervals of this probability."""
    *classes, whole = drawn
    scales = [_least_skewed(whole, place) for place in range(whole.values.shape[1])]
    scaled = []
    for own in classes:
        with np.errstate(all="ignore"):  # a spike may lie off the scale
            columns = [there(x) for (there, _), x in zip(scales, own.values.T, strict=True)]
        scaled.append(np.where(own.present, np.transpose(columns), 0.0))
    factors = jackknife.stretches(average, scaled, [own.present for own in classes], prob)
    # Whole numbers, such as a model's size, have no spread to stretch.
    factors[:, (whole.values % 1 == 0).all(axis=0)] = 1.0
    return [own.stretched(by, scales) for own, by in zip(drawn, factors, strict=True)]


def _least_skewed(draws: QuantityDraws, place: int) -> Scale:
    own = draws.present[:, place]
    with np.errstate(all="ignore"):
        weights = draws.weights[own] / draws.weights[own].sum()
        scaled = np.array([there(draws.values[own, place]) for there, _ in _SCALES])
        gaps = scaled - (scaled @ weights)[:, None]
        squares = np.square(gaps)
        skews = np.abs(squares * gaps @ weights) / (squares @ weights) ** 1.5
    return _SCALES[np.argmin(np.nan_to_num(skews, nan=np.inf))]
