"""Copying a model's variables into another model.

PyMC's own `clone_model` and `pm.do` refuse a model with an `initval`.
"""

import copy
from collections.abc import Collection, Mapping

import pymc as pm
import pytensor
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors, toposort

from pacbayes_pymc.classes.pymc.interpreter.original import is_generator
from pacbayes_pymc.classes.pymc.interpreter.rewriting import applied, substitute


def fresh_generator(variable: SharedVariable) -> SharedVariable:
    """Return a generator of its own, in the same state."""
    value = copy.deepcopy(variable.get_value(borrow=True))
    return type(variable)(type=variable.type, value=value, strict=False)


def _fresh_shared(variable: SharedVariable) -> SharedVariable:
    if is_generator(variable):
        return fresh_generator(variable)
    return pytensor.shared(variable.get_value(), variable.name, shape=variable.type.shape)


def copy_variables(
    source: pm.Model,
    target: pm.Model,
    *,
    prefix: str = "",
    observe: bool = True,
    replace: Mapping[Variable, Variable] | None = None,
    names: Mapping[str, str] | None = None,
    without: Collection[Variable] = (),
) -> dict[Variable, Variable]:
    """Give `target` its own copy of every variable; return the copy of each node of the graph.

    Without `observe`, observed variables are copied but not registered, as are those in `without`.
    Free variables in `replace` become Deterministics. `names` gives some variables new ones.
    """
    replace = replace or {}
    dims = copy_coords(source, target, prefix)
    copies = _copy_graph(source, target, dims, replace)
    for name, old in source.named_vars.items():
        if old in without:
            continue
        new = copies[old]
        new.name = prefix + (names or {}).get(name, name)
        own_dims = source.named_vars_to_dims.get(name)
        named = own_dims and tuple(dims.get(dim) for dim in own_dims)
        if old in replace:
            target.deterministics.append(new)
            target.add_named_variable(new, named)
        elif old in source.free_RVs:
            _register_free(source, target, old, new, named, copies)
        elif old in source.observed_RVs:
            if observe:
                observed = source.rvs_to_values[old]
                target.register_rv(
                    new, new.name, observed=copies.get(observed, observed), dims=named
                )
        else:
            for kind in ("deterministics", "potentials", "data_vars"):
                if old in getattr(source, kind):
                    getattr(target, kind).append(new)
            target.add_named_variable(new, named)
    return copies


def _copy_graph(
    source: pm.Model,
    target: pm.Model,
    dims: Mapping[str, str],
    replace: Mapping[Variable, Variable],
) -> dict[Variable, Variable]:
    """Return the copy of each node, with the target's lengths for the renamed `dims`."""
    observations = [source.rvs_to_values[rv] for rv in source.observed_RVs]
    outputs = [*source.named_vars.values(), *observations]
    copies = {source.dim_lengths[old]: target.dim_lengths[new] for old, new in dims.items()}
    copies = {old: new for old, new in copies.items() if isinstance(old, SharedVariable)}
    for variable in ancestors(outputs):
        if isinstance(variable, SharedVariable) and variable not in copies:
            copies[variable] = _fresh_shared(variable)
        elif variable.owner is None and variable.name in source.named_vars:
            copies.setdefault(variable, variable.clone())
    copies |= {old: new.copy() for old, new in replace.items()}
    for node in toposort(outputs, blockers=list(replace)):
        clone = applied(node, [copies.get(x, x) for x in node.inputs])
        for old, new in zip(node.outputs, clone.outputs, strict=True):
            new.name = old.name
            copies[old] = new
    return copies


def copy_coords(source: pm.Model, target: pm.Model, prefix: str) -> dict[str, str]:
    """Add the source's dims, each under the prefix; return their new names."""
    for dim, values in source.coords.items():
        length = (
            None if values is not None else int(source.dim_lengths[dim].eval(mode="FAST_COMPILE"))
        )
        if prefix + dim not in target.coords:
            target.add_coord(prefix + dim, values, length=length)
    return {dim: prefix + dim for dim in source.coords}


def _register_free(
    source: pm.Model,
    target: pm.Model,
    old: Variable,
    new: Variable,
    dims: tuple[str | None, ...] | None,
    copies: Mapping[Variable, Variable],
) -> None:
    initval = source.rvs_to_initial_values.get(old)
    if isinstance(initval, Variable):
        (initval,) = substitute([initval], copies)
    target.free_RVs.append(new)
    target.create_value_var(
        new, default_transform=source.rvs_to_transforms[old], transform=pm.util.UNSET
    )
    target.add_named_variable(new, dims)
    target.set_initval(new, initval)
