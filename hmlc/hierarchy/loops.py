"""Loops over bytes and indices, which have no form in tensors. Without numba they run as plain Python."""

from collections.abc import Callable
from functools import cache
from importlib.util import find_spec
from typing import Any


@cache
def loop(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that allocates nothing."""
    if find_spec("numba") is None:
        return function
    from pcanet_torch._core.jit import compiled

    return compiled(inlined=True)(function)
