"""Results by term, pooled over the classes that have terms."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np
import pandas as pd

from pacbayes_pymc.averaging.average import Average
from pacbayes_pymc.averaging.excerpts import equally_weighted
from pacbayes_pymc.core.draws import BY_AIC, BY_BIC, LazyTable, Posterior
from pacbayes_pymc.core.weights import normalise, weighted_quantiles
from pacbayes_pymc.errors import PacBayesError

# A term whose prior probability is this near to 0 or 1 has no odds.
_SURE = 1e-12
# Larger Bayes factors are all decisive, and rest on few draws without the term.
_DECISIVE = 1000


def _as_factor(value: float) -> str:
    if np.isnan(value):
        return "n/a"
    if value >= _DECISIVE:
        return f"> {_DECISIVE}"
    if value <= 1 / _DECISIVE:
        return f"< {1 / _DECISIVE}"
    return f"{value:.3g}" if value > 1 else f"{value:.3f}"


def why_no_factors(posteriors: Iterable[Posterior]) -> str | None:
    """Say why the ratios of these classes' Zs are no Bayes factors at any rate, if they are not."""
    notes = [own.notes for own in posteriors]
    if any(BY_AIC in own for own in notes):
        return (
            "AIC is no marginal likelihood, so it gives no Bayes factors. Use another "
            "coefficient_prior, such as 'zellner-siow'."
        )
    if len({BY_BIC in own for own in notes}) > 1:
        return (
            "BIC approximates ln Z only up to a constant, so it gives Bayes factors only among "
            "classes that all use it. Use another coefficient_prior, such as 'g'."
        )
    return None


def scales_of(average: Average) -> dict[str, str]:
    """Return what each formula's coefficients are measured in."""
    return {name: own.terms.scale for name, own in average.posteriors.items() if own.terms}


def has_one_scale(average: Average) -> bool:
    """Whether the formulas' coefficients can be averaged."""
    return len(set(scales_of(average).values())) <= 1


def require_one_scale(average: Average) -> None:
    """Refuse to average a slope of y with one of log(y), or log odds with probits."""
    if not has_one_scale(average):
        scales = "; ".join(f"{name!r} in {own}" for name, own in scales_of(average).items())
        raise PacBayesError(
            f"The formulas' coefficients are on different scales ({scales}), so their average "
            "means nothing. Use fit.effect, or read each class's own in fit.traces."
        )


def _saved(table: LazyTable | None) -> LazyTable:
    if table is None:
        raise PacBayesError("The file was saved without this result. Fit the formula again.")
    return table


