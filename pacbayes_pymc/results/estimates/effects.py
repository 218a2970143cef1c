"""How the classes' mean predictions, averaged over rows, follow one column."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pacbayes_pymc.averaging.average import Average
from pacbayes_pymc.averaging.excerpts import equally_weighted
from pacbayes_pymc.averaging.scenarios import Scenario, predicted
from pacbayes_pymc.core.execution import Seed
from pacbayes_pymc.data import Rows, Table
from pacbayes_pymc.errors import PacBayesError, listing
from pacbayes_pymc.losses import Loss
from pacbayes_pymc.results.estimates.estimate import Quantity
from pacbayes_pymc.results.netcdf import SAMPLE_DIMS, free_name

# Each scale's value for no effect.
NULLS = {"difference": 0.0, "ratio": 1.0, "odds_ratio": 1.0}
# Of values × groups × labels. With 4,000 draws, they take 64 MB in each class.
_MOST_ELEMENTS = 2000
# As shares of a column's range and of its sd: the step for a derivative, and that across jumps.
_NUDGE = 1e-5
_STRIDE = 0.5
# So many draws show whether a mean is smooth: its slopes over two steps then agree this well.
_PROBES = 16
_AGREEMENT = 0.01


@dataclass(frozen=True, eq=False)
class Effects:
    """The draws of each class's mean over a scenario's rows, with the column at several values."""

    average: Average
    scenario: Scenario
    loss: Loss
    seed: Seed

    @cached_property
    def _thetas(self) -> dict[str, np.ndarray]:
        return {name: equally_weighted(own.draws) for name, own in self.average.posteriors.items()}

    @cached_property
    def levels(self) -> list[Any] | None:
        """The column's levels in their order, unless it is a number that has a slope."""
        scenario = self.scenario
        table = Table({scenario.column: scenario.training})
        seen = table.distinct(scenario.column)
        if table.has_labels(scenario.column):
            levels = table.levels(scenario.column, checked=False)
            return [x for x in levels if x in seen or scenario.training.dtype != "category"]
        if scenario.training.dtype.kind in "mM":
            return sorted(scenario.training.unique())
        levels = sorted(x for x in seen if x == x)
        if len(levels) < 3:
            return levels
        try:
            for name in scenario.readers:
                scenario.rows_at(name, self._ends(_NUDGE)[1])
        except PacBayesError:  # a class takes the numbers for names, or counts with them
            for name in scenario.readers:
                scenario.rows_at(name, levels[0])
            if any(x % 1 for x in levels) and len(levels) > len(scenario.training) / 2:
                raise
            return levels
        return None

    def contrasts(self, values: Any, scale: str) -> tuple[str, dict[str, Quantity]]:
        """Compare each value with the first, or find the slope. Return also what that is called."""
        column = self.scenario.column
        values = self.levels if values is None else _listed(values)
        if values is not None and len(values) < 2:
            raise PacBayesError(
                f"An effect needs two values of {column!r}, but there is only {listing(values)}. "
                "Give them, as in values=(0, 1)."
            )
        axes = self._axes(values[1:] if values and len(values) > 2 else None)
        quantities = {}
        for name, theta in self._thetas.items():
            if name not in self.scenario.readers:
                found = np.full((len(theta), *map(len, axes.values())), NULLS[scale])
                quantities[name] = Quantity(self._labelled(name, found, axes), absent=True)
                continue
            predictor = self.average.ensemble.classes[name].predictor
            present, term = predictor.reliance(theta, column) or (np.ones(len(theta), bool), None)
            if values is None:
                changes = self._slope(name, theta[present] if present.any() else theta, scale)
            else:
                changes = self._steps(name, values, scale)
            found = changes if scale == "difference" else np.exp(changes)
            found[~present] = NULLS[scale]
            array = self._labelled(name, found, axes)
            absent = ~present.reshape(*array.shape[:2], *[1] * len(axes))
            terms = [term] * array[0, 0].size
            quantities[name] = Quantity(array, absent, terms, predictor.parametric)
        kind = scale.replace("_", " ")
        if values is None:
            return f"{'slope in' if scale == 'difference' else kind + ' per'} {column}", quantities
        first, *later = (f"{x:g}" if isinstance(x, float) else x for x in values)
        which = f"{later[0]} " if len(later) == 1 else ""
        return f"{kind} for {column} {which}against {first}", quantities

    def curve(self, values: Sequence[Any]) -> dict[str, Quantity]:
        """Return the means themselves."""
        axes = self._axes(values)
        quantities = {}
        for name in self._thetas:
            if name in self.scenario.readers:
                means = [self._means(name, self.scenario.rows_at(name, x))[0] for x in values]
            else:
                means = [self._means(name, self.scenario.rows(name))[0]] * len(values)
            array = self._labelled(name, np.stack(means, 1), axes)
            has_spread = self.average.ensemble.classes[name].predictor.parametric
            quantities[name] = Quantity(array, has_spread=has_spread)
        return quantities

    def _axes(self, values: Sequence[Any] | None) -> dict[str, pd.Index]:
        outcome = self.average.ensemble.outcome
        groups = self.scenario.groups[1]
        given = [
            (self.scenario.column, values),
            (groups is not None and ", ".join(map(str, groups.names)), groups),
            (outcome.name, outcome.parts),
        ]
        axes: dict[str, pd.Index] = {}
        for name, labels in given:
            if isinstance(labels, pd.MultiIndex):
                labels = [", ".join(map(str, own)) for own in labels]
            if labels is not None:
                dim = free_name(name, [*axes, "class"])
                axes[dim] = pd.Index(list(labels), name=dim, tupleize_cols=False)
        if (size := np.prod([len(own) for own in axes.values()])) > _MOST_ELEMENTS:
            raise PacBayesError(
                f"That makes {size:,} values for each draw, and the limit is {_MOST_ELEMENTS:,}. "
                "Give fewer `values`, or fewer groups in `by`. For single rows, use sample_mean."
            )
        return axes

    def _labelled(self, name: str, values: np.ndarray, axes: dict[str, pd.Index]) -> xr.DataArray:
        shape = self.average.posteriors[name].draws.chains, -1, *map(len, axes.values())
        return xr.DataArray(values.reshape(shape), axes, [*SAMPLE_DIMS, *axes])

    def _means(self, name: str, rows: Rows, *factors: np.ndarray) -> np.ndarray:
        theta = self._thetas[name]
        return self.scenario.means(name, theta, rows, self.loss, self.seed, [1.0, *factors])

    def _steps(self, name: str, values: Sequence[Any], scale: str) -> np.ndarray:
        """Return draws × later values × groups × labels of changes, in logarithms for a ratio."""
        found = []
        for value in values:
            rows = self.scenario.rows_at(name, value)
            found.append(self._on_scale(name, rows, self._means(name, rows)[0], scale)[0])
        return np.stack(found[1:], axis=1) - found[0][:, None]

    def _on_scale(
        self, name: str, rows: Rows, means: np.ndarray, scale: str
    ) -> tuple[np.ndarray, np.ndarray | float]:
        """Return the means, their logarithms or their log odds, with that function's derivative."""
        if scale == "difference":
            return means, 1.0
        if (means < 0).any():
            raise PacBayesError(
                f"A ratio needs positive means, and class {name!r} has a negative one in some "
                "draws. Use scale='difference'."
            )
        with np.errstate(divide="ignore"):
            if scale == "ratio":
                return np.log(means), 1 / means
            rest = self._trials(name, rows) - means
            return np.log(means / rest), 1 / means + 1 / rest

    def _trials(self, name: str, rows: Rows) -> np.ndarray | float:
        own = self.average.ensemble.classes[name]
        if own.outcome.labels is not None:
            return 1.0
        if (trials := own.predictor.trials(rows)) is None:
            raise PacBayesError(
                f"Odds need a chance, and the mean of class {name!r} is none: its response is "
                "neither labels nor successes in trials. Use scale='ratio'."
            )
        return self.scenario.by_group(trials)[:, None]

    def _ends(self, step: float) -> tuple[np.ndarray, np.ndarray]:
        """Return values below and above each row's, which do not leave the training range."""
        scenario = self.scenario
        x = Table({scenario.column: scenario.values}).numbers(scenario.column)
        seen = np.unique(scenario.training.dropna().to_numpy(float))
        low, high = np.minimum(seen[0], x), np.maximum(seen[-1], x)
        if step < _STRIDE:  # a logarithm bends more sharply towards 0
            size = step * np.minimum(high - low, np.where(low > 0, x, np.inf))
            return np.maximum(x - size, low), np.minimum(x + size, high)
        # A tree splits between the values that it has seen.
        before = seen[np.maximum(np.searchsorted(seen, x) - 1, 0)]
        after = seen[np.minimum(np.searchsorted(seen, x, "right"), len(seen) - 1)]
        size = step * scenario.training.std()
        return np.clip(x - size, low, np.minimum(before, x)), np.clip(
            x + size, np.maximum(after, x), high
        )

    def _stepped(self, name: str, step: float) -> tuple[Rows, Rows, np.ndarray]:
        lower, upper = self._ends(step)
        return self.scenario.rows_at(name, lower), self.scenario.rows_at(name, upper), upper - lower

    def _probed(self, name: str, theta: np.ndarray, step: float) -> np.ndarray:
        """Return the size of each row's slope, summed over the draws and the labels."""
        *rows, widths = self._stepped(name, step)
        ensemble = self.average.ensemble
        sides = (predicted(ensemble, name, theta, own, self.loss, self.seed) for own in rows)
        found = np.zeros(len(widths))
        for (_, part, below), (_, _, above) in zip(*sides, strict=True):
            found[part] += np.abs(above - below).reshape(*above.shape[:2], -1).sum(axis=(0, 2))
        return found / widths

    def _slope(self, name: str, telling: np.ndarray, scale: str) -> np.ndarray:
        """Take the derivative, unless for `telling` draws the mean jumps at a row, or is flat."""
        probes = telling[:: math.ceil(len(telling) / _PROBES)]
        near, far = (self._probed(name, probes, step) for step in (_NUDGE, 2 * _NUDGE))
        is_smooth = np.abs(near - far).sum() < _AGREEMENT * near.sum()
        lower, upper, widths = self._stepped(name, _NUDGE if is_smooth else _STRIDE)
        (low, below), (high, above) = (self._means(name, x, 1 / widths) for x in (lower, upper))
        return (above - below) * self._on_scale(name, lower, (low + high) / 2, scale)[1]


def _listed(values: Any) -> list[Any]:
    is_ordered = pd.api.types.is_list_like(values, allow_sets=False) and not hasattr(values, "keys")
    found = list(values) if is_ordered or isinstance(values, pd.Series) else []
    if not found or not all(map(pd.api.types.is_hashable, found)) or len({*found}) < len(found):
        raise PacBayesError(
            "values must list different values with the reference first, as in (0, 1), but is "
            f"{values!r}."
        )
    return found
