"""CPU twins of `responses`: responses stay in registers, and one map's codes in the cache.

A map is copied to a flat buffer in which a run of zeros parts each row from the next. Every tap of a
filter is then a fixed offset, and vectors run straight across the ends of rows at any width.

Two rows of responses are computed together, which saves a fifth of the products. For pixels a, b, c one
above another and taps g, h: g·a + h·b = (g + h)·b + g·(a − b), and g·b + h·c = (g + h)·b + h·(c − b).
"""

from typing import Any

import numpy as np
import torch
from numpy import uint64
from torch import Tensor

from ..jit import compiled
from ..simd import WIDE, add_where_above, load, multiply_add, store, zeros
from ..threads import parallel_ranges

_WORK_PER_PIECE = 8_000_000  # multiplications; waking a thread for fewer costs more than it gains


def filter_maps(maps: Tensor, bank: Tensor) -> Tensor:
    images, groups, count, _, height, width = maps.shape
    out = np.empty((images, groups, count * bank.shape[1], 1, height, width), np.float32)
    _run(_filter, maps, bank, out.reshape(-1, bank.shape[1], height, width))
    return torch.from_numpy(out)


def hash_and_count(
    maps: Tensor, bank: Tensor, thresholds: Tensor, block: list[int], stride: list[int], out: Tensor
) -> None:
    limits, counts = thresholds.numpy().ravel(), out.numpy().reshape(-1, *out.shape[3:])
    _run(_hash_and_count, maps, bank, limits, tuple(block), tuple(stride), out.is_floating_point(), counts)


