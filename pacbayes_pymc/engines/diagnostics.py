"""Warnings about an annealer's pilots and runs, each with its remedy."""

from collections.abc import Iterator

import numpy as np

from pacbayes_pymc.core.versions import effective_size, r_hat
from pacbayes_pymc.errors import listing

# Pilots in one mode differ in mean log fit by less than this, plus the spread within a pilot.
_MODE_GAP = 1.0
# An error of this size in ln Z moves a class's weight by about a quarter.
_NOISY_ERROR = 0.25
# R-hat may reach the first number, plus the second over the draws for the noise of short chains.
_MOST_R_HAT = 1.03
_R_HAT_NOISE = 5
# Below this share of effective draws, the particles are mostly copies of each other.
_LEAST_EFFECTIVE_SHARE = 0.05


def of_pilots(log_fits: np.ndarray, undefined: int) -> Iterator[str]:
    """Judge pilots × particles of −rate · energy, and the count of NaN values that were met."""
    if np.ptp(log_fits.mean(axis=1)) > _MODE_GAP + log_fits.std(axis=1).min():
        yield (
            "Independent pilot runs settled in different modes. All of those are used, but "
            "others may be missing, and ln Z may be too low. Raise `chains` and `draws`. The "
            "certificate holds regardless."
        )
    if undefined:
        yield (
            f"{undefined} particles had an undefined (NaN) energy and got weight "
            "zero. Use priors that keep the parameters valid."
        )


def of_runs(theta: np.ndarray, labels: np.ndarray, error: float) -> Iterator[str]:
    """Judge chains × draws × parameters, and the standard error of ln Z."""
    if error > _NOISY_ERROR:
        yield (
            f"ln Z is noisy (standard error {error:.2f}), and so is this class's weight. Raise "
            "`draws`, or reparametrise the model. The certificate holds regardless."
        )
    chains, draws, _ = theta.shape
    size = np.nan_to_num(effective_size(theta), nan=np.inf)
    spread = np.nan_to_num(r_hat(theta), nan=1.0) if chains > 1 else np.ones(len(size))
    poor = spread > _MOST_R_HAT + _R_HAT_NOISE / draws
    poor |= size < _LEAST_EFFECTIVE_SHARE * chains * draws
    if poor.any():
        yield (
            f"Poor mixing of {listing(dict.fromkeys(labels[poor]))} (R-hat up to "
            f"{spread.max():.2f}, ESS down to {size.min():.0f}). Raise `draws`, or "
            "reparametrise the model, for instance by non-centring. The certificate holds "
            "regardless."
        )
