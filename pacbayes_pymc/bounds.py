"""Upper bounds on the true risk, as plain functions.

Each holds with probability ``1 - delta`` for independent rows from one distribution and a loss in
[0, 1]. All but `holdout` hold for every posterior at once, provided that the prior was fixed
without the rows. Results are capped at 1.
"""

import math

import numpy as np
import scipy

from pacbayes_pymc.errors import check_count, check_number

__all__ = ["catoni", "holdout", "kl", "kl_inverse", "mcallester", "pinsker"]

_CATONI_RATES = 2.0 ** (np.arange(-20, 12) / 2)


def kl_inverse(empirical_risk: float, budget: float) -> float:
    """Return the largest p with kl(`empirical_risk` ‖ p) ≤ `budget`, rounded upwards."""
    risk = check_number("empirical_risk", empirical_risk, 0, 1, closed=True)
    if budget == math.inf:
        return 1.0
    if check_number("budget", budget, 0, closed=True) == 0:
        return risk
    # Bisection, unlike a library root finder, knows which side of the root it returns.
    low, high = risk, 1.0
    while low < (middle := (low + high) / 2) < high:
        if (
            scipy.special.rel_entr(risk, middle) + scipy.special.rel_entr(1 - risk, 1 - middle)
            > budget
        ):
            high = middle
        else:
            low = middle
    return high


def kl(empirical_risk: float, kl: float, n: int, delta: float = 0.05) -> float:
    """Return the bound of Seeger and Maurer, kl⁻¹(r, (KL + ln(2√n/δ))/n).

    Parameters
    ----------
    empirical_risk
        The mean loss on the rows, averaged over the posterior.
    kl
        The divergence of the posterior from the prior, in nats.
    n
        The number of rows.
    delta
        The probability with which the bound may fail.
    """
    _check(empirical_risk, kl, n, delta)
    return kl_inverse(empirical_risk, (kl + math.log(2 * math.sqrt(n) / delta)) / n)


def mcallester(empirical_risk: float, kl: float, n: int, delta: float = 0.05) -> float:
    """Return McAllester's bound, r + √((KL + ln(n/δ))/(2(n − 1))). It needs two rows."""
    _check(empirical_risk, kl, n, delta, least_rows=2)
    return min(1.0, empirical_risk + math.sqrt((kl + math.log(n / delta)) / (2 * (n - 1))))


def pinsker(empirical_risk: float, kl: float, n: int, delta: float = 0.05) -> float:
    """Return the `kl` bound relaxed by Pinsker's inequality, r + √((KL + ln(2√n/δ))/(2n))."""
    _check(empirical_risk, kl, n, delta)
    return min(1.0, empirical_risk + math.sqrt((kl + math.log(2 * math.sqrt(n) / delta)) / (2 * n)))


def catoni(
    empirical_risk: float, kl: float, n: int, delta: float = 0.05, rate: float | None = None
) -> float:
    """Return Catoni's bound, (1 − exp(−λr − (KL + ln(1/δ))/n))/(1 − exp(−λ)).

    `rate` is λ, and must be chosen before the rows are seen. Without it the best of 32 fixed rates
    is taken, at the price of ln 32 added to the KL.
    """
    _check(empirical_risk, kl, n, delta)
    rates = _CATONI_RATES if rate is None else np.array([check_number("rate", rate, 0)])
    exponent = rates * empirical_risk + (kl + math.log(len(rates) / delta)) / n
    return min(1.0, float(np.min(np.expm1(-exponent) / np.expm1(-rates))))


def holdout(empirical_risk: float, n: int, delta: float = 0.05) -> float:
    """Return kl⁻¹(r, ln(1/δ)/n), for one predictor on `n` rows that it never saw."""
    _check(empirical_risk, 0.0, n, delta)
    return kl_inverse(empirical_risk, math.log(1 / delta) / n)


def _check(risk: float, kl: float, n: int, delta: float, least_rows: int = 1) -> None:
    check_number("empirical_risk", risk, 0, 1, closed=True)
    if kl != math.inf:
        check_number("kl", kl, 0, closed=True)
    check_count("n", n, least_rows)
    check_number("delta", delta, 0, 1)
