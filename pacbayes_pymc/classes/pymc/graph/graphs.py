"""A model's prior, and all that depends on no rows, as functions of many particles.

Nothing here depends on the data's values or length, so it is built once for each model.
"""

import copy
from collections.abc import Mapping
from typing import Any

import pytensor
import pytensor.tensor as pt
from pymc.distributions.transforms import _default_transform
from pymc.logprob.transforms import CircularTransform
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import toposort
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.variable import TensorVariable

from pacbayes_pymc.classes.pymc.distributions.means import resized
from pacbayes_pymc.classes.pymc.distributions.quadrature import drawable
from pacbayes_pymc.classes.pymc.graph.structure import Structure
from pacbayes_pymc.classes.pymc.inputs import roles
from pacbayes_pymc.classes.pymc.interpreter.locking import built_once, exclusive
from pacbayes_pymc.classes.pymc.interpreter.original import Feed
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
            found = pytensor.grad(
                self._output, real, disconnected_inputs="ignore", return_disconnected="zero"
            )
        except (NotImplementedError, TypeError):
            return None
        slopes = dict(zip(real, found, strict=True))
        outputs = [slopes.get(x, pt.zeros(x.shape)) for x in self._values]
        slope = Batched(self._values, stabilised(outputs))
        slope.checked = True  # moves are valid under any force, so it is not worth the time
        return slope


def log_density_of(
    rv: TensorVariable, transform: Any, value: TensorVariable, parents: Mapping[Variable, Variable]
) -> tuple[TensorVariable, TensorVariable]:
    """Return a variable's natural value and its log density, with the Jacobian."""
    (conditional,) = substitute([rv], parents)
    parameters = conditional.owner.inputs
    natural = transform.backward(value, *parameters) if transform else value
    natural = rv.type.clone(dtype=natural.dtype).filter_variable(natural)
    try:
        log_density = roles.logp(conditional, natural).sum()
    except NotImplementedError:
        raise PacBayesError(f"PyMC knows no density for {rv.name!r}. Replace it.") from None
    if isinstance(transform, CircularTransform):  # periodic, so one turn must be singled out
        log_density += pt.switch(pt.all(pt.abs(value) <= pt.pi), 0.0, -pt.inf)
    elif transform:
        log_density += transform.log_jac_det(value, *parameters).sum()
    return natural, log_density


