"""The loop that climbs from labels to their ancestors."""

from typing import Any

import numpy as np

from .loops import loop


@loop
def climb(keys: Any, at: int, first_edge: Any, parents: Any, last_row: Any, closed: Any) -> tuple[int, int]:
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
