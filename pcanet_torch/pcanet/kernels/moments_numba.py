"""CPU twin of `patch_moment`."""

from itertools import product
from typing import Any

import numpy as np
import torch
from numpy import uint64
from torch import Tensor

from ..._core.jit import compiled
from ..._core.simd import HALF, load, multiply_add, store, zeros
from ..._core.threads import parallel_map
from ..shifts import moment_from_shifts

_TILE = 1 << 17  # values; the maps that are worked on together stay in the second-level cache
_MOST_MAPS = 64


def patch_moment(maps: Tensor, rows: int, columns: int) -> Tensor:
    return moment_from_shifts(_shifted_sums, maps, rows, columns)


def _shifted_sums(maps: Tensor, means: Tensor, edges: Tensor, rows: int, columns: int) -> Tensor:
    images, groups, _, channels, height, width = maps.shape
    # A task is one strip of columns of one group. Where those are few, the images are shared out too.
    strips = list(product(range(groups), range(0, width, HALF)))
    parts = min(images, -(-2 * torch.get_num_threads() // len(strips)))
    sums = np.zeros((parts, groups, channels, channels, len(edges) - 1, rows, 2 * columns - 1, width))
    shares = zip(np.array_split(maps.numpy(), parts), np.array_split(means.numpy(), parts), strict=True)
    tasks = [
        (*share, edges.numpy(), sums[part], *strip) for part, share in enumerate(shares) for strip in strips
    ]
    pitch = HALF + 2 * (columns - 1)
    at_once = min(max(1, _TILE // (channels * height * pitch)), _MOST_MAPS)

    def add(task: tuple[Any, ...]) -> None:
        room = np.zeros((channels, at_once * height + rows + 3, pitch), np.float32)
        _add_strip(*task, at_once, room, np.empty((4, HALF), np.float32))

    parallel_map(add, tasks)
    return torch.from_numpy(sums).sum(0)


@compiled(allocates=False)
def _add_strip(
    maps: Any,
    means: Any,
    edges: Any,
    sums: Any,
    group: int,
    left: int,
    at_once: int,
    strips: Any,
    totals: Any,
) -> None:
    images, _, count, channels, height, width = maps.shape
    _, _, _, bands, rows, shifts, _ = sums.shape
    reach, pitch = shifts // 2, strips.shape[2]
    lowest, highest = max(0, left - reach), min(width, left + HALF + reach)
    for start in range(0, images * count, at_once):
        taken = min(at_once, images * count - start)
        for slot in range(taken):
            image, index = divmod(start + slot, count)
            for channel in range(channels):
                mean = means[image, group, index, channel]
                for y in range(height):
                    for x in range(highest - lowest):
                        value = maps[image, group, index, channel, y, uint64(lowest + x)] - mean
                        strips[channel, slot * height + y, uint64(lowest - left + reach + x)] = value
        for a, b, band in np.ndindex(channels, channels, bands):
            here = (a * strips.shape[1] + edges[band]) * pitch + reach
            for dy in range(0, rows, 4):
                for dx in range(shifts):
                    there = (b * strips.shape[1] + edges[band] + dy) * pitch + dx
                    _four_shifts(strips, here, there, edges[band + 1] - edges[band], taken, height, totals)
                    for member in range(min(4, rows - dy)):
                        for x in range(min(HALF, width - left)):
                            sums[group, a, b, band, dy + member, dx, uint64(left + x)] += totals[member, x]


@compiled(inlined=True)
def _four_shifts(strips: Any, here: int, there: int, lines: int, maps: int, height: int, totals: Any) -> None:
    """Sum the products for four shifts, one below the other: each shifted row is loaded once."""
    pitch = strips.shape[2]
    first, second, third, fourth = zeros(HALF), zeros(HALF), zeros(HALF), zeros(HALF)
    for slot in range(maps):
        top = slot * height * pitch
        level = load(strips, there + top, HALF)
        one_down = load(strips, there + top + pitch, HALF)
        two_down = load(strips, there + top + 2 * pitch, HALF)
        for line in range(lines):
            pixels = load(strips, here + top + line * pitch, HALF)
            three_down = load(strips, there + top + (line + 3) * pitch, HALF)
            first = multiply_add(pixels, level, first)
            second = multiply_add(pixels, one_down, second)
            third = multiply_add(pixels, two_down, third)
            fourth = multiply_add(pixels, three_down, fourth)
            level, one_down, two_down = one_down, two_down, three_down
    store(totals, 0, first)
    store(totals, HALF, second)
    store(totals, 2 * HALF, third)
    store(totals, 3 * HALF, fourth)
