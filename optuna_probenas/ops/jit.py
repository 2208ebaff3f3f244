"""Just-in-time compilation of kernels with Numba."""

from collections.abc import Callable
from typing import Any

from numba import njit

# Types that exist only in compiled code. Numba infers them, and ignores the annotations.
type Array = Any
type Vector = Any


def compile_kernel(function: Callable[..., None]) -> Callable[..., None]:
    """Compile `function` on its first call, without the GIL, and cache the result on disk."""
    try:
        return njit(cache=True, nogil=True)(function)
    except RuntimeError:  # Neither the package directory nor the home directory is writable.
        return njit(nogil=True)(function)
