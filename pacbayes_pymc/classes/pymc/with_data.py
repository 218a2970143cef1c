"""A PyMC model with its rows."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from pacbayes_pymc.classes.pymc.binding import Binding
from pacbayes_pymc.classes.pymc.distributions.kinds import is_normalised
from pacbayes_pymc.classes.pymc.engine import PymcEngine, problem_of
from pacbayes_pymc.classes.pymc.graph.factors import Factors
from pacbayes_pymc.classes.pymc.graph.observations import Form, lack_of_rows
from pacbayes_pymc.classes.pymc.guards import separation
from pacbayes_pymc.classes.pymc.guards.measure import (
    UNKNOWN,
    Measure,
    by_dtype,
    is_opaque,
    measure_of,
)
from pacbayes_pymc.classes.pymc.history.carrying import PymcHistory
from pacbayes_pymc.classes.pymc.own_potentials import reshaping
from pacbayes_pymc.classes.pymc.predictor import PymcPredictor
from pacbayes_pymc.classes.pymc.references import PymcReferences
from pacbayes_pymc.classes.pymc.stream import PymcStream
from pacbayes_pymc.classes.pymc.trace_groups import row_dim
from pacbayes_pymc.core.class_prior import ClassPrior
from pacbayes_pymc.core.draws import Tempering
from pacbayes_pymc.core.execution import Seed, lazy
from pacbayes_pymc.core.protocols import ClassData, ClassWithData
from pacbayes_pymc.core.provenance import Cause, Obstacle, Provenance
from pacbayes_pymc.data import Fingerprint, Rows, Table
from pacbayes_pymc.data.groups import Groups
from pacbayes_pymc.data.overlap.repeats import count_shared
from pacbayes_pymc.data.split import Split
from pacbayes_pymc.engines.problem import MOST_DENSE
from pacbayes_pymc.errors import PacBayesError, listing


class PymcProvenance(Provenance):
    """Reads the model's graph. `original` is the model before a mixture hid its priors."""

    assumptions: tuple[str, ...] = (
        "the models, their priors and any scaling or basis of the predictors were fixed without "
        "these rows",
    )

    def __init__(self, binding: Binding, split: Split, original: Binding | None = None) -> None:
        self._model = binding.model
        self._rows = binding.rows
        self.shaping_rows = binding.shaping_rows
        structure = self._structure = binding.structure
        self.normalised = is_normalised(structure.distributions, given=structure.free)
        reason = lack_of_rows(binding.observations)
        if potential := binding.observations.potential:
            reason = f"its likelihood has the Potential {potential!r}, which belongs to no row"
        if reason is None and not binding.model.separate:
            reason = (
                "a row's prediction or likelihood depends on other rows, or on a variable of that "
                "row alone (keep rows on the first axis, and scale them with fixed numbers)"
            )
        # Stand-ins for missing responses may hide a copy, and so may leaving their rows out.
        views = list(dict.fromkeys([binding.rows, binding.all_rows]))
        for rows in views:
            reason = reason or separation.prediction_obstacle(binding.model, rows)
        self.entangled = None if reason is None else Obstacle(Cause.ENTANGLED, reason)
        obstacle = binding.obstacle
        if original is not None:
            obstacle = obstacle or PymcProvenance(original, split).obstacle
        if binding.observations.form is Form.ROWS:
            obstacle = obstacle or _prior_obstacle(binding, views, split)
        self.obstacle = obstacle or self.entangled
        if imputed := binding.observations.imputed_predictors:
            gaps = np.column_stack([own.missing.reshape(len(own.values), -1) for own in imputed])
            self.uncertified = gaps.any(axis=1)[
                slice(None) if binding.kept is None else binding.kept
            ]
            self.assumptions += (
                f"new rows have no missing {listing(own.name for own in imputed)} (the bound is "
                "on the complete rows)",
            )
        if binding.kept is not None:
            self.assumptions += ("new rows are like those whose response is not missing",)

    def factors(self) -> Mapping[Any, np.ndarray]:
        holders = self._model.holders
        indexes = self._model.graphs.indexes
        inputs = self._rows.inputs.items()
        return {name: own for name, own in inputs if holders[name] in indexes and own.ndim == 1}

    @lazy
    def _lacks_constant(self) -> bool:
        is_own = any(map(is_opaque, self._structure.observations.response))
        return is_own and measure_of(self._model, self._rows) is None

    def density_obstacle(self, rows: Rows) -> Obstacle | None:
        if self._lacks_constant:
            return Obstacle(
                Cause.ENTANGLED,
                "its logp does not integrate or sum to 1, so LogScore has no density to score "
                "(give it its constant, and -inf outside its support; or pass another `loss`)",
            )
        return separation.likelihood_obstacle(self._model, self._rows, rows)

    def holdout_obstacle(self, rows: Rows) -> Obstacle | None:
        if self.entangled:
            known = self.obstacle is not None and self.obstacle.cause is Cause.KNOWN_ROWS
            return self.entangled if known else self.obstacle
        return separation.copied_response(self._model, rows)


