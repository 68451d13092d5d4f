"""Checks of the arguments that descriptors are built with."""

from collections.abc import Sequence
from typing import Any

import numpy as np

MAX_LENGTH = 1 << 24


def positive(name: str, value: Any, most: int) -> int:
    """Return the argument `name` as an int from 1 to `most`."""
    if not hasattr(value, "__index__") or not 1 <= value <= most:
        raise ValueError(f"{name} must be a whole number from 1 to {most:,}, got {value!r}")
    return int(value)


def several(name: str, value: Any, count: int, most: int) -> tuple[int, ...]:
    """Return `count` positive ints, from as many or from one that stands for all."""
    values = list(value) if np.ndim(value) else [value] * count
    if len(values) != count:
        raise ValueError(f"{name} must be one number or {count}, got {value!r}")
    return tuple(positive(name, each, most) for each in values)


def as_pair(name: str, size: int | Sequence[int]) -> tuple[int, int]:
    """Return a size or a grid as (rows, columns)."""
    rows, columns = several(name, size, 2, 4096)
    return rows, columns


def checked_seed(seed: Any) -> int:
    """Return `random_state` as an int that torch's generators take."""
    if not hasattr(seed, "__index__") or not 0 <= seed < 1 << 63:
        raise ValueError(f"random_state must be a whole number, 0 or more, got {seed!r}")
    return int(seed)


def check_length(length: int) -> None:
    """Refuse settings that would give a photo more than `MAX_LENGTH` values."""
    if length > MAX_LENGTH:
        raise ValueError(
            f"{length:,} values a photo pass the limit of {MAX_LENGTH:,}: use fewer bins or regions"
        )
