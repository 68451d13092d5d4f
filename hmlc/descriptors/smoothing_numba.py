"""The CPU twin of the blur. oneDNN's depthwise convolution wastes most of its lanes on a few large planes."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from pcanet_torch.jit import compiled
from pcanet_torch.simd import WIDE, load, multiply_add, store, zeros
from pcanet_torch.threads import parallel_ranges

Array = np.ndarray[Any, Any]


def separable_filter(planes: Tensor, taps: Tensor) -> Tensor:
    count, rows, columns = planes.shape
    source, weights = planes.contiguous().numpy(), taps.contiguous().numpy()
    out = torch.empty(planes.shape, dtype=torch.float32, device="cpu")
    target, least = out.numpy(), 1 + (1 << 20) // (columns * len(weights))
    parallel_ranges(lambda start, stop: _filter(source, weights, target, start, stop), count * rows, least)
    return out


@compiled
def _filter(planes: Array, taps: Array, out: Array, start: int, stop: int) -> None:
    """A row at a time, in vectors of which the last may overlap the one before."""
    _, rows, columns = planes.shape
    radius = len(taps) // 2
    line = np.zeros(max(columns, WIDE) + 2 * radius, np.float32)
    for index in range(start, stop):
        plane, row = index // rows, index % rows
        if columns < WIDE:
            for x in range(columns):
                value = np.float32(0)
                for tap in range(len(taps)):
                    value += taps[tap] * planes[plane, min(max(row + tap - radius, 0), rows - 1), x]
                line[radius + x] = value
        for first in range(0, columns if columns >= WIDE else 0, WIDE):
            x, total = min(first, columns - WIDE), zeros(WIDE)
            for tap in range(len(taps)):
                source = plane * rows + min(max(row + tap - radius, 0), rows - 1)
                total = multiply_add(load(planes, source * columns + x, WIDE), taps[tap], total)
            store(line, radius + x, total)
        line[:radius], line[radius + columns :] = line[radius], line[radius + columns - 1]
        for first in range(0, columns, WIDE):
            x, total = max(min(first, columns - WIDE), 0), zeros(WIDE)
            for tap in range(len(taps)):
                total = multiply_add(load(line, x + tap, WIDE), taps[tap], total)
            if columns < WIDE:
                store(line, 0, total)
                out[plane, row] = line[:columns]
            else:
                store(out, index * columns + x, total)
