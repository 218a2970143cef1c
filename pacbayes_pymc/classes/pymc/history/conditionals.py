"""A learned mixture as one distribution for each variable, given the variables before it.

So the variables stay free, with their names and dims, for all of PyMC's samplers.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor.variable import TensorVariable

from pacbayes_pymc.classes.pymc.graph.copying import copy_coords, copy_variables
from pacbayes_pymc.classes.pymc.graph.structure import Whitening
from pacbayes_pymc.classes.pymc.history.learner import Learner
from pacbayes_pymc.classes.pymc.history.mixture_model import COMPONENT, SHARES, JointPrior, cut
from pacbayes_pymc.classes.pymc.interpreter.rewriting import substitute


@dataclass(frozen=True, eq=False)
class _Conditional:
    """The variable at `place` in the joint prior. Its one parameter holds the `earlier` values."""

    joint: JointPrior
    shapes: dict[Any, tuple[int, ...]]
    place: int

    @property
    def rv(self) -> Any:
        return self.joint.variables[self.place]

    @property
    def _before(self) -> list[Any]:
        return self.joint.variables[: self.place]

    def natural(self, earlier: TensorVariable) -> dict[Any, TensorVariable]:
        """Return the values of the variables before it."""
        found = cut(earlier, self._before, self.shapes)
        return self.joint.fixed | {rv: rv.type.filter_variable(x) for rv, x in found.items()}

    def moved(self, how: str, rv: Any, value: TensorVariable, earlier: TensorVariable) -> Any:
        """Apply a method of a variable's own transform."""
        if not (transform := self.joint.transforms[rv]):
            return pt.zeros(()) if how == "log_jac_det" else value
        return getattr(transform, how)(value, *substitute(rv.owner.inputs, self.natural(earlier)))

    def vector(self, earlier: TensorVariable, *own: TensorVariable) -> TensorVariable:
        """Return the joint prior's vector, with zeros for what comes later."""
        natural = self.natural(earlier)
        pieces = [self.moved("forward", rv, natural[rv], earlier) for rv in self._before]
        known = pt.concatenate([pt.zeros(0), *(x.ravel() for x in (*pieces, *own))])
        return pt.concatenate([known, np.zeros(len(self.joint.start))])[: len(self.joint.start)]

    def log_density(self, value: TensorVariable, earlier: TensorVariable) -> TensorVariable:
        piece = self.moved("forward", self.rv, value, earlier)
        vector, joint = self.vector(earlier, piece), self.joint
        found = joint.log_marginal(vector, self.place + 1) - joint.log_marginal(vector, self.place)
        found -= self.moved("log_jac_det", self.rv, piece, earlier).sum()
        return pt.switch(pt.isnan(found), -np.inf, found)

    def draw(self, earlier: TensorVariable, *_: Any) -> TensorVariable:
        piece = self.joint.draw_next(self.vector(earlier), self.place, self.natural(earlier))
        found = self.moved("backward", self.rv, piece, earlier)
        return pt.specify_shape(found, self.shapes[self.rv])


class _Coordinates(Whitening):
    """The variable's own transform, and then its part of whitening the whole vector."""

    def __init__(self, own: _Conditional, *normal: np.ndarray) -> None:
        self._own = own
        self._shape = own.joint.shapes[own.rv]
        self.ndim_supp = len(self._shape)
        self.plain = _Coordinates(own) if normal else None
        size = len(own.joint.start)
        centre, lower = normal or (np.zeros(size), np.eye(size))
        part = own.joint.columns(own.joint.variables, own.rv)
        self._lower = lower[part, part]
        self._slopes = lower[part, : part.start] @ np.linalg.inv(lower)[: part.start]
        self._level = centre[part] - self._slopes @ centre

    def _centre(self, earlier: TensorVariable) -> Any:
        return self._level + (self._slopes @ self._own.vector(earlier) if self._slopes.any() else 0)

    def _piece(self, white: TensorVariable, earlier: TensorVariable) -> TensorVariable:
        return (self._centre(earlier) + self._lower @ white.ravel()).reshape(self._shape)

    def forward(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        earlier = _earlier(inputs)
        gaps = self._own.moved("forward", self._own.rv, value, earlier).ravel() - self._centre(
            earlier
        )
        return (np.linalg.inv(self._lower) @ gaps).reshape(self._shape)

    def backward(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        earlier = _earlier(inputs)
        found = self._own.moved("backward", self._own.rv, self._piece(value, earlier), earlier)
        return pt.specify_shape(found, self._own.shapes[self._own.rv])

    def log_jac_det(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        earlier = _earlier(inputs)
        own = self._own.moved("log_jac_det", self._own.rv, self._piece(value, earlier), earlier)
        return own.sum() + np.linalg.slogdet(self._lower)[1]

    def middle(self, rv: Any, size: Any, *inputs: Any) -> TensorVariable:
        """Return the value at which chains start."""
        return self.backward(pt.zeros(self._shape), *inputs)


def _earlier(inputs: tuple[Any, ...]) -> TensorVariable:
    """Pick the parameter from among a size and generators."""
    return next(x for x in inputs if getattr(x, "dtype", "").startswith("float"))


def with_conditionals(
    model: pm.Model, learner: Learner, centre: np.ndarray, lower: np.ndarray
) -> pm.Model:
    """Return a copy of the model. Its samplers see the vector whitened, by a Cholesky factor."""
    joint = JointPrior(learner)
    example = learner.parameters.constrain(np.zeros((1, len(learner.parameters.discrete))))
    shapes = {rv: example[rv.name].shape[1:] for rv in joint.variables}
    made: dict[Any, TensorVariable] = {}

    def earlier() -> TensorVariable:
        return pt.concatenate([*(x.ravel() for x in made.values()), np.zeros(1)])

    with pm.Model(coords={COMPONENT: joint.components}, model=None) as result:
        copy_coords(model, result)
        for place, rv in enumerate(joint.variables):
            own = _Conditional(joint, shapes, place)
            coordinates = _Coordinates(own, centre, lower)
            made[rv] = pm.CustomDist(
                rv.name,
                earlier(),
                dist=own.draw,
                logp=own.log_density,
                support_point=coordinates.middle,
                default_transform=coordinates,
                signature=f"(m)->({','.join(f'n{axis}' for axis in range(rv.ndim))})",
                dims=model.named_vars_to_dims.get(rv.name),
            )
            made[rv].owner.op.normalised = True
        vector = _Conditional(joint, shapes, len(made)).vector(earlier())
        pm.Deterministic(SHARES, joint.shares(vector), dims=COMPONENT)
    copy_variables(model, result, replace=made, without=joint.variables)
    return result
