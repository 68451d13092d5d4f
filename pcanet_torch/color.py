"""The colour spaces of both packages that kornia lacks: the plant paper's HSY, and opponent colours."""

import math

import torch
from torch import Tensor

from ._core.arrays import ArrayLike, as_pixels

# Well under one step of a 16-bit image, and well over what resizing in float32 does to a grey.
_ROUNDING = 4e-6


def as_float(images: Tensor) -> Tensor:
    """Return images as float32. uint8 and uint16 are scaled to [0, 1]; other types keep their values."""
    unsigned = images.dtype in (torch.uint8, torch.uint16)
    return images.float().div_(torch.iinfo(images.dtype).max) if unsigned else images.float()


def luminance(red: Tensor, green: Tensor, blue: Tensor) -> Tensor:
    """Return the luminance of Rec. 709. Importing kornia for it would add 0.2 s to every plant command."""
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue


def opponent_colors(red: Tensor, green: Tensor, blue: Tensor) -> tuple[Tensor, Tensor]:
    """Return red minus green, and yellow minus blue. Both are exactly 0 for a grey."""
    return red - green, (red + green).mul_(0.5).sub_(blue)


def rgb_to_hsy(images: ArrayLike) -> Tensor:
    """Convert RGB images to hue, saturation and luminance.

    Hue is the direction of the opponent colours, as a fraction of a turn from red, and 0 for a grey.
    Saturation is the brightest channel minus the darkest. Luminance is that of Rec. 709.

    Args:
        images: `(..., 3, H, W)`, uint8, uint16, or float in [0, 1].

    Returns:
        float32 of the same shape, in [0, 1]. A pixel with NaN in any channel is NaN in all three.

    Example:
        >>> rgb_to_hsy(torch.tensor([0.0, 1.0, 0.0]).view(3, 1, 1)).flatten()
        tensor([0.3333, 1.0000, 0.7152])
    """
    images = as_pixels(images)
    if images.ndim < 3 or images.shape[-3] != 3:
        raise ValueError(f"expected RGB images of shape (..., 3, H, W), got {tuple(images.shape)}")
    red, green, blue = as_float(images.contiguous()).unbind(-3)
    brightest = red.maximum(green).maximum(blue)
    saturation = brightest - red.minimum(green).minimum(blue)
    rounding = _ROUNDING * brightest
    green_blue, cyan_red = opponent_colors(green, blue, red)
    # Where green equals blue, reds sit on the seam between hues 0 and 1: rounding must not pick the side.
    green_blue = green_blue * (green_blue.abs() > rounding) + 0.0
    turn = torch.atan2(math.sqrt(3) / 2 * green_blue, 0 - cyan_red) / math.tau  # ONNX's is wrong at -0.0
    hue = (turn - turn.floor()) * (saturation > rounding)
    return torch.stack([hue, saturation, luminance(red, green, blue)], -3)
