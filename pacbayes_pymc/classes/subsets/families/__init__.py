"""The response's distribution given the linear predictor.

A new family is a file here, an entry in `FAMILIES`, and its branch in `compiled/likelihoods.py`.
"""

from pacbayes_pymc.classes.subsets.families.binomial import Binomial
from pacbayes_pymc.classes.subsets.families.cases import Cases
from pacbayes_pymc.classes.subsets.families.family import Family
from pacbayes_pymc.classes.subsets.families.gamma import Gamma
from pacbayes_pymc.classes.subsets.families.gaussian import Gaussian
from pacbayes_pymc.classes.subsets.families.negative_binomial import NegativeBinomial
from pacbayes_pymc.classes.subsets.families.poisson import Poisson
from pacbayes_pymc.classes.subsets.families.student import Student

__all__ = ["FAMILIES", "Cases", "Family"]

FAMILIES: dict[str, Family] = {
    own.name: own
    for own in (Gaussian(), Binomial(), Poisson(), NegativeBinomial(), Gamma(), Student())
}
