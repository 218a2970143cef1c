"""A model in which a learned mixture takes the place of some priors."""

import math
from collections.abc import Collection, Mapping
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
from pacbayes_pymc.classes.pymc.graph.structure import shaped_by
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


def cut(
    vector: TensorVariable, variables: list[Any], shapes: Mapping[Any, tuple[int, ...]]
) -> dict[Any, TensorVariable]:
    """Return the variables that stand one after another in a vector."""
    ends = np.cumsum([0, *(math.prod(shapes[rv]) for rv in variables)]).tolist()
    return {
        rv: vector[start:stop].reshape(shapes[rv])
        for rv, start, stop in zip(variables, ends, ends[1:], strict=False)
    }


class JointPrior:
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
        self.transforms = structure.transforms
        self.variables = [rv for rv in structure.free if rv in ancestors(learner.learned)]
        read = read_by_value(self.variables)
        if any(x in structure.containers.values() for x in read):
            raise PacBayesError(
                "A prior that reads a pm.Data cannot become part of a learned one. Write its "
                "parameters as plain numbers, or leave it out of `var_names`."
            )
        # Lengths of dims are fixed here, as a distribution's inner graph can hold no shared value.
        self.fixed = {x: pt.constant(parameters.feed[x], dtype=x.dtype) for x in structure.shared}
        self.shapes = learner.shapes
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

    def columns(self, variables: list[Any], rv: Any) -> slice:
        """Return one variable's place in a vector of these."""
        sizes = [math.prod(self.shapes[own]) for own in variables[: variables.index(rv) + 1]]
        return slice(sum(sizes[:-1]), sum(sizes))

    def _stand_in(self, rv: Any) -> TensorVariable | None:
        """Return what takes the place of a prior whose density does not integrate to 1."""
        if rv not in self._learner.stand_ins:
            return None
        centre, spread = (x.reshape(self.shapes[rv]) for x in self._learner.stand_ins[rv])
        return pm.StudentT.dist(STAND_IN_DEGREES, mu=centre, sigma=spread)

    def unpack(
        self, vector: TensorVariable
    ) -> tuple[dict[Any, TensorVariable], dict[Any, TensorVariable]]:
        """Return each variable's value, and its own prior's log density there."""
        natural = dict(self.fixed)
        densities = {}
        for rv, value in cut(vector, self.variables, self.shapes).items():
            transform = self.transforms[rv]
            if (stand_in := self._stand_in(rv)) is not None:
                natural[rv] = constrained(rv, substitute([rv], natural)[0], transform, value)
                densities[rv] = pm.logp(stand_in, value).sum()
            else:
                own = self._own[rv]
                natural[rv], densities[rv] = log_density_of(own, transform, value, natural)
        return {rv: natural[rv] for rv in self.variables}, densities

    def _white(self, vector: TensorVariable, count: int) -> tuple[TensorVariable, np.ndarray]:
        """Whiten the learned ones among the first variables by each normal; also give ln det."""
        pieces = cut(vector, self.variables[:count], self.shapes)
        learned = [rv for rv in self._learner.learned if rv in pieces]
        normals, d = len(self.normals.weights), sum(math.prod(self.shapes[rv]) for rv in learned)
        if not d:
            return pt.zeros((normals, 0)), np.zeros(normals)
        point = pt.concatenate([pieces[rv].ravel() for rv in learned])
        inverses = np.linalg.inv(self.normals.density.factors[:, :d, :d])
        centre = self.normals.moments[0][:d]
        shifts = (inverses * (self._means[:, :d] - centre)[:, None, :]).sum(axis=2)
        white = (inverses.reshape(-1, d) @ (point - centre)).reshape((normals, d)) - shifts
        return white, np.linalg.slogdet(inverses)[1] - d * np.log(2 * np.pi) / 2

    def _log_joint(self, vector: TensorVariable, count: int) -> tuple[TensorVariable, Any]:
        """Return ln(weight · density) of each normal and last of the base, and the other priors.

        All are of the first `count` variables.
        """
        learned, first = self._learner.learned, self.variables[:count]
        _, own = self.unpack(vector)
        white, peaks = self._white(vector, count)
        offsets = np.log((1 - self._share) * self.normals.density.weights) + peaks
        joint = offsets - pt.square(white).sum(axis=1) / 2
        if self._share > 0:
            base = sum((own[rv] for rv in first if rv in learned), pt.zeros(()))
            joint = pt.concatenate([joint, np.log(self._share) + base[None]])
        return joint, sum(own[rv] for rv in first if rv not in learned)

    def log_marginal(self, vector: TensorVariable, count: int) -> TensorVariable:
        """Return the normalised log density of the first variables."""
        joint, others = self._log_joint(vector, count)
        top = pt.max(joint)
        return top + pt.log(pt.exp(joint - top).sum()) + others

    def log_density(self, vector: TensorVariable, *_: Any) -> TensorVariable:
        """Return that of the whole vector."""
        return self.log_marginal(vector, len(self.variables))

    def shares(self, vector: TensorVariable) -> TensorVariable:
        """Return each component's probability given the vector."""
        shares = pt.special.softmax(self._log_joint(vector, len(self.variables))[0], axis=-1)
        counts = self._counts[:, None]
        steps = np.arange(self._counts.max())
        places = np.cumsum(counts, axis=0) - counts + np.minimum(steps, counts - 1)
        return (shares[places] * (steps < counts)).sum(axis=1)

    def _from_base(self, rv: Any, natural: Mapping[Any, Any]) -> tuple[Any, TensorVariable]:
        """Return a variable's own prior given its parents, and an unconstrained draw of it."""
        sources = [x for x in ancestors([rv]) if x.owner is None and is_generator(x)]
        (own,) = substitute([self._own[rv]], {x: fresh_generator(x) for x in sources} | {**natural})
        stand_in = self._stand_in(rv)
        return own, unconstrained(own, self.transforms[rv]) if stand_in is None else stand_in

    def draw_next(self, vector: TensorVariable, place: int, natural: Mapping[Any, Any]) -> Any:
        """Draw one variable's part of the vector, given the parts before and their values."""
        rv, density = self.variables[place], self.normals.density
        own = self._from_base(rv, natural)[1]
        if rv not in self._learner.learned:
            return own
        part, count = self.columns(self._learner.learned, rv), len(density.weights)
        size = part.stop - part.start
        shares = pt.special.softmax(self._log_joint(vector, place)[0], axis=-1)
        ends = np.tri(count + 1, count, -1) @ shares[:count]
        uniform = pm.Uniform.dist()
        picked = 1.0 * ((ends[:-1] <= uniform) & (uniform < ends[1:]))
        pulls = density.factors[:, part, : part.start] * self._white(vector, place)[0][:, None]
        factor = (picked @ density.factors[:, part, part].reshape(count, -1)).reshape((size, size))
        noise = (factor * pm.Normal.dist(size=size)).sum(axis=1)
        normal = picked @ (density.means[:, part] + pulls.sum(axis=2)) + noise
        return pt.switch(uniform < ends[-1], normal.reshape(self.shapes[rv]), own)

    def draw(self, *_: Any) -> TensorVariable:
        """Return the graph of one draw."""
        density = self.normals.density
        count, d = density.means.shape
        ends = (1 - self._share) * np.cumsum(np.append(0, density.weights))
        uniform = pm.Uniform.dist()
        picked = 1.0 * ((ends[:-1] <= uniform) & (uniform < ends[1:]))
        factor = (picked @ density.factors.reshape(count, -1)).reshape((d, d))
        normal = picked @ density.means + (factor * pm.Normal.dist(size=d)).sum(axis=1)
        learned = cut(normal, self._learner.learned, self.shapes)
        values = []
        natural = dict(self.fixed)
        for rv in self.variables:
            own, value = self._from_base(rv, natural)
            transform = self.transforms[rv]
            value = pt.switch(uniform < ends[-1], learned[rv], value) if rv in learned else value
            natural[rv] = transform.backward(value, *own.owner.inputs) if transform else value
            values.append(value.ravel())
        return pt.specify_shape(pt.concatenate(values), self.start.shape)


def with_mixture(model: pm.Model, learner: Learner) -> pm.Model:
    """Return a copy of the model, in which the learned variables are slices of the mixture."""
    joint = JointPrior(learner)
    if SHARES in model.named_vars:
        raise PacBayesError("The model has a learned prior already. Pass the original model.")
    with pm.Model(coords={COMPONENT: joint.components}, model=None) as result:
        vector = pm.CustomDist(
            MIXTURE,
            dist=joint.draw,
            logp=joint.log_density,
            support_point=lambda rv, *_: pt.constant(joint.start),
            signature="->(n)",
        )
        vector.owner.op.normalised = True
        pm.Deterministic(SHARES, joint.shares(vector), dims=COMPONENT)
    copy_variables(model, result, replace=joint.unpack(vector)[0])
    return result


@exclusive
def widened_mixture(learner: Learner, names: Collection[str], scale: float) -> TensorVariable:
    """Return a distribution for the same vector, under which some of its variables are wider."""
    joint = JointPrior(learner, names, scale)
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
