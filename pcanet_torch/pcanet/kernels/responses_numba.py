"""CPU twins of `responses`. The last two stages' responses never leave the cache, nor do one map's codes."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..._core.jit import compiled
from ..._core.simd import REGISTER, WIDE, append_sign, prefetch, store_inside, zeros
from ..._core.threads import parallel_ranges
from .counting_numba import Counting, count_blocks, plan_counting
from .filtering_numba import (
    BAND,
    Layout,
    filter_planes,
    four_responses,
    four_rows,
    make_room,
    mix_rows,
    mix_taps,
    whole_registers,
)

_WORK_PER_PIECE = 8_000_000  # multiplications; waking a thread for fewer costs more than it gains
_WORK_PER_PIXEL = 150  # what mixing and counting cost, in multiplications


def filter_maps(maps: Tensor, bank: Tensor) -> Tensor:
    (images, groups, count, _, height, width), filters = maps.shape, bank.shape[1]
    out = maps.new_empty(images, groups, count * filters, 1, height, width)
    flat, responses = maps.flatten(0, 2).numpy(), out.view(-1, filters, height, width).numpy()
    layout, quads = mix_taps(bank.numpy(), height, width)

    def write(start: int, stop: int) -> None:
        _filter(flat, count, (layout, quads, make_room(layout)), start, stop, responses)

    parallel_ranges(write, len(flat), _worth_a_thread(quads, height * width))
    return out


def hash_and_count(
    maps: Tensor, banks: list[Tensor], thresholds: Tensor, block: list[int], stride: list[int], out: Tensor
) -> None:
    for bank in banks[:-2]:
        maps = filter_maps(maps, bank)
    flat, size, bits = maps.flatten(0, 2).numpy(), maps.shape[4:], banks[-1].shape[1]
    height, width = (out.shape[3] - 1) * stride[0] + block[0], (out.shape[4] - 1) * stride[1] + block[1]
    earlier = mix_taps(banks[-2].numpy(), *size) if len(banks) > 1 else None
    # A bit is the sign of the threshold less the response. The first filter's is shifted in last.
    layout, quads = mix_taps(-banks[-1].numpy()[:, ::-1], height, size[1])
    counting, tally = plan_counting(tuple(block), tuple(stride), *out.shape[3:])
    limits, counts = thresholds.numpy().ravel(), out.numpy().reshape(len(flat), -1, *out.shape[3:])

    def write(start: int, stop: int) -> None:
        stages = earlier and (*earlier, make_room(earlier[0])), (layout, quads, make_room(layout))
        made = maps.new_empty(4 if earlier else 0, 1, *size).numpy()
        codes = maps.new_empty(height, whole_registers(width)).numpy()
        room: Any = made, made[:, 0], codes, np.empty(*tally)
        _hash_and_count(flat, maps.shape[2], *stages, bits, limits, counting, room, start, stop, counts)

    total = len(flat) * -(-counts.shape[1] // 4)
    parallel_ranges(write, total, _worth_a_thread(quads, min(counts.shape[1], 4) * height * width))
    if out.is_floating_point() and np.isnan(limits).any():
        out[thresholds.isnan()] = torch.nan


def _worth_a_thread(quads: np.ndarray, pixels: int) -> int:
    """Return how many times that many pixels make a piece of work."""
    return _WORK_PER_PIECE // ((quads[0].size // BAND + _WORK_PER_PIXEL) * pixels)


@compiled(allocates=False)
def _filter(maps: Any, count: int, stage: Any, start: int, stop: int, out: Any) -> None:
    layout, quads, room = stage
    for index in range(start, stop):
        _filter_map(maps[index], layout, quads[index // count % len(quads)], room, out[index])


@compiled(allocates=False)
def _hash_and_count(
    maps: Any,
    count: int,
    earlier: Any,
    last: Any,
    bits: int,
    thresholds: Any,
    counting: Counting,
    room: Any,
    start: int,
    stop: int,
    out: Any,
) -> None:
    """Take tasks of up to four maps, which the `earlier` stage makes unless it is None, through the `last`.

    A stage is its layout, its taps and its room. `out` is `(maps, earlier filters, rows, columns, bins)`.
    """
    (made, made_rows, codes, tally), (layout, quads, planes), filters = room, last, out.shape[1]
    for task in range(start, stop):
        index, quad = divmod(task, -(-filters // 4))
        group, threshold = index // count % len(quads), thresholds[index // count]
        inputs, members = maps[index:], min(4, filters - 4 * quad)
        if earlier is not None:
            inputs, taps = made, earlier[1][group][quad : quad + 1]
            _filter_map(maps[index], earlier[0], taps, earlier[2], made_rows[:members])
        for member in range(members):
            counts = out[index, 4 * quad + member]
            _hash_map(inputs[member], layout, quads[group], planes, bits, threshold, codes, counts)
            count_blocks(codes.view(np.uint32), counting, tally, counts)


@compiled(inlined=True)
def _filter_map(pixels: Any, layout: Layout, quads: Any, room: Any, out: Any) -> None:
    (planes, sums), steps = room, layout.steps
    for step in range(len(steps)):
        top, position = steps[step, 0], steps[step, 1]
        if position == 0:
            mix_rows(pixels, top, layout, planes)
        for quad in range(len(quads)):
            members = min(4, len(out) - 4 * quad)
            filter_planes(planes, position, layout, quads[quad], members, sums)
            for lane in range(0, WIDE, REGISTER):
                band, x = divmod(np.uint32(position + lane), np.uint32(layout.pitch))
                for member in range(members):
                    for half in range(2):
                        rows = four_responses(sums, member, half, lane, np.float32(0))
                        _store_rows(rows, out[4 * quad + member], top + band * BAND + 4 * half, x)


@compiled(inlined=True)
def _hash_map(
    pixels: Any, layout: Layout, quads: Any, room: Any, bits: int, threshold: float, codes: Any, counts: Any
) -> None:
    """Fill `codes`. Meanwhile the `counts` that they will go to are brought into the cache."""
    (planes, sums), steps, line = room, layout.steps, 64 // counts.itemsize
    lines = counts.size // (line * len(steps) * len(quads)) + 1
    for step in range(len(steps)):
        top, position = steps[step, 0], steps[step, 1]
        if position == 0:
            mix_rows(pixels, top, layout, planes)
        for quad in range(len(quads)):
            for number in range(lines):
                prefetch(counts, ((step * len(quads) + quad) * lines + number) * line)
            members = min(4, bits - 4 * quad)
            filter_planes(planes, position, layout, quads[quad], members, sums)
            for lane in range(0, WIDE, REGISTER):
                band, x = divmod(np.uint32(position + lane), np.uint32(layout.pitch))
                for half in range(2):
                    y = top + band * BAND + 4 * half
                    a = b = c = d = zeros(REGISTER)
                    if quad:
                        a, b, c, d = four_rows(codes, y, x)
                    for member in range(members):
                        rows = four_responses(sums, member, half, lane, threshold)
                        a, b = append_sign(a, rows[0]), append_sign(b, rows[1])
                        c, d = append_sign(c, rows[2]), append_sign(d, rows[3])
                    _store_rows((a, b, c, d), codes, y, x)


@compiled(inlined=True)
def _store_rows(rows: Any, matrix: Any, y: int, x: int) -> None:
    for row in range(4):
        store_inside(matrix, y + row, x, rows[row])
