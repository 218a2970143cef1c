"""Choosing which rows to measure next (the method SBS)."""

from pacbayes_pymc.design.one_call import sbs
from pacbayes_pymc.design.sequential import SequentialDesign

__all__ = ["SequentialDesign", "sbs"]
