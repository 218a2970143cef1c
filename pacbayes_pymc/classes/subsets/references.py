"""References for a formula."""

import math
from dataclasses import dataclass, replace

import numpy as np

from pacbayes_pymc.classes.noise import WithNoise
from pacbayes_pymc.classes.subsets.engine import SubsetsEngine
from pacbayes_pymc.classes.subsets.families import Family
from pacbayes_pymc.classes.subsets.history.engine import LearnedEngine, engine_for
from pacbayes_pymc.classes.subsets.posterior import DensityReference, SubsetsDraws
from pacbayes_pymc.classes.subsets.predictor import LinearPredictor
from pacbayes_pymc.classes.subsets.priors.fitted import PilotReference, PilotSummary, Quadratic
from pacbayes_pymc.classes.subsets.priors.reference import OwnPriors, ScaledPrior, Units
from pacbayes_pymc.core.class_prior import ClassPrior
from pacbayes_pymc.core.draws import Sampling
from pacbayes_pymc.core.protocols import PilotClass, References
from pacbayes_pymc.core.reference import OwnPrior, PilotFit, PilotFits, Reference
from pacbayes_pymc.data.split import Split
from pacbayes_pymc.losses import Loss

# A share of the coefficients' density goes to a slab this many times as wide as the pilot's own,
# since a g-prior, or more rows, allow larger slopes.
_WIDE_SLAB = 3.0
_WIDE_SHARE = 0.2
# Under a learned prior, this share goes to the coefficients' own marginals.
_MARGINAL_SHARE = 0.5
# Standardised slopes that are steeper than this show labels that the pilot all but separates, and
# more rows will flatten them. So most of the density then goes to fits under these slabs.
_STEEP = 1.5
_TAME_SLABS = (0.8, 1.8)
_TAME_SHARE = 0.75
# Enough for such a fit to settle, and to know the spread of each row's predictor.
_TAMING_STEPS = 6
_TAMING_DRAWS = 30
# In nats: how far σ may lie from half the response's spread, and a shape from a typical one.
_SIGMA_SPREAD = 1.0
_SHAPE_SPREAD = 2.0


@dataclass(frozen=True, eq=False)
class _Thrifty(DensityReference):
    prior: ScaledPrior

    def log_density(self, coefficients: np.ndarray) -> np.ndarray:
        return self.prior.log_density(coefficients, thrifty=True)


def _with_noise(
    reference: Reference, family: Family, loss: Loss, guess: float, drawn: np.ndarray | None = None
) -> Reference:
    """Cover σ or the shape too if the loss reads it: around its `drawn` values, or a `guess`."""
    if not (family.is_transformed or (loss._reads_density and family.noise_name)):
        return reference
    if drawn is not None and drawn.all():
        return WithNoise(reference, np.log(drawn).mean(), np.log(drawn).std())
    return WithNoise(
        reference, math.log(guess), _SIGMA_SPREAD if family.has_sigma else _SHAPE_SPREAD
    )


@dataclass(frozen=True, eq=False)
class SubsetsReferences(References):
    """All are densities over the raw coefficients, whatever units the fit uses."""

    draws = SubsetsDraws

    priors: OwnPriors
    prior: ClassPrior | None
    split: Split

    def own_prior(self, loss: Loss, thrifty: bool) -> Reference:
        scaled = self.priors.reference
        learned = self.prior is not None and self.prior.summaries
        reference = _Thrifty(scaled) if thrifty and not learned else OwnPrior()
        family = self.priors.design.family
        return _with_noise(reference, family, loss, scaled.noise)

    def pilot(self, records: int, sampling: Sampling) -> PilotClass:
        return _SubsetsPilot(self.priors, self.prior, self.split.first(records), sampling)


class _SubsetsPilot(PilotClass):
    engine: SubsetsEngine

    def __init__(
        self, whole: OwnPriors, prior: ClassPrior | None, rows: np.ndarray, sampling: Sampling
    ) -> None:
        self._whole = whole
        self._mask = rows
        design = whole.design.on_rows(rows)
        self.rows = design.rows
        self.predictor = LinearPredictor(design)
        # Only the independent prior can take columns that are constant or collinear in these rows.
        options = replace(whole.options, coefficient_prior="independent", g=None)
        priors = OwnPriors(options, design, np.ones(len(self.rows), bool))
        self.engine = engine_for(priors, prior, sampling)

    def reference(self, fits: PilotFits, loss: Loss) -> Reference | None:
        whole = self._whole
        design = self.engine.design
        units = Units(whole.options, whole.design, self._mask)
        if units.obstacle or not fits():
            return None
        unit = self.engine.priors.reference.unit
        summaries = [PilotSummary(design, fit.draws.theta, unit) for fit in fits()]
        energies = [self.engine.solver.quadratic(fit.tempering, fit.draws.theta) for fit in fits()]
        parts = [own.updated(energy, 1.0) for own, energy in zip(summaries, energies, strict=True)]
        parts.append(summaries[0].updated(energies[0], _WIDE_SLAB))
        shares = np.append([(1 - _WIDE_SHARE) * fit.share for fit in fits()], _WIDE_SHARE)
        if design.outcome.labels is not None and summaries[0].slab_variance > _STEEP**2:
            parts += [self._tamed(fits()[0], summaries[0], slab) for slab in _TAME_SLABS]
            tame = np.full(len(_TAME_SLABS), _TAME_SHARE / len(_TAME_SLABS))
            shares = np.append((1 - _TAME_SHARE) * shares, tame)
        if isinstance(self.engine, LearnedEngine):
            parts.append(summaries[0].marginal())
            shares = np.append((1 - _MARGINAL_SHARE) * shares, _MARGINAL_SHARE)
        reference = PilotReference(whole, units, summaries[0], shares, parts)
        guess = self.engine.priors.reference.noise
        return _with_noise(reference, design.family, loss, guess, fits()[0].draws.theta[:, -1])

    def _tamed(self, fit: PilotFit, summary: PilotSummary, slab: float) -> Quadratic:
        """Fit a normal to the posterior under a narrower slab, by damped fixed-point steps."""
        width = slab / math.sqrt(summary.slab_variance)
        solver = self.engine.solver
        rng = self.engine.sampling.seed.rng("tamed")
        energy = solver.quadratic(fit.tempering, width * fit.draws.theta)
        for _ in range(_TAMING_STEPS):
            drawn = summary.updated(energy, width).draw(_TAMING_DRAWS, rng)
            energy += solver.quadratic(fit.tempering, np.pad(drawn, ((0, 0), (0, 1))))
            energy /= 2
        return summary.updated(energy, width)
