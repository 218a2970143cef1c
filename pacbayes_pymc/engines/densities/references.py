"""Normalised densities that are fitted to draws, to serve as parts of a reference."""

from dataclasses import dataclass, replace

import numpy as np

from pacbayes_pymc.core.reference import stretches
from pacbayes_pymc.core.weights import log_sum
from pacbayes_pymc.data import blocks
from pacbayes_pymc.engines.densities.hierarchy import Hierarchy, leaders_of
from pacbayes_pymc.engines.densities.mixture import Mixture, fit_mixture, log_student_constant
from pacbayes_pymc.engines.densities.scales import TINY, RobustUnits, robust_units

# Enough for a few modes, as when a mixture's labels switch.
_MOST_COMPONENTS = 3
# A t with this many degrees of freedom covers variances within a factor of about 1.5, and so nearby
# rates, for a third of a nat in ten dimensions.
_MOST_DEGREES = 12.0
# For a fit that moves further than the pilot's doubt suggests: a share, a width and tails.
_WIDE_SHARE = 0.06
_WIDTH = 2.5
_WIDE_DEGREES = 3.0
# Draws beyond this many robust deviations have no say in a regression.
_TAME = 6.0
# Heavier tails would cost every one of many columns more than they save the few that move far.
_FOLLOWER_DEGREES = 40.0


@dataclass(frozen=True, eq=False)
class Widened:
    """A mixture of mixtures, with several widths and heavy tails."""

    shares: np.ndarray
    parts: list[Mixture]
    labelled: bool

    @classmethod
    def fitted(cls, clouds: list[tuple[float, np.ndarray]], labelled: bool) -> "Widened":
        """Fit to sets of draws whose shares sum to 1. The first set also gets the wide part."""
        fitted = [fit_mixture(theta, _MOST_COMPONENTS) for _, theta in clouds]
        parts = [replace(own, degrees=min(own.degrees, _MOST_DEGREES)) for own in fitted]
        parts.append(replace(parts[0], factors=_WIDTH * parts[0].factors, degrees=_WIDE_DEGREES))
        shares = [(1 - _WIDE_SHARE) * share for share, _ in clouds]
        return cls(np.array([*shares, _WIDE_SHARE]), parts, labelled)

    def log_density(self, theta: np.ndarray) -> np.ndarray:
        """Return the normalised log density."""
        terms = [
            np.log(share)
            + log_share
            + part.log_density(theta / factor)
            - theta.shape[1] * np.log(factor)
            for share, part in zip(self.shares, self.parts, strict=True)
            for factor, log_share in zip(*stretches(self.labelled), strict=True)
        ]
        return log_sum(np.array(terms), axis=0)


@dataclass(frozen=True, eq=False)
class Layered:
    """A density for any number of columns: a few leaders, and given those the others one by one."""

    hierarchy: Hierarchy
    of_leaders: Widened | None
    spreads: np.ndarray

    @classmethod
    def fitted(cls, theta: np.ndarray, labels: np.ndarray) -> "Layered":
        """Fit to draws, whose columns belong to the variables that `labels` names."""
        leaders = leaders_of(labels, len(theta))
        hierarchy = Hierarchy.fitted(theta, None, leaders, labels)
        of_leaders = Widened.fitted([(1.0, theta[:, leaders])], False) if len(leaders) else None
        spreads = np.sqrt(np.square(hierarchy.undo(theta)[0]).mean(axis=0)) + TINY
        return cls(hierarchy, of_leaders, spreads)

    def log_density(self, theta: np.ndarray) -> np.ndarray:
        """Return the normalised log density."""
        leaders, df = self.hierarchy.leaders, _FOLLOWER_DEGREES
        spreads = np.delete(self.spreads, leaders)
        constants = len(spreads) * log_student_constant(df, 1) - np.log(spreads).sum()
        found = np.empty(len(theta))
        for part in blocks(*theta.shape):
            inner, log_volumes = self.hierarchy.undo(theta[part])
            tails = np.log1p(np.square(np.delete(inner, leaders, axis=1) / spreads) / df)
            found[part] = constants - log_volumes - (df + 1) / 2 * tails.sum(axis=1)
        return found + self.of_leaders.log_density(theta[:, leaders]) if self.of_leaders else found


@dataclass(frozen=True, eq=False)
class Conditional:
    """A density of some columns given others: a linear regression with Student-t errors."""

    units: RobustUnits
    slopes: np.ndarray
    errors: Mixture

    @classmethod
    def fitted(cls, given: np.ndarray, own: np.ndarray) -> "Conditional":
        """Fit to draws. `given` may have no columns."""
        units = robust_units(given)
        design = units.tamed(given, _TAME)
        slopes = np.linalg.lstsq(design - design.mean(axis=0), own - own.mean(axis=0))[0]
        return cls(units, slopes, fit_mixture(own - design @ slopes))

    @property
    def size(self) -> float:
        """The number of fitted numbers."""
        columns = self.slopes.shape[1]
        return self.slopes.size + columns * (columns + 3) / 2

    def log_density(self, given: np.ndarray, own: np.ndarray) -> np.ndarray:
        """Return the log density, which is normalised for any `given`."""
        return self.errors.log_density(own - self.units.tamed(given, _TAME) @ self.slopes)
