"""The CPU twin of the colour histogram."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from pcanet_torch.jit import compiled
from pcanet_torch.threads import parallel_ranges

Array = np.ndarray[Any, Any]

_COPIES = 4  # neighbours often share a bin, and would each wait for the last one's count


def color_counts(pixels: Tensor, bins: int, grid: list[int]) -> Tensor:
    photos, _, rows, columns = pixels.shape
    length = grid[0] * grid[1] * bins**3
    if length * _COPIES > rows * columns:
        return NotImplemented
    source, across = pixels.contiguous().numpy(), (np.arange(columns) * grid[1] // columns * bins**3)
    counts = np.zeros((photos, length), np.int32)

    def work(start: int, stop: int) -> tuple[int, Array]:
        return start // rows, _count(source, bins, grid[0], across.astype(np.uint32), length, start, stop)

    for first, part in parallel_ranges(work, photos * rows, 1 + (1 << 17) // columns):
        counts[first : first + len(part)] += part
    return torch.from_numpy(counts).view(photos, grid[0] * grid[1], bins**3)


@compiled
def _count(pixels: Array, bins: int, bands: int, across: Array, length: int, start: int, stop: int) -> Array:
    """The counts of the photos that rows `start` to `stop` of the whole batch touch."""
    _, _, rows, columns = pixels.shape
    first, last = start // rows, (stop + rows - 1) // rows
    counts = np.zeros((last - first, length), np.int32)
    codes, copies = np.empty(columns, np.uint32), np.empty((length, _COPIES), np.int32)
    cells, levels = copies.reshape(-1), np.uint32(bins)
    for photo in range(first, last):
        copies[:] = 0
        for row in range(max(start - photo * rows, 0), min(stop - photo * rows, rows)):
            red, green, blue = pixels[photo, 0, row], pixels[photo, 1, row], pixels[photo, 2, row]
            band = np.uint32(row * bands // rows * (length // bands))
            for x in range(columns):
                code = ((red[x] * levels >> 8) * levels + (green[x] * levels >> 8)) * levels
                codes[x] = (code + (blue[x] * levels >> 8) + band + across[x]) * _COPIES + x % _COPIES
            for x in range(columns):
                cells[codes[x]] += 1
        for code in range(length):
            for copy in range(_COPIES):
                counts[photo - first, code] += copies[code, copy]
    return counts
