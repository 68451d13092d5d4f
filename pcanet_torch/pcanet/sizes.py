"""The sizes that a user gives a PCANet, checked and in one form."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

Size = int | Sequence[int]


def positive(name: str, values: Any) -> tuple[int, ...]:
    """Return a whole number above 0, or several, as a tuple."""
    listed = list(values) if hasattr(values, "__iter__") else [values]
    if not listed or not all(isinstance(value, Integral) and int(value) > 0 for value in listed):
        raise ValueError(f"{name} takes whole numbers above 0, got {values!r}")
    return tuple(map(int, listed))


def pair_of(name: str, size: Any) -> tuple[int, int]:
    """Return an int or `(rows, columns)` as the latter."""
    sides = positive(name, size)
    if len(sides) > 2:
        raise ValueError(f"{name} must be an int or (rows, columns), got {size!r}")
    return sides[0], sides[-1]


def kernel_sizes(given: Any, stages: int) -> list[tuple[int, int]]:
    """Return one `(rows, columns)` per stage. Only a tuple of two ints is a single size."""
    pair = isinstance(given, tuple) and len(given) == 2 and all(isinstance(side, Integral) for side in given)
    per_stage = hasattr(given, "__iter__") and not pair
    sizes = [pair_of("kernel_size", size) for size in (given if per_stage else [given] * stages)]
    if len(sizes) != stages:
        raise ValueError(
            f"kernel_size={given!r} lists {len(sizes)} sizes for {stages} stage(s): "
            "give one per stage, or a tuple (rows, columns) for all"
        )
    if any(side % 2 == 0 for size in sizes for side in size):
        raise ValueError(f"kernel_size must be odd, got {given!r}")
    return sizes
