"""A model in which a learned mixture takes the place of some priors."""

from collections.abc import Collection
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Constant
from pytensor.graph.traversal import ancestors
from pytensor.tensor.variable import TensorVariable

from pacbayes_pymc.classes.pymc.caching import exclusive
from pacbayes_pymc.classes.pymc.graph.copying import copy_variables, fresh_generator
from pacbayes_pymc.classes.pymc.graph.prior_graphs import constrained, log_density_of, unconstrained
from pacbayes_pymc.classes.pymc.graph.structure import Whitening, shaped_by
from pacbayes_pymc.classes.pymc.graph.widening import scaled, why_not_widened
from pacbayes_pymc.classes.pymc.history.learner import STAND_IN_DEGREES, Learner, learner_for
from pacbayes_pymc.classes.pymc.interpreter.dependence import read_by_value
from pacbayes_pymc.classes.pymc.interpreter.rewriting import is_generator, substitute
from pacbayes_pymc.core.class_prior import BASE, ClassPrior
from pacbayes_pymc.data import Fingerprint
from pacbayes_pymc.errors import PacBayesError

MIXTURE = "mixture_prior"
SHARES = "component_probability"
COMPONENT = "prior_component"


class _JointPrior:
    """One unconstrained vector for the learned variables and those that they depend on.

    The base prior is a component exactly as the user wrote it, but for the learner's `stand_ins`.
    The learned ones are normal in unconstrained space already, so only the base needs a Jacobian.
    The variables in `wider` have `scale` times their spread, in the base where that has a meaning.
    """

    def __init__(self, learner: Learner, wider: Collection[str] = (), scale: float = 1.0) -> None:
        prior = learner.prior
        structure = learner.graphs.structure
        parameters = learner.parameters
        self._learner = learner
        self._transforms = structure.transforms
        self.variables = [rv for rv in structure.free if rv in ancestors(learner.learned)]
        read = read_by_value(self.variables)
        if any(x in structure.containers.values() for x in read):
            raise PacBayesError(
                "A prior that reads a pm.Data cannot become part of a learned one. Write its "
                "parameters as plain numbers, or leave it out of `var_names`."
            )
        # Lengths of dims are fixed here, as a distribution's inner graph can hold no shared value.
        self._fixed = {x: pt.constant(parameters.feed[x], dtype=x.dtype) for x in structure.shared}
        self._shapes = learner.shapes
        self._share = prior.base_share
        self.normals = learner.mixture(wider, scale)
        self._own = {rv: rv for rv in self.variables}
        for rv in self.variables:
            if rv.name in wider and not why_not_widened(rv):
                self._own[rv] = scaled(rv, pt.constant(scale, dtype="float64"))
        sizes = [len(learner.of_component(name).weights) for name in prior.learned_weights]
        base = [BASE] if self._share > 0 else []
        self.components = [*map(str, prior.learned_weights), *base]
        self._counts = np.array(sizes + [1] * len(base))
        # A prior that reads a copy of the responses would be hidden in the inner graph.
        arrays = [x.data for x in read if isinstance(x, Constant) and np.ndim(x.data) == 1]
        seen = [*prior.seen, *map(Fingerprint.of_responses, arrays)]
        self._means = shaped_by(self.normals.means, *seen)
        start = np.zeros(len(parameters.discrete))
        start[learner.columns] = self.normals.means[self.normals.weights.argmax()]
        self.start = start[np.isin(parameters.labels, [rv.name for rv in self.variables])]

    def _pieces(self, vector: TensorVariable, variables: list[Any]) -> dict[Any, TensorVariable]:
        ends = np.cumsum([0, *(int(np.prod(self._shapes[rv])) for rv in variables)]).tolist()
        return {
            rv: vector[start:stop].reshape(self._shapes[rv])
            for rv, start, stop in zip(variables, ends, ends[1:], strict=False)
        }

    def _stand_in(self, rv: Any) -> TensorVariable | None:
        """Return what takes the place of a prior whose density does not integrate to 1."""
        if rv not in self._learner.stand_ins:
            return None
        centre, spread = (x.reshape(self._shapes[rv]) for x in self._learner.stand_ins[rv])
        return pm.StudentT.dist(STAND_IN_DEGREES, mu=centre, sigma=spread)

    def unpack(
        self, vector: TensorVariable
    ) -> tuple[dict[Any, TensorVariable], dict[Any, TensorVariable]]:
        """Return each variable's value, and its own prior's log density there."""
        natural = dict(self._fixed)
        densities = {}
        for rv, value in self._pieces(vector, self.variables).items():
            transform = self._transforms[rv]
            if (stand_in := self._stand_in(rv)) is not None:
                natural[rv] = constrained(rv, substitute([rv], natural)[0], transform, value)
                densities[rv] = pm.logp(stand_in, value).sum()
            else:
                own = self._own[rv]
                natural[rv], densities[rv] = log_density_of(own, transform, value, natural)
        return {rv: natural[rv] for rv in self.variables}, densities

    def _log_joint(self, vector: TensorVariable) -> tuple[TensorVariable, TensorVariable]:
        """Return ln(weight · density) of each normal and last of the base, and the other priors."""
        learned = self._learner.learned
        density = self.normals.density
        pieces = self._pieces(vector, self.variables)
        _, own = self.unpack(vector)
        point = pt.concatenate([pieces[rv].ravel() for rv in learned])
        inverses = np.linalg.inv(density.factors)
        count, d = density.means.shape
        centre = self.normals.moments[0]
        shifts = (inverses * (self._means - centre)[:, None, :]).sum(axis=2)
        white = (inverses.reshape(-1, d) @ (point - centre)).reshape((count, d)) - shifts
        offsets = np.log((1 - self._share) * density.weights) + np.linalg.slogdet(inverses)[1]
        joint = offsets - d * np.log(2 * np.pi) / 2 - pt.square(white).sum(axis=1) / 2
        if self._share > 0:
            base = np.log(self._share) + pt.add(0.0, *(own[rv] for rv in learned))
            joint = pt.concatenate([joint, base[None]])
        return joint, pt.add(0.0, *(own[rv] for rv in self.variables if rv not in learned))

    def log_density(self, vector: TensorVariable, *_: Any) -> TensorVariable:
        """Return the vector's normalised log density."""
        joint, others = self._log_joint(vector)
        top = pt.max(joint)
        return top + pt.log(pt.exp(joint - top).sum()) + others

    def shares(self, vector: TensorVariable) -> TensorVariable:
        """Return each component's probability given the vector."""
        shares = pt.special.softmax(self._log_joint(vector)[0], axis=-1)
        counts = self._counts[:, None]
        steps = np.arange(self._counts.max())
        places = np.cumsum(counts, axis=0) - counts + np.minimum(steps, counts - 1)
        return (shares[places] * (steps < counts)).sum(axis=1)

    def draw(self, *_: Any) -> TensorVariable:
        """Return the graph of one draw."""
        density = self.normals.density
        count, d = density.means.shape
        ends = (1 - self._share) * np.cumsum(np.append(0, density.weights))
        uniform = pm.Uniform.dist()
        picked = 1.0 * ((ends[:-1] <= uniform) & (uniform < ends[1:]))
        factor = (picked @ density.factors.reshape(count, -1)).reshape((d, d))
        normal = picked @ density.means + (factor * pm.Normal.dist(size=d)).sum(axis=1)
        learned = self._pieces(normal, self._learner.learned)
        values = []
        sources = [x for x in ancestors(self.variables) if x.owner is None and is_generator(x)]
        natural = self._fixed | {x: fresh_generator(x) for x in sources}
        for rv in self.variables:
            (own,) = substitute([self._own[rv]], natural)
            transform = self._transforms[rv]
            if (value := self._stand_in(rv)) is None:
                value = unconstrained(own, transform)
            value = pt.switch(uniform < ends[-1], learned[rv], value) if rv in learned else value
            natural[rv] = transform.backward(value, *own.owner.inputs) if transform else value
            values.append(value.ravel())
        return pt.specify_shape(pt.concatenate(values), self.start.shape)


