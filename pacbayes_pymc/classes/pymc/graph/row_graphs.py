"""A model's predictions, likelihoods and draws as functions of many particles and of any rows."""

from collections.abc import Mapping, Sequence

import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import toposort
from pytensor.tensor.variable import TensorVariable

from pacbayes_pymc.classes.pymc.caching import built_for_each, built_once
from pacbayes_pymc.classes.pymc.distributions import kinds
from pacbayes_pymc.classes.pymc.distributions.drawing import drawable
from pacbayes_pymc.classes.pymc.distributions.means import drawn_from
from pacbayes_pymc.classes.pymc.graph.compiled import Compiled, Shapes
from pacbayes_pymc.classes.pymc.graph.observations import Form
from pacbayes_pymc.classes.pymc.graph.prior_graphs import PriorGraphs, Scalar
from pacbayes_pymc.classes.pymc.interpreter.dependence import read_by_value
from pacbayes_pymc.classes.pymc.interpreter.program import Sampler
from pacbayes_pymc.classes.pymc.interpreter.rewriting import is_random, substitute
from pacbayes_pymc.errors import PacBayesError
from pacbayes_pymc.losses import Loss


class RowGraphs:
    """Graphs of the parameters and of any rows.

    `holders` are the containers and constants that hold rows, each with the axis that does. They
    become inputs here, as do the `lengths` of the rows' dims. Priors go on reading the training
    rows. A row's prediction is `predicted`, or before probabilities are made valid `stated`.
    """

    def __init__(
        self, prior: PriorGraphs, holders: Mapping[Variable, int], lengths: Sequence[Variable]
    ) -> None:
        self._prior = prior
        self.axes = holders
        structure = prior.structure
        self.count = structure.count
        axes = 1 + structure.observations.is_wide
        self.response = pt.tensor("response", dtype="float64", shape=(None,) * axes)
        self.further_weight = pt.scalar("further", dtype="float64")
        self.weights = pt.vector("weights", dtype="float64")
        self.places = pt.vector("places", dtype="int64")
        self.loss_size = pt.scalar("size", dtype="float64")
        outputs = [structure.stated_prediction(self.count), *structure.row_outputs]
        self.indexes = {x for x in holders if kinds.is_index(x, outputs)}
        self.counts = kinds.counts(outputs) & set(holders)
        others = {x: value for x, value in prior.natural.items() if x not in outputs[2:]}
        others |= dict.fromkeys(lengths, self.count)

        def with_inputs(floats: set[Variable]) -> list[TensorVariable]:
            self.inputs = {x: _input_for(x, axis, x in floats) for x, axis in holders.items()}
            placed = {x: pt.moveaxis(self.inputs[x], 0, axis) for x, axis in holders.items()}
            return substitute(outputs, {**others, **placed})

        try:  # a container that was made from whole numbers should still take fractions
            self.stated, self.predicted, *self.likelihoods = with_inputs({*holders} - self.indexes)
        except (TypeError, IndexError, NotImplementedError):
            self.stated, self.predicted, *self.likelihoods = with_inputs(set())
        if any(is_random(x.owner) for x in read_by_value([self.predicted]) if x.owner):
            raise PacBayesError(
                "The prediction draws random numbers that are not variables of the model. Name "
                "each distribution that it uses."
            )

    @built_once
    def terms(self) -> list[TensorVariable]:
        """The graph of each response variable's log-likelihood, in the shape that PyMC gives it."""
        if not self.likelihoods:
            raise PacBayesError("The model has a loss and no likelihood, so it gives no density.")
        values = self._prior.structure.observations.split(self.response).values()
        pairs = zip(self.likelihoods, values, strict=True)
        return [kinds.logp(rv, pt.cast(value, rv.dtype)) for rv, value in pairs]

    @built_once
    def log_likelihoods(self) -> TensorVariable:
        """The graph of each row's log-likelihood. A joint one is shared out evenly."""
        form = self._prior.structure.observations.form
        if form is Form.JOINT:
            total = pt.add(0.0, *(term.sum() for term in self.terms))
            return pt.broadcast_to(total / self.count, (self.count,))
        if form is Form.VALUES:
            return pt.concatenate([term.ravel() for term in self.terms])
        by_row = [x.sum(axis=tuple(range(1, x.ndim))) if x.ndim > 1 else x for x in self.terms]
        return sum(by_row[1:], by_row[0])

    @built_once
    def sigma(self) -> TensorVariable:
        """The σ of a normal likelihood: one for each row, or one for all."""
        node = self.likelihoods[0].owner
        return node.op.dist_params(node)[1].ravel()

    @built_once
    def of_dist(self) -> TensorVariable | None:
        """The log-likelihood that the `dist` of a `CustomDist` has, if it has a plain one."""
        (rv,) = self.likelihoods
        if not hasattr(rv.owner.op, "inner_outputs"):
            return None
        try:
            return kinds.logp(drawn_from(rv), pt.cast(self.response, rv.dtype))
        except NotImplementedError:
            return None

    @built_for_each
    def simulation(self, uncensored: bool, *own: TensorVariable) -> Sampler:
        """A new value of each of the response's variables: as observed, or `uncensored`.

        Each particle may have its `own` values of some inputs.
        """
        rvs = [kinds.uncensored(rv)[0] if uncensored else rv for rv in self.likelihoods]
        return Sampler([*self._prior.values, *own], [drawable(rv) for rv in rvs])

    @built_once
    def loops(self) -> bool:
        """Whether a result takes a `scan`."""
        nodes = toposort([self.predicted, *self.likelihoods])
        return any(type(node.op).__name__ == "Scan" for node in nodes)

    @built_for_each
    def energy(self, loss: Loss | None) -> Scalar:
        """The weighted sum of a smooth loss, or of the negative log-likelihood, over the rows."""
        return Scalar(self._prior.values, (self.weights * self._row_energies(loss)).sum())

    def _row_energies(self, loss: Loss | None) -> TensorVariable:
        if loss is None:
            return -self.log_likelihoods
        scored = pt.exp(self.log_likelihoods) if loss._reads_density else self.predicted
        return loss._formula(pt, scored, self.response)

    @built_for_each
    def posterior(
        self,
        prior: PriorGraphs,
        loss: Loss | None,
        potential: bool,
        shapes: Shapes,
    ) -> Compiled:
        """The log of prior · exp(−Σ weight · energy), with any size of the loss as an input."""
        energies = self._row_energies(loss and loss._with_size(self.loss_size))
        weighted = pt.switch(self.weights > 0, self.weights * energies, 0.0)
        factors = [*prior.log_densities, *(prior.potentials if potential else ())]
        if prior.further:
            weight = self.further_weight
            factors.append(pt.switch(weight > 0, weight * pt.add(0.0, *prior.further), 0.0))
        return Compiled(prior.values, shapes, pt.add(-weighted.sum(), *factors))


@built_for_each
def row_graphs_of(
    prior: PriorGraphs, holders: tuple[tuple[Variable, int], ...], *lengths: Variable
) -> RowGraphs:
    """Return the `RowGraphs` for these holders and lengths, which live as long as the prior's."""
    return RowGraphs(prior, dict(holders), lengths)


def _input_for(holder: Variable, axis: int, as_float: bool) -> TensorVariable:
    whole = "int64" if holder.dtype.startswith(("int", "uint")) else holder.dtype
    # Lengths of 1 must stay known, or they would no longer broadcast.
    shape = [length for place, length in enumerate(holder.type.shape) if place != axis]
    return pt.tensor(dtype="float64" if as_float else whole, shape=(None, *shape))
