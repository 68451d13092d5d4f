"""CPU twins of `resizing`. `planes` has Pillow's 22-bit weights and rounding, and so gives its very bytes.

Blending whole rows vectorises and blending neighbours in a row does not, so for the pass across a band
of rows is turned on its side.
"""

from typing import Any

import numpy as np
import torch
from numpy import int32, uint64
from PIL import Image
from torch import Tensor

from ..color import as_float
from ..jit import compiled
from ..memory import empty
from ..threads import parallel_ranges

_BITS = 22
_PIXELS_PER_PIECE = 1 << 18
_BAND = 192  # bytes of a column that are turned at a time; rows a power of two apart would share cache sets


def planes(image: Image.Image, size: tuple[int, int], box: tuple[float, ...]) -> np.ndarray:
    # Pillow keeps a colour pixel in four bytes, and hands those over by a plain copy.
    packing, depth, channels = ("RGBX", 4, 3) if image.mode == "RGB" else ("L", 1, 1)
    pixels = np.frombuffer(image.tobytes("raw", packing), np.uint8).reshape(image.height, -1)
    out = np.empty((channels, size[1], size[0]), np.uint8)
    _stretch_bytes(pixels, depth, np.array(box, np.float32), out)
    return out


def stretch(images: Tensor, size: tuple[int, int]) -> Tensor:
    if type(images) is not Tensor or not images.numel():
        return NotImplemented
    pixels = (images if images.dtype == torch.uint8 else as_float(images)).contiguous().flatten(0, 1).numpy()
    out = empty(images, (*images.shape[:2], *size), torch.float32)
    stretched, unit = out.flatten(0, 1).numpy(), 1 / 255 if images.dtype == torch.uint8 else 1.0
    parallel_ranges(
        lambda start, stop: _stretch_floats(pixels[start:stop], unit, stretched[start:stop]),
        len(pixels),
        _PIXELS_PER_PIECE // pixels[0].size,
    )
    return out


