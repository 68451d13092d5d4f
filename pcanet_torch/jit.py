"""How CPU kernels are compiled."""

from typing import Any

import numba


def compiled(function: Any = None, **options: Any) -> Any:
    """`numba.njit`, without the GIL and cached on disk where there is a folder to write to."""
    if function is None:
        return lambda function: compiled(function, **options)
    try:
        return numba.njit(function, nogil=True, cache=True, **options)
    except RuntimeError:  # neither the installation nor the home folder is writable
        return numba.njit(function, nogil=True, **options)


def inlined(function: Any) -> Any:
    """Compile a step of a loop into its caller. It may not allocate, so it counts no array references."""
    return compiled(function, forceinline=True, error_model="numpy", _nrt=False)
