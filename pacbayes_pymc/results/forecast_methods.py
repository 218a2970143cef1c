"""What a fit says about rows that follow each other in time."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import pandas as pd

from pacbayes_pymc.certificates.certification import Certification
from pacbayes_pymc.diagnostics.diagnosis import Diagnosis
from pacbayes_pymc.errors import check_number
from pacbayes_pymc.forecasting.future import Future
from pacbayes_pymc.results.forecasts import backtest_table, forecast_tables


class ForecastMethods:
    """A part of `Fit`."""

    _certification: Certification
    _diagnosis: Diagnosis

    @cached_property
    def _future(self) -> Future:
        return Future(self._diagnosis.average, self._diagnosis.seed.child("forecast"))

    @property
    def backtest(self) -> pd.DataFrame:
        """Under `order`, each forecast that the method would have made of a past row.

        The index is the row's. `origin` is the last time that was known, and `step` how far the row
        lies beyond it. Then come the `mean`, the 90% interval from `lower` to `upper`, and the
        `loss`. Labels have the columns of `forecast`.
        """
        return backtest_table(self._diagnosis)

    def forecast(
        self, rows: Any, lags: Mapping[Any, int] | None = None, prob: float = 0.9
    ) -> pd.DataFrame:
        """Forecast rows that continue the training rows.

        Carry-over, an observed `pm.AR` and a latent random walk go on from where they ended.
        Under the automatic rate each step's interval is as wide as the backtest's errors ask.

        Parameters
        ----------
        rows
            A table with the predictors of the steps to come. Or a number of steps, if each
            predictor is a lag, a clock or a season.
        lags
            For a column that holds an earlier response, how many steps back that is, such as
            ``{"last_week": 7}``. All lags are then filled from the training rows and from the
            forecasts themselves, with their uncertainty. Without it, those that show in the
            training rows are filled where they are empty or absent.
        prob
            The probability that the interval holds the response.

        Returns
        -------
        DataFrame
            How far ahead each row is as its `step`, then the response's `mean`, `median`, `lower`
            and `upper`. For labels, the decided `label` and a ``p(<label>)`` for each.

        Examples
        --------
        >>> import numpy as np
        >>> import pacbayes_pymc as pb
        >>> year = np.arange(1980, 2020)
        >>> sales = {"year": year, "y": 0.5 * year + np.random.default_rng(0).normal(size=40)}
        >>> fit = pb.fit("y ~ year", sales, order="year", random_seed=1, progressbar=False)
        >>> fit.forecast(2)["mean"].round().to_dict()
        {2020: 1010.0, 2021: 1011.0}
        """
        probs = [check_number("prob", prob, 0, 1)]
        coming, loss = self._future.coming(rows), self._certification.unsized
        (table,) = forecast_tables(self._future, self._diagnosis, loss, coming, lags, probs)
        return table.iloc[coming.places.argsort()].set_axis(coming.index)
