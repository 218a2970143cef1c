"""What an annealer is asked to sample."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from pacbayes_pymc.core.draws import Tempering
from pacbayes_pymc.engines.frozen_schedule import Start
from pacbayes_pymc.engines.particles import LogFactor, Target
from pacbayes_pymc.losses import Loss

# The most parameters for whatever holds full covariance matrices, as SMC's moves do.
MOST_DENSE = 500

# An unnormalised log density and its gradient, at one point.
Density = Callable[[np.ndarray], tuple[float, np.ndarray]]


def evaluate(density: Density, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the log density and its gradient at each point."""
    values = np.empty(len(points))
    forces = np.empty(points.shape)
    for j, point in enumerate(points):
        values[j], forces[j] = density(point)
    return values, forces


@dataclass(frozen=True, eq=False)
class Marginal:
    """Some variables of a prior: exact draws of them, and their density up to a factor."""

    names: tuple[str, ...]
    columns: int
    draw: Callable[[int, np.random.Generator], np.ndarray]
    log_density: Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True, eq=False)
class Problem:
    """A prior and some rows. It holds no state, so any number of annealers can share it.

    Attributes
    ----------
    prior
        The certificate's reference prior.
    potential
        An untempered factor that belongs to the posterior, and is normalised out of ln Z.
    constraints
        The names of all that reshapes the prior.
    energy
        Makes the log factor −Σ weight · energy over the rows, given a loss and the weights.
    labels, discrete
        Each column's variable, and whether it holds whole numbers.
    normalised
        Whether the prior's density can be trusted to integrate to 1.
    flat_loss
        Whether a loss may be flat wherever the prior has mass, so that only the likelihood can lead
        to the good hypotheses.
    rows
        How many rows an energy goes through.
    smooth
        Makes a posterior's density for NUTS.
    doubtful
        The variables that keep the prior from being `normalised`, together with their ancestors.
    constrain, unconstrain
        Turn particles into the model's own variables, and back.
    """

    prior: Start
    potential: LogFactor | None
    constraints: tuple[str, ...]
    energy: Callable[[Loss | None, np.ndarray | None], LogFactor]
    labels: np.ndarray
    discrete: np.ndarray
    normalised: bool
    flat_loss: bool
    rows: int
    smooth: Callable[[Tempering], Density]
    doubtful: Marginal | None
    constrain: Callable[[np.ndarray], dict[str, np.ndarray]]
    unconstrain: Callable[[Mapping[str, np.ndarray]], np.ndarray]

    @property
    def constrained_prior(self) -> Target:
        """The target before any row is seen."""
        if self.potential is None:
            return self.prior.target
        return {**self.prior.target, self.potential: 1.0}

    @property
    def allows_shortcuts(self) -> bool:
        """Whether a run may start from a fitted density, in place of the prior."""
        # Whole numbers that are drawn one by one would seldom meet a constraint.
        return self.normalised and not (self.discrete.any() and self.constraints)
