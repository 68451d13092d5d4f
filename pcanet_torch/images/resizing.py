"""Bilinear resizing with antialiasing: of "RGB" and "L" images as in Pillow, and of tensors as in torch."""

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import interpolate

from ..backend import compiler_for, kernel
from ..color import as_float

_CPU = torch.device("cpu")


def planes(image: Image.Image, size: tuple[int, int], box: tuple[float, ...] | None = None) -> np.ndarray:
    """Stretch the image, or its `box` (left, top, right, bottom), to `size` (width, height).

    Returns `(channels, height, width)` bytes.
    """
    if min(size) < 1:
        raise ValueError(f"an image's size must be 1 or more each way, got {size}")
    edges = box or (0, 0, *image.size)
    if compiler_for(_CPU) == "numba":
        from . import resizing_numba

        return resizing_numba.planes(image, size, edges)
    pixels = np.asarray(image.resize(size, Image.Resampling.BILINEAR, edges))  # type: ignore[arg-type]
    return np.atleast_3d(pixels).transpose(2, 0, 1).copy()


def resize(image: Image.Image, size: tuple[int, int], box: tuple[float, ...] | None = None) -> Image.Image:
    """Like `planes`, but return an image."""
    return Image.merge(image.mode, [Image.fromarray(plane) for plane in planes(image, size, box)])


def stretch(images: Tensor, size: tuple[int, int]) -> Tensor:
    """Stretch `(N, C, H, W)` images to (rows, columns), as float32 on the scale of `as_float`."""
    return _stretch(images, size) if torch.compiler.is_compiling() else _fused_stretch(images, size)


def _stretch(images: Tensor, size: tuple[int, int]) -> Tensor:
    return interpolate(as_float(images), size, mode="bilinear", antialias=True)


_fused_stretch = kernel(cpu="pcanet_torch.images.resizing_numba:stretch")(_stretch)
