"""CPU twins of `responses`: responses stay in registers, and one map's codes in the cache.

A map is copied to a flat buffer in which a run of zeros parts each row from the next. Every tap of a
filter is then a fixed offset, and vectors run straight across the ends of rows at any width.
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
    groups, filters, _, rows, columns = bank.shape
    # Filters go four at a time, tap by tap. The spare ones are zero, and so never set a bit.
    padded = np.zeros((groups, -(-filters // 4) * 4, bank[0, 0].numel()), np.float32)
    padded[:, :filters] = bank.numpy().reshape(groups, filters, -1)
    quads = np.ascontiguousarray(padded.reshape(groups, -1, 4, padded.shape[2]).swapaxes(2, 3))
    flat = maps.numpy().reshape(-1, *maps.shape[3:])
    parallel_ranges(
        lambda start, stop: loop(flat, maps.shape[2], quads, rows, columns, start, stop, *arguments),
        len(flat),
        _WORK_PER_PIECE // (padded[0].size * maps.shape[4] * maps.shape[5]),
    )


@compiled
def _layout(maps: Any, rows: int, columns: int) -> tuple[Any, Any, int]:
    """Return the flat buffer (a row of it per channel), each tap's offset in it, and a map row's pitch."""
    _, channels, height, width = maps.shape
    pitch = width + columns // 2
    buffer = np.zeros((channels, (height + rows - 1) * pitch + columns + WIDE), np.float32)
    taps = np.empty(channels * rows * columns, np.int64)
    for tap in range(len(taps)):
        taps[tap] = tap // (rows * columns) * buffer.shape[1] + tap // columns % rows * pitch + tap % columns
    return buffer, taps, pitch


@compiled
def _place(maps: Any, index: int, buffer: Any, corner: int, pitch: int) -> None:
    for channel in range(maps.shape[1]):
        for y in range(maps.shape[2]):
            for x in range(maps.shape[3]):
                buffer[channel, uint64(corner + y * pitch + x)] = maps[index, channel, y, x]


@compiled(inline="always")
def _respond(buffer: Any, position: int, taps: Any, quads: Any, group: int, quad: int) -> Any:
    first, second, third, fourth = zeros(WIDE), zeros(WIDE), zeros(WIDE), zeros(WIDE)
    for tap in range(len(taps)):
        pixels = load(buffer, position + taps[tap], WIDE)
        first = multiply_add(pixels, quads[group, quad, tap, 0], first)
        second = multiply_add(pixels, quads[group, quad, tap, 1], second)
        third = multiply_add(pixels, quads[group, quad, tap, 2], third)
        fourth = multiply_add(pixels, quads[group, quad, tap, 3], fourth)
    return first, second, third, fourth


@compiled
def _filter(
    maps: Any, count: int, quads: Any, rows: int, columns: int, start: int, stop: int, out: Any
) -> None:
    buffer, taps, pitch = _layout(maps, rows, columns)
    _, filters, height, width = out.shape
    length = height * pitch + WIDE
    responses = np.empty((4, length), np.float32)
    for index in range(start, stop):
        _place(maps, index, buffer, rows // 2 * pitch + columns // 2, pitch)
        group = index // count % len(quads)
        for quad in range(quads.shape[1]):
            for position in range(0, height * pitch, WIDE):
                first, second, third, fourth = _respond(buffer, position, taps, quads, group, quad)
                store(responses, position, first)
                store(responses, position + length, second)
                store(responses, position + 2 * length, third)
                store(responses, position + 3 * length, fourth)
            for member in range(min(4, filters - 4 * quad)):
                for y in range(height):
                    for x in range(width):
                        out[index, 4 * quad + member, y, x] = responses[member, uint64(y * pitch + x)]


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
    buffer, taps, pitch = _layout(maps, rows, columns)
    covered = ((out.shape[1] - 1) * stride[0] + block[0]) * pitch
    codes = np.empty(covered + WIDE, np.int32)
    tally = np.zeros(out.shape[2:], np.int32)
    for index in range(start, stop):
        threshold = thresholds[index // count]
        if floats and np.isnan(threshold):
            out[index].fill(threshold)
            continue
        _place(maps, index, buffer, rows // 2 * pitch + columns // 2, pitch)
        group = index // count % len(quads)
        for position in range(0, covered, WIDE):
            code = zeros(WIDE)
            for quad in range(quads.shape[1]):
                first, second, third, fourth = _respond(buffer, position, taps, quads, group, quad)
                code = add_where_above(first, threshold, 1 << 4 * quad, code)
                code = add_where_above(second, threshold, 2 << 4 * quad, code)
                code = add_where_above(third, threshold, 4 << 4 * quad, code)
                code = add_where_above(fourth, threshold, 8 << 4 * quad, code)
            store(codes, position, code)
        for row in range(out.shape[1]):
            _count_row(codes, row * stride[0] * pitch, pitch, block, stride[1], tally)
            for column in range(tally.shape[0]):
                for value in range(tally.shape[1]):
                    out[index, row, column, value] = tally[column, value]
            tally.fill(0)


@compiled
def _count_row(codes: Any, top: int, pitch: int, block: tuple[int, int], step: int, tally: Any) -> None:
    # Neighbouring pixels often share a code. Going from block to block keeps each increment from
    # waiting for the one before.
    for y in range(block[0]):
        for x in range(block[1]):
            for column in range(len(tally)):
                tally[column, uint64(codes[uint64(top + y * pitch + x + column * step)])] += 1
