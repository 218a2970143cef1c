"""A formula with its rows."""

import copy
import math
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from pacbayes_pymc.classes.subsets.engine import SubsetsTerms, check_response
from pacbayes_pymc.classes.subsets.families import Cases
from pacbayes_pymc.classes.subsets.formula.extras import unusable_rows
from pacbayes_pymc.classes.subsets.formula.matrix import DesignMatrix
from pacbayes_pymc.classes.subsets.history.carrying import SubsetsHistory
from pacbayes_pymc.classes.subsets.history.engine import engine_for
from pacbayes_pymc.classes.subsets.history.summaries import levels_of
from pacbayes_pymc.classes.subsets.options import SubsetsOptions, slab_of
from pacbayes_pymc.classes.subsets.predictor import LinearPredictor
from pacbayes_pymc.classes.subsets.priors.reference import OwnPriors
from pacbayes_pymc.classes.subsets.priors.slabs import Criterion
from pacbayes_pymc.classes.subsets.references import SubsetsReferences
from pacbayes_pymc.classes.subsets.series import SubsetsSeries
from pacbayes_pymc.core.class_prior import ClassPrior
from pacbayes_pymc.core.execution import Seed, lazy
from pacbayes_pymc.core.predictor import Event
from pacbayes_pymc.core.protocols import ClassData, ClassWithData, Regressors, WiderPrior
from pacbayes_pymc.core.provenance import LEARNED_FROM_THEM, Cause, Obstacle, Provenance
from pacbayes_pymc.data import Fingerprint, Rows, Table
from pacbayes_pymc.data.overlap.repeats import count_shared
from pacbayes_pymc.data.split import ReservedRows, Split

# The share of levels that occur once estimates how many new rows will have an unknown one.
_MOST_LONE_LEVELS = 0.1
# Undoing the standardisation leaves an error below this share of a column's spread.
_ROUNDING = 1e-12
# The reference has heavy tails, so a few rows set its scales well enough: one in ten, within these.
_ROWS_PER_SCALING_ROW = 10
_FEWEST_SCALING_ROWS = 4
_MOST_SCALING_ROWS = 30
_FROM_OTHER_ROWS = Obstacle(
    Cause.ENTANGLED, "its formula computes a row from other rows (use center() or fixed numbers)"
)
_TRANSFORMS = (
    " Only a Gaussian formula of log(y), sqrt(y), or either of y plus a number, can be averaged "
    "with classes of y."
)


class SubsetsData(ClassData):
    """With a `prior`, even one that has learned nothing, the design keeps all its columns."""

    _width = 1.0

    def __init__(
        self, options: SubsetsOptions, table: Table, prior: ClassPrior | None, undone: bool = False
    ) -> None:
        self.options = options
        self.prior = prior
        known_levels = None if prior is None else levels_of(prior)
        self.design = DesignMatrix(options, table, known_levels, undone)
        if self.design.computes_response:
            self.hint = _TRANSFORMS
        self.outcome = self.design.outcome
        self.rows = self.design.rows
        check_response(options, self.design, prior)
        weights = self.design.cases.weights
        if weights is not None and not self.design.family.weights_set_spread:
            self.powers = weights

    @lazy
    def source(self) -> Mapping[Any, Any]:
        return self.design.source

    def untransformed(self) -> ClassData:
        if not self.design.can_be_undone:
            return self
        table = Table(self.source, self.design.quirks)
        return SubsetsData(self.options, table, self.prior, undone=True)

    def regressors(self, asked: Collection[Any]) -> Regressors:
        design = self.design
        read = [*design.columns.variables, *design.extras.offsets.variables]
        trials = [] if self.options.trials is None else [self.options.trials]
        return Regressors(self.source, list(dict.fromkeys(read + trials)))

    def events(self) -> np.ndarray:
        event = Event.NEAR if self.design.family.has_density else Event.EXACT
        return np.full(len(self.rows), event)

    def priors(self) -> Mapping[str, str | None]:
        slab = slab_of(self.options)
        why = None
        if slab.is_empirical or isinstance(slab, Criterion):
            why = f"coefficient_prior={self.options.coefficient_prior!r} states no prior"
        slopes = [*self.design.terms, *self.design.names]
        found = dict.fromkeys(slopes, "a formula's slopes share one prior, named 'beta'")
        others = ["Intercept", *filter(None, [self.design.family.noise_name])]
        found |= dict.fromkeys(others, "a formula keeps that one vague (see Subsets.to_pymc)")
        return {**found, "beta": why}

    def widened(self, names: Collection[str], scale: float) -> WiderPrior:
        other = copy.copy(self)
        other._width = scale
        return WiderPrior(other)

    def fingerprint(self, rows: Rows) -> Fingerprint:
        design = self.design
        raw = rows.inputs["x"] * design.spreads
        raw += design.means
        for column, spread in zip(raw.T, design.spreads, strict=True):
            column[np.abs(column) < _ROUNDING * spread] = 0  # rounding has moved the zeros
        columns = dict(zip(design.used, raw.T, strict=True))
        if "aliased" in rows.inputs:
            names = (design.names[j] for j in design.aliased)
            columns |= zip(names, rows.inputs["aliased"].T, strict=True)
        # Not the weights, which new rows may lack.
        named = design.extras.by_name(replace(Cases.of(rows), weights=None))
        return Fingerprint.of(Rows(dict(named.values()) | columns, rows.y, rows.index))

    def unusable(self, table: Table, response: bool) -> np.ndarray | None:
        return unusable_rows(self.options, table, response)

    def reserve(self, records: int) -> ReservedRows:
        wanted = max(_FEWEST_SCALING_ROWS, math.ceil(records / _ROWS_PER_SCALING_ROW))
        return ReservedRows(scaling=min(wanted, _MOST_SCALING_ROWS, records))

    def bind(self, split: Split, seed: Seed) -> ClassWithData:
        priors = OwnPriors(self.options, self.design, split.scaling_rows, width=self._width)
        predictor = LinearPredictor(self.design)
        provenance = SubsetsProvenance(self, priors, split.vouched)
        return ClassWithData(
            self,
            self.rows,
            predictor,
            partial(engine_for, priors, self.prior),
            provenance,
            SubsetsReferences(priors, self.prior, split),
            SubsetsHistory(predictor, priors),
            partial(SubsetsSeries, priors, self.prior, provenance),
            prior=self.prior,
            terms=SubsetsTerms(priors, among_tasks=self.prior is not None),
        )


