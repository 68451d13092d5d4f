"""Bilinear resizing of "RGB" and "L" images. Pillow defines it, and a numba twin gives the same bytes."""

import numpy as np
import torch
from PIL import Image

from ..backend import compiler_for

_CPU = torch.device("cpu")


def planes(image: Image.Image, size: tuple[int, int], box: tuple[float, ...] | None = None) -> np.ndarray:
    """Stretch the image, or its `box` (left, top, right, bottom), to `size` (width, height).

    Returns `(channels, height, width)` bytes.
    """
    edges = box or (0, 0, *image.size)
    if compiler_for(_CPU) == "numba":
        from . import resizing_numba

        return resizing_numba.planes(image, size, edges)
    pixels = np.asarray(image.resize(size, Image.Resampling.BILINEAR, edges))  # type: ignore[arg-type]
    return np.atleast_3d(pixels).transpose(2, 0, 1).copy()


def resize(image: Image.Image, size: tuple[int, int], box: tuple[float, ...] | None = None) -> Image.Image:
    """Like `planes`, but return an image."""
    return Image.merge(image.mode, [Image.fromarray(plane) for plane in planes(image, size, box)])
