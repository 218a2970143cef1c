"""The mathematics of the betting bounds.

For a bet c in (0, 1), Π (1 − cℓ)/(1 − cR) over independent rows has mean 1. All that a bound
needs of the losses is therefore the mean of ln(1 − cℓ), which a `LossSpread` gives for any c.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy

# Between knots this close, the chord of ln(1 − cℓ) costs a bound about 10⁻⁵.
_INTERVALS = 256
_KNOTS = np.linspace(0, 1, _INTERVALS + 1)

# The log odds of the bets. They suit up to 10⁸ rows, in steps well below a best bet's tolerance.
_LOG_ODDS = np.linspace(-9, 9, 145)
_BETS = scipy.special.expit(_LOG_ODDS)
# The best bet's odds are about √(2 · nats / rows) over the losses' standard deviation. That is this
# number over √rows for 12 nats and a deviation of 0.25, and seldom more than 6 times off.
_TYPICAL_ODDS = 20.0
_LOG_ODDS_SPREAD = 0.9
# The rest is spread by the arcsine law, which covers every bet at a price of about ln √rows.
_TYPICAL_SHARE = 0.75
# A wrong guess at the bet costs at most 2.3 nats. Its log odds are off through its estimates of
# the KL and of the losses' spread.
_GUESS_SHARE = 0.9
_LEAST_DOUBT = 0.1
_DOUBT_OF_ONE_UNIT = 1.0
# The weight, in units, that a guess adds to a loss of 1.
_UNSEEN_WORST = 0.1

# Halving [0, 1] this often reaches the precision of a double.
_HALVINGS = 54
# The risks for which a hold-out bound tunes its bet, 1% apart in their odds.
_TESTED_RISKS = scipy.special.expit(np.linspace(-18, 10, 2801))
# Keeps ln(1 − c) finite.
_HIGHEST_BET = 1 - 1e-12


@dataclass(frozen=True, eq=False)
class LossSpread:
    """The weight that losses put on each knot, when each is shared between its two neighbours.

    That keeps the mean, and can only lower the mean of a concave function such as ln(1 − cℓ).
    """

    weights: np.ndarray

    @classmethod
    def of(cls, losses: np.ndarray, weights: np.ndarray | None = None) -> "LossSpread":
        """Count losses in [0, 1]. `weights` belong to their first axis."""
        positions = np.ravel(losses) * _INTERVALS
        below = positions.astype(np.intp)
        each = None
        if weights is not None and np.ptp(weights):
            each = np.repeat(weights, positions.size // len(weights))
            positions *= each
        counts = np.bincount(below, each, _INTERVALS + 1)
        sums = np.bincount(below, positions, _INTERVALS + 1)
        raised = np.clip(sums - counts * np.arange(_INTERVALS + 1), 0, counts)
        shared = counts - raised + np.roll(raised, 1)
        return cls(shared if weights is None or each is not None else shared * weights[0])

    @classmethod
    def of_mean(cls, mean: float) -> "LossSpread":
        """Return the worst spread with this mean: losses of 0 and 1 only."""
        return cls(np.r_[1 - mean, np.zeros(_INTERVALS - 1), mean])

    @classmethod
    def worst(cls, mean: float, variance: float) -> "LossSpread":
        """Return the spread that is worst for every bet, among those within these two limits."""
        other, share_of_ones = _worst_losses(mean, variance + mean**2)
        return cls.of(np.array([other, 1.0]), np.array([1 - share_of_ones, share_of_ones]))

    def __add__(self, other: "LossSpread") -> "LossSpread":
        return LossSpread(self.weights + other.weights)

    @property
    def mean(self) -> float:
        """The mean loss."""
        return min(1.0, float(self.weights @ _KNOTS / self.weights.sum()))

    def log_wealth(self, bets: np.ndarray) -> np.ndarray:
        """Return the mean of ln(1 − cℓ) for each bet c, or a little less."""
        return np.log1p(-np.outer(bets, _KNOTS)) @ self.weights / self.weights.sum()


def _worst_losses(mean: float, mean_square: float) -> tuple[float, float]:
    """The third derivative of ln(1 − cℓ) is negative, so the worst losses are 1 and one other.

    Return that other value, and the share of ones.
    """
    if mean >= 1:
        return 0.0, 1.0
    other = min(max(mean - mean_square, 0.0) / (1 - mean), mean)
    return other, (mean - other) / (1 - other)


def least_log_wealth(mean: float, mean_square: float, bets: np.ndarray) -> np.ndarray:
    """Return the least mean of ln(1 − cℓ) that losses with these two moments can have."""
    other, share_of_ones = _worst_losses(mean, mean_square)
    return share_of_ones * np.log1p(-bets) + (1 - share_of_ones) * np.log1p(-bets * other)


def single_bet_bound(log_wealth: np.ndarray, bet: np.ndarray, nats: float, n: int) -> np.ndarray:
    """Return the risk at which one bet's wealth would be exp(nats). It may exceed 1."""
    return -np.expm1(log_wealth - nats / n) / bet


