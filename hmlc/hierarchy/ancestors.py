"""The loop that climbs from labels to their ancestors."""

import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from .loops import loop

_KEYS_AT_ONCE = 1 << 16
_FEW_KEYS = 256  # Python climbs from these in a hundredth of the time that numba takes to load


def closed_keys(keys: Any, links: Any) -> Iterator[Any]:
    """The distinct keys and their ancestors', in unsorted pieces of whole rows. Each overwrites the last."""
    climb = _climb if len(keys) <= _FEW_KEYS and "numba" not in sys.modules else loop(_climb)
    done, width = 0, len(links.first_edge) - 1
    last_row, closed = np.full(width, -1), np.empty(width + _KEYS_AT_ONCE, np.int64)
    while done < len(keys):
        done, size = climb(keys, done, links.first_edge, links.parents, last_row, closed)
        yield closed[:size]


def _climb(keys: Any, at: int, first_edge: Any, parents: Any, last_row: Any, closed: Any) -> tuple[int, int]:
    """Write the keys from `at` on to `closed` with their ancestors', for as many whole rows as have room.

    A key is row·L + label, and a row's keys stand together. `last_row` is scratch space: -1 for each
    label. Returns the first key that is left, and the number written.
    """
    width, size, row = len(last_row), 0, -len(last_row)
    while at < len(keys):
        if not row <= keys[at] < row + width:
            if size + width > len(closed):
                break
            row = keys[at] // width * width
        done = size
        if last_row[keys[at] - row] != row:
            last_row[keys[at] - row], closed[size] = row, keys[at]
            size += 1
        while done < size:
            label = np.uint64(closed[done] - row)
            for edge in range(first_edge[label], first_edge[label + np.uint64(1)]):
                parent = parents[np.uint64(edge)]
                if last_row[np.uint64(parent)] != row:
                    last_row[np.uint64(parent)], closed[size] = row, row + parent
                    size += 1
            done += 1
        at += 1
    return at, size
