"""What rows that a fit never saw prove about it."""

from typing import Any

from pacbayes_pymc.certificates import forward, holdout
from pacbayes_pymc.certificates.certificate import Certificate
from pacbayes_pymc.errors import PacBayesError, check_number
from pacbayes_pymc.results.forecast_methods import ForecastMethods


class HoldoutMethods(ForecastMethods):
    """A part of `Fit`."""

    def certify(
        self, data: Any, delta: float | None = None, predictor: str = "draw", *, groups: Any = None
    ) -> Certificate:
        """Return a hold-out certificate from random rows that the fit never saw.

        It needs no assumption on the priors, and is often the tighter one. Training rows are
        refused, and so are rows that plainly depend on each other. Under `order` the rows must
        come later, may depend on each other, and get the forward certificate.

        Parameters
        ----------
        data
            The fresh rows, with their responses.
        delta
            By default the fit's own.
        predictor
            What to bound: a random ``"draw"``, or the ``"mean"``, ``"median"`` or ``"label"`` of
            `predict`. For labels the mean is the averaged probabilities, and under `LogScore` the
            averaged density. The label is scored by its error rate, whatever the fit's loss.
        groups
            As in `fit`; by default the fit's own column. The fit must not have seen these groups.
            A hierarchical model draws their effects from the population, as under `new_groups`.

        Returns
        -------
        Certificate

        References
        ----------
        Langford (2005). Tutorial on practical prediction theory for classification.
        """
        if data is None:
            raise PacBayesError(
                "A hold-out bound needs rows that the fit never saw, and None means the training "
                "rows. Pass fresh rows, or read `fit.certificate`."
            )
        found = self._certification
        delta = found.delta if delta is None else check_number("delta", delta, 0, 1)
        if found.average.ensemble.split.timeline:
            if predictor not in ("draw", "mean") or groups is not None:
                raise PacBayesError(
                    "Under `order` the bound is on the point forecasts of later steps. Leave out "
                    "`predictor` and `groups`."
                )
            return forward.on_later_rows(self._future, data, found.loss, delta)
        training = self._diagnosis.sample
        return holdout.certificate(training, data, groups, found.loss, predictor, delta, found.pool)
