"""The HSY colour space of the plant paper."""

import math
from typing import Any

import torch
from torch import Tensor

from ._core.arrays import as_tensor
from ._core.backend import kernel

# Well under one step of a 16-bit image, and well over what resizing in float32 does to a grey.
GREY = 4e-6
LUMINANCE = 0.2126, 0.7152, 0.0722  # of red, green and blue, as in Rec. 709


def as_float(images: Tensor) -> Tensor:
    """Return images as float32. uint8 and uint16 are scaled to [0, 1]; other types keep their values."""
    unsigned = images.dtype in (torch.uint8, torch.uint16)
    return images.float() / torch.iinfo(images.dtype).max if unsigned else images.float()


def luminance(red: Tensor, green: Tensor, blue: Tensor) -> Tensor:
    return LUMINANCE[0] * red + LUMINANCE[1] * green + LUMINANCE[2] * blue


def rgb_to_hsy(images: Any) -> Tensor:
    """Turn RGB images `(..., 3, H, W)`, uint8 or in [0, 1], into hue, saturation and luminance in [0, 1].

    Hue is a fraction of a turn from red, and 0 for a grey. The result is float32.

    >>> rgb_to_hsy(torch.tensor([0.0, 1.0, 0.0]).view(3, 1, 1)).flatten()
    tensor([0.3333, 1.0000, 0.7152])
    """
    images = as_tensor(images)
    if images.ndim < 3 or images.shape[-3] != 3:
        raise ValueError(f"expected RGB images of shape (..., 3, H, W), got {tuple(images.shape)}")
    return hsy(images)


@kernel(cpu="color_numba", traceable=True)
def hsy(images: Tensor) -> Tensor:
    red, green, blue = as_float(images).contiguous().unbind(-3)
    brightest = red.maximum(green).maximum(blue)
    saturation = brightest - red.minimum(green).minimum(blue)
    rounding = GREY * brightest
    # Where green equals blue, reds sit on the seam between hues 0 and 1: rounding must not pick the side.
    across = green - blue
    across = across * (across.abs() > rounding) + 0.0
    turn = torch.atan2(math.sqrt(3) / 2 * across, red - (green + blue) / 2) / math.tau
    hue = (turn - turn.floor()) * (saturation > rounding)
    return torch.stack([hue, saturation, luminance(red, green, blue)], -3)
