"""Normalised densities that are fitted to draws.

Each gives its `log_density`, and if a run can start from it also `draw` and `gradient`. Those that
serve NUTS are maps from a standard normal, and give their log volumes instead.
"""
