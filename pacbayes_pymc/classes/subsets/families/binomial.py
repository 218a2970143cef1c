"""Two labels, successes among trials, and shares of successes."""

from typing import Any

import numpy as np
import pymc as pm
from scipy.special import gammaln

from pacbayes_pymc.classes.subsets.families.family import Cases, Distribution, Family, or_one
from pacbayes_pymc.classes.subsets.families.links import LINKS
from pacbayes_pymc.data import Outcome, Table
from pacbayes_pymc.errors import PacBayesError

# A share that was rounded for printing is still this close to a whole number of successes.
_ROUNDING = 0.1


def _softplus(values: np.ndarray) -> np.ndarray:
    """Return ln(1 + exp), in a third of the time that np.logaddexp takes."""
    found = np.exp(-np.abs(values))
    return np.add(np.log1p(found, out=found), np.maximum(values, 0), out=found)


class Binomial(Family):
    """One trial a row."""

    name = "binomial"
    code = 1
    weights_repeat = True

    def __init__(self, link: str = "logit") -> None:
        self.link = LINKS[link]
        self.scale = self.link.scale

    def variant(self, table: Table, column: Any, weighted: bool, trials: bool) -> Family:
        if trials:
            return Successes(self.link.name)
        if table.has_labels(column):
            return self
        values = table.numbers(column)
        if weighted and values.min() >= 0 and values.max() <= 1 and (values % 1).any():
            return Shares(self.link.name)
        if len(table.distinct(column)) <= 2:
            return self
        raise PacBayesError(
            f"The likelihood has 2 labels, but the response {column!r} has {len(set(values.flat))} "
            "values. If it counts successes, name the column of their trials: trials='n'. If it "
            "holds their shares, name that column as weights='n'."
        )

    def outcome(self, name: str, table: Table, column: Any) -> Outcome:
        return Outcome.of_labels(name, 2, table, column)

    def mean(self, linear: np.ndarray, cases: Cases) -> np.ndarray:
        found = np.negative(self.link.log_odds(linear))
        with np.errstate(over="ignore"):
            np.exp(found, out=found)
        found += 1
        return np.reciprocal(found, out=found)

    def limits(self, cases: Cases) -> tuple[Any, Any]:
        return 0.0, or_one(cases.trials)

    def _overall(self, cases: Cases) -> float:
        return float(np.average(self.compiled_response(cases), weights=self.shares(cases)))

    def events(self, cases: Cases) -> float:
        return self.size(cases) * min(self._overall(cases), 1 - self._overall(cases))

    def level(self, cases: Cases) -> float:
        size = self.size(cases)
        ones = size * self._overall(cases) + 0.5  # half a case of each label keeps the odds finite
        offset = 0 if cases.offset is None else np.average(cases.offset, weights=self.shares(cases))
        return float(self.link.of_chance(ones / (size + 1)) - offset)

    def information(self, cases: Cases) -> float:
        least = 0.5 / (self.size(cases) + 1)  # half a case, where one label is absent
        share = self._overall(cases)
        steepness = self.link.steepness(float(np.clip(share, least, 1 - least)))
        return (share * (1 - share) or least) * steepness**2

    def log_likelihood(
        self, linear: np.ndarray, cases: Cases, noise: np.ndarray | float
    ) -> np.ndarray:
        found = _softplus((1 - 2 * cases.y) * self.link.log_odds(linear))
        return np.multiply(found, -or_one(cases.weights), out=found)

    def simulate(
        self, linear: np.ndarray, cases: Cases, noise: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        return rng.binomial(1, self.mean(linear, cases))

    def distribution(self, linear: Any, noise: Any, held: Cases) -> Distribution:
        return pm.Bernoulli, {"logit_p": self.link.graph(linear)}


class _Trials(Binomial):
    code = 3

    def log_likelihood(
        self, linear: np.ndarray, cases: Cases, noise: np.ndarray | float
    ) -> np.ndarray:
        share, odds = self.compiled_response(cases), self.link.log_odds(linear)
        # Written so that huge log odds do not cancel.
        each = (share - (odds > 0)) * odds - np.log1p(np.exp(-np.abs(odds)))
        return or_one(self.shares(cases)) * each + self.omitted(cases)


class Successes(_Trials):
    """The response counts the successes among a row's trials."""

    def outcome(self, name: str, table: Table, column: Any) -> Outcome:
        return Outcome(name, discrete=True)

    def encode(self, outcome: Outcome, table: Table, column: Any) -> np.ndarray:
        values = table.numbers(column)
        if (values != values.round()).any():
            raise PacBayesError(
                f"With `trials` the response counts successes, but {column!r} has fractions. If it "
                "holds their shares, name the trials as `weights` instead."
            )
        return outcome.encode(table, column)

    def check(self, name: str, cases: Cases) -> None:
        if outside := np.count_nonzero((cases.y < 0) | (cases.y > or_one(cases.trials))):
            raise PacBayesError(
                f"The response {name!r} is negative or above its trials in {outside} rows. "
                "`trials` names the successes and the failures together."
            )

    def shares(self, cases: Cases) -> np.ndarray:
        return or_one(cases.weights) * cases.trials

    def compiled_response(self, cases: Cases) -> np.ndarray:
        """Return each row's share of successes."""
        return cases.y / np.maximum(or_one(cases.trials), 1)

    def mean(self, linear: np.ndarray, cases: Cases) -> np.ndarray:
        return super().mean(linear, cases) * cases.trials

    def omitted(self, cases: Cases) -> np.ndarray:
        return or_one(cases.weights) * log_choices(or_one(cases.trials), cases.y)

    def simulate(
        self, linear: np.ndarray, cases: Cases, noise: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        trials = np.asarray(cases.trials).astype(np.int64)
        return rng.binomial(trials, Binomial.mean(self, linear, cases))

    def distribution(self, linear: Any, noise: Any, held: Cases) -> Distribution:
        return pm.Binomial, {"n": held.trials, "logit_p": self.link.graph(linear)}


class Shares(_Trials):
    """As in R: the response is the share of successes, and the weights are the trials."""

    weights_set_spread = True

    def outcome(self, name: str, table: Table, column: Any) -> Outcome:
        return Outcome(name)

    def check(self, name: str, cases: Cases) -> None:
        trials = or_one(cases.weights)
        if cases.y.min() < 0 or cases.y.max() > 1 or np.any(trials != np.round(trials)):
            raise PacBayesError(
                f"A binomial response of shares, as {name!r} is, must lie from 0 to 1, and its "
                "weights must be the whole numbers of trials."
            )

    def remarks(self, outcome: Outcome, cases: Cases) -> tuple[str, ...]:
        successes = cases.y * cases.weights
        if np.abs(successes - successes.round()).max() <= _ROUNDING:
            return ()
        return (
            f"The shares {outcome.name!r} times their weights are no whole numbers. Check that the "
            "weights are the numbers of trials.",
        )

    def omitted(self, cases: Cases) -> np.ndarray:
        trials = or_one(cases.weights)
        with np.errstate(invalid="ignore"):
            possible = (cases.y >= 0) & (cases.y <= 1)
            return np.where(possible, log_choices(trials, trials * cases.y), -np.inf)

    def simulate(
        self, linear: np.ndarray, cases: Cases, noise: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        trials = np.ceil(or_one(cases.weights)).astype(np.int64)
        return rng.binomial(trials, self.mean(linear, cases)) / trials

    def distribution(self, linear: Any, noise: Any, held: Cases) -> Distribution:
        raise PacBayesError("PyMC's binomial counts successes. Use their number, and `trials`.")


def log_choices(trials: np.ndarray | int, successes: np.ndarray) -> np.ndarray:
    """Return ln of the binomial coefficient."""
    return gammaln(trials + 1) - gammaln(successes + 1) - gammaln(trials - successes + 1)
