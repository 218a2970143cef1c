"""A PyMC model with its rows."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from pacbayes_pymc.classes.pymc.binding import Binding
from pacbayes_pymc.classes.pymc.engine import PymcEngine
from pacbayes_pymc.classes.pymc.graph.widening import why_not_widened
from pacbayes_pymc.classes.pymc.guards.measure import UNKNOWN, by_dtype
from pacbayes_pymc.classes.pymc.guards.mismatches import unnamed_columns
from pacbayes_pymc.classes.pymc.guards.provenance import PymcProvenance
from pacbayes_pymc.classes.pymc.history.carrying import PymcHistory
from pacbayes_pymc.classes.pymc.history.learner import Learner, learner_for
from pacbayes_pymc.classes.pymc.history.mixture_model import MIXTURE, widened_mixture
from pacbayes_pymc.classes.pymc.predictor import PymcPredictor
from pacbayes_pymc.classes.pymc.references import PymcReferences
from pacbayes_pymc.classes.pymc.series.series import PymcSeries
from pacbayes_pymc.classes.pymc.stream import PymcStream
from pacbayes_pymc.core.class_prior import ClassPrior
from pacbayes_pymc.core.execution import Seed, lazy
from pacbayes_pymc.core.protocols import ClassData, ClassWithData, Regressors, WiderPrior
from pacbayes_pymc.data import Fingerprint, Rows, Table
from pacbayes_pymc.data.split import Split
from pacbayes_pymc.engines.problem import MOST_DENSE
from pacbayes_pymc.errors import PacBayesError, listing


@dataclass(eq=False)
class PymcData(ClassData):
    """A model that was generated from a learned `prior` comes with its `original` and `learner`.

    Unless `potentials_stated`, it is open whether the model's Potentials belong to its prior.
    """

    binding: Binding
    table: Table | None
    prior: ClassPrior | None = None
    original: Binding | None = None
    potentials_stated: bool = True
    learner: Learner | None = None

    def __post_init__(self) -> None:
        if self.prior and self.original and not self.learner:  # now, as the model may change later
            original = self.original
            self.learner = learner_for(original.pymc_model, original.prediction, self.prior)
        binding = self.binding
        self.outcome = binding.outcome
        self.rows = binding.rows
        self.kept = binding.kept
        self.shown = binding.what_was_shown
        self.row_dim = binding.row_dim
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
        return self.binding.fingerprint(rows)

    def regressors(self, asked: Sequence[Any]) -> Regressors:
        found = self.binding.regressors(asked)
        # What a model holds for each group goes along when the groups themselves are set.
        moved = found.table[asked[0]] if asked[0] in found.read else None
        if isinstance(getattr(moved, "dtype", None), pd.CategoricalDtype):
            moved = pd.Categorical(moved).codes
        return found._replace(unnamed={**found.unnamed, **unnamed_columns(self.binding, moved)})

    def events(self) -> np.ndarray:
        pairs = zip(self.binding.observations.further, self.further, strict=True)
        further = [np.full(values.size, by_dtype(own)) for own, values in pairs]
        measure = (self.original or self.binding).measure
        own = measure.events if measure else np.full(self.rows.y.size, UNKNOWN)
        return np.concatenate([own, *sorted(further, key=np.max)])

    def written_powers(self) -> np.ndarray | float:
        measure = (self.original or self.binding).measure
        return measure.powers if measure else 1.0

    def check_weighable(self) -> None:
        binding = self.original or self.binding
        if not self.potentials_stated and (names := binding.parameters.reshaping()):
            raise PacBayesError(
                f"The Potential {listing(names)} does more than rule values out, and the class's "
                "weight depends on what it stands for. If it holds observations, such as censored "
                'ones, pass pb.ModelClass(model, potentials="likelihood"). If it reshapes the '
                'prior, which is then normalised again, pass potentials="prior".'
            )
        doubtful = binding.doubtful
        if doubtful is not None and doubtful.columns > MOST_DENSE:
            raise PacBayesError(
                f"The prior of {listing(doubtful.names)} is not known to integrate to 1, and has "
                f"more than the {MOST_DENSE} values for which that is measured, so the class's "
                "weight would be arbitrary. Write it with PyMC's distributions, or with a `dist` "
                "and no `logp`; or fit each class alone, and pass their loo() to az.compare."
            )
        if binding.measure is None:
            raise PacBayesError(
                f"The logp of {binding.structure.name!r} does not integrate or sum to 1, so the "
                "class's weight would be arbitrary. Give it its normalising constant, and -inf "
                "outside its support. If you know the classes to be comparable, write each one's "
                'likelihood as a pm.Potential, with pb.ModelClass(model, potentials="likelihood").'
            )

    def priors(self) -> Mapping[str, str | None]:
        written = self.original or self.binding
        found = {rv.name: why_not_widened(rv) for rv in written.structure.free}
        if self.learner:
            found |= {rv.name: None for rv in self.learner.learned}
        return found | {name: found[x] for name, x in written.stand_ins.items() if x in found}

    def widened(self, names: Collection[str], scale: float) -> WiderPrior:
        binding = self.binding
        free = {binding.stand_ins.get(name, name) for name in names}
        if self.learner and (mixed := free - set(binding.parameters.names)):
            ready = {MIXTURE: widened_mixture(self.learner, mixed, scale)}
            # No ratios, since the draws may have missed a component that counts at this scale.
            return WiderPrior(replace(self, binding=binding.widened(free - mixed, scale, **ready)))
        wider = binding.widened(free, scale)

        def log_ratios(theta: np.ndarray) -> np.ndarray:
            return wider.factors.log_density(free, theta) - binding.factors.log_density(free, theta)

        # A prior with constraints is normalised again, by a constant that changes with the scale.
        structure = binding.structure
        is_cut = structure.potentials or binding.parameters.graphs.restricted
        is_known = structure.is_normalised and not is_cut
        return WiderPrior(replace(self, binding=wider), log_ratios if is_known else None)

    def in_order(self, names: tuple[str, ...]) -> ClassData:
        old = self.binding
        binding = Binding(old.pymc_model, self.table, old.prediction, old.containers.inputs, names)
        return replace(self, binding=binding)

    @lazy
    def source(self) -> Mapping[Any, Any]:
        return self.binding.source

    def bind(self, split: Split, seed: Seed) -> ClassWithData:
        binding = self.binding
        predictor = PymcPredictor(binding)
        provenance = PymcProvenance(binding, split, self.original)
        return ClassWithData(
            self,
            self.rows,
            predictor,
            partial(PymcEngine, binding, prior=self.prior),
            provenance,
            PymcReferences(binding, split, seed),
            PymcHistory(predictor, learned=self.prior is not None),
            partial(PymcSeries, binding, provenance),
            prior=self.prior,
            tempered=binding.tempered,
            parameters=len(binding.parameters.discrete),
            stream=PymcStream(binding, seed, provenance),
        )