class TermTables:
    """A term that a class lacks is out of all its models, and has the coefficient zero."""

    def __init__(self, average: Average) -> None:
        if not self.exist(average):
            raise PacBayesError(
                "Only a formula or a pb.Subsets class has terms. For other classes, read "
                "fit.traces."
            )
        self._average = average
        self._terms = {name: own.terms for name, own in average.posteriors.items() if own.terms}
        having = [name in self._terms for name in average.posteriors]
        # From the logarithms, since beside other classes all of these may have a weight of 0.
        weights = normalise(np.maximum(average.log_weights[having], -1e300))
        self._weights = dict(zip(self._terms, weights, strict=True))
        prior = average.ensemble.prior_weights[having]
        self._prior_weights = prior / prior.sum() if prior.any() else weights

    @staticmethod
    def exist(average: Average) -> bool:
        """Whether any class has terms."""
        return any(posterior.terms for posterior in average.posteriors.values())

    def _aligned(self, tables: list[pd.DataFrame]) -> list[tuple[float, pd.DataFrame]]:
        if len(tables) > 1:
            index = pd.Index(dict.fromkeys(x for t in tables for x in t.index), name="term")
            tables = [table.reindex(index, fill_value=0.0) for table in tables]
        return list(zip(self._weights.values(), tables, strict=True))

    @cached_property
    def inclusion(self) -> pd.DataFrame:
        """Each term's `probability`, and its Monte Carlo `error`."""
        parts = self._aligned([own.inclusion() for own in self._terms.values()])
        return sum(weight * table for weight, table in parts)

    @cached_property
    def evidence(self) -> pd.DataFrame:
        """`inclusion` beside the prior, which is NaN if a file lacks it."""
        after = self.inclusion["probability"]
        before = 0.0 * after
        for weight, own in zip(self._prior_weights, self._terms.values(), strict=True):
            table = own.prior_inclusion and own.prior_inclusion()["prior"]
            before += np.nan if table is None else weight * table.reindex(after.index, fill_value=0)
        return pd.DataFrame({"inclusion": after, "error": self.inclusion["error"], "prior": before})

    @property
    def has_factors(self) -> bool:
        """Whether Bayes' rule would give these terms Bayes factors."""
        # Beside an estimator, the formulas' weights follow fewer rows than their terms do.
        if len(self._terms) > 1 and self._average.ensemble.split.holds_back:
            return False
        return not why_no_factors(self._average.posteriors[name] for name in self._terms)

    @property
    def odds_ratios(self) -> pd.Series:
        """Each term's odds over its prior odds. Only Bayes' rule makes these Bayes factors."""
        after, before = self.evidence["inclusion"], self.evidence["prior"]
        ratios = after / (1 - after).where(after < 1 - _SURE, 0.0) * (1 - before) / before
        return ratios.where((before > _SURE) & (before < 1 - _SURE))

    @property
    def shrinks(self) -> bool:
        """Whether most weight is on priors that keep weak terms in."""
        return sum(self._weights[name] for name, own in self._terms.items() if own.shrinks) > 0.5

    def leading(self, most: int) -> pd.DataFrame:
        """Return the most probable terms, for a summary."""
        average = self._average
        table = self.evidence.set_axis(["inclusion", "±", "prior"], axis=1)
        if table["prior"].isna().all() or not average.weighting.follows_evidence:
            table = table.iloc[:, :2]
        elif average.has_probabilities and self.has_factors:
            table["Bayes factor"] = self.odds_ratios.map(_as_factor)
        table = table.rename_axis(None)
        return table if len(table) <= most else table.nlargest(most, "inclusion")

    @cached_property
    def sizes(self) -> pd.DataFrame:
        """The prior and posterior probability of each number of terms."""
        pairs = zip(self._prior_weights, self._weights.values(), strict=True)
        tables = [_saved(own.sizes)() for own in self._terms.values()]
        weighted = [table * list(pair) for table, pair in zip(tables, pairs, strict=True)]
        return pd.concat(weighted).groupby(level=0).sum().rename_axis("size")

    @property
    def best_predictive(self) -> tuple[str, ...]:
        """The terms of the heaviest formula's best predictive subset."""
        heaviest = max(self._weights, key=self._weights.__getitem__)
        flags = _saved(self._terms[heaviest].best_predictive)().iloc[0]
        return tuple(flags.index[flags])

    @property
    def _by_class(self) -> list[tuple[float, pd.DataFrame]]:
        require_one_scale(self._average)
        return self._aligned([own.coefficients() for own in self._terms.values()])

    @cached_property
    def coefficients(self) -> pd.DataFrame:
        """Each coefficient's mean, sd and interval."""
        parts = self._by_class
        mean = sum(weight * table["mean"] for weight, table in parts)
        # A class without weight may have an infinite sd.
        variance = sum(w * (t["sd"] ** 2 + (t["mean"] - mean) ** 2) for w, t in parts if w > 0)
        draws, weights = self.draws
        lower, upper = weighted_quantiles(draws.to_numpy(), weights, [0.05, 0.95])
        return pd.DataFrame({"mean": mean, "sd": np.sqrt(variance), "lower": lower, "upper": upper})

    @property
    def draws(self) -> tuple[pd.DataFrame, np.ndarray]:
        """Draws × coefficients, and the draws' weights."""
        index = self._by_class[0][1].index
        draws = []
        weights = []
        for name, weight in self._weights.items():
            theta = equally_weighted(self._average.posteriors[name].draws)
            named = self._average.ensemble.members[name].variables(theta, by_row=False)
            values = np.column_stack([named.values["Intercept"], named.values["beta"]])
            own = pd.DataFrame(values, columns=["Intercept", *named.coords["column"]])
            draws.append(own.reindex(columns=index, fill_value=0.0))
            weights.append(np.full(len(theta), weight / len(theta)))
        return pd.concat(draws), np.concatenate(weights)

    @property
    def column_spreads(self) -> pd.Series:
        """The standard deviation of each coefficient's column."""
        return pd.concat([table["spread"] for _, table in self._by_class], axis=1).max(axis=1)

    @cached_property
    def models(self) -> pd.DataFrame:
        """Subsets as rows of flags by term, indexed by their probability, which descends."""
        terms = list(self.inclusion.index)
        tables = []
        for name, weight in self._weights.items():
            table = self._terms[name].models().reindex(columns=terms, fill_value=False)
            tables.append(table.set_axis(weight * table.index))
        if len(tables) == 1:
            return tables[0]
        stacked = pd.concat(tables)
        flags, which = np.unique(stacked.to_numpy(), axis=0, return_inverse=True)
        merged = pd.DataFrame(flags, np.bincount(which, stacked.index), terms)
        return merged.sort_index(ascending=False, kind="stable")