def _around(log_odds: float, spread: float) -> np.ndarray:
    """Return a normal distribution over the bets."""
    return scipy.special.softmax(-np.square((_LOG_ODDS - log_odds) / spread) / 2)


def likely_bets(seen: LossSpread, units: int, nats: float, n: int) -> np.ndarray:
    """Return a distribution over the best bet on `n` new units, given the losses on some others.

    Whether any loss reaches 1 matters most, and few units may not show it. So some weight does.
    """
    doubt = math.sqrt(_LEAST_DOUBT**2 + _DOUBT_OF_ONE_UNIT**2 / units)
    spread = seen + LossSpread.of(np.ones(1), np.array([_UNSEEN_WORST]))
    bounds = single_bet_bound(spread.log_wealth(_BETS), _BETS, nats, n)
    return _around(_LOG_ODDS[bounds.argmin()], doubt)


def _log_shares(n: int, bet_guess: np.ndarray | None) -> np.ndarray:
    """Spread a stake over the bets, knowing of the rows nothing but their number."""
    typical = _around(math.log(_TYPICAL_ODDS / math.sqrt(n)), _LOG_ODDS_SPREAD)
    arcsine = np.sqrt(_BETS * (1 - _BETS))
    shares = _TYPICAL_SHARE * typical + (1 - _TYPICAL_SHARE) * arcsine / arcsine.sum()
    if bet_guess is not None:
        shares = _GUESS_SHARE * bet_guess + (1 - _GUESS_SHARE) * shares
    return np.log(shares)


def mixed_bets_bound(
    spread: LossSpread, nats: float, n: int, bet_guess: np.ndarray | None = None
) -> float:
    """Return the risk at which the wealth of all bets together would be exp(nats).

    A `bet_guess` is what `likely_bets` makes of other rows.
    """
    log_wealth = _log_shares(n, bet_guess) + n * spread.log_wealth(_BETS)

    def too_rich(risk: np.ndarray) -> np.ndarray:
        return np.logaddexp.reduce(log_wealth - n * np.log1p(-_BETS * risk)) > nats

    return float(_first_true(too_rich, np.array(spread.mean), np.array(1.0)))


def holdout_bound(spread: LossSpread, n: int, delta: float, variance_share: float) -> float:
    """Test each risk with the one bet that suits it, and return the highest risk that stands.

    Only the true risk's own test can fail, so no bet is paid for. `variance_share` guesses the
    losses' variance over that of coin flips, and must not come from these rows. At 1 each bet is
    the one behind the kl bound, which is then never tighter.
    """
    nats = math.log(1 / delta)
    risks = _TESTED_RISKS

    def stands(mean: np.ndarray) -> np.ndarray:
        divergence = scipy.special.rel_entr(mean, risks)
        return n * (divergence + scipy.special.rel_entr(1 - mean, 1 - risks)) < nats

    critical = _first_true(stands, np.zeros_like(risks), risks)
    rates = scipy.special.logit(risks) - scipy.special.logit(critical)
    bets = np.minimum(-np.expm1(-rates / math.sqrt(variance_share)), _HIGHEST_BET)
    limits = single_bet_bound(spread.log_wealth(bets), bets, nats, n)
    # Each bet serves from its own risk up to the next. Lower risks than the first all stand.
    standing = np.minimum(limits, np.append(risks[1:], 1.0))[limits >= risks]
    return float(standing.max(initial=risks[0]))


def _first_true(
    test: Callable[[np.ndarray], np.ndarray], low: np.ndarray, high: np.ndarray
) -> np.ndarray:
    """Bisect. Unlike a library's root finder, this knows on which side of the root it ends."""
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        passed = test(middle)
        high = np.where(passed, middle, high)
        low = np.where(passed, low, middle)
    return high
