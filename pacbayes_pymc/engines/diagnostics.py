"""Warnings about an annealer's warm-up and frozen runs, each with its remedy."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from pacbayes_pymc.core.versions import effective_size, r_hat
from pacbayes_pymc.engines.densities.scales import TINY
from pacbayes_pymc.engines.problem import Marginal
from pacbayes_pymc.errors import listing

# An error of this size in ln Z moves a class's weight by about a quarter.
_NOISY_ERROR = 0.25
# R-hat may reach the first number, plus the second over the draws for the noise of short chains.
_MOST_R_HAT = 1.03
_R_HAT_NOISE = 5
# Below this share of effective draws, the particles are mostly copies of each other.
_LEAST_EFFECTIVE_SHARE = 0.05
# ArviZ takes milliseconds for a column, so it judges those whose means over batches vary most.
_JUDGED_COLUMNS = 16
_BATCHES = 10
# The warm-up's chains are short, so only an R-hat above this shows that they lie apart.
APART = 1.2
# NUTS diverges now and then on most hierarchies. More than this share earns a warning.
_MANY_DIVERGED = 0.02
# Chance moves these statistics by about 1/√draws, and a trace of another posterior by more.
_MOST_OFFSET = 0.3


def of_adaptive_runs(missed: float, undefined: int) -> Iterator[str]:
    """Judge what ln Z may lack for places that were not reached, and the count of NaN values."""
    if np.isnan(missed):
        yield (
            "This class must be sampled from its prior, and the run fell behind a strong signal. "
            "So ln Z may be far too low, with no known error. Use narrower priors, or "
            "weighting='stacking'. The certificate holds regardless."
        )
    elif missed > _NOISY_ERROR:
        yield (
            "The posterior has more modes, or a longer funnel, than the warm-up has covered. The "
            f"error of ln Z includes {missed:.2f} for that. Raise `draws`, remove the model's "
            "symmetries, or reparametrise it. The certificate holds regardless."
        )
    if undefined:
        yield (
            f"{undefined} particles had an undefined (NaN) energy and got weight "
            "zero. Use priors that keep the parameters valid."
        )


@dataclass(frozen=True, eq=False)
class Mixing:
    """R-hat and the effective sample size of the `columns` that seem to mix worst."""

    columns: np.ndarray
    r_hat: np.ndarray
    size: np.ndarray

    @classmethod
    def of(cls, theta: np.ndarray) -> "Mixing":
        """Judge chains × draws × parameters."""
        chains, draws, count = theta.shape
        columns = np.arange(count)
        if count > _JUDGED_COLUMNS:
            length = max(1, draws // _BATCHES)
            batches = theta[:, : draws - draws % length].reshape(chains, -1, length, count)
            slowness = batches.mean(axis=2).var(axis=(0, 1)) / (theta.var(axis=(0, 1)) + TINY)
            columns = np.sort(np.argsort(-slowness)[:_JUDGED_COLUMNS])
        judged = theta[:, :, columns]
        spread = np.nan_to_num(r_hat(judged), nan=1.0) if chains > 1 else np.ones(len(columns))
        return cls(columns, spread, np.nan_to_num(effective_size(judged), nan=np.inf))


def of_runs(theta: np.ndarray, labels: np.ndarray, error: float) -> Iterator[str]:
    """Judge chains × draws × parameters, and the standard error of ln Z."""
    if error > _NOISY_ERROR:
        yield (
            f"ln Z is noisy (standard error {error:.2f}), and so is this class's weight. Raise "
            "`draws`, or reparametrise the model. The certificate holds regardless."
        )
    chains, draws, _ = theta.shape
    mixing = Mixing.of(theta)
    poor = mixing.r_hat > _MOST_R_HAT + _R_HAT_NOISE / draws
    poor |= mixing.size < _LEAST_EFFECTIVE_SHARE * chains * draws
    if poor.any():
        yield (
            f"Poor mixing of {listing(dict.fromkeys(labels[mixing.columns[poor]]))} (R-hat up to "
            f"{mixing.r_hat.max():.2f}, ESS down to {mixing.size.min():.0f}). Raise `draws`, or "
            "reparametrise the model, for instance by non-centring. The certificate holds "
            "regardless."
        )


def of_nuts(mixing: Mixing, diverged: float, labels: np.ndarray) -> Iterator[str]:
    """Judge the chains of NUTS, and the share of its draws that diverged."""
    apart = mixing.columns[mixing.r_hat > APART]
    if len(apart):
        yield (
            f"The NUTS chains disagree on {listing(dict.fromkeys(labels[apart]))} (R-hat up to "
            f"{mixing.r_hat.max():.2f}), so there may be several modes. ln Z is unreliable, with "
            "no known error, and so is this class's weight. Use weighting='stacking'; or remove "
            "the model's symmetries; or for a small model use engine='smc'. The certificate holds "
            "regardless."
        )
    yield from of_divergences(diverged)


def of_trace(theta: np.ndarray, diverged: float) -> Iterator[str]:
    """Judge chains × draws × parameters from another sampler, which are used as they are."""
    worst = Mixing.of(theta).r_hat.max()
    if worst > _MOST_R_HAT + _R_HAT_NOISE / theta.shape[1]:
        yield (
            f"The trace's chains disagree (R-hat up to {worst:.2f}). Sample for longer, or "
            "reparametrise the model. A hold-out certificate holds regardless."
        )
    yield from of_divergences(diverged)


def of_divergences(share: float, few: bool = False) -> Iterator[str]:
    """Warn of many divergences, or mention those that are too `few` for a warning."""
    if share > 0 and (share <= _MANY_DIVERGED) == few:
        yield (
            f"{share:.1%} of the NUTS draws diverged, so a narrow part of the posterior may be "
            "missing. Reparametrise the model, for instance by non-centring, or tighten its "
            "priors. A certificate holds regardless."
        )


def of_constant(doubtful: Marginal | None, log_constant: float) -> Iterator[str]:
    """Say what follows if a prior's normalising constant cannot be estimated."""
    if doubtful is not None and not np.isfinite(log_constant):
        yield (
            f"The density of {listing(doubtful.names)} is not known to integrate to 1, and has too "
            "many values for that to be measured. ln Z is right only if it does, and the "
            "certificate is vacuous. Write this prior with PyMC's own distributions, or use "
            "fit.certify on held-out rows."
        )


def are_draws_of(theta: np.ndarray, forces: np.ndarray) -> bool:
    """Whether draws could be from the density with these gradients.

    Then each gradient has the mean 0, and the covariance −1 with its parameter.
    """
    offsets = np.abs(forces.mean(axis=0)) / (forces.std(axis=0) + TINY)
    covariances = ((theta - theta.mean(axis=0)) * forces).mean(axis=0)
    return bool(offsets.max() < _MOST_OFFSET and abs(np.median(covariances) + 1) < _MOST_OFFSET)
