"""The loss of guessing: of the best prediction that has learned nothing from the predictors."""

from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy

from pacbayes_pymc.averaging.average import Average, Share
from pacbayes_pymc.averaging.ensemble import ByClass, any_of, take
from pacbayes_pymc.averaging.excerpts import for_rough_means, some_draws
from pacbayes_pymc.certificates.certificate import Capping, Certificate
from pacbayes_pymc.data import Outcome, Rows, blocks
from pacbayes_pymc.data.groups import row_weights
from pacbayes_pymc.data.outliers import robust_spread
from pacbayes_pymc.data.split import Split
from pacbayes_pymc.losses import Loss, _Clipped

# A clipped loss can have a minimum near each mode of the responses, so all these are tried.
_QUANTILES = np.linspace(0, 1, 41)
# Enough rows to find the best constant, and to estimate a density.
_SEARCHED_ROWS = 2000
# Kernel widths around the rule of thumb, which is too wide for a skewed or mixed response.
_BANDWIDTH_FACTORS = 2.0 ** np.arange(-4, 2)
# Too few only matter under a strong signal, where the kernels do well enough.
_SHUFFLES = 50
# So many draws of each class tell how often their errors reach a cap, and how far they go.
_UNCAPPED_DRAWS = 250
# No error reaches a cap that is this many times as high.
_NO_CAP = 1e100
_PROBED_DRAWS = 5
_PROBED_ROWS = 200
# A given effect differs between draws by rounding alone, and a learned one by far more.
_ROUNDING = 1e-9
_FAR = 1e4

# Each row's loss, of the predictor that is certified.
RowLosses = Callable[[Average, ByClass, Loss], np.ndarray]


@dataclass(frozen=True, eq=False)
class Guessing:
    """What can be had on some rows without a fit's predictors. Offsets and trials are known."""

    average: Average
    rows: ByClass
    split: Split

    def beside(
        self,
        certificate: Certificate,
        certified: np.ndarray,
        losses: RowLosses,
    ) -> Certificate:
        """Add the baseline on the `certified` rows, and what a cap hides on the weighed ones."""
        loss = certificate.loss
        varies = np.ptp(any_of(self.rows).y[certified], axis=0).any()
        cap = certificate.prediction_cap if varies and certificate.predictor == "draw" else None
        lower = loss._with_size(cap) if cap else None
        return replace(
            certificate,
            prediction_baseline=lower._in_units(self._score(lower, certified)) if lower else None,
            baseline=self._score(loss, certified) if varies else None,
            knows_exposure=any(self._known.values()),
            capping=self._capping(loss, losses, certificate.predictor),
        )

    @cached_property
    def _known(self) -> dict[str, set[str]]:
        """By class, the offsets and trials. An estimator has learned all that it knows."""
        return {
            own.name: _exposures(own, self.rows[own.name]) if own.predictor.parametric else set()
            for own in self.average.shares
        }

    def _groups(self, which: np.ndarray) -> np.ndarray | None:
        codes = self.split.group_codes
        return None if codes is None else codes[which]

    def _mean(self, losses: np.ndarray, which: np.ndarray) -> float:
        return float(np.average(losses, weights=row_weights(len(losses), self._groups(which))))

    def _capping(self, loss: Loss, losses: RowLosses, predictor: str) -> Capping | None:
        if not isinstance(loss, _Clipped):
            return None
        which, average = self.split.weighed, self.average
        if predictor == "draw":
            average = for_rough_means(average, len(which), _UNCAPPED_DRAWS)
        rows = take(self.rows, which)
        reached, uncapped = _Reached(loss.scale), without_cap(loss)
        share, error = (self._mean(losses(average, rows, x), which) for x in (reached, uncapped))
        guess = self._score(uncapped, which)
        return Capping(share, uncapped._in_units(error), uncapped._in_units(guess))

    def _score(self, loss: Loss, which: np.ndarray) -> float:
        """Return the lower baseline, with or without the copies.

        Oversampling a rare label makes guessing look much worse than it is on new rows.
        """
        y = any_of(self.rows).y
        masks = [which, which & ~self.split.copies] if self.split.copies.any() else [which]
        guesses = self._marginal_densities() if loss._reads_density else self._typical_rows()
        found = []
        for guess in guesses:
            losses = loss._of_point(guess, y)
            found += [self._mean(losses[own], own) for own in masks]
        # Only the fit's own density can score censored responses.
        shares = self.average.shares if loss._reads_density else ()
        if all(share.predictor.censoring_inputs() is None for share in shares):
            outcome = self.average.ensemble.outcome
            found += [baseline(loss, outcome, y[own], self._groups(own)) for own in masks]
        return min(found)

    def _draws(self) -> Iterator[tuple[Share, np.ndarray]]:
        for share, thetas in some_draws(self.average, _SHUFFLES):
            yield from ((share, theta[None]) for theta in thetas)

    def _typical_rows(self) -> Iterator[np.ndarray]:
        """Yield guesses that give each row its own exposure, and the predictors of one row."""
        rng = np.random.default_rng(0)
        for share, theta in self._draws() if any(self._known.values()) else ():
            rows = self.rows[share.name]
            learned = set(rows.inputs) - self._known[share.name]
            alike = _with_inputs_of(rows, np.full(len(rows), rng.integers(len(rows))), learned)
            with np.errstate(all="ignore"):
                yield share.predictor.predict(theta, alike)[0]

    def _marginal_densities(self) -> Iterator[np.ndarray]:
        """Yield each response's density under the predictors of other rows."""
        n = len(any_of(self.rows))
        rng = np.random.default_rng(0)
        total = np.zeros(n)
        for share, theta in self._draws():
            rows = self.rows[share.name]
            own = {*(share.predictor.censoring_inputs() or ()), *self._known[share.name]}
            shuffled = _with_inputs_of(rows, rng.permutation(n), set(rows.inputs) - own)
            with np.errstate(all="ignore"):
                total += np.nan_to_num(np.exp(share.predictor.log_density(theta, shuffled)[0]))
        yield total / _SHUFFLES


