"""The hot loops, compiled by Numba and cached on disk.

Numba builds callees and constants into their caller, but watches only the caller's own file. It
names a cache after its function, so here that name carries a digest of the rest.
"""

import hashlib
from collections.abc import Callable
from types import ModuleType
from typing import Any, TypeVar

import numba
import numpy as np
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"contract", "reassoc", "arcp"}}

# By module. One that another imports has run to its end by then.
_DIGESTS: dict[str, str] = {}


def _digest(namespace: dict[str, Any]) -> str:
    """Hash a module's source, its constants, and the compiled modules that it imports from."""
    parts = [namespace["__loader__"].get_data(path) for path in (namespace["__file__"], __file__)]
    for name, value in namespace.items():
        home = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", "")
        if isinstance(value, int | float | tuple | np.generic | np.ndarray):
            parts.append((name, value))
        elif home != namespace["__name__"]:
            parts.append(_DIGESTS.get(home))
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]


def compiled(function: Function, **more: Any) -> Function:
    """Compile a function that threads can run side by side. Infinities keep their meaning."""
    options = _OPTIONS | {"no_cfunc_wrapper": True} | more
    try:
        digest = _DIGESTS[function.__module__] = _digest(function.__globals__)
        function.__qualname__ += f"_{digest}"
        return numba.njit(cache=True, **options)(function)
    except (OSError, RuntimeError):  # no source to read, or no folder to cache in
        return numba.njit(**options)(function)


def inner(function: Function) -> Function:
    """Compile a function that Python never calls, without the wrapper, which is slow to compile."""
    return compiled(function, no_cpython_wrapper=True)


def lean(function: Function) -> Function:
    """Compile an `inner` function that allocates nothing, without counting references to arrays.

    In an inner loop that counting takes several times as long as the arithmetic.
    """
    return compiled(function, _nrt=False, no_cpython_wrapper=True)


def inlined(function: Function) -> Function:
    """Build a function into its one caller. Each layer of calls compiles all below it once more."""
    return compiled(function, inline="always")


def elementwise(function: Function) -> Function:
    """Share a formula between compiled code, with numbers, and NumPy, with arrays."""
    return register_jitable(_nrt=False, no_cfunc_wrapper=True, **_OPTIONS)(function)
