"""All subsets of a formula's terms, as one class."""

from pacbayes_pymc.classes.subsets.specification import Subsets

__all__ = ["Subsets"]
