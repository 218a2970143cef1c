"""A leave-one-out score in the type that ArviZ compares and plots. Importing this imports ArviZ."""

import math
import pickle
import sys
from typing import Any

import pandas as pd
import xarray as xr

from pacbayes_pymc.averaging.average import Average
from pacbayes_pymc.averaging.loo import RELIABLE_SHAPE, LeaveOneOut
from pacbayes_pymc.core.versions import elpd_arguments, elpd_type
from pacbayes_pymc.results.netcdf import coordinate, free_name

_ElpdData: Any = elpd_type()


class Elpd(_ElpdData):
    """Each row's log predictive density under the average that never saw it.

    Attributes
    ----------
    elpd, se
        The sum of the rows' scores, of which more is better, and its standard error.
    pointwise
        The score of each row.
    left_out
        What the average did not see: ``"rows"``, ``"groups"`` or ``"the future"``.
    """

    _metadata = ["_scores", "_shapes"]  # noqa: RUF012  what pandas pickles, under ArviZ 0.x
    _scores: LeaveOneOut
    _shapes: xr.DataArray

    @property
    def pointwise(self) -> pd.Series:
        return self._scores.pointwise

    @property
    def left_out(self) -> str:
        return self._scores.left_out

    @property
    def pareto_k(self) -> Any:
        """Each row's diagnostic. Above 0.7 its score is unreliable. NaN if it comes from a refit.

        Users have it as a Series, and ArviZ must have it as a DataArray.
        """
        reader = sys._getframe(1).f_globals.get("__name__", "")
        return self._shapes if reader.startswith("arviz") else self._scores.pareto_k

    @pareto_k.setter
    def pareto_k(self, shapes: xr.DataArray) -> None:
        self._shapes = shapes

    @property
    def elpd(self) -> float:
        return self._scores.elpd

    @elpd.setter
    def elpd(self, _: float) -> None:
        """ArviZ's constructor sets what `_scores` holds already."""

    def __deepcopy__(self, memo: Any = None) -> "Elpd":
        """ArviZ 0.x would return its own class."""
        return pickle.loads(pickle.dumps(self))

    def __repr__(self) -> str:
        return repr(self._scores)

    __str__ = __repr__


def for_arviz(average: Average, scores: LeaveOneOut) -> Elpd:
    """Return a fit's score. If it lacks some rows, the effective number of parameters is NaN."""
    ensemble = average.ensemble
    dim = free_name(next(iter(ensemble.members.values())).row_dim)
    index = scores.pointwise.index
    coords = {dim: coordinate(dim, index, len(index))}
    pointwise, shapes = (
        xr.DataArray(own.to_numpy(), coords, [dim], own.name)
        for own in (scores.pointwise, scores.pareto_k)
    )
    in_sample = math.nan
    if ensemble.scores_rows and len(index) == ensemble.size:
        in_sample = ensemble.powers @ average.log_densities(ensemble.rows)
    arguments = elpd_arguments(
        elpd=scores.elpd,
        se=scores.se,
        p=in_sample - scores.elpd,
        n_samples=max(len(own.draws.theta) for own in average.posteriors.values()),
        n_data_points=len(index),
        warning=scores.unreliable > 0,
        elpd_i=pointwise,
        pareto_k=shapes,
        scale="log",
        good_k=RELIABLE_SHAPE,
    )
    found = Elpd(**arguments)
    found._scores = scores
    found._shapes = shapes
    return found
