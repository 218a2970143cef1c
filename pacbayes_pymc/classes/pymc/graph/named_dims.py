"""A model that is written with `pymc.dims`, as an ordinary one with the same variables."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.variable import TensorVariable

from pacbayes_pymc.classes.pymc.caching import kept_with
from pacbayes_pymc.classes.pymc.graph.copying import copy_coords
from pacbayes_pymc.classes.pymc.interpreter.rewriting import is_generator, rewritten, substitute
from pacbayes_pymc.errors import PacBayesError

# A shorter constant may be a shape, which rewrites have to see.
_MOST_AXES = 3


def ordinary(model: pm.Model) -> pm.Model:
    """Return the model itself, or an ordinary copy if it has variables with named dims."""
    if all(isinstance(x, TensorVariable) for x in model.named_vars.values()):
        return model
    held = [list(model.named_vars), *(x.get_value() for x in model.data_vars)]
    held += [np.array(labels, dtype=object) for labels in model.coords.values()]

    def is_current(kept: tuple[list[Any], pm.Model]) -> bool:
        return len(kept[0]) == len(held) and all(map(np.array_equal, kept[0], held))

    return kept_with(model, "ordinary", lambda: (held, _Lowering(model).plain), is_current)[1]


class _Lowering:
    """Rewrites one variable after the other, each given the copies of those before it."""

    def __init__(self, model: pm.Model) -> None:
        self.plain = pm.Model(model=None)
        copy_coords(model, self.plain)
        lengths = model.dim_lengths.items()
        self._copies = {x: self.plain.dim_lengths[dim] for dim, x in lengths if x.owner is None}
        for name, variable in model.named_vars.items():
            self._copies[variable] = self._add(model, name, variable)

    def _lowered(self, variable: Variable) -> TensorVariable:
        from pytensor.xtensor import as_xtensor

        # Rewrites must not reach into the copies, nor fold an array of rows into a mere number. So
        # stand-ins take their place meanwhile.
        arrays = {
            x: pt.constant(x.data)
            for x in ancestors([variable], blockers=list(self._copies))
            if isinstance(x, Constant) and np.size(x.data) > _MOST_AXES
        }
        known = self._copies | arrays
        stand_ins = {old: new.type() for old, new in known.items()}
        places = {
            old: as_xtensor(new, dims=old.type.dims) if hasattr(old.type, "dims") else new
            for old, new in stand_ins.items()
        }
        bare = variable.values if hasattr(variable.type, "dims") else variable
        (graph,) = rewritten(substitute([bare], places), ("lower_xtensor", "canonicalize"))
        generators = {
            x: pytensor.shared(np.random.default_rng(0))
            for x in ancestors([graph])
            if is_generator(x) and not hasattr(x.owner and x.owner.op, "ndim_supp")
        }
        copies = {stand_ins[old]: new for old, new in known.items()}
        return substitute([graph], copies | generators)[0]

    def _add(self, model: pm.Model, name: str, variable: Variable) -> TensorVariable:
        dims = model.named_vars_to_dims.get(name)
        if isinstance(variable, SharedVariable):
            return pm.Data(name, variable.get_value(), dims=dims, model=self.plain)
        lowered = self._lowered(variable)
        if variable in model.potentials:
            return pm.Potential(name, lowered.copy(), model=self.plain)
        if variable not in model.basic_RVs:
            return pm.Deterministic(name, lowered, model=self.plain, dims=dims)
        # A distribution has its own order of axes, in which it has to be registered.
        order = tuple(range(lowered.ndim))
        if isinstance(lowered.owner.op, DimShuffle):
            order = tuple(lowered.owner.op.new_order)
            lowered = lowered.owner.inputs[0]
        back = np.argsort(order).tolist()
        dims = dims and tuple(dims[axis] for axis in back)
        if variable in model.observed_RVs:
            values = self._lowered(model.rvs_to_values[variable])
            values = values if order == tuple(sorted(order)) else values.eval().transpose(back)
            rv = self.plain.register_rv(lowered, name, observed=values, dims=dims)
        else:
            transform = _transform(lowered, name, model.rvs_to_transforms[variable])
            rv = self.plain.register_rv(lowered, name, dims=dims, default_transform=transform)
        return rv if order == tuple(sorted(order)) else rv.dimshuffle(order)


def _transform(rv: TensorVariable, name: str, given: Any) -> Any:
    """Return the ordinary transform that does what this one does."""
    transforms = pm.distributions.transforms
    if given is None or not type(given).__module__.startswith("pymc.dims"):
        return given
    usual = transforms._default_transform(rv.owner.op, rv)
    for own in (usual, transforms.log, transforms.logodds):
        if own is not None and own.name == given.name:
            return own
    raise PacBayesError(
        f"The transform of {name!r} has no counterpart outside pymc.dims. Write this variable with "
        "an ordinary distribution, and wrap it in pymc.dims.as_xtensor."
    )
