"""Variables whose missing values PyMC has turned into parameters.

PyMC splits such a variable into `<name>_observed` and `<name>_unobserved`, which belong to the rows
by their position. Here the parts are joined again, so that each row stands for itself.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.variable import TensorVariable

from pacbayes_pymc.classes.pymc.distributions.kinds import kind_of
from pacbayes_pymc.classes.pymc.interpreter.program import Original
from pacbayes_pymc.classes.pymc.interpreter.rewriting import substitute

_NO_GAP = -1


@dataclass(frozen=True, eq=False)
class Imputed:
    """The `joined` Deterministic, its two parts, and its `values` with NaN for the missing."""

    joined: TensorVariable
    observed: TensorVariable
    unobserved: TensorVariable
    values: np.ndarray

    @property
    def name(self) -> str:
        """The name that the user gave."""
        return self.joined.name

    @property
    def missing(self) -> np.ndarray:
        """Which values are."""
        return np.isnan(self.values)

    @cached_property
    def container(self) -> Variable:
        """Holds the values, with the first known one in the place of each missing one."""
        filled = np.where(self.missing, self.values[~self.missing][0], self.values)
        return pytensor.shared(filled.astype(self.joined.dtype), self.name)

    @cached_property
    def places(self) -> Variable:
        """Holds each missing value's place in `unobserved`."""
        places = np.cumsum(self.missing).reshape(self.values.shape) - 1
        return pytensor.shared(np.where(self.missing, places, _NO_GAP), f"{self.name} (gaps)")

    def no_gaps(self, rows: int) -> np.ndarray:
        """Return the `places` of complete rows."""
        return np.full((rows, *self.values.shape[1:]), _NO_GAP)

    @property
    def by_row(self) -> TensorVariable:
        """The variable as a predictor, read from the two containers."""
        guesses = self.unobserved.ravel()[pt.maximum(self.places, 0)]
        return pt.switch(pt.eq(self.places, _NO_GAP), self.container, guesses)

    @cached_property
    def whole(self) -> TensorVariable | None:
        """The distribution of all rows, if whole rows are missing and it can be recovered."""
        if kind_of(self.observed) == "PartialObserved":
            rv = self.observed.owner.inputs[0]
            return rv if rv.ndim == 1 and not rv.owner.op.ndim_supp else None
        if self.values.ndim != 1:
            return None
        rng, _, *parameters = self.observed.owner.inputs
        theirs = self.unobserved.owner.inputs[2:]
        common = set(ancestors(theirs))
        # What the two parts do not share is the selection of each one's rows.
        selections = {
            x: x.owner.inputs[0]
            for x in ancestors(parameters, blockers=common)
            if x not in common and x.owner and "AdvancedSubtensor" in type(x.owner.op).__name__
        }
        size = pt.as_tensor([len(self.values)], dtype="int64")
        return self.observed.owner.op.make_node(rng, size, *substitute(parameters, selections)).out


def imputed_in(model: pm.Model) -> dict[TensorVariable, Imputed]:
    """Return the imputed variables, by their observed parts."""
    found = {}
    for observed in model.observed_RVs:
        name = observed.name.removesuffix("_observed")
        unobserved = model.named_vars.get(f"{name}_unobserved")
        joined = model.named_vars.get(name)
        if unobserved not in model.free_RVs or joined not in model.deterministics:
            continue
        known = np.asarray(model.rvs_to_values[observed].data, dtype=float)
        # The last step puts the observed part in its places, which a constant index gives.
        step = next(x.owner for x in ancestors([joined]) if x.owner and observed in x.owner.inputs)
        values = np.full(_shape_of(joined, model), np.nan)
        values[tuple(Original(step.inputs[2:])({}))] = known
        found[observed] = Imputed(joined, observed, unobserved, values)
    return found


def _shape_of(joined: TensorVariable, model: pm.Model) -> tuple[int, ...]:
    if None not in joined.type.shape:
        return joined.type.shape
    nodes = (x.owner for x in ancestors([joined], blockers=model.basic_RVs) if x.owner)
    empty = next(node for node in nodes if type(node.op).__name__ == "AllocEmpty")
    return tuple(pt.as_tensor(empty.inputs).eval(mode="FAST_COMPILE"))
