"""A model's prior, and all that depends on no rows, as functions of many particles.

Nothing here depends on the data's values or length, so it is built once for each model.
"""

import copy
from collections.abc import Mapping
from typing import Any

import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.distributions.transforms import _default_transform
from pymc.logprob.transforms import CircularTransform
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import toposort
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.variable import TensorVariable

from pacbayes_pymc.classes.pymc.caching import built_for_each, built_once, exclusive, kept_with
from pacbayes_pymc.classes.pymc.distributions import kinds
from pacbayes_pymc.classes.pymc.distributions.drawing import drawable
from pacbayes_pymc.classes.pymc.distributions.kinds import resized
from pacbayes_pymc.classes.pymc.graph.compiled import Shapes
from pacbayes_pymc.classes.pymc.graph.structure import Structure
from pacbayes_pymc.classes.pymc.interpreter.program import Batched, Program, Sampler
from pacbayes_pymc.classes.pymc.interpreter.rewriting import (
    INLINE,
    is_random,
    rewritten,
    stabilised,
    substitute,
)
from pacbayes_pymc.errors import PacBayesError


class Scalar:
    """One number per particle, and its gradient, each built on first use."""

    @exclusive
    def __init__(self, values: list[TensorVariable], output: TensorVariable) -> None:
        self._values = values
        (self._output,) = stabilised([output])

    @built_once
    def value(self) -> Batched:
        """The number itself."""
        return Batched(self._values, [self._output])

    @built_once
    def gradient(self) -> Batched | None:
        """The gradient by variable (0 for whole numbers), or None if PyTensor has none."""
        real = [x for x in self._values if x.dtype.startswith("float")]
        try:
            found = pytensor.grad(self._output, real, disconnected_inputs="ignore")
        except (NotImplementedError, TypeError):
            return None
        slopes = dict(zip(real, found, strict=True))
        outputs = [slopes.get(x, pt.zeros(x.shape)) for x in self._values]
        slope = Batched(self._values, stabilised(outputs))
        slope.checked = True  # moves are valid under any force, so it is not worth the time
        return slope


def unconstrained(rv: TensorVariable, transform: Any) -> TensorVariable:
    """Return a draw in unconstrained space."""
    return transform.forward(rv, *rv.owner.inputs) if transform else rv


def constrained(rv: Variable, conditional: Variable, transform: Any, value: Variable) -> Variable:
    """Undo that, in the type of `rv`. It is `conditional` on the values of its parents."""
    natural = transform.backward(value, *conditional.owner.inputs) if transform else value
    return rv.type.clone(dtype=natural.dtype).filter_variable(natural)


def log_density_of(
    rv: TensorVariable, transform: Any, value: TensorVariable, parents: Mapping[Variable, Variable]
) -> tuple[TensorVariable, TensorVariable]:
    """Return a variable's natural value and its log density, with the Jacobian."""
    (conditional,) = substitute([rv], parents)
    natural = constrained(rv, conditional, transform, value)
    try:
        log_density = kinds.logp(conditional, natural).sum()
    except NotImplementedError:
        raise PacBayesError(f"PyMC knows no density for {rv.name!r}. Replace it.") from None
    if isinstance(transform, CircularTransform):  # periodic, so one turn must be singled out
        log_density += pt.switch(pt.all(pt.abs(value) <= pt.pi), 0.0, -pt.inf)
    elif transform:
        log_density += transform.log_jac_det(value, *conditional.owner.inputs).sum()
    return natural, log_density


