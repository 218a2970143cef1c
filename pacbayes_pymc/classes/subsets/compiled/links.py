"""The probit and cloglog links, as `families/links.py` has them, with their derivatives."""

import math

from pacbayes_pymc.classes.subsets.families.links import LARGEST_LOG_HAZARD, Probit
from pacbayes_pymc.core.compiling import lean

_PROBIT = Probit.code
_LOG_ROOT_OF_TWO_PI = math.log(2 * math.pi) / 2
# Further out the normal's tail underflows, and its series is exact to ten digits.
_FAR = 35.0


@lean
def log_chances(link: int, linear: float) -> tuple[float, float]:
    """Return the log probabilities of a success and of a failure."""
    if link != _PROBIT:
        hazard = math.exp(min(max(linear, -LARGEST_LOG_HAZARD), LARGEST_LOG_HAZARD))
        return math.log(-math.expm1(-hazard)), -hazard
    size = abs(linear)
    tail = math.erfc(size / math.sqrt(2.0)) / 2
    if size < _FAR:
        rarer = math.log(tail)
    else:
        small = 1 / (size * size)
        series = 1 - small * (1 - small * (3 - 15 * small))
        rarer = math.log(series / size) - size * size / 2 - _LOG_ROOT_OF_TWO_PI
    likelier = math.log1p(-tail)
    return (likelier, rarer) if linear > 0 else (rarer, likelier)


@lean
def slope_and_curvature(link: int, linear: float, share: float) -> tuple[float, float]:
    """Return those of the negative log-likelihood of a `share` of successes."""
    success, failure = log_chances(link, linear)
    if link == _PROBIT:
        log_density = -linear * linear / 2 - _LOG_ROOT_OF_TWO_PI
        up, down = math.exp(log_density - success), math.exp(log_density - failure)
        of_success, of_failure = up * (up + linear), down * (down - linear)
    else:
        down = of_failure = -failure
        up = down * math.exp(failure - success)
        of_success = up * (up + down - 1)
    return (1 - share) * down - share * up, share * of_success + (1 - share) * of_failure
