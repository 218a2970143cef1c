"""A model's prior with the scale of some variables multiplied by one factor."""

from collections.abc import Collection, Mapping

import pytensor.tensor as pt
from pytensor.graph.basic import Apply
from pytensor.tensor.variable import TensorVariable

from pacbayes_pymc.classes.pymc.caching import built_for_each, exclusive
from pacbayes_pymc.classes.pymc.distributions.kinds import is_custom, kind_of, name_of
from pacbayes_pymc.classes.pymc.graph.prior_graphs import PriorGraphs, log_density_of
from pacbayes_pymc.classes.pymc.interpreter.rewriting import applied

# Which input sets the spread, counted from the end, and as which power of a length.
_SPREADS = {
    **dict.fromkeys(["Normal", "StudentT", "Cauchy", "Laplace", "Logistic", "Gumbel"], (-1, 1)),
    **dict.fromkeys(["HalfNormal", "HalfStudentT", "HalfCauchy"], (-1, 1)),
    "Exponential": (-1, 1),
    "LogNormal": (-1, 1),
    "TruncatedNormal": (-3, 1),
    "ZeroSumNormal": (-2, 1),
    "MvNormal": (-1, 2),
    "MvStudentT": (-1, 2),
}


def _untruncated(rv: TensorVariable) -> Apply:
    node = rv.owner
    return node.op.base_rv_op.make_node(*node.inputs[:-2]) if kind_of(rv) == "Truncated" else node


def why_not_widened(rv: TensorVariable) -> str | None:
    """Say why widening this prior has no plain meaning, if it has none."""
    base = _untruncated(rv).outputs[-1]
    if kind_of(base) in _SPREADS and not is_custom(base):
        return None
    kind = "CustomDist" if is_custom(base) else kind_of(base)
    return (
        f"no parameter of a {kind} prior sets its spread and nothing else (write the wider priors "
        "as further classes, and read fit.bayes_factors)"
    )


def scaled(rv: TensorVariable, scale: TensorVariable) -> TensorVariable:
    """Return a prior that can be widened, with its spread multiplied by the scale."""
    base = _untruncated(rv)
    place, power = _SPREADS[name_of(base.op)]
    inputs = list(base.inputs)
    inputs[place] = inputs[place] * scale**power
    node = applied(rv.owner, [*inputs, *rv.owner.inputs[len(inputs) :]])
    if base is not rv.owner and node.op is not rv.owner.op:  # it took whole numbers before
        node.op.base_rv_op = applied(base, inputs).op
    return node.outputs[rv.index]


class WidenedGraphs(PriorGraphs):
    """The same values and transforms, so a hypothesis keeps its meaning.

    The `scale` is an input, so the graphs are built and compiled once for all scales. The priors
    in `ready` are widened already.
    """

    @exclusive
    def __init__(
        self, graphs: PriorGraphs, names: Collection[str], ready: Mapping[str, TensorVariable]
    ) -> None:
        self.structure = structure = graphs.structure
        self._given_response = structure.observations.given
        self.values, self.natural, self.as_real = graphs.values, graphs.natural, graphs.as_real
        self.scale = pt.scalar("scale", dtype="float64")
        self._wider = {rv: scaled(rv, self.scale) for rv in structure.free if rv.name in names}
        self._wider |= {rv: ready[rv.name] for rv in structure.free if rv.name in ready}
        self.log_densities = list(graphs.log_densities)
        for rv, wider in self._wider.items():
            place = structure.free.index(rv)
            at = structure.transforms[rv], self.values[place], self.natural
            self.log_densities[place] = log_density_of(wider, *at)[1]

    def prior_of(self, rv: TensorVariable) -> TensorVariable:
        return self._wider.get(rv, rv)


@built_for_each
def widened_graphs(graphs: PriorGraphs, names: frozenset[str]) -> WidenedGraphs:
    """Return the `WidenedGraphs` for these variables, which live as long as the model's own."""
    return WidenedGraphs(graphs, names, {})
