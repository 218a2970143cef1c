"""Classes that are fitted again without some rows, where importance ratios would not do."""

from dataclasses import dataclass, field, replace
from itertools import takewhile
from typing import Any

import numpy as np

from pacbayes_pymc.core.draws import Posterior, Sampling, Tempering
from pacbayes_pymc.core.protocols import ClassWithData, Engine, naming


@dataclass(eq=False)
class Refits:
    """Previews, each made once for all who ask.

    Each set of rows that is left out has an engine and a seed of its own. So no refit depends on
    which others were asked for, starts from the rows that it must not see, or guides final draws.

    An engine starts from the rates that it was `asked` for before, so a file keeps those, and a
    loaded fit takes the same way.
    """

    sampling: Sampling
    asked: dict[tuple[str, str], list[float]] = field(default_factory=dict)
    _engines: dict[Any, Engine] = field(default_factory=dict, repr=False)
    _previews: dict[Any, Posterior] = field(default_factory=dict, repr=False)

    def preview(
        self, name: str, own: ClassWithData, tempering: Tempering, shares: np.ndarray, without: str
    ) -> Posterior:
        """Return a class's posterior with `shares` of the rows' weights. `without` names those."""
        weights = shares if tempering.weights is None else shares * tempering.weights
        tempering = replace(tempering, weights=weights)
        key = own, without, tempering.rate, tempering.energy_key
        if key not in self._previews:
            rates = self.asked.setdefault((name, without), [])
            with naming(name):
                if (own, without) not in self._engines:
                    seed = self.sampling.seed.child("refit", name, without)
                    self._engines[own, without] = own.engine(replace(self.sampling, seed=seed))
                    for rate in takewhile(lambda rate: rate != tempering.rate, rates):
                        self._engines[own, without].preview(tempering.at(rate))
                self._previews[key] = self._engines[own, without].preview(tempering)
            if tempering.rate not in rates:
                rates.append(tempering.rate)
        return self._previews[key]
