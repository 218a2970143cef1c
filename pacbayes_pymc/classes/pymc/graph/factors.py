"""A prior as a product of one density for each variable, and who reads which variable."""

from collections.abc import Collection, Iterable

import numpy as np
from pytensor.graph.basic import Variable

from pacbayes_pymc.classes.pymc.distributions.kinds import is_normalised
from pacbayes_pymc.classes.pymc.graph.row_model import RowModel
from pacbayes_pymc.classes.pymc.interpreter.dependence import reaching
from pacbayes_pymc.data import blocks
from pacbayes_pymc.engines.problem import Marginal
from pacbayes_pymc.losses import Loss


class Factors:
    """Variables go by name, and their values are unconstrained.

    Attributes
    ----------
    replaceable
        The variables whose density is continuous, and known with its constant.
    """

    def __init__(self, model: RowModel) -> None:
        self._model = model
        self._parameters = model.parameters
        graphs = model.parameters.graphs
        free = graphs.structure.free
        self._names = {value: rv.name for rv, value in zip(free, graphs.values, strict=True)}
        self._names |= {rv: rv.name for rv in free}
        # A CustomDist's draws may read what its density does not.
        self._parents = {
            rv.name: self._read_by([density, rv]) - {rv.name}
            for rv, density in zip(free, graphs.log_densities, strict=True)
        }
        self._unknown = [rv.name for rv in free if not is_normalised([rv], given=free)]
        real = [rv.name for rv in free if rv.dtype.startswith("float")]
        self.replaceable = [x for x in real if x not in self._unknown and self.columns([x]).any()]

    def doubtful(self) -> Marginal | None:
        """Return the variables whose density may lack its constant, with their ancestors."""
        names = set(self._unknown)
        while parents := set().union(*(self._parents[name] for name in names)) - names:
            names |= parents
        if not names:
            return None
        own = self.columns(names)

        def draw(size: int, rng: np.random.Generator) -> np.ndarray:
            parts = blocks(size, len(own))
            return np.vstack([self._parameters.draw(p.stop - p.start, rng)[:, own] for p in parts])

        def log_density(values: np.ndarray) -> np.ndarray:
            found = np.empty(len(values))
            for part in blocks(len(values), len(own)):
                theta = np.zeros((len(found[part]), len(own)))
                theta[:, own] = values[part]
                found[part] = self.log_density(names, theta)
            return found

        return Marginal(tuple(self._unknown), int(own.sum()), draw, log_density)

    def _read_by(self, outputs: Iterable[Variable]) -> set[str]:
        return {self._names[x] for x in reaching(outputs) if x in self._names}

    def columns(self, names: Collection[str]) -> np.ndarray:
        """Mark the columns of some variables."""
        return np.isin(self._parameters.labels, list(names))

    def log_density(self, names: Collection[str], theta: np.ndarray) -> np.ndarray:
        """Return the sum of some variables' log densities, each given its parents."""
        parameters = self._parameters
        pairs = zip(parameters.names, parameters.graphs.log_densities, strict=True)
        total = parameters.graphs.total(*(density for name, density in pairs if name in names))
        return parameters.evaluate(total.value, theta)[0]

    def unread(self, loss: Loss, learned: Collection[str]) -> list[str]:
        """Return the variables that reach neither the loss nor any factor that is kept.

        The factors of the `learned` variables are not kept, nor are those of the result.
        """
        rows = self._model.graphs
        read = self._read_by([rows.log_likelihoods if loss._reads_density else rows.predicted])
        found = set(self.replaceable) - read - set(self._parameters.graphs.restricted)
        while True:
            kept = set(self._parents) - found - set(learned)
            needed = found & set().union(*(self._parents[name] for name in kept))
            if not needed:
                return [name for name in self.replaceable if name in found]
            found -= needed
