"""The CPU twin of SIFT's histograms.

Inner loops index from 0 or with unsigned offsets: a possibly negative index stops numba vectorising.
"""

import math

import numpy as np
import torch
from torch import Tensor

from pcanet_torch.jit import compiled
from pcanet_torch.threads import parallel_ranges

from .sift import FAINTEST
from .vectors_numba import Array


def angle_histograms(
    lengths: Tensor, angles: Tensor, points: Tensor, weights: Tensor, bins: int, clip: float, gain: float
) -> Tensor:
    *field, where, tents = (part.contiguous().numpy() for part in (lengths, angles, points, weights))
    out = np.empty((len(where), len(tents) ** 2 * bins), np.uint8)

    def work(start: int, stop: int) -> None:
        _histograms(*field, where[start:stop], tents, bins, clip, gain, out[start:stop])

    parallel_ranges(work, len(where), 256)
    return torch.from_numpy(out)


@compiled(fastmath={"contract"})
def _histograms(
    lengths: Array,
    angles: Array,
    points: Array,
    weights: Array,
    bins: int,
    clip: float,
    gain: float,
    out: Array,
) -> None:
    """Pool down the columns once for a whole run of points along a row, then across for each point."""
    _, rows, columns = lengths.shape
    cells, window = weights.shape
    radius, depth = window // 2, cells * bins
    strip = np.empty((columns, depth), np.float32)
    pooled = np.empty((cells, depth), np.float32)
    histogram = np.empty(cells * depth, np.float32)
    lower, upper = np.empty(columns, np.uint32), np.empty(columns, np.uint32)
    lower_vote, upper_vote = np.empty(columns, np.float32), np.empty(columns, np.float32)
    per_radian, turn = np.float32(bins / (2 * math.pi)), np.float32(bins)
    first = 0
    while first < len(points):
        photo, row, last = points[first, 0], points[first, 1], first
        for other in range(first + 1, len(points)):
            gap = points[other, 2] - points[last, 2]
            if points[other, 0] != photo or points[other, 1] != row or gap < 0 or gap >= window:
                break
            last = other
        left, right = max(points[first, 2] - radius, 0), min(points[last, 2] + radius + 1, columns)
        strip[: right - left] = 0
        for y in range(max(row - radius, 0), min(row + radius + 1, rows)):
            length, angle = lengths[photo, y, left:right], angles[photo, y, left:right]
            for x in range(len(length)):
                position = angle[x] * per_radian + turn
                whole = np.int32(position)
                upper_vote[x] = (position - np.float32(whole)) * length[x]
                lower_vote[x] = length[x] - upper_vote[x]
                low = min(np.uint32(whole - bins if whole >= bins else whole), np.uint32(bins - 1))
                lower[x], upper[x] = low, np.uint32(0) if low == bins - 1 else low + np.uint32(1)
            for cell in range(cells):
                weight = weights[cell, y - row + radius]
                if weight > 0:
                    base = np.uint32(cell * bins)
                    for x in range(len(length)):
                        strip[x, base + lower[x]] += weight * lower_vote[x]
                        strip[x, base + upper[x]] += weight * upper_vote[x]
        for point in range(first, last + 1):
            start = points[point, 2] - radius
            pooled[:] = 0
            for cell in range(cells):
                for x in range(max(start, 0), min(start + window, columns)):
                    weight = weights[cell, x - start]
                    if weight > 0:
                        for value in range(depth):
                            pooled[cell, value] += weight * strip[x - left, value]
            for down in range(cells):
                for across in range(cells):
                    source, target = np.uint64(down * bins), np.uint64((down * cells + across) * bins)
                    for value in range(np.uint64(bins)):
                        histogram[target + value] = pooled[across, source + value]
            _normalise(histogram, np.float32(clip), np.float32(gain), out[point])
        first = last + 1


@compiled(fastmath={"contract", "reassoc", "nsz"})
def _normalise(histogram: Array, clip: np.float32, gain: np.float32, out: Array) -> None:
    squares = clipped = np.float32(0)
    for n in range(len(histogram)):
        squares += histogram[n] * histogram[n]
    ceiling = clip * np.sqrt(squares)
    for n in range(len(histogram)):
        histogram[n] = min(histogram[n], ceiling)
        clipped += histogram[n] * histogram[n]
    factor = gain / np.sqrt(clipped) if squares > FAINTEST**2 else np.float32(0)
    for n in range(len(histogram)):
        out[n] = np.int32(min(histogram[n] * factor + np.float32(0.5), np.float32(255)))