@compiled
def _stretch_floats(pixels: Any, unit: float, out: Any) -> None:
    _, height, width = out.shape
    rows, down = _weights(pixels.shape[1], np.float32(0), np.float32(pixels.shape[1]), height)
    columns, across = _weights(pixels.shape[2], np.float32(0), np.float32(pixels.shape[2]), width)
    down, across, band = down.astype(np.float32), (across * unit).astype(np.float32), min(height, _BAND // 4)
    short, turned = (
        np.empty((band, pixels.shape[2]), np.float32),
        np.empty((pixels.shape[2], band), np.float32),
    )
    blended = np.empty((width, band), np.float32)
    for plane in range(len(pixels)):
        for top in range(0, height, band):
            first = min(top, height - band)  # the last band is moved up, so that it is whole
            for row in range(band):
                short[row].fill(0)
                _add_rows(pixels[plane], rows, down, first + row, short[row])
            _transpose(short, turned)
            blended.fill(0)
            for column in range(width):
                _add_rows(turned, columns, across, column, blended[column])
            _transpose(blended, out[plane, first : first + band])


@compiled
def _stretch_bytes(pixels: Any, depth: int, box: Any, out: Any) -> None:
    _, height, width = out.shape
    columns, across = _whole_weights(pixels.shape[1] // depth, box[0], box[2], width)
    rows, down = _whole_weights(len(pixels), box[1], box[3], height)
    down_first = len(pixels) - height > 2 * max(0, pixels.shape[1] // depth - width)
    downward = box[1] != 0 or box[3] != height or len(pixels) != height
    if down_first:
        pixels = _blend(pixels, rows, down, np.empty((height, pixels.shape[1]), np.uint8))
    if box[0] != 0 or box[2] != width or pixels.shape[1] != width * depth:
        top, bottom = (0, height) if down_first else (rows[0, 0], rows[-1, 1])
        band = min(_BAND, len(pixels) * depth)
        turned = np.empty((pixels.shape[1] // depth, band), np.uint8)
        blended = np.empty((width, band), np.uint8)
        narrow = np.empty((len(pixels), width * depth), np.uint8)
        for first in range(top, bottom, _BAND // depth):
            last = min(first + _BAND // depth, bottom)
            _turn(pixels[first:last], turned, depth)
            _turn(_blend(turned, columns, across, blended), narrow[first:last], depth)
        pixels = narrow
    if downward and not down_first:
        pixels = _blend(pixels, rows, down, np.empty((height, width * depth), np.uint8))
    flat, packed, area = out.reshape(-1), pixels.reshape(-1), uint64(height * width)
    if depth == 1:
        for place in range(area):
            flat[place] = packed[place]
        return
    words = packed.view(np.uint32)
    for place in range(area):
        word = words[place]
        flat[place], flat[area + place], flat[area + area + place] = word, word >> 8, word >> 16


@compiled
def _weights(length: int, start: Any, stop: Any, size: int) -> tuple[Any, Any]:
    """Return the first and the end of the pixels under each of `size` triangles, and their weights."""
    scale = np.float64(stop - start) / size
    reach = max(scale, 1.0)
    spans = np.empty((size, 2), np.int64)
    weights = np.zeros((size, 2 * int(np.ceil(reach)) + 4))
    for place in range(size):
        centre = start + (place + 0.5) * scale
        first, end = max(int(centre - reach + 0.5), 0), min(int(centre + reach + 0.5), length)
        spans[place, 0], spans[place, 1] = first, end
        total = 0.0
        for tap in range(end - first):
            weights[place, tap] = max(0.0, 1.0 - abs((tap + first - centre + 0.5) * (1.0 / reach)))
            total += weights[place, tap]
        for tap in range(end - first if total else 0):
            weights[place, tap] /= total
    return spans, weights


@compiled
def _whole_weights(length: int, start: Any, stop: Any, size: int) -> tuple[Any, Any]:
    spans, weights = _weights(length, start, stop, size)
    return spans, (0.5 + weights * (1 << _BITS)).astype(np.int32)


@compiled
def _blend(source: Any, spans: Any, weights: Any, out: Any) -> Any:
    """Make each row of the bytes `out` a weighted sum of rows of `source`, and return it."""
    sums = np.empty(out.shape[1], np.int32)
    for row in range(len(out)):
        sums.fill(1 << (_BITS - 1))
        _add_rows(source, spans, weights, row, sums)
        for x in range(len(sums)):
            out[row, x] = min(int32(sums[x] >> _BITS), int32(255))
    return out


@compiled(forceinline=True)
def _add_rows(source: Any, spans: Any, weights: Any, row: int, sums: Any) -> None:
    """Add the rows of `source` under one triangle to `sums`, four at a time."""
    first, last = spans[row, 0], spans[row, 1] - 1
    for tap in range(0, last + 1 - first, 4):
        a, b = uint64(first + tap), uint64(min(first + tap + 1, last))
        c, d = uint64(min(first + tap + 2, last)), uint64(min(first + tap + 3, last))
        p, q = weights[row, tap], weights[row, tap + 1]
        r, s = weights[row, tap + 2], weights[row, tap + 3]
        for x in range(len(sums)):
            sums[x] += source[a, x] * p + source[b, x] * q + source[c, x] * r + source[d, x] * s


@compiled
def _turn(source: Any, out: Any, depth: int) -> None:
    """Transpose as many pixels, of `depth` bytes each, as both arrays have room for."""
    if depth == 4:
        _transpose(source.view(np.uint32), out.view(np.uint32))
    else:
        _transpose(source, out)


@compiled(inline="always")
def _transpose(source: Any, out: Any) -> None:
    for y in range(min(len(out), source.shape[1])):
        for x in range(min(len(source), out.shape[1])):
            out[y, x] = source[x, y]
