"""The averaged posterior of one quantity."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pacbayes_pymc.averaging.average import Average
from pacbayes_pymc.averaging.ensemble import SavedEnsemble
from pacbayes_pymc.certificates.prose import wrapped
from pacbayes_pymc.core.draws import Variables
from pacbayes_pymc.core.execution import HoldsClosures
from pacbayes_pymc.core.versions import effective_size
from pacbayes_pymc.core.weights import log_of, log_sum
from pacbayes_pymc.diagnostics.diagnosis import Diagnosis
from pacbayes_pymc.diagnostics.stretching import QuantityDraws, as_drawn, honest
from pacbayes_pymc.errors import PacBayesError, check_number, listing
from pacbayes_pymc.results.estimates.evidence import BayesRule
from pacbayes_pymc.results.layout import Section, in_notebook
from pacbayes_pymc.results.netcdf import dataset, free_name
from pacbayes_pymc.results.variables import Picks, for_forests

AVERAGE = "average"
PRESENT = "present"


@dataclass(frozen=True, eq=False)
class Quantity:
    """One class's values of what is estimated.

    Attributes
    ----------
    values
        Chains × draws × any further axes, for the class's equally weighted draws.
    absent
        Marks the values that only stand in, since the class or its subset lacks the quantity.
    terms
        For a formula, the term whose inclusion makes each element present, where there is one. An
        empty name stands for any of several.
    has_spread
        Whether the values show how uncertain they are, which an estimator's predictions do not.
    """

    values: xr.DataArray
    absent: np.ndarray | bool = False
    terms: Sequence[str | None] = ()
    has_spread: bool = True

    @cached_property
    def flat(self) -> np.ndarray:
        """The values as draws × elements."""
        return self.values.to_numpy().reshape(-1, self.values[0, 0].size).astype(float)

    @cached_property
    def present(self) -> np.ndarray:
        """Likewise, which of them are the quantity's own."""
        return ~np.broadcast_to(self.absent, self.values.shape).reshape(self.flat.shape)


