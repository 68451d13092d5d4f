"""The CPU twin of the blur. oneDNN's depthwise convolution wastes most of its lanes on a few large planes.

Each row is filtered into a ring of rows, from which four rows at a time are filtered down the columns.
"""

import numpy as np
import torch
from torch import Tensor

from pcanet_torch._core.arrays import Array
from pcanet_torch._core.jit import compiled
from pcanet_torch._core.simd import WIDE, aligned, load, multiply_add, padded, store, zeros
from pcanet_torch._core.threads import parallel_ranges


def separable_filter(planes: Tensor, taps: Tensor) -> Tensor:
    source, weights = planes.contiguous().numpy(), taps.contiguous().numpy()
    out = np.empty(source.shape, np.float32)
    count, rows, columns = source.shape
    # One band of rows a thread, because a band repeats the work at its neighbours' edges.
    least = max(count * rows // torch.get_num_threads(), (1 << 19) // (columns * len(weights)))
    parallel_ranges(lambda start, stop: _filter(source, weights, out, start, stop), count * rows, least)
    return torch.from_numpy(out)


@compiled
def _filter(planes: Array, taps: Array, out: Array, start: int, stop: int) -> None:
    """Filter the rows from `start` to `stop`, counted through all the planes."""
    _, rows, columns = planes.shape
    radius, slots = len(taps) // 2, 8
    while slots < len(taps) + 3:
        slots *= 2
    ring = aligned(slots, padded(columns) + 16)  # rows a power of two apart would share cache sets
    lines, source = aligned(4, padded(columns)), np.zeros(padded(columns) + len(taps), np.float32)
    middle = source[radius:]
    for plane in range(start // rows, -(-stop // rows)):
        top, bottom = max(start - plane * rows, 0), min(stop - plane * rows, rows)
        filled = max(top - radius, 0)
        for row in range(top, bottom, 4):
            while filled < min(row + 4 + radius, rows):
                for x in range(columns):
                    middle[x] = planes[plane, filled, x]
                _filter_across(source, taps, columns, ring, filled)
                filled += 1
            _filter_down(ring, taps, columns, row, rows, lines)
            for n in range(min(4, bottom - row)):
                for x in range(columns):
                    out[plane, row + n, x] = lines[n, x]


@compiled(inlined=True)
def _filter_across(line: Array, taps: Array, columns: int, ring: Array, row: int) -> None:
    """Filter a row, which starts one radius into `line`, into its place in the ring."""
    radius, place = len(taps) // 2, (row & (len(ring) - 1)) * ring.shape[1]
    left, right, beyond = line[radius], line[radius + columns - 1], line[radius + columns :]
    for x in range(radius):
        line[x], beyond[x] = left, right
    for x in range(0, columns, WIDE):
        total = zeros(WIDE)
        for tap in range(len(taps)):
            total = multiply_add(load(line, x + tap, WIDE), taps[tap], total)
        store(ring, place + x, total)


@compiled(inlined=True)
def _filter_down(ring: Array, taps: Array, columns: int, row: int, rows: int, out: Array) -> None:
    """Write the four rows from `row` on. Each row of the ring is loaded once for all of them."""
    top, step = row - len(taps) // 2, out.shape[1]
    for x in range(0, columns, WIDE):
        first = second = third = fourth = zeros(WIDE)
        a = b = c = d = np.float32(0)
        for tap in range(len(taps) + 3):
            a, b, c, d = taps[tap] if tap < len(taps) else np.float32(0), a, b, c
            slot = min(max(top + tap, 0), rows - 1) & (len(ring) - 1)
            values = load(ring, slot * ring.shape[1] + x, WIDE)
            first, second = multiply_add(values, a, first), multiply_add(values, b, second)
            third, fourth = multiply_add(values, c, third), multiply_add(values, d, fourth)
        store(out, x, first)
        store(out, step + x, second)
        store(out, 2 * step + x, third)
        store(out, 3 * step + x, fourth)
