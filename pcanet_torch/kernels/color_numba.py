"""The CPU twin of `rgb_to_hsy`: one pass, with a polynomial for the arctangent so that it vectorises."""

import math
from typing import Any

import numpy as np
import torch
from numpy import float32
from torch import Tensor

from .._core.jit import compiled
from .._core.memory import empty
from .._core.threads import parallel_ranges
from ..color import GREY, LUMINANCE, as_float

_PIXELS_PER_PIECE = 1 << 16
# A least-squares fit of atan(t) / (2π·t) on [0, 1] in powers of t², the highest first.
_ARCTANGENT = tuple(
    map(
        float32,
        (
            -0.000630274,
            0.003423232,
            -0.008814170,
            0.015281440,
            -0.022109844,
            0.031740394,
            -0.053045607,
            0.159154824,
        ),
    )
)


def hsy(images: Tensor) -> Tensor:
    if not images.numel():
        return NotImplemented
    pixels = (images if images.dtype == torch.uint8 else as_float(images)).contiguous()
    out = empty(images, images.shape, torch.float32)
    area, white = images.shape[-2] * images.shape[-1], float32(255 if images.dtype == torch.uint8 else 1)
    flat, converted = pixels.numpy().reshape(-1), out.numpy().reshape(-1)
    parallel_ranges(
        lambda start, stop: _convert(flat, white, area, start, stop, converted),
        len(flat) // 3,
        _PIXELS_PER_PIECE,
    )
    return out


@compiled(error_model="numpy")
def _convert(flat: Any, white: Any, area: int, start: int, stop: int, out: Any) -> None:
    """Convert the pixels from `start` to `stop`, counted through all the images."""
    plane = np.uint64(area)
    for image in range(start // area, (stop - 1) // area + 1):
        first, end = max(start, image * area), min(stop, (image + 1) * area)
        for place in range(np.uint64(first + 2 * image * area), np.uint64(end + 2 * image * area)):
            second, third = place + plane, place + plane + plane
            red, green, blue = flat[place] / white, flat[second] / white, flat[third] / white
            brightest = max(red, green, blue)
            saturation, rounding = brightest - min(red, green, blue), float32(GREY) * brightest
            across = green - blue if abs(green - blue) > rounding else float32(0)
            turn = _turn(float32(math.sqrt(3) / 2) * across, red - (green + blue) * float32(0.5))
            light = float32(LUMINANCE[0]) * red + float32(LUMINANCE[1]) * green + float32(LUMINANCE[2]) * blue
            spoilt = light - light  # NaN if any channel is
            out[place] = (turn if saturation > rounding else float32(0)) + spoilt
            out[second], out[third] = saturation + spoilt, light


@compiled(inline="always")
def _turn(y: Any, x: Any) -> Any:
    """Return the direction of (x, y) as a fraction of a turn, from 0 to 1."""
    slope = min(abs(x), abs(y)) / max(abs(x), abs(y), float32(1e-37))
    turn = float32(0)
    for coefficient in _ARCTANGENT:
        turn = turn * (slope * slope) + coefficient
    turn *= slope
    turn = float32(0.25) - turn if abs(y) > abs(x) else turn
    turn = float32(0.5) - turn if x < 0 else turn
    return float32(1) - turn if y < 0 else turn