class Estimate(HoldsClosures):
    """The posterior of one quantity: in each class, and averaged over them.

    `Fit.estimate` and `Fit.effect` return one.

    Parameters
    ----------
    name, quantities, diagnosis, evidence, prob, null
        For the package's own use.

    Attributes
    ----------
    name
        What is estimated.
    prob
        The probability of the intervals.
    null
        The value that means no effect: 0, or 1 for a ratio.
    table
        A row for each class, then ``"average"``. Where the quantity may be absent, ``"present"``
        is the average given that it is not. Further axes add levels to the index. The columns are
        the `weight`, `mean` and `sd`, the central interval from `lower` to `upper`, the share
        `p_positive` of the draws above `null`, and the mean's Monte Carlo `error`.
    draws
        The average's draws, as a DataArray over chain and draw.
    stretch
        For each row of the table, the factor by which its spread was stretched to be honest.

    Examples
    --------
    >>> import pacbayes_pymc as pb
    >>> from sklearn.datasets import load_diabetes
    >>> patients = load_diabetes(as_frame=True, scaled=False).frame
    >>> fit = pb.fit("target ~ age + bmi + bp", patients, random_seed=1, progressbar=False)
    >>> estimate = fit.estimate("bmi")
    >>> list(estimate.table.index), estimate.bayes_factor > 1000
    (['model', 'average', 'present'], True)
    """

    def __init__(
        self,
        name: str,
        quantities: Mapping[str, Quantity],
        diagnosis: Diagnosis,
        evidence: BayesRule,
        prob: float,
        null: float = 0.0,
    ) -> None:
        self.name = name
        self.null = null
        self.prob = check_number("prob", prob, 0, 1)
        self._quantities = quantities
        self._average = average = diagnosis.average
        self._evidence = evidence
        self._estimators = [name for name, own in quantities.items() if not own.has_spread]
        # Stretching takes the classes' likelihoods, which no file holds.
        self._lacks_stretch = diagnosis.widens and isinstance(average.ensemble, SavedEnsemble)
        for own, quantity in quantities.items():
            if undefined := np.mean(~np.isfinite(quantity.flat).all(axis=1)):
                raise PacBayesError(
                    f"In class {own!r}, {name} is undefined or infinite for {undefined:.1%} of the "
                    "draws, so it has no mean. Look for a division by 0, or a logarithm of it."
                )
        parts = quantities.values()
        drawn = as_drawn(
            average.weights, [own.flat for own in parts], [own.present for own in parts]
        )
        if diagnosis.widens and average.ensemble.scores_rows:
            drawn = honest(average, drawn, self.prob)
        *self._by_class, self._mixture = drawn
        self.table = self._table()
        self.stretch = self.table.pop("stretch")
        self.draws = self._draws(Picks.of(average, diagnosis.seed))

    @cached_property
    def _axes(self) -> dict[Any, pd.Index]:
        values = next(iter(self._quantities.values())).values
        return {dim: values.get_index(dim) for dim in values.dims[2:]}

    @cached_property
    def _may_be_absent(self) -> bool:
        """Whether some class with prior weight may lack the quantity."""
        weights = self._average.ensemble.prior_weights
        before = _presence(self._average, self._quantities, prior=True)
        return bool((before[weights > 0] != 1).any())

    def _table(self) -> pd.DataFrame:
        average = self._average
        rows = {}
        for place, name in enumerate(self._quantities):
            found = self._summary(self._by_class[place], {name: 1})
            label = free_name(name, self._quantities) if name in (AVERAGE, PRESENT) else name
            rows[label] = {"weight": average.weights[place], **found}
        weights = dict(zip(self._quantities, average.weights, strict=True))
        rows[AVERAGE] = {"weight": 1.0, **self._summary(self._mixture, weights)}
        if self._may_be_absent:
            share = average.weights @ _presence(average, self._quantities)
            found = self._summary(self._mixture, weights, given_presence=True)
            rows[PRESENT] = {"weight": share, **found}
        index = pd.MultiIndex.from_product(
            [rows, *self._axes.values()], names=["class", *self._axes]
        )
        table = pd.concat([pd.DataFrame(own) for own in rows.values()])
        return table.set_axis(index if self._axes else index.get_level_values(0))

    def _summary(
        self, draws: QuantityDraws, weights: Mapping[str, float], given_presence: bool = False
    ) -> dict[str, np.ndarray]:
        """Leave out the spread if classes whose own is unknown have the weight to fill a tail."""
        found = draws.summary(self.prob, self.null, given_presence)
        present = {
            name: weight * self._quantities[name].present.mean(axis=0)
            for name, weight in weights.items()
        }
        total = sum(present.values() if given_presence else weights.values())
        unknown = present if self._lacks_stretch else self._estimators
        blind = sum(present.get(name, 0.0) for name in unknown)
        for column in ("sd", "lower", "upper", "p_positive"):
            found[column][blind > (1 - self.prob) / 2 * total] = np.nan
        return found | {"error": self._error(weights, given_presence)}

    def _error(self, weights: Mapping[str, float], given_presence: bool = False) -> np.ndarray:
        """Return a mixed mean's Monte Carlo error, from its draws and from the classes' ln Z."""
        parts = [(name, weight, self._quantities[name]) for name, weight in weights.items()]
        counted = {name: own.present | (not given_presence) for name, _, own in parts}
        with np.errstate(all="ignore"):
            total = sum(weight * counted[name].mean(axis=0) for name, weight, _ in parts)
            mean = (
                sum(w * (own.flat * counted[name]).mean(axis=0) for name, w, own in parts) / total
            )
            variance = np.zeros_like(mean)
            for name, weight, own in parts:
                gaps = weight / total * (own.flat - mean) * counted[name]
                variance += gaps.var(axis=0) / self._effective_sizes[name]
                if len(parts) > 1 and self._average.weighting.follows_evidence:
                    variance += np.square(gaps.mean(axis=0) * self._average.posteriors[name].error)
        return np.sqrt(variance)

    @cached_property
    def _effective_sizes(self) -> dict[str, np.ndarray]:
        found = {}
        for name, own in self._quantities.items():
            found[name] = np.full(own.flat.shape[1], float(len(own.flat)))
            if (varies := np.ptp(own.flat, axis=0) > 0).any():
                chains = own.flat[:, varies].reshape(*own.values.shape[:2], -1)
                found[name][varies] = effective_size(chains)
        return found

    def _draws(self, picks: Picks) -> xr.DataArray:
        sizes = [len(own.flat) for own in self._quantities.values()]
        parts = np.split(self._mixture.spread, np.cumsum(sizes)[:-1])
        values = picks.in_order(
            [own[at] for own, at in zip(parts, picks.places.values(), strict=True)]
        )
        values = values.reshape(len(values), *map(len, self._axes.values()))
        named = Variables({self.name: values}, {self.name: tuple(self._axes)}, self._axes)
        (draws,) = dataset(named, picks.chains).data_vars.values()
        return for_forests(self._average, draws)

    @cached_property
    def bayes_factor(self) -> float | pd.Series | None:
        """How much the rows raise the odds that the quantity is present; None if it has to be.

        It is that of the likelihood at rate 1, so for a tempered fit it takes a fit of its own.
        It is NaN where presence is no matter of whole classes or of one term, and beside an
        estimator, which reads a column whether that helps or not.
        """
        if not self._may_be_absent:
            return None
        bayes = self._evidence.average

        def log_odds(log_weights: np.ndarray, prior: bool) -> np.ndarray:
            shares = _presence(bayes, self._quantities, prior, exact=True)
            sides = log_of(np.clip([shares, 1 - shares], 0, 1)) + log_weights[:, None]
            return np.subtract(*log_sum(sides, axis=1))

        with np.errstate(all="ignore"):
            before = log_odds(log_of(bayes.ensemble.prior_weights), prior=True)
            factors = np.exp(log_odds(bayes.log_weights, prior=False) - before)
        if self._estimators:
            factors[:] = np.nan
        if not self._axes:
            return float(factors[0])
        return pd.Series(factors, self.table.loc[AVERAGE].index, name="bayes_factor")

    def _remarks(self) -> list[str]:
        found = []
        if self._lacks_stretch:
            found.append(
                "Under the automatic rate an interval needs the classes, as the posterior's own "
                "may be too narrow. Use pb.load(path, classes)."
            )
        if self._estimators:
            found.append(
                f"The draws of {listing(self._estimators)} differ by their settings alone, and do "
                "not show how uncertain an estimator is. There is no interval where that matters."
            )
        if self._average.is_stack:
            found.append("The weights are from stacking, and are no probabilities.")
        elif not self._average.has_probabilities:
            found.append("The weights are those of a tempered fit, and are no probabilities.")
        if (most := self._mixture.stretch.max()) > 1:
            found.append(
                f"The average's spread is stretched {'up to ' * bool(self._axes)}{most:.2f}-fold, "
                "as between samples the estimate would vary more than the posterior says."
            )
        return found

    def _section(self) -> Section:
        heading = f"{self.name}, with {100 * self.prob:g}% intervals"
        table = self.table.round({"weight": 4})
        return Section(heading, table, "\n".join(self._remarks()), _four_digits)

    def __repr__(self) -> str:
        section = self._section()
        return f"{wrapped(section.heading)}\n{section.text()}"

    def _repr_html_(self) -> str:
        return in_notebook(self._section().html())


def _four_digits(value: float) -> str:
    """Amounts such as prices get no exponent."""
    return f"{value:.0f}" if 1000 <= abs(value) < 1e9 else f"{value:.4g}"


def _presence(
    average: Average, quantities: Mapping[str, Quantity], prior: bool = False, exact: bool = False
) -> np.ndarray:
    """Return classes × elements of the chance of presence. A formula knows that of its terms.

    Otherwise the draws' share stands in, or NaN if it is the `prior`'s or has to be `exact`.
    """
    found = []
    for name, own in quantities.items():
        shares = own.present.mean(axis=0)
        if prior or exact:
            shares[shares % 1 > 0] = np.nan
        if (terms := average.posteriors[name].terms) and own.terms:
            table = terms.prior_inclusion if prior else terms.inclusion
            chances = table().iloc[:, 0] if table else {}
            for place, term in enumerate(own.terms):
                if term or (term is not None and (prior or exact)):
                    shares[place] = chances.get(term, np.nan)
        found.append(shares)
    return np.array(found)
