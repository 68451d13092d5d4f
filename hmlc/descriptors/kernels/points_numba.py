"""The CPU twin of one Harris-Laplace level, whose moments and corner strengths never leave the cache."""

import numpy as np
import torch
from numba.cpython.unsafe.numbers import trailing_zeros
from torch import Tensor

from pcanet_torch._core.jit import compiled
from pcanet_torch._core.simd import HALF, aligned, load, store

from .smoothing_numba import filter_across, filter_down, in_bands, scratch
from .vectors_numba import Array, bits_at_least, larger, padded


def level_corners(
    finer: Tensor, here: Tensor, coarser: Tensor, taps: Tensor, scale: float, k: float, threshold: float
) -> Tensor:
    *levels, weights = (part.contiguous().numpy() for part in (finer, here, coarser, taps))

    def work(start: int, stop: int) -> Array:
        return _corners(*levels, weights, scale, k, threshold, start, stop)

    return torch.from_numpy(np.concatenate(in_bands(work, levels[0], 4 * len(weights))))


@compiled
def _corners(
    finer: Array,
    here: Array,
    coarser: Array,
    taps: Array,
    scale: float,
    k: float,
    threshold: float,
    start: int,
    stop: int,
) -> Array:
    _, rows, columns = finer.shape
    radius, gain, width = len(taps) // 2, np.float32(scale / 8**0.5), padded(columns) + 16
    (xx_ring, xx), (yy_ring, yy) = scratch(taps, columns), scratch(taps, columns)
    (xy_ring, xy), strengths = scratch(taps, columns), aligned(8, width)
    found, count = np.empty((stop - start) * columns, np.int64), 0
    for photo in range(start // rows, -(-stop // rows)):
        top, bottom = max(start - photo * rows, 1), min(stop - photo * rows, rows - 1)
        filled = max(top - 1 - radius, 0)
        for row in range(top - 1, bottom + 1, 4):
            while filled < min(row + 4 + radius, rows):
                _products(finer[photo], filled, gain, xx[4, radius:], yy[4, radius:], xy[4, radius:])
                for ring, lines in (xx_ring, xx), (yy_ring, yy), (xy_ring, xy):
                    filter_across(lines[4], taps, columns, ring, filled)
                filled += 1
            for ring, lines in (xx_ring, xx), (yy_ring, yy), (xy_ring, xy):
                filter_down(ring, taps, columns, row, rows, lines)
            for n in range(4):
                for x in range(0, columns, HALF):
                    at = n * xx.shape[1] + x
                    a, b, c = load(xx, at, HALF), load(yy, at, HALF), load(xy, at, HALF)
                    strength = a * b - c * c - (a + b) * (a + b) * np.float32(k)
                    store(strengths, (row + n & 7) * width + x, strength)
            for y in range(max(row - 1, top), min(row + 3, bottom)):
                for left in range(1, columns - 1, HALF):
                    centre = load(strengths, (y & 7) * width + left, HALF)
                    highest = larger(centre, np.float32(threshold))
                    for near in range(9):
                        at = (y - 1 + near // 3 & 7) * width + left - 1 + near % 3
                        highest = larger(highest, load(strengths, at, HALF))
                    peaks = bits_at_least(centre, highest) & (1 << min(HALF, columns - 1 - left)) - 1
                    while peaks:
                        x, peaks = left + trailing_zeros(peaks), peaks & peaks - 1
                        own = _laplacian(here, photo, y, x)
                        rivals = _laplacian(finer, photo, y, x) / 2, 2 * _laplacian(coarser, photo, y, x)
                        found[count] = (photo * rows + y) * columns + x
                        count += own > max(rivals)
    points = np.empty((count, 3), np.int64)
    for n in range(count):
        line, points[n, 2] = divmod(found[n], columns)
        points[n, 0], points[n, 1] = divmod(line, rows)
    return points


@compiled(inlined=True)
def _products(plane: Array, row: int, gain: np.float32, xx: Array, yy: Array, xy: Array) -> None:
    rows, columns = plane.shape
    above, line, below = plane[max(row - 1, 0)], plane[row], plane[min(row + 1, rows - 1)]
    for x in range(columns - 2):
        xx[x + 1] = line[x + 2] - line[x]
    xx[0], xx[columns - 1] = line[min(1, columns - 1)] - line[0], line[-1] - line[max(columns - 2, 0)]
    for x in range(columns):
        right, up = xx[x] * gain, (above[x] - below[x]) * gain
        xx[x], yy[x], xy[x] = right * right, up * up, right * up


@compiled(inlined=True)
def _laplacian(planes: Array, photo: int, y: int, x: int) -> np.float32:
    centre = planes[photo, y, x]
    across = (planes[photo, y, x - 1] - centre) + (planes[photo, y, x + 1] - centre)
    return abs(across + (planes[photo, y - 1, x] - centre) + (planes[photo, y + 1, x] - centre))
