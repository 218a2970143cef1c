"""The response's distribution given the linear predictor.

A new family is a class here, an entry in `FAMILIES`, and its branch in `compiled/energies.py`.
"""

from pacbayes_pymc.classes.subsets.families.binomial import Binomial
from pacbayes_pymc.classes.subsets.families.family import Cases, Family
from pacbayes_pymc.classes.subsets.families.log_link import Gamma, NegativeBinomial, Poisson
from pacbayes_pymc.classes.subsets.families.measurements import Gaussian, Student

__all__ = ["FAMILIES", "Binomial", "Cases", "Family"]

FAMILIES: dict[str, Family] = {
    own.name: own
    for own in (Gaussian(), Binomial(), Poisson(), NegativeBinomial(), Gamma(), Student())
}
