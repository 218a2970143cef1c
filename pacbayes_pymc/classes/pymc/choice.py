"""Which pilot a model gets. Only the model and its rows decide, so one seed gives one result."""

from pytensor.graph.traversal import ancestors

from pacbayes_pymc.classes.pymc.binding import Binding
from pacbayes_pymc.classes.pymc.distributions.kinds import kind_of
from pacbayes_pymc.classes.pymc.interpreter.dependence import read_by_value
from pacbayes_pymc.classes.pymc.interpreter.rewriting import is_random
from pacbayes_pymc.engines.problem import MOST_DENSE
from pacbayes_pymc.errors import listing
from pacbayes_pymc.losses import Loss

# From so many parameters, or rows, SMC takes longer than a first compilation and NUTS together.
_MANY_PARAMETERS = 25
_MANY_ROWS = 10_000
_MIXTURES = ("Mixture", "MarginalMixture")
_PERIODIC = ("Sin", "Cos", "Tan", "Mod")
# Their gradient is 0 wherever it exists, and says nothing of their steps.
_STEPPED = ("Floor", "Ceil", "Trunc", "RoundHalfToEven", "RoundHalfAwayFromZero")


def against_nuts(binding: Binding, loss: Loss | None) -> str | None:
    """Say why NUTS cannot be used, if that can be seen without compiling."""
    parameters = binding.parameters
    if parameters.discrete.any():
        names = dict.fromkeys(parameters.labels[parameters.discrete].tolist())
        return f"{listing(names)} takes whole numbers (sum them out, as pm.Mixture does)"
    if loss is not None and not loss._smooth:
        return f"the loss {loss!r} has no gradient (learn from the likelihood, or a smooth loss)"
    return None


def prefers_nuts(binding: Binding) -> bool:
    """Whether the model is large enough to pay for compiling, and shows no sign of modes."""
    count = len(binding.parameters.discrete)
    if count > MOST_DENSE:
        return True
    large = count >= _MANY_PARAMETERS or len(binding.rows) >= _MANY_ROWS
    return large and not _may_have_modes(binding)


def _may_have_modes(binding: Binding) -> bool:
    """Look for mixtures whose labels may switch, and for periodic or stepped functions."""
    structure = binding.structure
    free = set(structure.free)
    further = [own.rv for own in structure.observations.further]
    results = [*structure.row_outputs, *further, *structure.free, *structure.potentials]
    for variable in ancestors(results):
        node = variable.owner
        if node is None:
            continue
        # A zero-inflated distribution is a mixture with a point, which cannot switch.
        inflated = any(x.owner and kind_of(x) == "DiracDelta" for x in node.inputs)
        if is_random(node) and kind_of(variable) in _MIXTURES and not inflated:
            return True
        function = type(getattr(node.op, "scalar_op", None)).__name__
        if function in (*_PERIODIC, *_STEPPED) and free & set(read_by_value([variable])):
            return True
    return False
