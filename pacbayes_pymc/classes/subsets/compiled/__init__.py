"""The hot loops of the solvers.

They copy by `copy_into` and compare by `differ`, since Numba takes seconds to compile the general
forms, `a[:] = b` and `(a != b).any()`.
"""
