"""A Bambi model in a backtest, where its priors and centres must not know the later rows."""

from collections.abc import Callable

import numpy as np

from pacbayes_pymc.core.draws import Sampling, Tempering
from pacbayes_pymc.core.execution import Seed
from pacbayes_pymc.core.series import Ahead, Earlier, Paths, Series
from pacbayes_pymc.errors import PacBayesError


class BambiSeries(Series):
    """The `written` model forecasts. The backtest takes the one that its first origin allows.

    Until that origin is known, the written model's obstacle stands.
    """

    def __init__(self, written: Series, knowing_only: Callable[[np.ndarray], Series]) -> None:
        self._written = self._past = written
        self._knowing_only = knowing_only
        self._first = np.zeros(0, bool)
        self.predictor = written.predictor
        self.carries_over = written.carries_over
        self.obstacle = written.obstacle
        self.assumptions = written.assumptions

    def before(
        self, known: np.ndarray, tempering: Tempering, sampling: Sampling, latest: Earlier | None
    ) -> Earlier:
        if latest is None and not np.array_equal(known, self._first):
            self._begin(known)
        return self._past.before(known, tempering, sampling, latest)

    def _begin(self, known: np.ndarray) -> None:
        try:
            self._past = self._knowing_only(known)
            self.obstacle = self._past.obstacle
        except PacBayesError as error:
            self._past = self._written
            self.obstacle = (
                "Bambi has scaled it to rows that the backtest forecasts, and it cannot be built "
                f"again on the {known.sum()} rows before those: {str(error).rstrip('.')}"
            )
        self.assumptions = self._past.assumptions
        self._first = known

    def after(self, theta: np.ndarray, ahead: Ahead, seed: Seed, scored: bool = False) -> Paths:
        return self._written.after(theta, ahead, seed, scored)
