"""The hot loops of the solvers.

Numba notices a change to a function's own file only. After editing a file here that others call,
delete this folder's `__pycache__`.
"""
