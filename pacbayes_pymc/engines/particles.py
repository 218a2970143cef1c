"""Targets as weighted sums of log factors, and particles that remember each factor's value."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class LogFactor:
    """One log factor of a density, as a function of particles × parameters."""

    values: Callable[[np.ndarray], np.ndarray]
    gradient: Callable[[np.ndarray], np.ndarray] | None = None


# The log density Σ power · factor. Cheap factors come first: later ones skip what they rule out.
Target = Mapping[LogFactor, float]


def blend(start: Target, end: Target, share: float) -> Target:
    """Return the target that lies `share` of the way from `start` to `end`."""
    if share >= 1:
        return end
    return {
        factor: start.get(factor, 0.0) + share * (end.get(factor, 0.0) - start.get(factor, 0.0))
        for factor in {**start, **end}
    }


def is_smooth(target: Target) -> bool:
    """Whether every factor has a gradient."""
    return all(factor.gradient is not None for factor in target)


@np.errstate(all="ignore")
def log_density(target: Target, theta: np.ndarray) -> np.ndarray:
    """Return the unnormalised log density, with −∞ where it is undefined."""
    return Particles.at(theta, target).log_density(target)


def gradient(target: Target, theta: np.ndarray) -> np.ndarray:
    """Return the log density's gradient, with 0 where it is not finite.

    Hamiltonian moves stay invariant under any force that depends on the position alone.
    """
    total = np.zeros_like(theta)
    for factor, power in target.items():
        assert factor.gradient is not None
        total += power * factor.gradient(theta)
    total[~np.isfinite(total)] = 0.0
    return total


@dataclass(frozen=True, eq=False)
class Particles:
    """Positions, and the values of some factors there. `undefined` counts the NaN values met."""

    theta: np.ndarray
    values: Mapping[LogFactor, np.ndarray]
    undefined: int = 0

    @classmethod
    def at(cls, theta: np.ndarray, target: Target) -> "Particles":
        """Score new positions."""
        return cls(theta, {}).scored(target)

    def __len__(self) -> int:
        return len(self.theta)

    def scored(self, target: Target) -> "Particles":
        """Add the values of the target's factors. NaN counts as a factor of zero."""
        values = dict(self.values)
        undefined = 0
        alive = np.isfinite(self.theta).all(axis=1)
        for factor in target:
            if factor not in values:
                found = np.full(len(self), -np.inf)
                if alive.any():
                    found[alive] = factor.values(self.theta if alive.all() else self.theta[alive])
                broken = ~(found < np.inf)
                found[broken] = -np.inf
                values[factor] = found
                undefined += int(broken.sum())
            alive &= values[factor] > -np.inf
        return Particles(self.theta, values, undefined)

    def log_density(self, target: Target) -> np.ndarray:
        """Return the unnormalised log density of a target whose factors were scored."""
        return self.log_ratio(target, {})

    def log_ratio(self, new: Target, old: Target) -> np.ndarray:
        """Return ln(new/old), or −∞ where either is zero."""
        total = np.zeros(len(self))
        alive = np.ones(len(self), dtype=bool)
        for factor in {**old, **new}:
            alive &= self.values[factor] > -np.inf
            change = new.get(factor, 0.0) - old.get(factor, 0.0)
            if change:
                total += change * self.values[factor]
        return np.where(alive, total, -np.inf)

    def take(self, positions: np.ndarray, target: Target) -> "Particles":
        """Select particles, keeping the values that `target` needs."""
        values = {factor: self.values[factor][positions] for factor in target}
        return Particles(self.theta[positions], values)

    def accept(self, proposed: "Particles", chosen: np.ndarray) -> "Particles":
        """Take the proposed particle wherever `chosen` is true."""
        return Particles(
            np.where(chosen[:, None], proposed.theta, self.theta),
            {f: np.where(chosen, new, self.values[f]) for f, new in proposed.values.items()},
        )