def _run(loop: Any, maps: Tensor, bank: Tensor, *arguments: Any) -> None:
    groups, filters, channels, rows, columns = bank.shape
    # Filters go four at a time. The spare ones are zero, and so never set a bit.
    padded = np.zeros((groups, -(-filters // 4) * 4, rows + 1, channels, columns), np.float32)
    padded[:, :filters, :rows] = bank.numpy().swapaxes(2, 3)
    upper, lower = padded[:, :, ::2], padded[:, :, 1::2]
    taps = np.concatenate([upper + lower, upper, lower[:, :, :-1]], 2).reshape(
        groups, padded.shape[1] // 4, 4, -1
    )
    quads = np.ascontiguousarray(taps.swapaxes(2, 3))
    flat = maps.numpy().reshape(-1, *maps.shape[3:])
    parallel_ranges(
        lambda start, stop: loop(flat, maps.shape[2], quads, rows, columns, start, stop, *arguments),
        len(flat),
        _WORK_PER_PIECE // (padded[0].size * maps.shape[4] * maps.shape[5]),
    )


@compiled
def _layout(maps: Any, rows: int, columns: int) -> tuple[Any, Any, int, int]:
    """Return the buffer, each tap's offset in it, how many taps a pair of rows shares, and a row's pitch.

    The buffer's four planes hold, for each channel, the rows b, a − b, c − b and a.
    """
    _, channels, height, width = maps.shape
    pitch = width + columns // 2
    buffer = np.zeros((4, channels, (height + rows + 2) // 2 * pitch + columns + WIDE), np.float32)
    shared = (rows + 1) // 2 * channels * columns
    taps = np.empty(3 * shared - channels * columns, np.int64)
    for tap in range(len(taps)):
        plane, row, channel = tap // shared, tap % shared // (channels * columns), tap // columns % channels
        taps[tap] = (plane * channels + channel) * buffer.shape[2] + row * pitch + tap % columns
    return buffer, taps, shared, pitch


@compiled
def _place(maps: Any, index: int, buffer: Any, top: int, left: int, pitch: int) -> None:
    for channel in range(maps.shape[1]):
        for y in range(maps.shape[2]):
            plane, start = 0 if (top + y) % 2 else 3, (top + y) // 2 * pitch + left
            for x in range(maps.shape[3]):
                buffer[plane, channel, uint64(start + x)] = maps[index, channel, y, x]
        for x in range(buffer.shape[2] - pitch):
            buffer[1, channel, x] = buffer[3, channel, x] - buffer[0, channel, x]
        for x in range(buffer.shape[2] - pitch):
            buffer[2, channel, x] = buffer[3, channel, uint64(x + pitch)] - buffer[0, channel, x]


@compiled(forceinline=True)
def _respond(buffer: Any, position: int, taps: Any, quad: Any, start: int, stop: int, sums: Any) -> Any:
    """Add the taps from `start` to `stop` to four filters' sums."""
    first, second, third, fourth = sums
    for tap in range(uint64(start), uint64(stop)):
        pixels = load(buffer, position + taps[tap], WIDE)
        first = multiply_add(pixels, quad[tap, 0], first)
        second = multiply_add(pixels, quad[tap, 1], second)
        third = multiply_add(pixels, quad[tap, 2], third)
        fourth = multiply_add(pixels, quad[tap, 3], fourth)
    return first, second, third, fourth


@compiled
def _filter(
    maps: Any, count: int, quads: Any, rows: int, columns: int, start: int, stop: int, out: Any
) -> None:
    buffer, taps, shared, pitch = _layout(maps, rows, columns)
    _, filters, height, width = out.shape
    covered = (height + 1) // 2 * pitch
    responses = np.empty((2, 4, covered + WIDE), np.float32)
    nothing = zeros(WIDE), zeros(WIDE), zeros(WIDE), zeros(WIDE)
    for index in range(start, stop):
        _place(maps, index, buffer, rows // 2, columns // 2, pitch)
        for number in range(quads.shape[1]):
            quad = quads[index // count % len(quads), number]
            for position in range(0, covered, WIDE):
                common = _respond(buffer, position, taps, quad, 0, shared, nothing)
                for odd in range(2):
                    own = (1 + odd) * shared
                    sums = _respond(buffer, position, taps, quad, own, min(own + shared, len(taps)), common)
                    place = 4 * odd * responses.shape[2] + position
                    store(responses, place, sums[0])
                    store(responses, place + responses.shape[2], sums[1])
                    store(responses, place + 2 * responses.shape[2], sums[2])
                    store(responses, place + 3 * responses.shape[2], sums[3])
            for member in range(min(4, filters - 4 * number)):
                for y in range(height):
                    for x in range(width):
                        out[index, 4 * number + member, y, x] = responses[
                            y % 2, member, uint64(y // 2 * pitch + x)
                        ]


@compiled
def _hash_and_count(
    maps: Any,
    count: int,
    quads: Any,
    rows: int,
    columns: int,
    start: int,
    stop: int,
    thresholds: Any,
    block: tuple[int, int],
    stride: tuple[int, int],
    floats: bool,
    out: Any,
) -> None:
    buffer, taps, shared, pitch = _layout(maps, rows, columns)
    covered = ((out.shape[1] - 1) * stride[0] + block[0] + 1) // 2 * pitch
    codes = np.empty((2, covered + WIDE), np.int32)
    nothing = zeros(WIDE), zeros(WIDE), zeros(WIDE), zeros(WIDE)
    # The pixels of one line of a row of blocks, and their histograms. Neighbours often share a code, so
    # going from block to block keeps each increment from waiting for the one before.
    visits = np.empty((block[1] * out.shape[2], 2), np.uint32)
    for visit in range(len(visits)):
        x, column = divmod(visit, out.shape[2])
        visits[visit, 0], visits[visit, 1] = column * stride[1] + x, column * out.shape[3]
    one = np.ones(1, out.dtype)[0]
    for index in range(start, stop):
        threshold = thresholds[index // count]
        if floats and np.isnan(threshold):
            out[index].fill(threshold)
            continue
        _place(maps, index, buffer, rows // 2, columns // 2, pitch)
        codes.fill(0)
        for number in range(quads.shape[1]):
            quad = quads[index // count % len(quads), number]
            for position in range(0, covered, WIDE):
                common = _respond(buffer, position, taps, quad, 0, shared, nothing)
                for odd in range(2):
                    own = (1 + odd) * shared
                    sums = _respond(buffer, position, taps, quad, own, min(own + shared, len(taps)), common)
                    place = odd * codes.shape[1] + position
                    code = add_where_above(sums[0], threshold, 1 << 4 * number, load(codes, place, WIDE))
                    code = add_where_above(sums[1], threshold, 2 << 4 * number, code)
                    code = add_where_above(sums[2], threshold, 4 << 4 * number, code)
                    store(codes, place, add_where_above(sums[3], threshold, 8 << 4 * number, code))
        for row in range(out.shape[1]):
            tally = out[index, row].reshape(-1)
            tally.fill(0)
            for y in range(row * stride[0], row * stride[0] + block[0]):
                _count_line(codes, y % 2, uint64(y // 2 * pitch), visits, tally, one)


@compiled(forceinline=True)
def _count_line(codes: Any, odd: int, start: Any, visits: Any, tally: Any, one: Any) -> None:
    for visit in range(len(visits)):
        tally[visits[visit, 1] + uint64(codes[odd, start + visits[visit, 0]])] += one
