"""Choosing which rows to measure next (the method SBS)."""

from pacbayes_pymc.design.sequential import SequentialDesign, sbs

__all__ = ["SequentialDesign", "sbs"]
