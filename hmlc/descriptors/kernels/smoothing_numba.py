"""The CPU twin of the blur. oneDNN's depthwise convolution wastes most of its lanes on a few large planes.

Each row is filtered into a ring of rows, from which four rows at a time are filtered down the columns.
"""

from collections.abc import Callable
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from pcanet_torch._core.jit import compiled
from pcanet_torch._core.simd import WIDE, aligned, load, multiply_add, store, zeros
from pcanet_torch._core.threads import parallel_ranges

from .vectors_numba import Array, padded

T = TypeVar("T")


def separable_filter(planes: Tensor, taps: Tensor) -> Tensor:
    source, weights = planes.contiguous().numpy(), taps.contiguous().numpy()
    out = np.empty(source.shape, np.float32)
    in_bands(lambda start, stop: _filter(source, weights, out, start, stop), source, len(weights))
    return torch.from_numpy(out)


def in_bands(work: Callable[[int, int], T], planes: Array, cost: int) -> list[T]:
    """Share out the rows of all planes in one band a thread, because a band repeats its neighbours' edges."""
    count, rows, columns = planes.shape
    least = max(count * rows // torch.get_num_threads(), (1 << 19) // (columns * cost))
    return parallel_ranges(work, count * rows, least)


@compiled
def _filter(planes: Array, taps: Array, out: Array, start: int, stop: int) -> None:
    _, rows, columns = planes.shape
    radius = len(taps) // 2
    ring, lines = scratch(taps, columns)
    middle = lines[4, radius:]
    for plane in range(start // rows, -(-stop // rows)):
        top, bottom = max(start - plane * rows, 0), min(stop - plane * rows, rows)
        filled = max(top - radius, 0)
        for row in range(top, bottom, 4):
            while filled < min(row + 4 + radius, rows):
                for x in range(columns):
                    middle[x] = planes[plane, filled, x]
                filter_across(lines[4], taps, columns, ring, filled)
                filled += 1
            filter_down(ring, taps, columns, row, rows, lines)
            for n in range(min(4, bottom - row)):
                for x in range(columns):
                    out[plane, row + n, x] = lines[n, x]


@compiled
def scratch(taps: Array, columns: int) -> tuple[Array, Array]:
    """A ring, and five lines: four for `filter_down` to write, and one for `filter_across` to read."""
    slots = 8
    while slots < len(taps) + 3:
        slots *= 2
    lines = aligned(5, padded(columns) + padded(len(taps)))
    lines[4] = 0
    return aligned(slots, padded(columns) + 16), lines  # rows a power of two apart would share cache sets


@compiled(inlined=True)
def filter_across(line: Array, taps: Array, columns: int, ring: Array, row: int) -> None:
    """Filter a row, which starts one radius into `line`, into its place in the ring."""
    radius, place = len(taps) // 2, (row & len(ring) - 1) * ring.shape[1]
    left, right, beyond = line[radius], line[radius + columns - 1], line[radius + columns :]
    for x in range(radius):
        line[x], beyond[x] = left, right
    for x in range(0, columns, WIDE):
        total = zeros(WIDE)
        for tap in range(len(taps)):
            total = multiply_add(load(line, x + tap, WIDE), taps[tap], total)
        store(ring, place + x, total)


@compiled(inlined=True)
def filter_down(ring: Array, taps: Array, columns: int, row: int, rows: int, out: Array) -> None:
    """Write the four rows from `row` on. Each row of the ring is loaded once for all of them."""
    top, step = row - len(taps) // 2, out.shape[1]
    for x in range(0, columns, WIDE):
        first = second = third = fourth = zeros(WIDE)
        a = b = c = d = np.float32(0)
        for tap in range(len(taps) + 3):
            a, b, c, d = taps[tap] if tap < len(taps) else np.float32(0), a, b, c
            values = load(ring, (min(max(top + tap, 0), rows - 1) & len(ring) - 1) * ring.shape[1] + x, WIDE)
            first, second = multiply_add(values, a, first), multiply_add(values, b, second)
            third, fourth = multiply_add(values, c, third), multiply_add(values, d, fourth)
        store(out, x, first)
        store(out, step + x, second)
        store(out, 2 * step + x, third)
        store(out, 3 * step + x, fourth)
