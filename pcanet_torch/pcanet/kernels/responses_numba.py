"""CPU twins of `responses`: responses never leave the cache, nor do one map's codes.

A map is copied to a flat buffer in which a run of zeros parts each row from the next. Every tap of a
filter is then a fixed offset, and vectors run straight across the ends of rows at any width.

Down the columns the filtering is Toom and Cook's: four rows of responses to four rows of taps take seven
products instead of sixteen. Seven planes, each a mix of the map's rows, are filtered by seven mixes of the
taps, and the rows of responses are mixes of the results. At these points float32 rounds about as much
as in the direct sum; more rows at once would bring its error up to the hash's threshold.
"""

from typing import Any

import numpy as np
import torch
from numpy import uint64
from torch import Tensor

from ..._core.jit import compiled
from ..._core.simd import HALF, WIDE, add_where_above, aligned, copy_run, load, multiply_add, store, zeros
from ..._core.threads import parallel_ranges
from .counting_numba import count_blocks, plan_counting

_WORK_PER_PIECE = 8_000_000  # multiplications; waking a thread for fewer costs more than it gains
_WORK_PER_PIXEL = 150  # what copying, mixing and counting cost, in multiplications

_POINTS = np.array([0, 1, -1, 2, -2, 0.5])  # and infinity
_PLANES = 7
_RUN = 64  # taps that are added in one chain; over many channels, a longer one gathers too much rounding


def _powers(count: int) -> Any:
    return np.vstack([np.vander(_POINTS, count, increasing=True), np.eye(count)[-1]])


# Each plane is scaled so that its mix of rows is exact in binary.
_SCALES = np.append((_POINTS[:, None] - _POINTS + np.eye(6)).prod(1), 1)[:, None]
_ROW_MIXES = (np.linalg.inv(_powers(_PLANES)).T * _SCALES).round(6).astype(np.float32)
_TAP_MIXES = _powers(4) / _SCALES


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
    quads, flat = _mix_taps(bank.numpy()), maps.numpy().reshape(-1, *maps.shape[3:])
    shared = flat, maps.shape[2], quads, *bank.shape[3:]
    parallel_ranges(
        lambda start, stop: loop(*shared, start, stop, *arguments),
        len(flat),
        _WORK_PER_PIECE // ((quads[0].size // 4 + _WORK_PER_PIXEL) * maps.shape[4] * maps.shape[5]),
    )


