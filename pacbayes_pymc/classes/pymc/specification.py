"""A PyMC model as a class."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from pacbayes_pymc.classes.pymc.binding import Binding
from pacbayes_pymc.classes.pymc.distributions.carried import carry_densities
from pacbayes_pymc.classes.pymc.graph.conditional import in_time
from pacbayes_pymc.classes.pymc.graph.copying import copy_variables
from pacbayes_pymc.classes.pymc.graph.named_dims import ordinary
from pacbayes_pymc.classes.pymc.graph.parameters import Parameters
from pacbayes_pymc.classes.pymc.graph.prior_graphs import graphs_of
from pacbayes_pymc.classes.pymc.graph.structure import tempering_of
from pacbayes_pymc.classes.pymc.guards.mismatches import compare_training
from pacbayes_pymc.classes.pymc.history.learner import learner_for, values_under
from pacbayes_pymc.classes.pymc.history.mixture_model import cached_learned_model
from pacbayes_pymc.classes.pymc.inputs.responses import response_names
from pacbayes_pymc.classes.pymc.with_data import PymcData
from pacbayes_pymc.core.class_prior import ClassPrior
from pacbayes_pymc.core.protocols import ClassData, PriorValues, Specification
from pacbayes_pymc.core.versions import MODEL_TYPES
from pacbayes_pymc.data import Table
from pacbayes_pymc.data.table import SavedTable
from pacbayes_pymc.errors import PacBayesError, check_choice


@dataclass(frozen=True, eq=False)
class ModelClass(Specification):
    """A PyMC model, with options for how it predicts and reads a table.

    Parameters
    ----------
    model
        A `pm.Model`.
    prediction
        The name of a variable to predict with, in place of the response's mean. For labels it
        must hold probabilities.
    inputs
        For each `pm.Data` container, the column or columns that fill it, such as
        ``{"x": ["age", "bmi"]}``. Other containers are filled from the column of their own name.
        A response with several values in each row can be filled in the same way. ``{"x": "x"}``
        says that the column is meant as it is, although the model seems to hold a transform of it.
    response
        Which of several observed variables is predicted and certified. The others still inform the
        posterior. By default the response is all that no other observed variable depends on.
    potentials
        What the model's Potentials are part of. The ``"prior"`` is normalised again with them. The
        ``"likelihood"`` is tempered with them, and they may be all of it. Where classes are weighed
        this must be said, unless the Potentials only rule values out.

    Examples
    --------
    >>> import pacbayes_pymc as pb
    >>> from sklearn.datasets import load_diabetes
    >>> patients = load_diabetes(as_frame=True, scaled=False).frame
    >>> import pymc as pm
    >>> with pm.Model() as model:
    ...     x = pm.Data("x", [[0.0, 0.0], [1.0, 1.0]])
    ...     mu = x @ pm.Normal("beta", 0, 5, shape=2)
    ...     _ = pm.Normal("target", mu, 60, observed=pm.Data("held", [0.0, 1.0]))
    >>> linear = pb.ModelClass(model, inputs={"x": ["bmi", "bp"]})
    >>> fit = pb.bma(linear, patients, progressbar=False)
    """

    model: pm.Model
    prediction: str | None = None
    inputs: Mapping[str, str | Sequence[str]] | None = None
    response: str | None = None
    potentials: Literal["prior", "likelihood"] | None = field(default=None, kw_only=True)
    _has_variables = True
    _reads_slowly = True

    def __post_init__(self) -> None:
        if not isinstance(self.model, MODEL_TYPES):
            raise PacBayesError(
                f"model must be a pm.Model, but is of type {type(self.model).__name__}. A "
                "bambi.Model is a class as it stands."
            )
        if not isinstance(self.prediction, str | None):
            raise PacBayesError("prediction must be the name of a variable, such as 'mu'.")
        if not isinstance(self.inputs, Mapping | None):
            raise PacBayesError("inputs must map containers to columns: {'x': ['age', 'bmi']}.")
        if not isinstance(self.response, str | None):
            raise PacBayesError("response must be the name of one observed variable.")
        if self.potentials is not None:
            check_choice("potentials", self.potentials, ("prior", "likelihood"))
        carry_densities(self.model)

    @property
    def _model(self) -> pm.Model:
        model = ordinary(self.model)
        return _with_likelihood(model) if self.potentials == "likelihood" else model

    @property
    def _response(self) -> tuple[str, ...] | None:
        return None if self.response is None else (self.response,)

    def _binding(self, table: Table | None) -> Binding:
        binding = Binding(self._model, table, self.prediction, self.inputs, self._response)
        # A file's rows were compared with the model when they were fitted.
        if table is not None and not isinstance(table, SavedTable):
            compare_training(binding, table)
        return binding

    def _read(self, table: Table | None) -> ClassData:
        return PymcData(self._binding(table), table, potentials_stated=self.potentials is not None)

    def _in_time(self, copies: bool = True) -> "ModelClass":
        if self.potentials == "likelihood":
            return self
        filled = tuple(self.inputs or ())
        model = in_time(self._model, self.prediction, self._response, filled if copies else None)
        return self if model is None else replace(self, model=model)

    def _for_streams(self) -> None:
        return None

    def _as_pymc(self, data: Any) -> tuple[pm.Model, str | None]:
        if data is None:
            return self._model, self.prediction
        return self._binding(Table(data)).filled_copy(), self.prediction

    def _response_names(self) -> list[str]:
        graphs = graphs_of(self._model, self.prediction, response=self._response)
        return response_names(graphs.structure, self.inputs or {})

    def _values_under(self, prior: ClassPrior, size: int, rng: np.random.Generator) -> PriorValues:
        return values_under(self._model, self.prediction, prior, size, rng)

    def _population_factors(self, prior: ClassPrior) -> np.ndarray:
        return learner_for(self._model, self.prediction, prior).population_factors()

    def _with_prior(self, prior: ClassPrior) -> Specification:
        if not prior.learned_weights:
            return self
        model = cached_learned_model(self._model, self.prediction, prior)
        options = self.prediction, self.inputs, self.response
        return _Learned(model, *options, prior=prior, original=self)


@dataclass(frozen=True, eq=False, kw_only=True)
class _Learned(ModelClass):
    """A model that was generated from a learned prior."""

    prior: ClassPrior
    original: ModelClass
    _reads_slowly = False  # its prior keeps the graphs

    def _in_time(self, copies: bool = False) -> ModelClass:
        """The copies of the response stay, since the prior knows its own rows by them."""
        own: Any = super()._in_time(copies)
        return replace(own, original=self.original._in_time(copies))

    def _read(self, table: Table | None) -> ClassData:
        original = self.original._binding(table)
        stated = self.original.potentials is not None
        binding = Binding(self._model, table, self.prediction, self.inputs, self._response)
        return PymcData(binding, table, self.prior, original, stated)


def _with_likelihood(model: pm.Model) -> pm.Model:
    """Return a copy in which the Potentials are one observed variable, but for mere constraints."""
    own = [x for x in model.potentials if tempering_of(x) is None]
    if not own:
        raise PacBayesError('potentials="likelihood" needs a pm.Potential, and the model has none.')
    if len(own) > 1:
        with_response = model if model.observed_RVs else _observing(model, [])
        graphs = graphs_of(with_response, None)
        names = Parameters(graphs, graphs.structure.held()).reshaping()
        own = [x for x in own if x.name in names] or own
    return _observing(model, own)


def _observing(model: pm.Model, potentials: list[Variable]) -> pm.Model:
    result = pm.Model(model=None)
    copies = copy_variables(model, result, without=potentials)
    total = pt.add(0.0, *(copies[x].sum() for x in potentials))
    name = potentials[0].name if potentials else "no likelihood"
    with result:
        rv = pm.CustomDist(name, total, logp=lambda _, own: own.sum(), observed=np.zeros(1))
    rv.owner.op.stands_for_potentials = True
    return result