class PriorGraphs:
    """The free variables in unconstrained space, and all that depends on them alone.

    Where they grow with the rows, their `open_shapes` let one compiled density serve any number.
    """

    open_shapes: Shapes | None = None

    @exclusive
    def __init__(self, structure: Structure) -> None:
        self.structure = structure
        self._given_response = structure.observations.given
        self.values: list[TensorVariable] = []
        self.natural: dict[Variable, TensorVariable] = dict(self._given_response)
        self.log_densities: list[TensorVariable] = []
        # Stand-ins for containers that were made from whole numbers, and are given fractions.
        self.as_real = {
            x: x.type.clone(dtype="float64")()
            for x in structure.containers.values()
            if isinstance(x, TensorVariable)
        }
        for rv in structure.free:
            transform = structure.transforms[rv]
            like = unconstrained(substitute([rv], self.natural)[0], transform) if transform else rv
            dtype = "float64" if rv.dtype.startswith("float") else rv.dtype
            value = pt.tensor(dtype=dtype, shape=like.type.shape)
            self.natural[rv], log_density = log_density_of(rv, transform, value, self.natural)
            self.values.append(value)
            self.log_densities.append(log_density)

    def prior_of(self, rv: TensorVariable) -> TensorVariable:
        """Return the distribution that a free variable is drawn from."""
        return rv

    @built_for_each
    def function(self, *outputs: TensorVariable) -> Batched:
        """Return graphs of the `values` as a function of many particles."""
        return Batched(self.values, stabilised(outputs))

    @built_for_each
    def total(self, *terms: TensorVariable) -> Scalar:
        """Return the sum of such graphs, each of which gives one number."""
        return Scalar(self.values, pt.add(0.0, *terms))

    @built_once
    def count(self) -> Program:
        """The number of parameters, from their shapes alone."""
        sizes = substitute([x.size for x in self._forward], self._given_response)
        shapes = rewritten([pt.add(0, *sizes)], ("ShapeOpt", "canonicalize"))
        return Program(rewritten(shapes, INLINE, ("ShapeOpt", "canonicalize")))

    @built_once
    def restricted(self) -> list[str]:
        """The variables whose own transform, such as `ordered`, cuts off part of their prior."""
        return [
            rv.name
            for rv, transform in self.structure.transforms.items()
            if transform and _chain(transform) != _chain(_default_transform(rv.owner.op, rv))
        ]

    @built_once
    def log_prior(self) -> list[list[TensorVariable]]:
        """The free variables' log densities, in the groups in which they are summed.

        Whole numbers come first and one by one, since one outside its support must not be used as
        an index.
        """
        pairs = list(zip(self.values, self.log_densities, strict=True))
        whole = [density for value, density in pairs if not value.dtype.startswith("float")]
        real = [density for value, density in pairs if value.dtype.startswith("float")]
        return [[density] for density in whole] + ([real] if real else [])

    @built_once
    def potentials(self) -> list[TensorVariable]:
        """The user's own Potentials."""
        return [x.sum() for x in substitute(self.structure.potentials, self.natural)]

    @built_once
    def further(self) -> list[TensorVariable]:
        """The log-likelihoods of the observed variables that are not the response."""
        terms = [self.terms_of(own.rv).sum() for own in self.structure.observations.further]
        return substitute(terms, self.natural)

    @built_for_each
    def terms_of(self, rv: TensorVariable) -> TensorVariable:
        """Return the log-likelihood of one of the further observed variables."""
        return kinds.logp(rv, self._given_response[rv])

    def _given_others(self, rv: TensorVariable) -> TensorVariable:
        """Return a variable's distribution at the values of its parents."""
        return substitute([rv], {x: value for x, value in self.natural.items() if x is not rv})[0]

    @property
    def _forward(self) -> list[TensorVariable]:
        return [unconstrained(*pair) for pair in self.structure.transforms.items()]

    @built_once
    def sampler(self) -> Sampler:
        """Exact prior draws in unconstrained space, followed by the same draws untransformed."""
        # Whole numbers are drawn in full width, or one beyond its dtype would wrap around unseen.
        drawn = dict(self._given_response)
        values = []
        for rv, transform in self.structure.transforms.items():
            (own,) = substitute([self.prior_of(rv)], drawn)
            wide = _widened(own)
            drawn[rv] = pt.cast(wide, rv.dtype)
            values.append(unconstrained(own, transform) if transform else wide)
        return Sampler([], [*values, *(drawn[rv] for rv in self.structure.free)])

    @built_for_each
    def sampler_given_others(self, variables: tuple[TensorVariable, ...]) -> Sampler:
        """All values, with those of some variables drawn afresh from their priors."""
        natural = dict(self._given_response)
        values = list(self.values)
        for place, (rv, transform) in enumerate(self.structure.transforms.items()):
            (own,) = substitute([self.prior_of(rv)], natural)
            if rv in variables:
                natural[rv], values[place] = own, unconstrained(own, transform)
            else:
                natural[rv] = constrained(rv, own, transform, values[place])
        return Sampler(self.values, values)

    @exclusive
    def simulation_of(self, rv: TensorVariable, shape: tuple[int, ...]) -> Sampler:
        """New values, in this shape, of one of the further observed variables."""
        sized = resized(self._given_others(rv), shape[: rv.ndim - rv.owner.op.ndim_supp])
        return Sampler(self.values, [drawable(sized)])

    @exclusive
    def sampler_of(self, rv: TensorVariable) -> Sampler:
        """Draws of one variable, for finding the one that cannot be drawn."""
        return Sampler([], substitute([rv], self._given_response))

    @built_once
    def natural_densities(self) -> Batched:
        """Each free variable's log density by element, as PyMC's `log_prior` group has it."""
        free = self.structure.free
        return self.function(*(kinds.logp(self._given_others(rv), self.natural[rv]) for rv in free))

    @built_once
    def unconstrain(self) -> Batched:
        """From the free variables as a trace holds them to unconstrained space."""
        inputs = {rv: rv.type() for rv in self.structure.free}
        outputs = substitute(self._forward, {**self._given_response, **inputs})
        return Batched(list(inputs.values()), outputs)

    @built_once
    def constrain(self) -> Batched:
        """From unconstrained space to the free variables as a trace holds them."""
        return Batched(self.values, [self.natural[rv] for rv in self.structure.free])

    @built_for_each
    def expression(self, variable: TensorVariable, *real: Variable) -> Batched | None:
        """A Deterministic with fractions in the `real` containers, unless it draws numbers."""
        outputs = substitute([variable], self.natural | {x: self.as_real[x] for x in real})
        return None if any(map(is_random, toposort(outputs))) else self.function(*outputs)


def graphs_of(
    model: pm.Model,
    prediction: str | None,
    raw_predictions: bool = False,
    response: tuple[str, ...] | None = None,
) -> PriorGraphs:
    """Return the graphs of a model as it stands now. They live as long as it does."""
    options = prediction, raw_predictions, response
    return kept_with(
        model,
        options,
        lambda: PriorGraphs(Structure(model, *options)),
        lambda graphs: graphs.structure.is_current(model),
    )


def _widened(rv: TensorVariable) -> TensorVariable:
    if rv.dtype.startswith(("float", "int64")) or not isinstance(rv.owner.op, RandomVariable):
        return rv
    op = copy.copy(rv.owner.op)
    op.dtype = "int64"
    return op.make_node(*rv.owner.inputs).outputs[1]


def _chain(transform: object) -> list[str]:
    parts = getattr(transform, "transform_list", [transform])
    # Two intervals are told apart by the function that gives their bounds.
    return [getattr(part, "args_fn", type(part)).__qualname__ for part in parts]
