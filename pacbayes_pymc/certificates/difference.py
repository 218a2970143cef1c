"""Bounds on one fit's loss minus another's. The noise that the two share cancels.

The difference lies in [−1, 1], so (1 + difference)/2 is a loss like any other.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pacbayes_pymc._betting import LossSpread, likely_bets, mixed_bets_bound
from pacbayes_pymc.averaging.ensemble import Ensemble, any_of, take
from pacbayes_pymc.certificates import forward, premises
from pacbayes_pymc.certificates.baseline import best_constant, constant_losses
from pacbayes_pymc.certificates.certificate import confidence, rounded
from pacbayes_pymc.certificates.holdout import UNSEEN, BareCertificate, HeldOut
from pacbayes_pymc.certificates.measuring import measured_once
from pacbayes_pymc.core.predictor import Event
from pacbayes_pymc.data.groups import group_means, row_weights
from pacbayes_pymc.errors import PacBayesError, listing
from pacbayes_pymc.forecasting.later import LaterRows
from pacbayes_pymc.losses import BoundedLog, ClippedSquared, Loss, Squared, _Clipped, _down, _up

# Two fits may hold the same response, one of them in single precision.
_SINGLE_PRECISION = 1e-6
# So many training rows show how much the difference varies.
_SCORED_ROWS = 4000


@dataclass(frozen=True, repr=False)
class Difference(BareCertificate):
    """`risk_bound` and `empirical_risk` are of this fit's loss minus that of the `rival`.

    `risks` are the two measured losses.
    """

    rival: str = ""
    risks: tuple[float, float] = (math.nan, math.nan)

    @property
    def informative(self) -> bool:
        """Whether a gain is proven."""
        return self.risk_bound < 0

    def _claim(self, brief: bool = False) -> str:
        if self.vacuous:
            return super()._claim()
        name, factor, unit = _scale_of(self.loss)
        size, side = ("at least", "below") if self.informative else ("at most", "above")
        gap, scaled = (_up(self.risk_bound * own).lstrip("-") for own in (factor, 1))
        whole = "" if factor == 1 else f" ({scaled} on the loss's scale from 0 to 1)"
        return (
            f"With probability at least {confidence(self.delta)}, {self._subject()} expected "
            f"{name} is {size} {gap}{unit} {side} that of {self.rival}{whole}."
        )

    def _verdict(self) -> str:
        if self.informative:
            return "So a gain is proven."
        if self.risks[0] < self.risks[1]:
            return "So no gain is proven, though this fit is ahead on these rows."
        return "So no gain is proven, and none is measured."

    def _evidence(self) -> str:
        ours, theirs = map(rounded, self.risks)
        return (
            f"({self.bound} bound; a difference of {self.empirical_risk:.3g}, from losses of "
            f"{ours} and {theirs}, measured on {self.n} {self.units}.)"
        )


@dataclass(frozen=True, repr=False)
class ForwardDifference(forward.ForwardCertificate, Difference):
    """The same for the mean, over later steps, of the difference given the earlier ones."""

    _verdict = Difference._verdict


def _scale_of(loss: Loss) -> tuple[str, float, str]:
    """Name a loss in units in which differences add up: with its largest value, and the unit."""
    span = loss._in_units(1.0) - loss._in_units(0.0)
    cap = f", with errors capped at {_down(span)}," if isinstance(loss, _Clipped) else ""
    if isinstance(loss, ClippedSquared | Squared):
        return f"squared error{cap}", span**2, ""
    if cap:
        return f"absolute error{cap}", span, ""
    if loss._reads_density or isinstance(loss, BoundedLog):
        return "bounded log loss", span, " nats"
    return getattr(loss, "_measure", f"loss {loss!r}"), span, ""


def check_comparable(ensembles: Sequence[Ensemble], loss: Loss) -> None:
    """Refuse two fits, or one and its constant, that the loss cannot score alike."""
    if len(ensembles) == 1:
        if loss._reads_density:
            raise PacBayesError(
                f"{loss!r} scores a density, and a constant has none. Pass a fit without "
                "predictors as `against`, such as one of 'y ~ 1', or another `loss`."
            )
        return
    ours, theirs = (own.outcome for own in ensembles)
    if ours.labels != theirs.labels or ours.values != theirs.values:
        kinds = [listing(own.labels or own.values or ["a number"]) for own in (ours, theirs)]
        raise PacBayesError(
            f"This fit predicts {kinds[0]}, and `against` {kinds[1]}. A comparison needs one "
            "response, with its labels in one order."
        )
    if len({own.split.timeline is None for own in ensembles}) > 1:
        raise PacBayesError("Only one of the two fits has an `order`. Give both the same.")
    if loss._reads_density and not _have_one_measure(*map(_events, ensembles)):
        raise PacBayesError(
            f"{loss!r} cannot compare these fits: one has a probability where the other has a "
            "density, or they censor other responses. Pass a `loss` for their predictions, such "
            "as pb.losses.ClippedSquared()."
        )


def _events(ensemble: Ensemble) -> np.ndarray:
    """Return the kinds of `Event` that a fit scores. Beside a count, a density is rounded."""
    found = (np.unique(own.events()[: own.rows.y.size]) for own in ensemble.data.values())
    return min(found, key=lambda own: bool((own & Event.NEAR).any()))


def _have_one_measure(ours: np.ndarray, theirs: np.ndarray) -> bool:
    matches = ours[:, None] & theirs > 0
    return bool(matches.any(axis=0).all() and matches.any(axis=1).all())


def _check_one_response(y: np.ndarray, other: np.ndarray) -> None:
    slack = _SINGLE_PRECISION * np.abs(y)
    if y.shape != other.shape or (np.abs(y - other) > slack).any():
        raise PacBayesError(
            "The two fits read different responses from these rows. A comparison needs one "
            "response, in one unit and under one transform."
        )


def _constant(ensemble: Ensemble, loss: Loss) -> Any:
    y = any_of(ensemble.table).y
    return best_constant(loss, ensemble.outcome, y, row_weights(len(y), ensemble.split.group_codes))


def _as_loss(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    return (1 + ours - theirs) / 2


def _words(assumptions: Sequence[Sequence[str]]) -> dict[str, Any]:
    """Join what is assumed of each fit, and name the rival."""
    joined = dict.fromkeys(own for one in assumptions for own in one)
    if len(assumptions) == 1:
        return {"assumptions": tuple(joined), "rival": "the training rows' best constant"}
    both = (own.replace(UNSEEN, UNSEEN.replace("this fit", "either fit")) for own in joined)
    return {"assumptions": tuple(both), "rival": "the other fit"}


def on_fresh_rows(
    held: Sequence[HeldOut], loss: Loss, predictor: str, delta: float, price: float
) -> Difference:
    """Compare two fits, or one with its constant, on rows that each has read and checked."""
    first = held[0]
    _check_one_response(first.y, held[-1].y)
    losses = [own.losses(loss, predictor) for own in held]
    constant = None if held[1:] else _constant(first.training.average.ensemble, loss)
    if constant is not None:
        losses.append(constant_losses(loss, constant, first.y))
    scores = np.where(first.doubtful | held[-1].doubtful, 1.0, _as_loss(*losses))
    # Either fit may take rows for copies that the other can tell apart.
    measured = [(measured_once(scores, own.fresh.split), own.fresh.split) for own in held]
    fewest, split = min(measured, key=lambda own: own[0].n)
    nats = price - math.log(delta)
    seen = _on_training_rows(held, constant, loss, predictor)
    guess = None if seen is None else likely_bets(LossSpread.of(seen), len(seen), nats, fewest.n)
    bound = max(
        mixed_bets_bound(spread, nats, own.n, guess)
        for own, _ in measured
        for spread in own.spreads
    )
    ours, theirs = (measured_once(own, split).risk for own in losses)
    texts = (own.fresh.scope(own.training) for own in held)
    scopes = dict.fromkeys(x for own in texts for x in re.split(r", (?=with |of the )", own) if x)
    numbers = 2 * bound - 1, 2 * fewest.risk - 1, price, fewest.n, delta
    found = Difference(*numbers, "holdout", loss, (), predictor=predictor, risks=(ours, theirs))
    words = _words([own.assumptions for own in held])
    return replace(found, units=premises.units(split), scope=", ".join(scopes), **words)


def _on_training_rows(
    held: Sequence[HeldOut], constant: Any, loss: Loss, predictor: str
) -> np.ndarray | None:
    """Score training rows, to size the bets by. None unless both fits were weighed on the same."""
    ensembles = [own.training.average.ensemble for own in held]
    first, last = ensembles[0], ensembles[-1]
    if not np.array_equal(any_of(first.table).y, any_of(last.table).y):
        return None
    positions = np.flatnonzero(first.split.weighed & last.split.weighed)
    if not len(positions):
        return None
    positions = positions[:: 1 + len(positions) // _SCORED_ROWS]
    losses = [
        own.losses(loss, predictor, take(ensemble.table, positions))
        for own, ensemble in zip(held, ensembles, strict=True)
    ]
    if constant is not None:
        losses.append(constant_losses(loss, constant, any_of(first.table).y[positions]))
    codes = first.split.group_codes
    if codes is None or not held[0].fresh.split.grouped:
        return _as_loss(*losses)
    groups = np.unique(codes[positions], return_inverse=True)[1]
    return np.minimum(group_means(_as_loss(*losses), groups), 1.0)


def on_later_rows(
    later: Sequence[LaterRows],
    ensembles: Sequence[Ensemble],
    loss: Loss,
    delta: float,
    price: float,
) -> ForwardDifference:
    """Compare the forecasts of two fits, or of one and its constant, step by step."""
    first, last = later[0], later[-1]
    steps, others = (np.unique(own.steps, return_inverse=True)[1] for own in (first, last))
    if not (np.array_equal(first.places, last.places) and np.array_equal(steps, others)):
        raise PacBayesError("The two fits put these rows in other steps. Give both one `order`.")
    _check_one_response(first.y, last.y)
    losses = [forward.losses_of(loss, own.means, own.scores, own.y) for own in later]
    if len(later) == 1:
        losses.append(constant_losses(loss, _constant(ensembles[0], loss), first.y))
    ours, theirs = (np.minimum(group_means(own, steps), 1.0) for own in losses)
    bound = forward.forward_bound(_as_loss(ours, theirs), delta, price)
    numbers = 2 * bound - 1, float(np.mean(ours - theirs)), price, len(ours), delta
    words = _words([forward.assumptions_of(own, loss, UNSEEN) for own in ensembles])
    found = ForwardDifference(*numbers, "forward", loss, predictor="mean", units="steps", **words)
    risks = float(ours.mean()), float(theirs.mean())
    return replace(
        found, risks=risks, horizon=min(first.lag or found.n, found.n), is_backtest=False
    )
