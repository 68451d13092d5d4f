"""Cropping a photo to a leaf on a background of one colour, which stays in the picture.

The paper's recipe uses this with `upright`, and so do the default models that release 0.2 saved.
"""

import math
from typing import NamedTuple

import numpy as np
from PIL import Image

from .._io.images import ImageSource, open_image, planes

_SURVEY = 96  # the leaf is looked for in a copy with about this many pixels on its longer side
_TOLERANCE = 24  # grey levels by which a plain background may vary
_PLAIN_SHARE = 0.85  # of the border, which leaves room for a stalk or a tip that runs off the picture
_CONTRAST = 48  # grey levels by which a leaf differs from its background in some channel
_SPECK = 0.05  # a piece smaller than this share of the largest is dust or writing
_MARGIN = 0.03  # of the frame, on each side


class _Leaf(NamedTuple):
    """A leaf's pixels as a mask on a small copy of the picture, and the colour around it."""

    mask: np.ndarray
    background: tuple[int, ...]


def _find_leaf(image: Image.Image) -> _Leaf | None:
    """Segment an "RGB" or "L" image. Return None unless something stands out from a plain background."""
    from scipy import ndimage

    small = image.reduce(max(1, max(image.size) // _SURVEY))
    pixels = planes(small).astype(np.int16)
    background = np.median(_border(pixels), axis=1).astype(np.int16)
    distance = np.abs(pixels - background[:, None, None]).max(axis=0)
    if np.mean(_border(distance) <= _TOLERANCE) < _PLAIN_SHARE:
        return None
    # A thin stalk is faint in the small copy, so a piece reaches as far as it differs at all.
    pieces, count = ndimage.label(distance > _TOLERANCE, structure=np.ones((3, 3)))
    areas = np.bincount(pieces[distance > _CONTRAST], minlength=count + 1)
    if not areas.any():
        return None
    return _Leaf((areas >= _SPECK * areas.max())[pieces], tuple(background.tolist()))


def crop_leaf(source: ImageSource, size: int, upright: bool = False) -> Image.Image:
    """Return a square image that the leaf fills with its aspect kept, optionally with its long axis vertical.

    A picture without a plain background is only resized.
    """
    image = open_image(source, size)
    leaf = _find_leaf(image)
    if leaf is None:
        return image.resize((size, size), Image.Resampling.BILINEAR)
    if upright:
        turned = image.reduce(1 + max(image.size) // (8 * size))  # a long strip would turn into a vast square
        turned = turned.rotate(_tilt(leaf.mask), Image.Resampling.BICUBIC, True, fillcolor=leaf.background)
        if found := _find_leaf(turned):
            image, leaf = turned, found
    corner, side = _square(leaf.mask, image.size)
    if side < size <= min(image.size) and not upright:  # a small leaf, in a picture that was shrunk
        image = open_image(source, math.ceil(size * min(image.size) / side))
        corner, side = _square(leaf.mask, image.size)
    # The square may reach far outside a narrow picture, so only the part inside it is resized.
    start = np.ceil(-corner * size / side).clip(0, size - 1).astype(int)
    stop = np.floor((image.size - corner) * size / side).clip(start + 1, size).astype(int)
    box = (corner + np.stack([start, stop]) * side / size).clip(0, image.size)
    part = image.resize(tuple(stop - start), Image.Resampling.BILINEAR, tuple(box.flat))
    frame = Image.new(image.mode, (size, size), leaf.background)
    frame.paste(part, tuple(start))
    return frame


def _border(pixels: np.ndarray) -> np.ndarray:
    sides = pixels[..., 0, :], pixels[..., -1, :], pixels[..., 0], pixels[..., -1]
    return np.concatenate(sides, axis=-1)


def _square(mask: np.ndarray, size: tuple[int, int]) -> tuple[np.ndarray, float]:
    """The (left, top) corner and the side of the square around the mask, in a picture of (width, height)."""
    spans = []
    for axis, length in enumerate(size):
        used = np.flatnonzero(mask.any(axis=axis))
        spans.append(np.array([used[0], used[-1] + 1]) * length / mask.shape[1 - axis])
    side = max(stop - start for start, stop in spans) / (1 - 2 * _MARGIN)
    return np.mean(spans, axis=1) - side / 2, side


def _tilt(mask: np.ndarray) -> float:
    """The anticlockwise turn, in degrees, that puts the long axis upright and the thinner end down."""
    rows, columns = (values - values.mean() for values in np.nonzero(mask))
    angle = math.atan2(2 * np.mean(rows * columns), np.mean(rows**2) - np.mean(columns**2)) / 2
    along = rows * math.cos(angle) + columns * math.sin(angle)
    return -math.degrees(angle) + (180 if np.mean(along**3) < 0 else 0)
