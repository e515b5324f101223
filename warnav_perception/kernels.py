"""Compilation of numerical kernels with Numba, cached on disk."""

import hashlib
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Kernel = TypeVar("Kernel", bound=Callable[..., Any])

# The fast-math flags that keep NaN and infinity meaningful.
FAST_MATH_FLAGS = {"afn", "arcp", "contract", "nsz", "reassoc"}


def compile_kernel(function: Kernel) -> Kernel:
    """Return `function` as a kernel that compiles on its first call, and releases the GIL."""
    return _compile_function(function)


def compile_inplace_kernel(function: Kernel) -> Kernel:
    """As `compile_kernel`, for a function that creates no array.

    It counts no references, which would cost more than the work of a small inner kernel.
    """
    return _compile_function(function, _nrt=False)


def _compile_function(function: Kernel, **options: Any) -> Kernel:
    """Wrap `function` with `numba.njit`.

    Numba's cache notices a change only in the function's own file, although the machine code also
    contains imported constants and kernels. A digest of those is therefore added to its name.
    """
    dependencies = [
        (name, value.py_func.__qualname__, inspect.getsource(value.py_func))
        if hasattr(value, "py_func")
        else (name, value)
        for name, value in function.__globals__.items()
        if isinstance(value, int | float)
        or (numba.extending.is_jitted(value) and value.py_func.__module__ != function.__module__)
    ]
    function.__qualname__ += "_" + hashlib.sha256(repr(dependencies).encode()).hexdigest()[:8]
    options |= {"nogil": True, "error_model": "numpy", "fastmath": FAST_MATH_FLAGS}
    try:
        return cast(Kernel, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # no cache directory is writable, so every start must compile
        return cast(Kernel, numba.njit(**options)(function))