def with_mixture(model: pm.Model, learner: Learner, whitening: Whitening | None = None) -> pm.Model:
    """Return a copy of the model, in which the learned variables are slices of the mixture."""
    joint = _JointPrior(learner)
    if MIXTURE in model.named_vars:
        raise PacBayesError("The model has a learned prior already. Pass the original model.")
    start = joint.start if whitening is None else whitening.centre
    with pm.Model(coords={COMPONENT: joint.components}, model=None) as result:
        vector = pm.CustomDist(
            MIXTURE,
            dist=joint.draw,
            logp=joint.log_density,
            support_point=lambda rv, *_: pt.constant(start),
            default_transform=whitening,
            signature="->(n)",
        )
        vector.owner.op.normalised = True
        pm.Deterministic(SHARES, joint.shares(vector), dims=COMPONENT)
    copy_variables(model, result, replace=joint.unpack(vector)[0])
    return result


@exclusive
def widened_mixture(learner: Learner, names: Collection[str], scale: float) -> TensorVariable:
    """Return a distribution for the same vector, under which some of its variables are wider."""
    joint = _JointPrior(learner, names, scale)
    return pm.CustomDist.dist(dist=joint.draw, logp=joint.log_density, signature="->(n)")


def cached_learned_model(model: pm.Model, prediction: str | None, prior: ClassPrior) -> pm.Model:
    """Return the model under a learned prior, so that its graphs too are built only once."""
    learner = learner_for(model, prediction, prior)
    _, result = prior.built(
        (MIXTURE, learner.graphs),
        lambda: (learner, with_mixture(model, learner)),
        lambda made: made[0] is not learner,
    )
    return result
