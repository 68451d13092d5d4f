"""The CPU twin of a Fisher vector's sums, on tiles of points that lie across a vector's lanes."""

import numpy as np
import torch
from torch import Tensor

from pcanet_torch._core.jit import compiled
from pcanet_torch._core.simd import WIDE, aligned, load, store, zeros
from pcanet_torch._core.threads import parallel_map

from ..fisher import LEAST_LOGIT
from .vectors_numba import Array, copy_transposed, larger, multiply, padded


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
    (components, width), dimensions = slopes.shape, len(axes)
    tile, powers, shares = aligned(axes.shape[1], WIDE), aligned(width, WIDE), aligned(components, WIDE)
    weighted, sums = aligned(WIDE, padded(width)), aligned(components, padded(width))
    totals = aligned(1, WIDE)
    tile[:], weighted[:], sums[:] = 0, 0, 0
    for first in range(start, stop, WIDE):
        if in_rows:
            copy_transposed(points[first : first + WIDE], tile)
        else:
            for n in range(len(tile)):
                run = points[n, first:stop]
                for lane in range(min(WIDE, len(run))):
                    tile[n, lane] = run[lane]
        multiply(axes, tile, powers, False)
        for n in range(dimensions):
            values = load(powers, n * WIDE, WIDE)
            store(powers, (dimensions + n) * WIDE, values * values)
        powers[-1] = 1
        multiply(slopes, powers, shares, False)
        highest, total = load(shares, 0, WIDE), zeros(WIDE)
        for n in range(components):
            highest = larger(highest, load(shares, n * WIDE, WIDE))
        for n in range(components):
            # Taylor's series for the 32nd root of the exponential, then five squarings.
            logits = larger(load(shares, n * WIDE, WIDE) - highest, np.float32(LEAST_LOGIT))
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
        copy_transposed(powers, weighted)
        multiply(shares, weighted, sums, True)
    for component in range(components):
        for n in range(width):
            out[component, n] = sums[component, n]
