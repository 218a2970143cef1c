"""Stand-ins for the distributions that PyMC draws slowly, or not at all."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.random.type import random_generator_type
from pytensor.tensor.variable import TensorVariable

from pacbayes_pymc.classes.pymc.distributions.kinds import kind_of
from pacbayes_pymc.classes.pymc.distributions.quadrature import (
    Density,
    Quadrature,
    integrated,
    size_of,
)
from pacbayes_pymc.classes.pymc.graph.observations import Observed
from pacbayes_pymc.classes.pymc.interpreter.rewriting import COUNTS, substitute

# A quantile by quadrature takes about as long as so many draws.
_ROUNDS = 100


class Rejection(RandomVariable):
    """A `base` distribution between its last two parameters.

    Only the rejected elements are drawn again. Those far in a tail get a random quantile instead.
    """

    __props__ = (*RandomVariable.__props__, "base")  # type: ignore[assignment]

    def __init__(self, base: RandomVariable, **options: Any) -> None:
        signature = ",".join(["()"] * (len(base.ndims_params) + 2)) + "->()"
        own = {"name": "rejection", "signature": signature, "dtype": base.dtype}
        super().__init__(**own | options)
        self.base = base
        vectors = [pt.dvector() for _ in base.ndims_params]
        rv = base.make_node(random_generator_type(), None, *vectors).outputs[1]
        self._quantile = Quadrature(Density(rv), quantile=True, batched=True)

    def rng_fn(self, rng: np.random.Generator, *arguments: Any) -> np.ndarray:
        *given, size = arguments
        found, *given = np.broadcast_arrays(np.empty(size or ()), *given)
        found = np.empty(found.shape, self.dtype)
        counts = COUNTS.get(type(self.base).__name__, 0)
        given = [x.ravel().astype(int if i < counts else float) for i, x in enumerate(given)]
        waiting = np.arange(found.size)
        for _ in range(_ROUNDS):
            *parameters, lower, upper = given
            found.flat[waiting] = drawn = self.base.rng_fn(rng, *parameters, None)
            outside = (drawn < lower) | (drawn > upper)
            if not outside.any():
                return found
            waiting, given = waiting[outside], [x[outside] for x in given]
        *parameters, lower, upper = given
        centres, levels = np.clip(drawn[outside], lower, upper), rng.random(len(waiting))
        stacks = [x[:, None].astype(float) for x in (centres, lower, upper, *parameters, levels)]
        found.flat[waiting] = self._quantile.solved(stacks)
        return found


def drawable(rv: TensorVariable) -> TensorVariable:
    """Return a distribution, with stand-ins for itself or for its components."""
    while redrawn := list(filter(_is_redrawn, ancestors([rv]))):  # one may give another its size
        (rv,) = substitute([rv], {x: _by_rejection(x) for x in redrawn})
    if not (_lacks_sampler(rv) or _rejects(rv)) or rv.ndim != 1 or rv.owner.op.ndim_supp:
        return rv
    return pt.cast(integrated(rv, pm.Uniform.dist(size=size_of(rv))), rv.dtype)


def _is_redrawn(x: Any) -> bool:
    if not (x.owner and x.index == 0 and _rejects(x)):
        return False
    base = x.owner.op.base_rv_op
    return isinstance(base, RandomVariable) and not any(base.ndims_params)


def _by_rejection(rv: Any) -> TensorVariable:
    return Rejection(rv.owner.op.base_rv_op).make_node(*rv.owner.inputs).outputs[1]


def _lacks_sampler(rv: TensorVariable) -> bool:
    sampler = getattr(type(rv.owner.op), "_random_fn", None)
    return getattr(sampler, "__qualname__", "").startswith("default_not_implemented")


def _rejects(rv: TensorVariable) -> bool:
    """Whether it is truncated by rejection, which is slow, and gives up in a tail."""
    nodes = toposort(rv.owner.op.inner_outputs) if kind_of(rv) == "Truncated" else ()
    return any(type(node.op).__name__ == "Scan" for node in nodes)


def can_draw(own: Observed) -> bool:
    """Whether `drawable` gives new values of an observed variable."""
    return not _lacks_sampler(own.rv) or own.rv.ndim == own.term_axes == 1
