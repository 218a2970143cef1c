"""The hot loops of the solvers.

Numba compiles a loop much sooner than an array expression, `a[:] = b` or a reduction. So these are
written as loops, and what NumPy does as quickly is left to NumPy.
"""
