"""CUDA twins of `responses`, in float32 multiply-adds.

A thread owns a short column of pixels and keeps their sums for every filter in registers, so that each
value that it loads is used many times. Responses never reach memory: wide codes are added straight
to their histograms, and narrow ones are written as bytes for a second kernel to count.
"""

from functools import reduce
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

_LANES = 128
_SUMS_PER_THREAD = 64
_TALLEST_KERNEL = 21  # the loop over a kernel's rows is unrolled
_MOST_VOTED_BINS = 128  # a warp's histogram costs in proportion to its bins, and atomic additions do not
_MOST_PIXELS = 256


def filter_maps(maps: Tensor, bank: Tensor) -> Tensor:
    if bank.shape[3] > _TALLEST_KERNEL:
        return NotImplemented
    images, groups, count, _, height, width = maps.shape
    filters = bank.shape[1]
    out = maps.new_empty(images, groups, count * filters, 1, height, width)
    _launch(maps, bank, None, out, (height, width), triton.cdiv(filters, triton.cdiv(filters, 10)))
    return out


def hash_and_count(
    maps: Tensor, banks: list[Tensor], thresholds: Tensor, block: list[int], stride: list[int], out: Tensor
) -> Any:
    if any(bank.shape[3] > _TALLEST_KERNEL for bank in banks):
        return NotImplemented
    maps, bank = reduce(filter_maps, banks[:-1], maps), banks[-1]
    *_, block_rows, block_columns, bins = out.shape
    covered = (block_rows - 1) * stride[0] + block[0], (block_columns - 1) * stride[1] + block[1]
    # Atomic additions need the counts cleared first, which costs more for floats.
    if bins > _MOST_VOTED_BINS * (1 + out.is_floating_point()):
        if out.is_floating_point():
            out.flatten(2).copy_(0 * thresholds[:, :, None])
        else:
            out = out.view(torch.int32).zero_()
        _launch(maps, bank, thresholds, out, covered, bank.shape[1], (*block, *stride, bins // out.shape[-1]))
        return None
    codes = maps.new_empty(*maps.shape[:3], *covered, dtype=torch.uint8)
    _launch(maps, bank, thresholds, codes, covered, bank.shape[1])
    area = block[0] * block[1]
    _count[(out.numel() // bins,)](
        *(codes, thresholds, out, maps.shape[2], *covered, block_rows, block_columns, *stride),
        *(area, block[1], bins, max(32, min(triton.next_power_of_2(area), _MOST_PIXELS))),
        num_warps=1,
    )
    return None


def _launch(
    maps: Tensor,
    bank: Tensor,
    thresholds: Tensor | None,
    out: Tensor,
    size: tuple[int, int],
    at_once: int,
    blocks: tuple[int, ...] = (0, 0, 0, 0, 0),
) -> None:
    """Write responses over `size`. With `thresholds`, write codes; with `blocks` too, count them."""
    images, groups, count, channels, height, width = maps.shape
    _, filters, _, rows, columns = bank.shape
    tall = min(8, _SUMS_PER_THREAD // at_once)
    threads = images * count * triton.cdiv(size[0], tall) * size[1]
    _correlate[(triton.cdiv(threads, _LANES) * groups * triton.cdiv(filters, at_once),)](
        *(maps, bank, thresholds, out, images, groups, count, height, width, *size),
        *(filters, channels, rows, columns, at_once, tall, _LANES, *blocks),
        HASH=thresholds is not None,
        num_warps=_LANES // 32,
    )


@triton.jit(do_not_specialize=["images", "groups", "count", "height", "width", "out_height", "out_width"])
def _correlate(
    maps: tl.tensor,
    bank: tl.tensor,
    thresholds: tl.tensor,
    out: tl.tensor,
    images: tl.tensor,
    groups: tl.tensor,
    count: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    out_height: tl.tensor,
    out_width: tl.tensor,
    FILTERS: tl.constexpr,
    CHANNELS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    AT_ONCE: tl.constexpr,
    TALL: tl.constexpr,
    LANES: tl.constexpr,
    BLOCK_HEIGHT: tl.constexpr,
    BLOCK_WIDTH: tl.constexpr,
    DOWN: tl.constexpr,
    ACROSS: tl.constexpr,
    PER_WORD: tl.constexpr,
    HASH: tl.constexpr,
) -> None:
    PASSES: tl.constexpr = (FILTERS + AT_ONCE - 1) // AT_ONCE
    TAPS: tl.constexpr = CHANNELS * ROWS * COLUMNS
    first = tl.program_id(0) % PASSES * AT_ONCE
    group = tl.program_id(0) // PASSES % groups
    thread = tl.program_id(0) // PASSES // groups * LANES + tl.arange(0, LANES)
    strips = tl.cdiv(out_height, TALL)
    x = thread % out_width
    top = thread // out_width % strips * TALL
    source = thread // out_width // strips
    real = source < images * count
    image_group = source // count * groups + group
    index = image_group.to(tl.int64) * count + source % count

    sums: tl.tuple = ()
    for _ in tl.static_range(AT_ONCE * TALL):
        sums += (tl.zeros([LANES], tl.float32),)
    for step in tl.range(CHANNELS * COLUMNS, loop_unroll_factor=1):
        channel, column = step // COLUMNS, step % COLUMNS
        left = x + column - COLUMNS // 2
        inside = real & (left >= 0) & (left < width)
        start = maps + ((index * CHANNELS + channel) * height + top - ROWS // 2) * width + left
        pixels: tl.tuple = ()
        for row in tl.static_range(TALL + ROWS - 1):
            y = top + row - ROWS // 2
            pixels += (tl.load(start + row * width, inside & (y >= 0) & (y < height), 0.0),)
        updated: tl.tuple = ()
        for member in tl.static_range(AT_ONCE):
            chosen = member if PASSES == 1 else tl.minimum(first + member, FILTERS - 1)
            taps = bank + (group * FILTERS * TAPS + channel * ROWS * COLUMNS + column) + chosen * TAPS
            weights: tl.tuple = ()
            for row in tl.static_range(ROWS):
                weights += (tl.load(taps + row * COLUMNS),)
            for down in tl.static_range(TALL):
                total = sums[member * TALL + down]
                for row in tl.static_range(ROWS):
                    total += pixels[down + row] * weights[row]
                updated += (total,)
        sums = updated

    if HASH:
        threshold = tl.load(thresholds + image_group, real, 0.0)
    for down in tl.static_range(TALL):
        wanted = real & (top + down < out_height)
        if HASH:
            code = tl.zeros([LANES], tl.int32)
            for bit in tl.static_range(AT_ONCE):
                code += tl.where(sums[bit * TALL + down] > threshold, 1 << bit, 0)
            if PER_WORD:
                # Narrow counts share a word. None can carry into the next, as each holds a block's area.
                amount = (1 << code % PER_WORD * (32 // PER_WORD)).to(out.dtype.element_ty)
                _add_to_blocks(
                    out + code // PER_WORD, amount, wanted, index, top + down, x, out_height, out_width,
                    BLOCK_HEIGHT, BLOCK_WIDTH, DOWN, ACROSS, 2**FILTERS // PER_WORD,
                )  # fmt: skip
            else:
                tl.store(out + (index * out_height + top + down) * out_width + x, code, wanted)
        else:
            for member in tl.static_range(AT_ONCE):
                place = ((index * FILTERS + first + member) * out_height + top + down) * out_width + x
                tl.store(out + place, sums[member * TALL + down], wanted & (first + member < FILTERS))


@triton.jit
def _add_to_blocks(
    words: tl.tensor,
    amount: tl.tensor,
    wanted: tl.tensor,
    index: tl.tensor,
    y: tl.tensor,
    x: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    BLOCK_HEIGHT: tl.constexpr,
    BLOCK_WIDTH: tl.constexpr,
    DOWN: tl.constexpr,
    ACROSS: tl.constexpr,
    WORDS: tl.constexpr,
) -> None:
    """Add to one word of the histogram of every block that holds pixel (y, x) of map `index`."""
    rows, columns = (height - BLOCK_HEIGHT) // DOWN + 1, (width - BLOCK_WIDTH) // ACROSS + 1
    for up in range((BLOCK_HEIGHT + DOWN - 1) // DOWN):
        row = y // DOWN - up
        in_row = wanted & (row >= 0) & (row < rows) & (y - row * DOWN < BLOCK_HEIGHT)
        for back in range((BLOCK_WIDTH + ACROSS - 1) // ACROSS):
            column = x // ACROSS - back
            inside = in_row & (column >= 0) & (column < columns) & (x - column * ACROSS < BLOCK_WIDTH)
            tl.atomic_add(
                words + ((index * rows + row) * columns + column) * WORDS, amount, inside, "relaxed"
            )


@triton.jit(do_not_specialize=["count", "height", "width", "block_rows", "block_columns", "down", "across"])
def _count(
    codes: tl.tensor,
    thresholds: tl.tensor,
    out: tl.tensor,
    count: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    block_rows: tl.tensor,
    block_columns: tl.tensor,
    down: tl.tensor,
    across: tl.tensor,
    AREA: tl.constexpr,
    BLOCK_WIDTH: tl.constexpr,
    BINS: tl.constexpr,
    PIXELS: tl.constexpr,
) -> None:
    """Count one block's codes, by the votes of a warp."""
    block = tl.program_id(0)
    index = block // block_columns // block_rows
    top, left = block // block_columns % block_rows * down, block % block_columns * across
    corner = codes + (index.to(tl.int64) * height + top) * width + left
    tally = tl.zeros([BINS], tl.int32)
    for start in range(0, AREA, PIXELS):
        pixel = start + tl.arange(0, PIXELS)
        code = tl.load(corner + pixel // BLOCK_WIDTH * width + pixel % BLOCK_WIDTH, pixel < AREA, 0)
        tally += tl.histogram(code.to(tl.int32), BINS, pixel < AREA)
    place = out + block.to(tl.int64) * BINS + tl.arange(0, BINS)
    if out.dtype.element_ty == tl.float32:
        tl.store(place, tally + 0 * tl.load(thresholds + index // count))
    else:
        tl.store(place, tally)
