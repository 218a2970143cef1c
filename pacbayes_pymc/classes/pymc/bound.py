"""A PyMC model with its rows."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from pacbayes_pymc.classes.pymc.engine import PymcEngine, problem_of
from pacbayes_pymc.classes.pymc.history.carrying import PymcHistory
from pacbayes_pymc.classes.pymc.model import separation
from pacbayes_pymc.classes.pymc.model.binding import Binding
from pacbayes_pymc.classes.pymc.model.structure import is_normalised
from pacbayes_pymc.classes.pymc.predictor import PymcPredictor
from pacbayes_pymc.classes.pymc.references import PymcReferences
from pacbayes_pymc.classes.pymc.stream import PymcStream
from pacbayes_pymc.core.class_prior import ClassPrior
from pacbayes_pymc.core.draws import Sampling, Tempering
from pacbayes_pymc.core.execution import lazy
from pacbayes_pymc.core.protocols import BoundClass, ClassData
from pacbayes_pymc.core.provenance import Cause, Obstacle, Provenance
from pacbayes_pymc.data import Rows
from pacbayes_pymc.data.split import Split


class PymcProvenance(Provenance):
    """Reads the model's graph. `original` is the model before a mixture hid its priors."""

    assumptions = (
        "the models, their priors and any scaling or basis of the predictors were fixed without "
        "these rows",
    )

    def __init__(self, binding: Binding, vouched: bool, original: Binding | None = None) -> None:
        self._model = binding.model
        self._rows = binding.rows
        self.shaping_rows = binding.structure.shaping_rows
        likelihood = binding.structure.distribution
        self.normalised = likelihood is None or is_normalised([likelihood])
        reason = separation.prediction_obstacle(binding.model, binding.rows)
        if not binding.separate:
            reason = (
                "a row's prediction or likelihood depends on other rows, or on a variable of that "
                "row alone (keep rows on the first axis, and scale them with fixed numbers)"
            )
        self.entangled = None if reason is None else Obstacle(Cause.ENTANGLED, reason)
        self.obstacle = (
            (None if original is None else PymcProvenance(original, vouched).obstacle)
            or separation.prior_obstacle(binding.model, binding.rows, binding.row_dims, vouched)
            or self.entangled
        )

    def factors(self) -> Mapping[Any, np.ndarray]:
        holders = self._model.holders
        indexes = self._model.graphs.indexes
        inputs = self._rows.inputs.items()
        return {name: own for name, own in inputs if holders[name] in indexes and own.ndim == 1}

    def density_obstacle(self, rows: Rows) -> Obstacle | None:
        return separation.likelihood_obstacle(self._model, self._rows, rows)

    def holdout_obstacle(self, rows: Rows) -> Obstacle | None:
        if self.entangled:
            return self.obstacle
        return separation.copied_response(self._model, rows)


class PymcData(ClassData):
    """A model that was generated from a learned `prior` comes with its `original`."""

    def __init__(
        self, binding: Binding, prior: ClassPrior | None = None, original: Binding | None = None
    ) -> None:
        self._binding = binding
        self._prior = prior
        self._original = original
        self.outcome = binding.outcome
        self.rows = binding.rows
        self.row_dim = min(binding.row_dims, default=f"{binding.structure.name}_dim_0")

    @lazy
    def source(self) -> Mapping[Any, Any]:
        return self._binding.source

    def bind(self, split: Split, sampling: Sampling) -> BoundClass:
        binding = self._binding
        predictor = PymcPredictor(binding)
        engine = PymcEngine(binding, self._prior, sampling, problem_of(binding, self.rows))
        provenance = PymcProvenance(binding, split.vouched, self._original)
        tag = binding.structure.tempering
        return BoundClass(
            self,
            self.rows,
            predictor,
            engine,
            provenance,
            PymcReferences(binding, split, sampling.seed),
            PymcHistory(predictor, learned=self._prior is not None),
            prior=self._prior,
            tempered=Tempering(tag.rate, tag.loss) if tag else None,
            parameters=len(binding.parameters.discrete),
            stream=PymcStream(binding, engine, provenance.obstacle, bool(provenance.entangled)),
        )
