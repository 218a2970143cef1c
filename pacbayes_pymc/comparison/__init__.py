"""Paired cross-validation of this package's methods and their classical peers."""

from pacbayes_pymc.comparison.cross_validation import compare

__all__ = ["compare"]
