"""The methods of a `Fit` that estimate a quantity, or compare its classes."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import pandas as pd

from pacbayes_pymc.averaging.average import Average
from pacbayes_pymc.averaging.scenarios import Scenario
from pacbayes_pymc.certificates.certification import Certification
from pacbayes_pymc.core.execution import Seed
from pacbayes_pymc.diagnostics.diagnosis import Diagnosis
from pacbayes_pymc.errors import check_choice, check_number
from pacbayes_pymc.results.estimates.effects import NULLS, Effects
from pacbayes_pymc.results.estimates.estimate import Estimate, Quantity
from pacbayes_pymc.results.estimates.evidence import BayesRule
from pacbayes_pymc.results.estimates.quantities import Asked, name_of, quantities
from pacbayes_pymc.results.estimates.sensitivity import Names, sensitivity


class EstimateMethods:
    """A part of `Fit`."""

    _certification: Certification
    _diagnosis: Diagnosis
    _average: Average
    _seed: Seed
    _evidence: BayesRule

    def estimate(
        self,
        quantity: Asked | Mapping[str, Asked],
        *,
        absent: float | None = None,
        prob: float = 0.9,
    ) -> Estimate:
        """Return the posterior of one quantity, in each class and averaged over them.

        Under the automatic rate its intervals are stretched where the rows show that the estimate
        varies more than the posterior says.

        Parameters
        ----------
        quantity
            The name of a variable, of a Deterministic, or of a formula's column or term. Or a
            function of a class's posterior Dataset. Or a mapping from classes to either.
        absent
            Its value in classes that lack it, which are otherwise refused. A formula's term that is
            out counts as 0.
        prob
            The probability of the intervals.

        Returns
        -------
        Estimate

        References
        ----------
        Giordano and Broderick (2023). The Bayesian infinitesimal jackknife for variance.
        """
        found = quantities(self._average, quantity, absent)
        return self._estimate(name_of(quantity), found, prob, absent or 0)

    def _estimate(
        self, name: str, found: Mapping[str, Quantity], prob: float, null: float = 0.0
    ) -> Estimate:
        return Estimate(name, found, self._diagnosis, self._evidence, prob, null)

    def effect(
        self,
        column: Hashable,
        values: Sequence[Any] | None = None,
        data: Any = None,
        by: Any = None,
        scale: str = "difference",
        prob: float = 0.9,
        *,
        new_groups: bool = False,
        hold: Any = (),
    ) -> Estimate:
        """Return how the mean prediction, averaged over rows, changes with one column.

        It is on the response's scale, so classes need share no variable. One that does not read the
        column has no effect. Case weights weigh the rows. Intervals are as in `estimate`.

        Parameters
        ----------
        column
            The predictor to change, while all others stay as they are.
        values
            Those to set it to. Each is compared with the first. By default these are its levels, or
            its two values; any other number gets the mean slope.
        data
            The rows to average over; by default the whole training table.
        by
            A column, a list of them, or a label for each row. Each group gets its own effect.
        scale
            The ``"difference"`` of the averaged means, their ``"ratio"`` or their ``"odds_ratio"``.
            For a slope, the ratios are for one unit.
        prob
            The probability of the intervals.
        new_groups
            As in `predict`.
        hold
            Columns that are meant to stay as they are, although in the training rows they follow
            from this one. A class that reads such a column is otherwise refused.

        Returns
        -------
        Estimate
        """
        check_choice("scale", scale, NULLS)
        check_number("prob", prob, 0, 1)
        scenario = Scenario.checked(self._average.ensemble, column, data, by, hold, new_groups)
        effects = Effects(self._average, scenario, self._certification.unsized, self._seed)
        return self._estimate(*effects.contrasts(values, scale), prob, NULLS[scale])

    def bayes_factors(self, against: str | None = None) -> pd.DataFrame:
        """Compare the classes by their marginal likelihoods.

        These are always the likelihood's at rate 1. If the fit is tempered or from traces, the
        first call samples the classes at that rate.

        Parameters
        ----------
        against
            The class to compare with; by default the one of the highest marginal likelihood.

        Returns
        -------
        DataFrame
            By class, `ln_bayes_factor` and its Monte Carlo `error`.

        References
        ----------
        Kass and Raftery (1995). Bayes factors.
        """
        return self._evidence.table(against)

    def sensitivity(
        self,
        var_names: Names | Mapping[str, Names],
        scales: Iterable[float] = (0.5, 1, 2, 4),
        *,
        against: str | None = None,
    ) -> pd.DataFrame:
        """Return the classes' probabilities and Bayes factors at rate 1, as some priors widen.

        The draws are reweighted by the ratio of the priors, and where that is unreliable the class
        is fitted again.

        Parameters
        ----------
        var_names
            The variables whose priors widen together, in each class that has them; or a mapping
            from classes to their own. A formula's slopes are ``"beta"``.
        scales
            Factors on each prior's scale: ``Normal(m, sd)`` becomes ``Normal(m, scale * sd)``.
            Each component of a learned prior widens about its own mean.
        against
            As in `bayes_factors`. It is the same class at every scale.

        Returns
        -------
        DataFrame
            By scale and class: the `weight`, the `ln_bayes_factor` with its Monte Carlo `error`,
            the `log_normalizer`, the `pareto_k` of any ratios, and whether it was `refitted`.

        References
        ----------
        Vehtari, Simpson, Gelman, Yao and Gabry (2024). Pareto smoothed importance sampling.
        """
        return sensitivity(self._evidence, var_names, scales, against)