@compiled
def _mix_taps(bank: Any) -> Any:
    """Return `(groups, quad, taps, 4)`: filters go four at a time, and the spare ones are zero.

    Taps are ordered by plane, band of four rows, channel and column. The last plane takes a band's fourth
    row alone, which the last band of an odd kernel lacks.
    """
    groups, filters, channels, rows, columns = bank.shape
    bands = rows // 4 + 1
    quads = np.zeros((groups, -(-filters // 4), (_PLANES * bands - 1) * channels * columns, 4), np.float32)
    for group, number, strip in np.ndindex(groups, filters, _PLANES * bands - 1):
        plane, band = divmod(strip, bands)
        for channel, column in np.ndindex(channels, columns):
            mixed = 0.0
            for row in range(4 * band, min(4 * band + 4, rows)):
                mixed += _TAP_MIXES[plane, row % 4] * bank[group, number, channel, row, column]
            quads[group, number // 4, (strip * channels + channel) * columns + column, number % 4] = mixed
    return quads


@compiled
def _layout(maps: Any, rows: int, columns: int) -> tuple[Any, Any, Any, int]:
    """Return room for a channel's rows by their place in a band, the planes, each tap's offset, the pitch."""
    _, channels, height, width = maps.shape
    pitch, bands = width + columns // 2, rows // 4 + 1
    length = -(-((-(-height // 4) + bands - 1) * pitch + columns + WIDE) // HALF) * HALF
    taps = np.empty((_PLANES * bands - 1) * channels * columns, np.int64)
    for tap in range(len(taps)):
        plane, band = divmod(tap // (channels * columns), bands)
        taps[tap] = (tap // columns % channels * _PLANES + plane) * length + band * pitch + tap % columns
    lines = np.zeros((4, length + pitch), np.float32)
    return lines, aligned(channels * _PLANES, length), taps, pitch


@compiled(inlined=True)
def _mix_rows(pixels: Any, top: int, left: int, pitch: int, lines: Any, planes: Any) -> None:
    (channels, height, width), length = pixels.shape, planes.shape[1]
    for channel in range(channels):
        for first in range(4):
            to = (top + first) % 4 * lines.shape[1] + (top + first) // 4 * pitch + left
            for y in range(first, height, 4):
                copy_run(pixels, (channel * height + y) * width, lines, to, width)
                to += pitch
        for position in range(0, length, HALF):
            rows = _band(lines, position) + _band(lines, position + pitch)
            for plane in range(_PLANES):
                mixed = zeros(HALF)
                for row in range(_PLANES):
                    mixed = multiply_add(rows[row], _ROW_MIXES[plane, row], mixed)
                store(planes, (channel * _PLANES + plane) * length + position, mixed)


@compiled(inlined=True)
def _band(lines: Any, position: int) -> Any:
    step = lines.shape[1]
    upper = load(lines, position, HALF), load(lines, position + step, HALF)
    return (*upper, load(lines, position + 2 * step, HALF), load(lines, position + 3 * step, HALF))


@compiled(inlined=True)
def _filter_planes(
    planes: Any, position: int, taps: Any, each: int, quad: Any, members: int, sums: Any
) -> None:
    """Fill `sums`, `(4, planes, WIDE)`, with four filters' results. A plane has `each` taps at most."""
    for plane in range(_PLANES):
        start = plane * each
        stop = min(start + min(each, _RUN), len(taps))
        for member, total in enumerate(_four_sums(planes, position, taps, start, stop, quad, members)):
            store(sums, (member * _PLANES + plane) * WIDE, total)
    for done in range(_RUN, each, _RUN):
        for plane in range(_PLANES):
            start = plane * each + done
            stop = min(start + min(each - done, _RUN), len(taps))
            for member, total in enumerate(_four_sums(planes, position, taps, start, stop, quad, members)):
                place = (member * _PLANES + plane) * WIDE
                store(sums, place, load(sums, place, WIDE) + total)


@compiled(inlined=True)
def _four_sums(planes: Any, position: int, taps: Any, start: int, stop: int, quad: Any, members: int) -> Any:
    first, second, third, fourth = zeros(WIDE), zeros(WIDE), zeros(WIDE), zeros(WIDE)
    for tap in range(uint64(start), uint64(stop)):
        pixels = load(planes, position + taps[tap], WIDE)
        first = multiply_add(pixels, quad[tap, 0], first)
        second = multiply_add(pixels, quad[tap, 1], second)
        if members > 2:
            third = multiply_add(pixels, quad[tap, 2], third)
            fourth = multiply_add(pixels, quad[tap, 3], fourth)
    return first, second, third, fourth


@compiled(inlined=True)
def _responses(sums: Any, member: int, lane: int) -> Any:
    """Return four rows of one filter's responses. Row `i` weighs each plane by its point to the power `i`."""
    start = member * _PLANES * WIDE + lane
    one, minus_one = load(sums, start + WIDE, HALF), load(sums, start + 2 * WIDE, HALF)
    two, minus_two = load(sums, start + 3 * WIDE, HALF), load(sums, start + 4 * WIDE, HALF)
    half = load(sums, start + 5 * WIDE, HALF)
    even_one, odd_one, even_two, odd_two = one + minus_one, one - minus_one, two + minus_two, two - minus_two
    return (
        load(sums, start, HALF) + half + (even_one + even_two),
        multiply_add(half, 0.5, multiply_add(odd_two, 2, odd_one)),
        multiply_add(half, 0.25, multiply_add(even_two, 4, even_one)),
        multiply_add(half, 0.125, load(sums, start + 6 * WIDE, HALF)) + multiply_add(odd_two, 8, odd_one),
    )


@compiled
def _filter(
    maps: Any, count: int, quads: Any, rows: int, columns: int, start: int, stop: int, out: Any
) -> None:
    lines, planes, taps, pitch = _layout(maps, rows, columns)
    _, filters, height, width = out.shape
    covered, each = -(-height // 4) * pitch - columns // 2, (rows // 4 + 1) * maps.shape[1] * columns
    sums, responses = aligned(4 * _PLANES, WIDE), aligned(4 * 4, covered + WIDE)
    for index in range(start, stop):
        _mix_rows(maps[index], rows // 2, columns // 2, pitch, lines, planes)
        for number in range(quads.shape[1]):
            quad, members = quads[index // count % len(quads), number], min(4, filters - 4 * number)
            for position in range(0, covered, WIDE):
                _filter_planes(planes, position, taps, each, quad, members, sums)
                for member in range(members):
                    for lane in range(0, WIDE, HALF):
                        for row, values in enumerate(_responses(sums, member, lane)):
                            store(
                                responses, (4 * member + row) * responses.shape[1] + position + lane, values
                            )
            for member, y in np.ndindex(members, height):
                source = (4 * member + y % 4) * responses.shape[1] + y // 4 * pitch
                copy_run(
                    responses,
                    source,
                    out,
                    ((index * filters + 4 * number + member) * height + y) * width,
                    width,
                )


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
    lines, planes, taps, pitch = _layout(maps, rows, columns)
    height, width = (out.shape[1] - 1) * stride[0] + block[0], (out.shape[2] - 1) * stride[1] + block[1]
    covered, each = (height - 1) // 4 * pitch + width, (rows // 4 + 1) * maps.shape[1] * columns
    sums, codes = aligned(quads.shape[1] * 4 * _PLANES, WIDE), np.empty((4, covered + WIDE), np.int32)
    plan, bits = plan_counting(block, stride, out), int(np.log2(out.shape[3]) + 0.5)
    for index in range(start, stop):
        threshold = thresholds[index // count]
        if floats and np.isnan(threshold):
            out[index].fill(threshold)
            continue
        _mix_rows(maps[index], rows // 2, columns // 2, pitch, lines, planes)
        own = quads[index // count % len(quads)]
        for position in range(0, covered, WIDE):
            for number in range(len(own)):
                _filter_planes(
                    planes, position, taps, each, own[number], bits - 4 * number, sums[4 * _PLANES * number :]
                )
            for lane in range(0, WIDE, HALF):
                _pack_bits(sums, bits, lane, threshold, codes, position + lane)
        count_blocks(codes, pitch, block, stride, plan, out[index])


@compiled(inlined=True)
def _pack_bits(sums: Any, bits: int, lane: int, threshold: float, codes: Any, position: int) -> None:
    first, second, third, fourth = zeros(HALF), zeros(HALF), zeros(HALF), zeros(HALF)
    for bit in range(bits):
        responses = _responses(sums, bit, lane)
        first = add_where_above(responses[0], threshold, 1 << bit, first)
        second = add_where_above(responses[1], threshold, 1 << bit, second)
        third = add_where_above(responses[2], threshold, 1 << bit, third)
        fourth = add_where_above(responses[3], threshold, 1 << bit, fourth)
    for row, code in enumerate((first, second, third, fourth)):
        store(codes, row * codes.shape[1] + position, code)
