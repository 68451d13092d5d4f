"""The CPU twin of SIFT's histograms.

Inner loops index from 0 or with unsigned offsets: a possibly negative index stops numba vectorising.
"""

import math

import numpy as np
import torch
from torch import Tensor

from pcanet_torch._core.arrays import Array
from pcanet_torch._core.jit import compiled
from pcanet_torch._core.simd import aligned, load, multiply_add, store, zeros
from pcanet_torch._core.threads import parallel_ranges

from ..sift import FAINTEST


def angle_histograms(
    lengths: Tensor, angles: Tensor, points: Tensor, weights: Tensor, bins: int, clip: float, gain: float
) -> Tensor:
    cells, window = weights.shape
    if cells > 4:
        return NotImplemented
    *field, where = (part.contiguous().numpy() for part in (lengths, angles, points))
    tents, out = np.zeros((window, 12), np.float32), np.empty((len(where), cells**2 * bins), np.uint8)
    tents[:, 4 : 4 + cells] = weights.numpy().T  # with four zeros on either side

    def work(start: int, stop: int) -> None:
        _histograms(*field, where[start:stop], tents, cells, bins, clip, gain, out[start:stop])

    parallel_ranges(work, len(where), 200)
    return torch.from_numpy(out)


@compiled(fastmath={"contract"})
def _histograms(
    lengths: Array,
    angles: Array,
    points: Array,
    tents: Array,
    cells: int,
    bins: int,
    clip: float,
    gain: float,
    out: Array,
) -> None:
    """Pool down the columns once for a whole run of points along a row, then across for each point.

    A column holds four cells for each bin and for the first bin again, so one vector takes a pixel's votes.
    """
    (_, rows, columns), window = lengths.shape, len(tents)
    radius, depth = window // 2, 4 * bins + 4
    strip, pooled = aligned(columns + 8, depth), aligned(4, depth + 32)
    histogram = np.empty(out.shape[1], np.float32)
    sources = np.empty(out.shape[1], np.uint32)
    for n in range(len(sources)):
        sources[n] = n // bins % cells * pooled.shape[1] + n % bins * 4 + n // bins // cells
    places, values = np.empty(columns, np.uint32), pooled.reshape(-1)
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
        strip[: right - left + 8] = 0
        for y in range(max(row - radius, 0), min(row + radius + 1, rows)):
            length, angle = lengths[photo, y, left:right], angles[photo, y, left:right]
            for x in range(len(length)):
                position = angle[x] * per_radian + turn
                whole = np.int32(position)
                upper_vote[x] = (position - np.float32(whole)) * length[x]
                lower_vote[x] = length[x] - upper_vote[x]
                low = min(np.uint32(whole - bins if whole >= bins else whole), np.uint32(bins - 1))
                places[x] = x * depth + 4 * low
            tent = (y - row + radius) * 12
            lower, upper = load(tents, tent + 4, 8), load(tents, tent, 8)
            for x in range(len(length)):
                votes = multiply_add(upper, upper_vote[x], lower * lower_vote[x])
                store(strip, places[x], load(strip, places[x], 8) + votes)
        for at in range(0, (right - left) * depth, depth):
            store(strip, at, load(strip, at, 4) + load(strip, at + 4 * bins, 4))
        for point in range(first, last + 1):
            start = points[point, 2] - radius
            for part in range(0, 4 * bins, 32):
                a = b = c = d = zeros(32)
                for x in range(max(start, 0), min(start + window, columns)):
                    column, tap = load(strip, (x - left) * depth + part, 32), np.uint64(x - start)
                    a, b = multiply_add(column, tents[tap, 4], a), multiply_add(column, tents[tap, 5], b)
                    c, d = multiply_add(column, tents[tap, 6], c), multiply_add(column, tents[tap, 7], d)
                for cell, total in enumerate((a, b, c, d)):
                    store(pooled, cell * pooled.shape[1] + part, total)
            for n in range(len(histogram)):
                histogram[n] = values[sources[n]]
            _normalise(histogram, np.float32(clip), np.float32(gain), out[point])
        first = last + 1


@compiled(fastmath={"contract", "reassoc", "nsz"})
def _normalise(histogram: Array, clip: np.float32, gain: np.float32, out: Array) -> None:
    """Write the histogram as bytes: at unit length, clipped, at unit length again, and times `gain`."""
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
