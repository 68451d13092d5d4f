"""The CPU twin of the histograms: a few rows' codes at a time, counted while they are in cache."""

import math

import numpy as np
import torch
from torch import Tensor

from pcanet_torch._core.jit import compiled
from pcanet_torch._core.threads import parallel_ranges

from ..histograms import BESIDE, DIAGONAL, LUMA, uniform_bins
from .vectors_numba import Array

_CODES = {"rgb": 0, "hsv": 1, "lbp": 2}
_UNIFORM = uniform_bins(torch.device("cpu")).numpy().astype(np.uint8)
_PIXELS_AT_ONCE = 1024


def pixel_shares(pixels: Tensor, code: str, bins: list[int], down: int, across: int) -> Tensor:
    source, length, kind = pixels.contiguous().numpy(), math.prod(bins), _CODES[code]
    photos, _, rows, columns = source.shape
    levels = (*bins, 1, 1)[:3]

    def work(start: int, stop: int) -> tuple[int, Array]:
        return start // rows, _count(source, kind, *levels, down, across, start, stop)

    parts = parallel_ranges(work, photos * rows, 1 + (1 << (14 if kind else 16)) // columns)
    counts = parts[0][1]
    if len(parts) > 1:
        counts = np.zeros((photos, down * across * length), np.int32)
        for first, part in parts:
            counts[first : first + len(part)] += part
    return torch.from_numpy(_shares(counts, length))


@compiled
def _count(
    pixels: Array,
    kind: int,
    first: int,
    second: int,
    third: int,
    down: int,
    across: int,
    start: int,
    stop: int,
) -> Array:
    """The counts of the photos that rows `start` to `stop` of the whole batch touch."""
    photos, _, rows, columns = pixels.shape
    planes, length = pixels.reshape(photos, 3, rows * columns), first * second * third
    band, at_once = across * length, max(1, _PIXELS_AT_ONCE // columns)
    # Neighbours often share a bin, and with one counter each would wait for the last one's count.
    copies, apart = 4 if 4 * down * band < rows * columns else 1, band + 16
    offsets, codes = np.empty(at_once * columns, np.uint32), np.empty(at_once * columns, np.uint32)
    for n in range(len(offsets)):
        offsets[n] = offsets[n - columns] if n >= columns else (n & copies - 1) * apart
    for region in range(1, across):
        for top in range(0, len(offsets), columns):
            for x in range(-(-region * columns // across), -(-(region + 1) * columns // across)):
                offsets[top + x] += region * length
    cells, gray = np.zeros(copies * apart, np.int32), np.zeros((3, columns + 2 if kind == 2 else 0), np.int32)
    counts = np.zeros((-(-stop // rows) - start // rows, down * band), np.int32)
    index = start
    while index < stop:
        photo, top = divmod(index, rows)
        region = top * down // rows
        bottom = min(-(-(region + 1) * rows // down), stop - photo * rows)
        for row in range(top, bottom, at_once):
            begin, end = row * columns, min(row + at_once, bottom) * columns
            red, green, blue = planes[photo, 0, begin:end], planes[photo, 1, begin:], planes[photo, 2, begin:]
            if kind == 0:
                _rgb_codes(red, green, blue, np.uint8(first), offsets, codes)
            elif kind == 1:
                _hsv_codes(
                    red, green, blue, np.uint8(first), np.uint8(second), np.uint8(third), offsets, codes
                )
            else:
                for y in range(row - 2 if row == top else row, end // columns):
                    _gray_row(pixels[photo], y + 1, gray[(y + 1) % 3])
                    if y >= row:
                        _pattern_codes(gray, y, offsets, codes[(y - row) * columns :])
            for n in range(end - begin):
                cells[codes[n]] += 1
        totals = counts[photo - start // rows, region * band :]
        for copy in range(copies):
            own = cells[copy * apart :]
            for n in range(band):
                totals[n] += own[n]
                own[n] = 0
        index += bottom - top
    return counts


@compiled
def _shares(counts: Array, length: int) -> Array:
    regions = counts.reshape(counts.size // length, length)
    out = np.empty(regions.shape, np.float32)
    for region in range(len(regions)):
        total = 0
        for n in range(length):
            total += regions[region, n]
        for n in range(length):
            out[region, n] = np.float32(regions[region, n]) / np.float32(max(total, 1))
    return out.reshape(counts.shape)


@compiled(inlined=True)
def _rgb_codes(red: Array, green: Array, blue: Array, bins: np.uint8, offsets: Array, out: Array) -> None:
    for n in range(len(red)):
        code = ((red[n] * bins >> 8) * bins + (green[n] * bins >> 8)) * bins + (blue[n] * bins >> 8)
        out[n] = np.uint32(code) + offsets[n]


@compiled(error_model="numpy", fastmath={"contract", "nnan", "nsz"})
def _hsv_codes(
    reds: Array,
    greens: Array,
    blues: Array,
    hues: np.uint8,
    saturations: np.uint8,
    values: np.uint8,
    offsets: Array,
    out: Array,
) -> None:
    """Quotients of whole numbers this small round down rightly in float32."""
    real, one = np.float32, np.float32(1)
    for n in range(len(reds)):
        red, green, blue = real(reds[n]), real(greens[n]), real(blues[n])
        value = real(max(reds[n], greens[n], blues[n]))
        chroma = value - real(min(reds[n], greens[n], blues[n]))
        turn = real(6) * chroma
        hue = blue - red + real(2) * chroma if value == green else red - green + real(4) * chroma
        hue = green - blue + (turn if green < blue else real(0)) if value == red else hue
        code = np.floor(hue * real(hues) / max(turn, one)) * real(saturations)
        code += min(np.floor(chroma * real(saturations) / max(value, one)), real(saturations) - one)
        level = min(np.floor((value * real(values) + real(0.5)) * real(1 / 255)), real(values) - one)
        out[n] = np.int32(code * real(values) + level) + offsets[n]


@compiled(inlined=True)
def _gray_row(photo: Array, row: int, out: Array) -> None:
    """With a black pixel at each end, and all black beyond the photo."""
    if not 0 <= row < photo.shape[1]:
        out[:] = 0
        return
    red, green, blue = photo[0, row], photo[1, row], photo[2, row]
    for x in range(len(red)):
        out[x + 1] = (red[x] * LUMA[0] + green[x] * LUMA[1] + blue[x] * LUMA[2] + (1 << 15)) >> 16


@compiled(inlined=True)
def _pattern_codes(gray: Array, row: int, offsets: Array, out: Array) -> None:
    above, here, below = gray[(row - 1) % 3], gray[row % 3], gray[(row + 1) % 3]
    for x in range(len(here) - 2):
        centre = here[x + 1]
        right, up, left, down = here[x + 2], above[x + 1], here[x], below[x + 1]
        bar = np.int32(centre * (2 * BESIDE + DIAGONAL))
        out[x] = (
            (right >= centre)
            | (np.int32((right + up) * BESIDE + above[x + 2] * DIAGONAL) >= bar) << 1
            | (up >= centre) << 2
            | (np.int32((up + left) * BESIDE + above[x] * DIAGONAL) >= bar) << 3
            | (left >= centre) << 4
            | (np.int32((left + down) * BESIDE + below[x] * DIAGONAL) >= bar) << 5
            | (down >= centre) << 6
            | (np.int32((down + right) * BESIDE + below[x + 2] * DIAGONAL) >= bar) << 7
        )
    for x in range(len(here) - 2):
        out[x] = _UNIFORM[out[x]] + offsets[x]
