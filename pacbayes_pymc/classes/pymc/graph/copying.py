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

from pacbayes_pymc.classes.pymc.interpreter.rewriting import applied, is_generator, substitute


def fresh_generator(variable: SharedVariable) -> SharedVariable:
    """Return a generator of its own, in the same state."""
    value = copy.deepcopy(variable.get_value(borrow=True))
    return type(variable)(type=variable.type, value=value, strict=False)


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
    copy_coords(source, target, prefix)
    copies = _copy_graph(source, target, prefix, replace)
    for name, old in source.named_vars.items():
        if old in without:
            continue
        new = copies[old]
        new.name = prefix + (names or {}).get(name, name)
        dims = source.named_vars_to_dims.get(name)
        named = dims and tuple(prefix + dim if dim in source.coords else None for dim in dims)
        if old in replace:
            target.deterministics.append(new)
            target.add_named_variable(new, named)
        elif old in source.free_RVs:
            initval = source.rvs_to_initial_values.get(old)
            if isinstance(initval, Variable):
                (initval,) = substitute([initval], copies)
            target.free_RVs.append(new)
            transform = source.rvs_to_transforms[old]
            target.create_value_var(new, default_transform=transform, transform=pm.util.UNSET)
            target.add_named_variable(new, named)
            target.set_initval(new, initval)
        elif old in source.observed_RVs:
            held = source.rvs_to_values[old]
            if observe:
                target.register_rv(new, new.name, observed=copies.get(held, held), dims=named)
        else:
            for kind in ("deterministics", "potentials", "data_vars"):
                if old in getattr(source, kind):
                    getattr(target, kind).append(new)
            target.add_named_variable(new, named)
    return copies


def _copy_graph(
    source: pm.Model, target: pm.Model, prefix: str, replace: Mapping[Variable, Variable]
) -> dict[Variable, Variable]:
    """Return the copy of each node, with the target's lengths for the dims."""
    observations = [source.rvs_to_values[rv] for rv in source.observed_RVs]
    outputs = [*source.named_vars.values(), *observations]
    copies = {source.dim_lengths[dim]: target.dim_lengths[prefix + dim] for dim in source.coords}
    copies = {old: new for old, new in copies.items() if isinstance(old, SharedVariable)}
    for variable in ancestors(outputs):
        if isinstance(variable, SharedVariable) and is_generator(variable):
            copies[variable] = fresh_generator(variable)
        elif isinstance(variable, SharedVariable) and variable not in copies:
            value = variable.get_value()
            copies[variable] = pytensor.shared(value, variable.name, shape=variable.type.shape)
        elif variable.owner is None and variable.name in source.named_vars:
            copies.setdefault(variable, variable.clone())
    copies |= {old: new.copy() for old, new in replace.items()}
    for node in toposort(outputs, blockers=list(replace)):
        clone = applied(node, [copies.get(x, x) for x in node.inputs])
        for old, new in zip(node.outputs, clone.outputs, strict=True):
            new.name = old.name
            copies[old] = new
    return copies


def copy_coords(source: pm.Model, target: pm.Model, prefix: str = "") -> None:
    """Add the source's dims, each under the prefix."""
    for dim, values in source.coords.items():
        if prefix + dim not in target.coords:
            length = source.dim_lengths[dim].eval(mode="FAST_COMPILE") if values is None else None
            target.add_coord(prefix + dim, values, length=None if length is None else int(length))
