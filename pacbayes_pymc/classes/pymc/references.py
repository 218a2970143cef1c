"""References for a PyMC class.

The prior is a product of one density for each variable given its parents. A reference replaces some
of these factors and keeps the others, so the masses change by the ratio of what is replaced.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from pacbayes_pymc.classes.pymc.binding import Binding
from pacbayes_pymc.classes.pymc.engine import PymcEngine
from pacbayes_pymc.classes.pymc.graph.factors import Factors
from pacbayes_pymc.classes.pymc.guards.provenance import likelihood_knows_other_rows
from pacbayes_pymc.classes.pymc.predictor import PymcPredictor
from pacbayes_pymc.core.draws import Draws, Sampling
from pacbayes_pymc.core.execution import Seed
from pacbayes_pymc.core.protocols import PilotClass, References
from pacbayes_pymc.core.reference import Blend, OwnPrior, PilotFits, Reference
from pacbayes_pymc.data import Rows
from pacbayes_pymc.data.split import Split
from pacbayes_pymc.engines.annealer import AnnealedDraws
from pacbayes_pymc.engines.densities.references import Conditional, Layered, Widened
from pacbayes_pymc.engines.problem import MOST_DENSE
from pacbayes_pymc.errors import PacBayesError
from pacbayes_pymc.losses import Loss

# Waiting for this many ordered draws gives their share within 10%. The wait ends after so many
# values, which only makes the estimate lower.
_ORDERED_DRAWS = 100
_MOST_VALUES = 4 * 10**6
_BATCH = 2000
# With fewer columns, a pilot's draws are enough for a full covariance matrix.
_MANY_COLUMNS = 50
# A regression on all other columns needs so many draws for each.
_DRAWS_PER_COLUMN = 2


@dataclass(frozen=True, eq=False)
class _Replacing(Reference):
    """The prior, with other densities for some variables.

    Attributes
    ----------
    unread
        Variables that neither the loss nor any kept factor reads. Whatever normalised density they
        have given the others, the others' stays the same. So it may follow the fit to all rows.
    density
        The joint density of the `learned` variables, from the pilot.
    log_scale
        What normalises a prior that a transform has cut.
    """

    factors: Factors
    unread: Collection[str]
    density: Widened | Layered | None = None
    log_scale: float = 0.0

    @property
    def learned(self) -> list[str]:
        return [name for name in self.factors.replaceable if name not in self.unread]

    def log_masses(self, draws: Draws) -> np.ndarray:
        assert isinstance(draws, AnnealedDraws)
        theta = draws.theta
        log_masses = draws.log_masses + self.log_scale
        if self.density is not None:
            log_masses += self.density.log_density(theta[:, self.factors.columns(self.learned)])
            log_masses -= self.factors.log_density(self.learned, theta)
        return log_masses + self._for_unread(theta, draws.rough) if self.unread else log_masses

    def _for_unread(self, theta: np.ndarray, rough: np.ndarray) -> np.ndarray | float:
        """Return the log ratio for whichever fits the rough draws best: their prior, or a fit."""
        own = self.factors.columns(self.unread)
        best = None
        best_score = self.factors.log_density(self.unread, rough).sum()
        for given in (np.zeros_like(own), ~own):
            if _DRAWS_PER_COLUMN * (given | own).sum() > min(len(rough), 2 * MOST_DENSE):
                continue
            fitted = Conditional.fitted(rough[:, given], rough[:, own])
            score = fitted.log_density(rough[:, given], rough[:, own]).sum() - 2 * fitted.size
            if score > best_score:
                best = fitted.log_density(theta[:, given], theta[:, own])
                best_score = score
        return 0.0 if best is None else best - self.factors.log_density(self.unread, theta)


class PymcReferences(References):
    """Both kinds of reference leave out the user's Potentials, which may hide data."""

    draws = AnnealedDraws

    def __init__(self, binding: Binding, split: Split, seed: Seed) -> None:
        self._binding = binding
        self._split = split
        self._seed = seed

    def own_prior(self, loss: Loss, thrifty: bool) -> Reference:
        if not thrifty:
            return OwnPrior()
        factors = self._binding.factors
        return _Replacing(factors, factors.unread(loss, ()), log_scale=self._log_normaliser())

    def _log_normaliser(self) -> float:
        """Return ln of an unbiased, or too low, estimate of 1 / the mass that `ordered` leaves.

        The number of draws up to the k-th success has the mean k / that mass.
        """
        parameters = self._binding.parameters
        if not parameters.graphs.restricted:
            return 0.0
        columns = self._binding.factors.columns(parameters.graphs.restricted)
        rng = self._seed.rng("ordered")
        inside = np.zeros(0, dtype=bool)
        while inside.sum() < _ORDERED_DRAWS and len(inside) * len(columns) < _MOST_VALUES:
            with np.errstate(all="ignore"):
                drawn = parameters.draw(_BATCH, rng)[:, columns]
            inside = np.append(inside, np.isfinite(drawn).all(axis=1))
        waited = int(np.searchsorted(np.cumsum(inside), _ORDERED_DRAWS)) + 1
        return math.log(min(waited, len(inside)) / _ORDERED_DRAWS)

    def pilot(self, records: int, sampling: Sampling) -> PilotClass:
        if likelihood_knows_other_rows(self._binding.model, self._binding.rows):
            raise PacBayesError("The pilot's likelihood would know the certified rows.")
        rows = self._binding.rows.take(self._split.first(records))
        return _PymcPilot(self._binding, rows, sampling)


class _PymcPilot(PilotClass):
    def __init__(self, binding: Binding, rows: Rows, sampling: Sampling) -> None:
        self._binding = binding
        self.rows = rows
        self.predictor = PymcPredictor(binding)
        self.engine = PymcEngine(binding, sampling, pilot=rows)

    def reference(self, fits: PilotFits, loss: Loss) -> Reference | None:
        factors = self._binding.factors
        found = []
        # Learn all correlations, and leave out whatever the loss does not read.
        dense = _Replacing(factors, factors.unread(loss, learned=factors.replaceable))
        columns = factors.columns(dense.learned)
        if 0 < columns.sum() <= MOST_DENSE and fits():
            clouds = [(fit.share, fit.draws.theta[:, columns]) for fit in fits()]
            labelled = self._binding.outcome.labels is not None
            found.append(replace(dense, density=Widened.fitted(clouds, labelled)))
        # Learn how many effects follow their hyperparameters, which takes far fewer draws.
        layered = _Replacing(factors, factors.unread(loss, learned=()))
        columns = factors.columns(layered.learned)
        if columns.sum() >= _MANY_COLUMNS and fits():
            labels = self._binding.parameters.labels[columns]
            density = Layered.fitted(fits()[0].draws.theta[:, columns], labels)
            found.append(replace(layered, density=density))
        return Blend(found[0], found[1], 0.5) if len(found) == 2 else next(iter(found), None)