class _Reached(_Clipped):
    """1 where an error reaches the cap."""

    def _formula(self, xp: Any, prediction: Any, observed: Any) -> Any:
        return 1.0 * (xp.abs(prediction - observed) >= self.scale)

    def _in_words(self, risk: float) -> str:
        return f"share of capped errors is at most {risk}"


def without_cap(loss: _Clipped) -> Loss:
    """Return the same loss under a cap that no error reaches."""
    return loss._with_size(_NO_CAP * loss._size)


def baseline(
    loss: Loss, outcome: Outcome, y: np.ndarray, groups: np.ndarray | None = None
) -> float:
    """Estimate the loss of guessing from the responses alone."""
    weights, some = row_weights(len(y), groups), _searched(len(y))
    if loss._reads_density:
        own = some if groups is None else groups[some]
        return _by_density(loss, outcome, y[some], weights[some], own)
    best = best_constant(loss, outcome, y, weights)
    return float(np.average(constant_losses(loss, best, y), weights=weights))


def _searched(size: int) -> np.ndarray:
    if size <= _SEARCHED_ROWS:
        return np.arange(size)
    return np.random.default_rng(0).choice(size, _SEARCHED_ROWS, replace=False)


def constant_losses(loss: Loss, constant: Any, y: np.ndarray) -> np.ndarray:
    """Return each row's loss of one prediction for all."""
    return loss._of_point(np.broadcast_to(constant, (len(y), *np.shape(constant))), y)


