"""The user's own Potentials, which are part of the prior unless they are said not to be."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from pacbayes_pymc.classes.pymc.graph.copying import copy_variables
from pacbayes_pymc.classes.pymc.graph.parameters import Parameters
from pacbayes_pymc.classes.pymc.graph.prior_graphs import graphs_of
from pacbayes_pymc.classes.pymc.graph.structure import tempering_of
from pacbayes_pymc.errors import PacBayesError

_DRAWS = 400
# A constraint may use a large number for infinity. The exponential of this one is 0.
_RULED_OUT = -750.0


def reshaping(parameters: Parameters) -> list[str]:
    """Name the Potentials that do more than rule values out."""
    graphs = parameters.graphs
    if not graphs.potentials:
        return []
    theta = parameters.draw(_DRAWS, np.random.default_rng(0))
    theta = np.nan_to_num(theta)  # what `ordered` rules out is as good a point as any
    width = max(map(np.size, parameters.feed.values()))
    values = parameters.evaluate(graphs.function(*graphs.potentials), theta, width)
    pairs = zip(graphs.structure.potentials, values, strict=True)
    return [potential.name for potential, own in pairs if not _only_rules_out(own)]


def _only_rules_out(values: np.ndarray) -> bool:
    others = values[np.isfinite(values) & (values != 0)]
    return not others.size or bool((values == 0).any() and others.max() < _RULED_OUT)


def with_likelihood(model: pm.Model) -> pm.Model:
    """Return a copy in which the Potentials are one observed variable, but for mere constraints."""
    own = [x for x in model.potentials if tempering_of(x) is None]
    if not own:
        raise PacBayesError('potentials="likelihood" needs a pm.Potential, and the model has none.')
    if len(own) > 1:
        with_response = model if model.observed_RVs else _observing(model, [])
        graphs = graphs_of(with_response, None)
        names = reshaping(Parameters(graphs, graphs.structure.held()))
        own = [x for x in own if x.name in names] or own
    return _observing(model, own)


def _observing(model: pm.Model, potentials: list[Variable]) -> pm.Model:
    result = pm.Model(model=None)
    copies = copy_variables(model, result, without=potentials)
    total = pt.add(0.0, *(copies[x].sum() for x in potentials))
    name = potentials[0].name if potentials else "no likelihood"
    with result:
        rv = pm.CustomDist(name, total, logp=_total, observed=np.zeros(1))
    rv.owner.op.stands_for_potentials = True
    return result


def _total(value: Any, total: Any) -> Any:
    return total.sum()
