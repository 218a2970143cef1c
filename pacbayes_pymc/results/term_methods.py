"""The results of a `Fit` that only formulas have."""

from functools import cached_property

import pandas as pd

from pacbayes_pymc.averaging.average import Average
from pacbayes_pymc.averaging.terms import TermTables
from pacbayes_pymc.errors import check_count
from pacbayes_pymc.results.estimates.evidence import BayesRule


class TermMethods:
    """A part of `Fit`."""

    _average: Average
    _evidence: BayesRule

    @cached_property
    def _terms(self) -> TermTables:
        return TermTables(self._average)

    @property
    def inclusion(self) -> pd.Series:
        """The weight of the subsets that hold each term, for `Subsets`.

        It is a probability only at rate 1 and without stacking, and so are the next results.
        With other classes in the average, this and the next results are given a `Subsets` class.
        """
        return self._terms.inclusion["probability"].rename("inclusion").copy()

    @property
    def terms(self) -> pd.DataFrame:
        """Each term's `inclusion` with its Monte Carlo `error`, its `prior`, and `bayes_factor`.

        That is the term's posterior odds over its prior odds under the likelihood at rate 1, for
        which a tempered formula is fitted again. It is NaN where there is none, as under AIC.
        """
        return self._terms.evidence.assign(bayes_factor=self._evidence.of_terms)

    @property
    def model_size(self) -> pd.DataFrame:
        """The `prior` and the `posterior` weight of each number of terms."""
        return self._terms.sizes.copy()

    @property
    def coefficients(self) -> pd.DataFrame:
        """Each coefficient's `mean`, `sd` and 90% interval, in the columns' own units.

        A model without the term counts as a coefficient of zero.
        """
        return self._terms.coefficients.copy()

    def top_models(self, n: int = 5) -> pd.DataFrame:
        """Return the `n` heaviest subsets as `model`, with their weights as `probability`.

        Parameters
        ----------
        n
            How many.

        Returns
        -------
        DataFrame
        """
        top = self._terms.models.iloc[: check_count("n", n)]
        names = ["+".join(top.columns[flags]) or "1" for flags in top.to_numpy()]
        ranks = pd.RangeIndex(1, len(top) + 1, name="rank")
        return pd.DataFrame({"model": names, "probability": top.index.to_numpy()}, ranks)

    @property
    def best_model(self) -> tuple[str, ...]:
        """The terms of the heaviest subset."""
        first = self._terms.models.iloc[0]
        return tuple(first.index[first])

    @property
    def median_model(self) -> tuple[str, ...]:
        """The terms whose `inclusion` is above one half.

        The default coefficient prior keeps weak terms in. To select terms, fit with
        ``coefficient_prior="zellner-siow"``.

        References
        ----------
        Barbieri and Berger (2004). Optimal predictive model selection.
        """
        return tuple(self.inclusion.index[self.inclusion > 0.5])

    @property
    def best_predictive_model(self) -> tuple[str, ...]:
        """The terms of the subset that, on the training rows, predicts most like the average.

        It is sought among the leading subsets, and for a link function on the link's scale.
        """
        return self._terms.best_predictive
