"""Targets as weighted sums of log factors, and particles that remember each factor's value."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class LogFactor:
    """One log factor of a density, as a function of particles × parameters."""

    values: Callable[[np.ndarray], np.ndarray]
    gradient: Callable[[np.ndarray], np.ndarray] | None = None


# The log density Σ power · term. Cheap terms come first: later ones skip the particles they kill.
Target = Mapping[LogFactor, float]


def blend(start: Target, end: Target, share: float) -> Target:
    """Return the target that lies `share` of the way from `start` to `end`."""
    if share >= 1:
        return end
    return {
        term: start.get(term, 0.0) + share * (end.get(term, 0.0) - start.get(term, 0.0))
        for term in {**start, **end}
    }


def is_smooth(target: Target) -> bool:
    """Whether every term has a gradient."""
    return all(term.gradient is not None for term in target)


def gradient(target: Target, theta: np.ndarray) -> np.ndarray:
    """Return the log density's gradient, with 0 where it is not finite.

    Hamiltonian moves stay invariant under any force that depends on the position alone.
    """
    total = np.zeros_like(theta)
    for term, power in target.items():
        assert term.gradient is not None
        total += power * term.gradient(theta)
    total[~np.isfinite(total)] = 0.0
    return total


@dataclass(frozen=True, eq=False)
class Particles:
    """Positions, and the values of some terms there. `undefined` counts the NaN values met."""

    theta: np.ndarray
    values: Mapping[LogFactor, np.ndarray]
    undefined: int = 0

    def __len__(self) -> int:
        return len(self.theta)

    def scored(self, target: Target) -> "Particles":
        """Add the values of the target's terms. NaN counts as a factor of zero."""
        values, undefined = dict(self.values), 0
        alive = np.isfinite(self.theta).all(axis=1)
        for term in target:
            if term not in values:
                found = np.full(len(self), -np.inf)
                if alive.any():
                    found[alive] = term.values(self.theta if alive.all() else self.theta[alive])
                broken = ~(found < np.inf)
                found[broken] = -np.inf
                values[term], undefined = found, undefined + int(broken.sum())
            alive &= values[term] > -np.inf
        return Particles(self.theta, values, undefined)

    def log_density(self, target: Target) -> np.ndarray:
        """Return the unnormalised log density of a target whose terms were scored."""
        return self.log_ratio(target, {})

    def log_ratio(self, new: Target, old: Target) -> np.ndarray:
        """Return ln(new/old), or −∞ where either is zero."""
        total, alive = np.zeros(len(self)), np.ones(len(self), dtype=bool)
        for term in {**old, **new}:
            alive &= self.values[term] > -np.inf
            if change := new.get(term, 0.0) - old.get(term, 0.0):
                total += change * self.values[term]
        return np.where(alive, total, -np.inf)

    def take(self, positions: np.ndarray, target: Target) -> "Particles":
        """Select particles, keeping the values that `target` needs."""
        return Particles(self.theta[positions], {t: self.values[t][positions] for t in target})

    def accept(self, proposed: "Particles", chosen: np.ndarray) -> "Particles":
        """Take the proposed particle wherever `chosen` is true."""
        return Particles(
            np.where(chosen[:, None], proposed.theta, self.theta),
            {t: np.where(chosen, new, self.values[t]) for t, new in proposed.values.items()},
        )
