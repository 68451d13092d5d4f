"""The CPU twin of `stretch`.

Blending whole rows vectorises and blending neighbours in a row does not, so a band of rows is turned
on its side for the second pass.
"""

from typing import Any

import numpy as np
import torch
from numpy import uint64
from torch import Tensor

from ...._core.jit import compiled
from ...._core.memory import empty
from ...._core.threads import parallel_ranges
from ....color import as_float

_PIXELS_PER_PIECE = 1 << 18
_BAND = 48  # rows that are turned at a time; a power of two would make columns share cache sets


def stretch(images: Tensor, size: tuple[int, int]) -> Tensor:
    if not images.numel():
        return NotImplemented
    pixels = (images if images.dtype == torch.uint8 else as_float(images)).contiguous().flatten(0, 1).numpy()
    out = empty(images, (*images.shape[:2], *size), torch.float32)
    stretched, unit = out.flatten(0, 1).numpy(), 1 / 255 if images.dtype == torch.uint8 else 1.0
    parallel_ranges(
        lambda start, stop: _stretch(pixels[start:stop], unit, stretched[start:stop]),
        len(pixels),
        _PIXELS_PER_PIECE // pixels[0].size,
    )
    return out


@compiled
def _stretch(pixels: Any, unit: float, out: Any) -> None:
    _, height, width = out.shape
    rows, down = _weights(pixels.shape[1], height, 1.0)
    columns, across = _weights(pixels.shape[2], width, unit)
    band = min(height, _BAND)
    short = np.empty((band, pixels.shape[2]), np.float32)
    turned = np.empty((pixels.shape[2], band), np.float32)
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
def _weights(length: int, size: int, unit: float) -> tuple[Any, Any]:
    """Return the span of pixels under each of `size` triangles, and their weights, which sum to `unit`."""
    scale = length / size
    reach = max(scale, 1.0)
    spans = np.empty((size, 2), np.int64)
    weights = np.zeros((size, 2 * int(np.ceil(reach)) + 4))
    for place in range(size):
        centre = (place + 0.5) * scale
        first, end = max(int(centre - reach + 0.5), 0), min(int(centre + reach + 0.5), length)
        spans[place, 0], spans[place, 1] = first, end
        total = 0.0
        for tap in range(end - first):
            weights[place, tap] = max(0.0, 1.0 - abs((tap + first - centre + 0.5) * (1.0 / reach)))
            total += weights[place, tap]
        for tap in range(end - first):
            weights[place, tap] *= unit / total
    return spans, weights.astype(np.float32)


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


@compiled(inline="always")
def _transpose(source: Any, out: Any) -> None:
    for y in range(len(out)):
        for x in range(len(source)):
            out[y, x] = source[x, y]