def _scope(options: SubsetsOptions) -> tuple[str, ...]:
    found = []
    if options.weights is not None:
        found.append(
            "new rows are like these rows, and not like what the weights stand for (the bound "
            "counts each row once, whatever its positive weight)"
        )
    if options.weights is not None or options.trials is not None:
        found.append("no new row has a weight or trials of 0 (nothing is claimed for such rows)")
    if options.missing == "drop":
        found.append("new rows are complete too (nothing is claimed for rows with missing values)")
    return tuple(found)


class SubsetsProvenance(Provenance):
    """Reads the formula's transforms and levels."""

    def __init__(self, data: SubsetsData, priors: OwnPriors, vouched: bool) -> None:
        self._data = data
        self._vouched = vouched
        self._design = data.design
        self._priors = priors
        self.scope = _scope(data.options)

    @lazy
    def assumptions(self) -> tuple[str, ...]:
        formula = (
            "the formula was written without looking at the rows "
            f"({self._priors.scaling_rows.sum()} random ones set the prior's scales, and are not "
            "certified)"
        )
        if self._design.levels or self._design.columns.lone_levels:
            return formula, "every level of each factor occurs in these rows"
        return (formula,)

    @lazy
    def obstacle(self) -> Obstacle | None:
        design = self._design
        prior = self._data.prior
        if prior and prior.summaries and design.columns.learns:
            return Obstacle(
                Cause.UNTRACED_ROWS,
                "a transform that learns from the rows changes what the history's slopes mean",
            )
        seen = prior.seen if prior and not self._vouched else []
        if seen and count_shared(self._data.fingerprint(design.rows), seen):
            return LEARNED_FROM_THEM
        if not design.separate or design.summarises:
            return _FROM_OTHER_ROWS
        reason = self._learned_from_rows()
        return None if reason is None else Obstacle(Cause.UNTRACED_ROWS, reason)

    def _learned_from_rows(self) -> str | None:
        design = self._design
        if design.response_learns:
            also = " (or its offset is)" if design.extras.offsets.terms else ""
            return f"its response is scaled by the rows{also}"
        for name, once in design.columns.lone_levels.items():
            if once > _MOST_LONE_LEVELS * len(design.rows):
                return f"{once} levels of {name!r} occur only once, so new rows will have others"
        return self._priors.reference.units.obstacle

    def factors(self) -> Mapping[Any, np.ndarray]:
        return {name: self._data.source[name] for name in self._design.levels}

    def holdout_obstacle(self, rows: Rows) -> Obstacle | None:
        return None if self._design.separate else _FROM_OTHER_ROWS
