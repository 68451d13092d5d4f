"""The CPU twin of a Fisher vector's sums, on tiles of points that lie across a vector's lanes."""

import numpy as np
import torch
from torch import Tensor

from pcanet_torch._core.arrays import Array
from pcanet_torch._core.jit import compiled
from pcanet_torch._core.simd import (
    REGISTER,
    WIDE,
    aligned,
    load,
    maximum,
    multiply_add,
    padded,
    store,
    transpose,
    zeros,
)
from pcanet_torch._core.threads import parallel_map

from ..fisher import LEAST_LOGIT


def mixture_sums(points: Tensor, axes: Tensor, slopes: Tensor) -> Tensor:
    source, turn, weights = points.numpy(), axes.T.contiguous().numpy(), slopes.contiguous().numpy()
    photos, count, _ = source.shape
    pieces = 2 * (count // 2048 + 1)
    out = np.empty((photos, pieces, *weights.shape), np.float32)

    def work(index: int) -> None:
        photo, piece = divmod(index, pieces)
        first, last = count * piece // pieces, count * (piece + 1) // pieces
        if source[photo].flags.f_contiguous and source.dtype == np.float32:
            _sums(source[photo].T, False, first, last, turn, weights, out[photo, piece])
            return
        rows = source[photo, first:last]
        rows = np.ascontiguousarray(np.sqrt(rows, dtype=np.float32) if rows.dtype == np.uint8 else rows)
        _sums(rows, True, 0, len(rows), turn, weights, out[photo, piece])

    parallel_map(work, range(photos * pieces))
    return torch.from_numpy(out.sum(1))


@compiled(error_model="numpy")
def _sums(
    points: Array, in_rows: bool, start: int, stop: int, axes: Array, slopes: Array, out: Array
) -> None:
    """Write the sums over the points from `start` to `stop`, which are rows if `in_rows`, else columns."""
    (components, width), dimensions = slopes.shape, len(axes)
    tile, powers, shares = aligned(axes.shape[1], WIDE), aligned(width, WIDE), aligned(components, WIDE)
    weighted, sums = aligned(WIDE, padded(width)), aligned(components, padded(width))
    totals = aligned(1, WIDE)
    tile[:], weighted[:], sums[:] = 0, 0, 0
    for first in range(start, stop, WIDE):
        if in_rows:
            _copy_transposed(points[first : first + WIDE], tile)
        else:
            for n in range(len(tile)):
                run = points[n, first:stop]
                for lane in range(min(WIDE, len(run))):
                    tile[n, lane] = run[lane]
        _multiply(axes, tile, powers, False)
        for n in range(dimensions):
            values = load(powers, n * WIDE, WIDE)
            store(powers, (dimensions + n) * WIDE, values * values)
        powers[-1] = 1
        _multiply(slopes, powers, shares, False)
        highest, total = load(shares, 0, WIDE), zeros(WIDE)
        for n in range(components):
            highest = maximum(highest, load(shares, n * WIDE, WIDE))
        for n in range(components):
            # Taylor's series for the 32nd root of the exponential, then five squarings.
            logits = maximum(load(shares, n * WIDE, WIDE) - highest, np.float32(LEAST_LOGIT))
            small, values = logits * np.float32(1 / 32), zeros(WIDE) + np.float32(1 / 40320)
            for factorial in 5040, 720, 120, 24, 6, 2, 1, 1:
                values = values * small + np.float32(1 / factorial)
            for _ in range(5):
                values = values * values
            store(shares, n * WIDE, values)
            total = total + values
        store(totals, 0, total)
        for lane in range(WIDE):
            totals[0, lane] = np.float32(first + lane < stop) / totals[0, lane]
        for n in range(width):
            store(powers, n * WIDE, load(powers, n * WIDE, WIDE) * load(totals, 0, WIDE))
        _copy_transposed(powers, weighted)
        _multiply(shares, weighted, sums, True)
    for component in range(components):
        for n in range(width):
            out[component, n] = sums[component, n]


@compiled
def _copy_transposed(source: Array, target: Array) -> None:
    """Set `target[:columns, :rows] = source.T`, for contiguous matrices."""
    (rows, columns), stride = source.shape, target.shape[1]
    if min(rows, columns) < REGISTER:
        for column in range(columns):
            for row in range(rows):
                target[column, row] = source[row, column]
        return
    for top in range(0, rows, REGISTER):
        for left in range(0, columns, REGISTER):
            row, column = min(top, rows - REGISTER), min(left, columns - REGISTER)
            transpose(source, row * columns + column, columns, target, column * stride + row, stride)


@compiled
def _multiply(left: Array, right: Array, out: Array, add: bool) -> None:
    """Set `out` to `left @ right`, or add that. All are contiguous, and `right` is whole vectors wide."""
    (rows, depth), width = left.shape, right.shape[1]
    for x in range(0, width, WIDE):
        for a in range(0, rows, 4):
            b, c, d = min(a + 1, rows - 1), min(a + 2, rows - 1), min(a + 3, rows - 1)
            first = second = third = fourth = zeros(WIDE)
            if add:
                first, second = load(out, a * width + x, WIDE), load(out, b * width + x, WIDE)
                third, fourth = load(out, c * width + x, WIDE), load(out, d * width + x, WIDE)
            for n in range(depth):
                values = load(right, n * width + x, WIDE)
                first = multiply_add(values, left[a, n], first)
                second = multiply_add(values, left[b, n], second)
                third = multiply_add(values, left[c, n], third)
                fourth = multiply_add(values, left[d, n], fourth)
            store(out, a * width + x, first)
            store(out, b * width + x, second)
            store(out, c * width + x, third)
            store(out, d * width + x, fourth)
