"""Cropping a photo to a leaf on a background of one colour, which stays in the picture.

The paper's recipe uses this with `upright`, and so do the default models that release 0.2 saved.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from .resampling import (
    AnyImage,
    AnySource,
    TensorImage,
    as_planes,
    closer,
    cut_square,
    extent,
    opened,
    reduced,
    resized,
)
from .segmentation import connected_pieces

_SURVEY = 96  # the leaf is looked for in a copy with about this many pixels on its longer side
_TOLERANCE = 24  # grey levels by which a plain background may vary
_PLAIN_SHARE = 0.85  # of the border, which leaves room for a stalk or a tip that runs off the picture
_CONTRAST = 48  # grey levels by which a leaf differs from its background in some channel
_SPECK = 0.05  # a piece smaller than this share of the largest is dust or writing
_MARGIN = 0.03  # of the frame, on each side


class _Leaf(NamedTuple):
    """Whether there is a leaf, its mask on a small copy of the picture, and the colour around it."""

    found: Tensor
    mask: Tensor
    background: Tensor


def crop_leaf(source: AnySource, size: int, upright: bool = False) -> AnyImage:
    """Return a square image that the leaf fills with its aspect kept, optionally with its long axis vertical.

    A picture without a plain background is only resized. A `TensorImage` cannot be turned upright.
    """
    image = opened(source, size)
    leaf = _find_leaf(image)
    if isinstance(image, Image.Image) and not leaf.found:
        return resized(image, (size, size))
    if upright:
        assert isinstance(image, Image.Image)
        turned = image.reduce(1 + max(image.size) // (8 * size))  # a long strip would turn into a vast square
        fill = tuple(leaf.background.tolist())
        turned = turned.rotate(_tilt(leaf.mask.numpy()), Image.Resampling.BICUBIC, True, fillcolor=fill)
        if (again := _find_leaf(turned)).found:
            image, leaf = turned, again
    span = _span(leaf.mask)
    if not upright:
        image = closer(source, image, size, _square(span, image)[1].where(leaf.found, size), size)
    square = cut_square(image, *_square(span, image), size, leaf.background)
    if isinstance(square, Image.Image):
        return square
    whole = as_planes(resized(image, (size, size)))  # an export has no early return, so it chooses here
    return TensorImage(as_planes(square).where(leaf.found, whole).permute(1, 2, 0))


def _find_leaf(image: AnyImage) -> _Leaf:
    """Segment an image. A leaf is found if something stands out from a plain background."""
    pixels = as_planes(reduced(image, (extent(image).amax(0).long() // _SURVEY).clamp(min=1))).int()
    border = _border(pixels).sort().values
    middle = torch.scalar_tensor(border.shape[1] // 2, dtype=torch.long, device="cpu")
    background = border.index_select(1, torch.stack([middle - 1, middle])).sum(1) // 2
    distance = (pixels - background.int()[:, None, None]).abs().amax(0)
    plain = (_border(distance) <= _TOLERANCE).double().mean() >= _PLAIN_SHARE
    # A thin stalk is faint in the small copy, so a piece reaches as far as it differs at all.
    if isinstance(image, TensorImage):  # SciPy is many times faster on one picture, but does not export
        pieces = connected_pieces(distance[None, None] > _TOLERANCE)[0, 0]
    else:
        from scipy import ndimage

        pieces = torch.from_numpy(ndimage.label(distance.numpy() > _TOLERANCE, np.ones((3, 3)))[0]).long()
    strong = (distance > _CONTRAST).long()
    areas = pieces.new_zeros(1 + pieces.numel()).scatter_add(0, pieces.flatten(), strong.flatten())
    largest = areas.amax(0).double()
    return _Leaf(plain & (largest > 0), (areas >= _SPECK * largest)[pieces], background)


def _border(pixels: Tensor) -> Tensor:
    return torch.cat([pixels[..., 0, :], pixels[..., -1, :], pixels[..., 0], pixels[..., -1]], -1)


def _span(mask: Tensor) -> Tensor:
    """Return the `(2, 2)` corners of the box around a mask, as shares of its width and height."""
    spans = []
    for used in mask.any(0), mask.any(1):
        start, past_end = used.float().argmax(), used.flip(0).float().argmax()
        spans.append(torch.stack([start, used.shape[0] - past_end]).double() / used.shape[0])
    return torch.stack(spans, 1)


def _square(span: Tensor, image: AnyImage) -> tuple[Tensor, Tensor]:
    """Return the (left, top) corner and the side of the square around a span, in the pixels of `image`."""
    starts, stops = span * extent(image)
    side = (stops - starts).amax(0) / (1 - 2 * _MARGIN)
    return (starts + stops - side) / 2, side


def _tilt(mask: np.ndarray) -> float:
    """The anticlockwise turn, in degrees, that puts the long axis upright and the thinner end down."""
    rows, columns = (values - values.mean() for values in np.nonzero(mask))
    angle = math.atan2(2 * np.mean(rows * columns), np.mean(rows**2) - np.mean(columns**2)) / 2
    along = rows * math.cos(angle) + columns * math.sin(angle)
    return -math.degrees(angle) + (180 if np.mean(along**3) < 0 else 0)