class PriorGraphs:
    """The free variables in unconstrained space, and all that depends on them alone."""

    @exclusive
    def __init__(self, structure: Structure) -> None:
        self.structure = structure
        self.values: list[TensorVariable] = []
        self.natural: dict[Variable, TensorVariable] = dict(self._given_response)
        self.log_densities: list[TensorVariable] = []
        # Stand-ins for containers that were made from whole numbers, and are given fractions.
        self.as_real = {
            x: x.type.clone(dtype="float64")()
            for x in structure.containers.values()
            if isinstance(x, TensorVariable)
        }
        self._redraws: dict[tuple[TensorVariable, ...], Sampler] = {}
        self._terms: dict[Variable, TensorVariable] = {}
        self._partial_densities: dict[frozenset[str], Scalar] = {}
        self._expressions: dict[tuple[Variable, ...], Batched | None] = {}
        for rv in structure.free:
            self._add(rv)

    @property
    def _given_response(self) -> dict[Variable, TensorVariable]:
        return self.structure.observations.given

    def _add(self, rv: TensorVariable) -> None:
        (conditional,) = substitute([rv], self.natural)
        transform = self.structure.transforms[rv]
        dtype = "float64" if rv.dtype.startswith("float") else rv.dtype
        like = transform.forward(conditional, *conditional.owner.inputs) if transform else rv
        self.values.append(pt.tensor(dtype=dtype, shape=like.type.shape))
        self.natural[rv], log_density = log_density_of(rv, transform, self.values[-1], self.natural)
        self.log_densities.append(log_density)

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
    def log_prior(self) -> list[Scalar]:
        """The parts of the free variables' log density, with the Jacobian.

        Whole numbers come first and one by one, since one outside its support must not be used as
        an index.
        """
        pairs = list(zip(self.values, self.log_densities, strict=True))
        whole = [density for value, density in pairs if not value.dtype.startswith("float")]
        real = [density for value, density in pairs if value.dtype.startswith("float")]
        parts = [[density] for density in whole]
        if real:
            parts.append(real)
        return [Scalar(self.values, pt.add(0.0, *part)) for part in parts]

    @exclusive
    def log_density(self, names: frozenset[str]) -> Scalar:
        """The part of `log_prior` that belongs to some variables."""
        if names not in self._partial_densities:
            pairs = zip(self.structure.free, self.log_densities, strict=True)
            total = pt.add(0.0, *(density for rv, density in pairs if rv.name in names))
            self._partial_densities[names] = Scalar(self.values, total)
        return self._partial_densities[names]

    @built_once
    def potentials(self) -> list[TensorVariable]:
        """The user's own Potentials."""
        return [x.sum() for x in substitute(self.structure.potentials, self.natural)]

    @built_once
    def log_potential(self) -> Scalar | None:
        """Their sum."""
        return Scalar(self.values, pt.add(0.0, *self.potentials)) if self.potentials else None

    @built_once
    def further(self) -> TensorVariable | None:
        """The log-likelihood of the observed variables that are not the response."""
        terms = [self.terms_of(own.rv).sum() for own in self.structure.observations.further]
        return pt.add(0.0, *substitute(terms, self.natural)) if terms else None

    @built_once
    def log_further(self) -> Scalar | None:
        """The same as a function."""
        return None if self.further is None else Scalar(self.values, self.further)

    @exclusive
    def terms_of(self, rv: TensorVariable) -> TensorVariable:
        """Return the log-likelihood of one of the further observed variables."""
        if rv not in self._terms:
            self._terms[rv] = roles.logp(rv, self._given_response[rv])
        return self._terms[rv]

    @property
    def _forward(self) -> list[TensorVariable]:
        return [
            transform.forward(rv, *rv.owner.inputs) if transform else rv
            for rv, transform in self.structure.transforms.items()
        ]

    @built_once
    def sampler(self) -> Sampler:
        """Exact prior draws in unconstrained space, followed by the same draws untransformed."""
        # Whole numbers are drawn in full width, or one beyond its dtype would wrap around unseen.
        drawn = dict(self._given_response)
        values = []
        for rv, transform in self.structure.transforms.items():
            (own,) = substitute([rv], drawn)
            wide = _widened(own)
            drawn[rv] = pt.cast(wide, rv.dtype)
            values.append(transform.forward(own, *own.owner.inputs) if transform else wide)
        return Sampler([], [*values, *(drawn[rv] for rv in self.structure.free)])

    @exclusive
    def sampler_given_others(self, variables: tuple[TensorVariable, ...]) -> Sampler:
        """All values, with those of some variables drawn afresh from their priors."""
        if variables not in self._redraws:
            natural = dict(self.natural)
            values = []
            for (rv, transform), value in zip(
                self.structure.transforms.items(), self.values, strict=True
            ):
                if rv in variables:
                    del natural[rv]
                    (own,) = substitute([rv], natural)
                    natural[rv] = own
                    value = transform.forward(own, *own.owner.inputs) if transform else own
                values.append(value)
            self._redraws[variables] = Sampler(self.values, values)
        return self._redraws[variables]

    @exclusive
    def simulation_of(self, rv: TensorVariable, shape: tuple[int, ...]) -> Sampler:
        """New values, in this shape, of one of the further observed variables."""
        others = {x: value for x, value in self.natural.items() if x is not rv}
        (own,) = substitute([rv], others)
        sized = resized(own, shape[: rv.ndim - rv.owner.op.ndim_supp])
        return Sampler(self.values, [drawable(sized)])

    @exclusive
    def sampler_of(self, rv: TensorVariable) -> Sampler:
        """Draws of one variable, for finding the one that cannot be drawn."""
        return Sampler([], substitute([rv], self._given_response))

    @built_once
    def natural_densities(self) -> Batched:
        """Each free variable's log density by element, as PyMC's `log_prior` group has it."""
        densities = []
        for rv in self.structure.free:
            others = {x: value for x, value in self.natural.items() if x is not rv}
            densities.append(roles.logp(substitute([rv], others)[0], self.natural[rv]))
        return Batched(self.values, stabilised(densities))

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

    @exclusive
    def expression(self, variable: TensorVariable, feed: Feed) -> Batched | None:
        """A Deterministic, or None if it draws random numbers of its own."""
        real = {x: place for x, place in self.as_real.items() if place in feed}
        key = (variable, *real)
        if key not in self._expressions:
            outputs = substitute([variable], self.natural | real)
            random = any(map(is_random, toposort(outputs)))
            self._expressions[key] = None if random else Batched(self.values, stabilised(outputs))
        return self._expressions[key]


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
