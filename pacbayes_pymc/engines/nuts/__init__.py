"""NUTS as the warm-up: it finds the posterior, and frozen runs start from a fit to its draws.

Importing these modules imports Numba, so a class does that only when it takes this way.
"""
