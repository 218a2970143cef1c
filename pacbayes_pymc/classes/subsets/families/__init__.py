"""The response's distribution given the linear predictor.

A new family is a file here, an entry in `FAMILIES`, and its branch in `compiled/energies.py`.
"""

from pacbayes_pymc.classes.subsets.families.binomial import Binomial
from pacbayes_pymc.classes.subsets.families.family import Family
from pacbayes_pymc.classes.subsets.families.gaussian import Gaussian
from pacbayes_pymc.classes.subsets.families.poisson import Poisson

__all__ = ["FAMILIES", "Family"]

FAMILIES: dict[str, Family] = {own.name: own for own in (Gaussian(), Binomial(), Poisson())}
