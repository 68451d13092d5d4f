"""Resizing batches of tensors, with antialiasing.

torchvision's `resize` is the same call of `interpolate` behind an import of 1.3 s. kornia's antialiases
with a Gaussian, and so gives other pixels than Pillow, which resizes the files.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from ...color import as_float

_MOST_SHRINKAGE_ON_CUDA = {"bilinear": 64, "bicubic": 32}  # it runs out of shared memory at 94 and 47


def stretch(images: Tensor, size: tuple[int, int], mode: str = "bilinear") -> Tensor:
    """Stretch `(N, C, H, W)` images to (rows, columns), as float32 on the scale of `as_float`."""
    images = as_float(images)
    for axis, length in (2, size[0]), (3, size[1]):
        if images.is_cuda and images.shape[axis] > _MOST_SHRINKAGE_ON_CUDA[mode] * length:
            images = shrink_axis(images, axis, length)
    return interpolate(images, size, mode=mode, antialias=True)


def stretch_photo(photo: Tensor, size: tuple[int, int]) -> Tensor:
    """Stretch one `(H, W, 3)` photo of bytes to `(1, 3, rows, columns)` bytes. It exports for any H and W."""
    return (255 * stretch(photo.permute(2, 0, 1)[None], size)).round().byte()


def shrink_axis(images: Tensor, axis: int, length: int) -> Tensor:
    """Shrink one axis as bilinear `interpolate` does, by any factor: to means under triangles."""
    factor, device = images.shape[axis] / length, images.device
    centres = (torch.arange(length, device=device, dtype=torch.float64)[:, None] + 0.5) * factor
    sources = (centres - factor).floor().long() + torch.arange(2 * math.ceil(factor) + 1, device=device)
    inside = sources.clamp(0, images.shape[axis] - 1)
    weights = (factor - (sources + 0.5 - centres).abs()).clamp(min=0) * (sources == inside)
    weights = (weights / weights.sum(1, keepdim=True)).float()
    return (images.movedim(axis, -1)[..., inside] * weights).sum(-1).movedim(-1, axis)
