"""Letting a `CustomDist` keep its density in another process.

PyMC makes a class for each, and enters its functions in registries. A pickle lacks those.
"""

from collections.abc import Iterable
from typing import Any

import pymc as pm
from pymc.distributions.distribution import _support_point
from pymc.distributions.shape_utils import _change_dist_size
from pymc.logprob.abstract import _logcdf, _logprob
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from pacbayes_pymc.classes.pymc.distributions.kinds import is_custom

_REGISTRIES = (_logprob, _logcdf, _support_point, _change_dist_size)


class _Entries:
    """As an attribute of the class it is copied too, and then registers the functions again."""

    def __init__(self, kind: type, functions: Iterable[Any] = ()) -> None:
        self._kind = kind
        for registry, function in zip(_REGISTRIES, functions, strict=False):
            if function is not None and kind not in registry.registry:
                registry.register(kind, function)

    def __reduce__(self) -> tuple[type, tuple[type, list[Any]]]:
        return _Entries, (self._kind, [own.registry.get(self._kind) for own in _REGISTRIES])


def carry_densities(model: pm.Model) -> None:
    """Prepare all such classes that a model uses."""
    _prepare([*model.basic_RVs, *model.potentials])


def _prepare(outputs: list[Variable]) -> None:
    for variable in ancestors(outputs):
        if node := variable.owner:
            if is_custom(variable):
                kind: Any = type(node.op)
                kind._entries = _Entries(kind)
            _prepare(getattr(node.op, "inner_outputs", []))
