"""The hot loops, compiled by Numba and cached on disk.

Numba notices a change to a function's own file only. After editing a file here that others call,
delete this folder's `__pycache__`.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def compiled(function: Function, **more: Any) -> Function:
    """Compile a function that threads can run side by side. Infinities keep their meaning."""
    options = {"nogil": True, "error_model": "numpy", "fastmath": {"contract", "reassoc", "arcp"}}
    try:
        return numba.njit(cache=True, **options | more)(function)
    except RuntimeError:  # no folder to cache in can be written to
        return numba.njit(**options | more)(function)


def lean(function: Function) -> Function:
    """Compile a function that allocates nothing, without counting references to its arrays.

    In an inner loop that counting takes several times as long as the arithmetic.
    """
    return compiled(function, _nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True)