def _prior_obstacle(binding: Binding, views: list[Rows], split: Split) -> Obstacle | None:
    own = _fingerprint(binding, binding.rows)
    if not split.vouched and count_shared(own, binding.shaping_rows):
        return Obstacle(Cause.KNOWN_ROWS, binding.shaping)
    table = binding.shaping_table
    if table is not None and split.groups is not None and split.grouped:
        column = split.groups.column
        if column not in table or split.groups.shared_with(Groups(pd.Index(table.vector(column)))):
            return Obstacle(
                Cause.KNOWN_ROWS,
                "its priors were scaled to rows that may be of these same groups (build the model "
                "on other groups, and give `groups` as a column that both tables have)",
            )
    found = (separation.prior_obstacle(binding.model, rows, binding.row_dims) for rows in views)
    return next(filter(None, found), None)


def _fingerprint(binding: Binding, rows: Rows) -> Fingerprint:
    """New rows need not bring what only the further observed variables read."""
    further = binding.containers.further
    inputs = {name: values for name, values in rows.inputs.items() if name not in further}
    return Fingerprint.of(replace(rows, inputs=inputs) if further else rows)


class PymcData(ClassData):
    """A model that was generated from a learned `prior` comes with its `original`.

    `assumptions` are what a certificate must assume about how the table meets the model.
    Unless `potentials_stated`, it is open whether the model's Potentials belong to its prior.
    """

    def __init__(
        self,
        binding: Binding,
        table: Table | None,
        prior: ClassPrior | None = None,
        original: Binding | None = None,
        assumptions: tuple[str, ...] = (),
        potentials_stated: bool = True,
    ) -> None:
        self._assumptions = assumptions
        self._potentials_stated = potentials_stated
        self._binding = binding
        self._table = table
        self._prior = prior
        self._original = original
        self.outcome = binding.outcome
        self.rows = binding.rows
        self.kept = binding.kept
        self.shown = binding.what_was_shown
        self.row_dim = row_dim(binding)
        observations = binding.observations
        self.variables = tuple(own.name for own in observations.response)
        self.further = [binding.values_of(own) for own in observations.further]
        if observations.potential:
            self.hint = " A Potential's observations cannot be seen, so use one in every class."
        elif len(self.variables) > 1:
            self.hint = (
                " Of several observed variables, pb.ModelClass(model, response=...) names that."
            )

    def fingerprint(self, rows: Rows) -> Fingerprint:
        return _fingerprint(self._binding, rows)

    @lazy
    def _measure(self) -> Measure | None:
        binding = self._original or self._binding
        return measure_of(binding.model, binding.rows)

    def events(self) -> np.ndarray:
        pairs = zip(self._binding.observations.further, self.further, strict=True)
        further = [np.full(values.size, by_dtype(own)) for own, values in pairs]
        own = self._measure.events if self._measure else np.full(self.rows.y.size, UNKNOWN)
        return np.concatenate([own, *sorted(further, key=np.max)])

    def written_powers(self) -> np.ndarray | float:
        return self._measure.powers if self._measure else 1.0

    def check_weighable(self) -> None:
        binding = self._original or self._binding
        if not self._potentials_stated and (names := reshaping(binding.parameters)):
            raise PacBayesError(
                f"The Potential {listing(names)} does more than rule values out, and the class's "
                "weight depends on what it stands for. If it holds observations, such as censored "
                'ones, pass pb.ModelClass(model, potentials="likelihood"). If it reshapes the '
                'prior, which is then normalised again, pass potentials="prior".'
            )
        doubtful = None if binding.structure.is_normalised else Factors(binding.model).doubtful()
        if doubtful is not None and doubtful.columns > MOST_DENSE:
            raise PacBayesError(
                f"The prior of {listing(doubtful.names)} is not known to integrate to 1, and has "
                f"more than the {MOST_DENSE} values for which that is measured, so the class's "
                "weight would be arbitrary. Write it with PyMC's distributions, or with a `dist` "
                "and no `logp`; or fit each class alone, and pass their loo() to az.compare."
            )
        if self._measure is None:
            raise PacBayesError(
                f"The logp of {binding.structure.name!r} does not integrate or sum to 1, so the "
                "class's weight would be arbitrary. Give it its normalising constant, and -inf "
                "outside its support. If you know the classes to be comparable, write each one's "
                'likelihood as a pm.Potential, with pb.ModelClass(model, potentials="likelihood").'
            )

    def in_order(self, names: tuple[str, ...]) -> ClassData:
        binding = Binding(replace(self._binding.reading, response=names), self._table)
        options = self._assumptions, self._potentials_stated
        return PymcData(binding, self._table, self._prior, self._original, *options)

    @lazy
    def source(self) -> Mapping[Any, Any]:
        return self._binding.source

    def bind(self, split: Split, seed: Seed) -> ClassWithData:
        binding = self._binding
        predictor = PymcPredictor(binding)
        engine = partial(PymcEngine, binding, self._prior, problem=problem_of(binding, self.rows))
        provenance = PymcProvenance(binding, split, self._original)
        provenance.assumptions += self._assumptions
        tag = binding.structure.tempering
        return ClassWithData(
            self,
            self.rows,
            predictor,
            engine,
            provenance,
            PymcReferences(binding, split, seed),
            PymcHistory(predictor, learned=self._prior is not None),
            prior=self._prior,
            tempered=Tempering(tag.rate, tag.loss) if tag else None,
            parameters=len(binding.parameters.discrete),
            stream=PymcStream(
                binding, engine, seed, provenance.obstacle, bool(provenance.entangled)
            ),
        )