def best_constant(loss: Loss, outcome: Outcome, y: np.ndarray, weights: np.ndarray) -> Any:
    """Return the prediction with the least loss on these responses."""
    some = _searched(len(y))

    def risk(constant: Any, rows: np.ndarray | slice = slice(None)) -> float:
        return float(np.average(constant_losses(loss, constant, y[rows]), weights=weights[rows]))

    if outcome.labels is not None:
        # The labels' frequencies are best for a proper score, and one sure label for a count.
        count = max(outcome.width, 2)
        options = np.vstack([np.bincount(y, weights, count) / weights.sum(), np.eye(count)])
        return min(options if count > 2 else options[:, 1], key=risk)
    grid = np.unique(np.quantile(y[some], _QUANTILES))
    place = int(np.argmin([risk(own, some) for own in grid]))
    low, high = grid.take([place - 1, place + 1], mode="clip")
    s = scipy.optimize.minimize_scalar(
        lambda s: risk((1 - s) * low + s * high, some), bounds=(0, 1)
    ).x
    return min(grid[place], (1 - s) * low + s * high, key=risk)


def _by_density(
    loss: Loss, outcome: Outcome, y: np.ndarray, weights: np.ndarray, units: np.ndarray
) -> float:
    """Score each row by a kernel estimate from the other units, at the best of several widths."""
    unit = robust_spread(y) * len(y) ** -0.2
    widths = [0.0] if outcome.labels is not None else unit * _BANDWIDTH_FACTORS
    losses = np.empty((len(widths), len(y)))
    for part in blocks(len(y), len(y)):
        others = weights * (units[part, None] != units)
        others /= np.maximum(others.sum(axis=1, keepdims=True), 1e-300)
        gaps = np.abs(y[part, None] - y)
        for place, width in enumerate(widths):
            densities = (_kernel(gaps, width, outcome.discrete) * others).sum(axis=1)
            losses[place, part] = loss._of_draws(densities[None], y[part])[0]
    return float((losses @ weights).min() / weights.sum())


def _kernel(gaps: np.ndarray, width: float, discrete: bool) -> np.ndarray:
    """Return Laplace's density, or its counterpart on the whole numbers."""
    if not width:
        return 1.0 * (gaps == 0)
    height = np.tanh(0.5 / width) if discrete else 0.5 / width
    return height * np.exp(-gaps / width)


def _with_inputs_of(rows: Rows, positions: np.ndarray, names: Collection[str]) -> Rows:
    """Give the rows some inputs of other rows."""
    inputs = {name: x[positions] if name in names else x for name, x in rows.inputs.items()}
    return replace(rows, inputs=inputs, origin=None)


def _exposures(share: Share, rows: Rows) -> set[str]:
    """Name offsets and trials: inputs that shift all predictions alike, under some link."""
    theta = np.unique(share.theta[:: 1 + len(share.theta) // _PROBED_DRAWS], axis=0)
    if len(theta) < _PROBED_DRAWS or rows.y.ndim > 1:
        return set()
    names = [name for name, values in rows.inputs.items() if values.ndim == 1]
    found = {name for name in names if _is_given(share, theta, rows, name)}
    # With one trial a row, predictions are probabilities, on whose odds an offset acts.
    single = replace(rows, inputs=rows.inputs | {x: np.ones_like(rows.inputs[x]) for x in found})
    rest = [name for name in names if name not in found] if found else []
    return found | {name for name in rest if _is_given(share, theta, single, name)}


def _is_given(share: Share, theta: np.ndarray, rows: Rows, name: str) -> bool:
    alike = _with_inputs_of(rows, np.zeros(len(rows), dtype=int), set(rows.inputs) - {name})
    values = rows.inputs[name]
    # A truncated count follows its exposure only where it is large, on one scale or the other.
    far = [values * _FAR, values + np.log(_FAR)] if values.dtype.kind == "f" else []
    some = slice(None, None, 1 + len(rows) // _PROBED_ROWS)
    probes = (replace(alike, inputs=alike.inputs | {name: x}).take(some) for x in (values, *far))
    with np.errstate(all="ignore"), suppress(IndexError):  # the input picks groups' effects
        return any(_shifts_alike(share.predictor.predict(theta, own)) for own in probes)
    return False


def _shifts_alike(predictions: np.ndarray) -> bool:
    for link in (np.positive, np.log, scipy.special.logit):
        shifts = link(predictions) - link(predictions[:, :1])
        size = np.abs(shifts).max()
        if size > _ROUNDING and np.ptp(shifts, axis=0).max() < _ROUNDING * size:
            return True
    return False
