"""The steps of framing that touch a photo at its own size: opening, resizing, and cutting out a square.

An image is `(1 or 3, H, W)` bytes on the CPU. An export leaves H and W open, so sizes and places are tensors:
(x, y) in float64.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, interpolate

from .._core.private import is_traced, positive_length
from .._io.images import ImageSource, open_image
from .._io.images.decoding import SHRINK_FACTORS


@dataclass
class Decoded:
    """A photo that is an image already, as an export's input is."""

    image: Tensor


Source: TypeAlias = "ImageSource | Decoded"


def opened(source: Source, at_least: int | Tensor) -> Tensor:
    """Return a photo's image, shrunk by 2, 4 or 8 for as long as both sides keep `at_least` pixels."""
    if not isinstance(source, Decoded):
        return torch.from_numpy(np.atleast_3d(np.array(open_image(source, int(at_least))))).permute(2, 0, 1)
    factors = torch.tensor(SHRINK_FACTORS)
    enough = extent(source.image).amin(0) >= factors * at_least
    return reduced(source.image, torch.where(enough, factors, 1).amax(0))


def closer(source: Source, image: Tensor, at_least: int, side: Tensor, size: int) -> Tensor:
    """Reopen `image`, which is `opened(source, at_least)`, if a square of `side` has under `size` pixels."""
    shorter = extent(image).amin(0)
    small = (side < size) & (shorter >= at_least)
    if is_traced(image) or small:
        return opened(source, torch.where(small, (size * shorter / side).ceil(), at_least))
    return image


def extent(image: Tensor) -> Tensor:
    """Return the width and the height."""
    return torch.stack(
        [torch.scalar_tensor(image.shape[n], dtype=torch.float64, device="cpu") for n in (2, 1)]
    )


def reduced(image: Tensor, factor: Tensor) -> Tensor:
    """Return the means of blocks of `factor` pixels each way. The last blocks may be smaller."""
    for axis in 1, 0:
        length = extent(image)[axis].long()
        starts = factor * _range((length + factor - 1) // factor)
        image = _means(image, axis, starts[:, None] + _range(factor.minimum(length)), 1)
    return _rounded(image)


def resized(image: Tensor, size: tuple[int, int]) -> Tensor:
    """Stretch an image to `size` (rows, columns)."""

    def along(axis: int, pixels: Tensor) -> Tensor:
        wanted = (size[0], pixels.shape[2]) if axis else (pixels.shape[1], size[1])
        return interpolate(pixels[None], wanted, mode="bilinear", antialias=True)[0]

    return _both_axes(along, image, size[1], size[0])


def cut(image: Tensor, corner: Tensor, sides: Tensor, size: int, fill: Tensor | None = None) -> Tensor:
    """Stretch a box to a square of `size` pixels. Outside the image is `fill`, or else its edge.

    The filter is that of `interpolate`, which takes no box that lies between pixels.
    """
    whole, steps, places = extent(image), sides / size, torch.arange(size, device="cpu")
    start = (-corner / steps).ceil().clamp(0, size - 1)
    stop = ((whole - corner) / steps).floor().clamp(max=size).maximum(start + 1)
    nearest = places.maximum(start[:, None]).minimum(stop[:, None] - 1)
    centres = (corner[:, None] + (nearest + 0.5) * steps[:, None]).clamp(min=0).minimum(whole[:, None])
    reach = steps.clamp(min=1)

    def along(axis: int, pixels: Tensor) -> Tensor:
        middles = centres[axis, :, None]
        sources = (middles - reach[axis] + 0.5).floor() + _range((2 * reach[axis]).ceil().long())
        return _rounded(_means(pixels, axis, sources, reach[axis] - (sources + 0.5 - middles).abs()))

    square, (within_x, within_y) = _both_axes(along, image, *(stop - start)), places == nearest
    return square if fill is None else square.where(within_y[:, None] & within_x, fill.byte()[:, None, None])


def _both_axes(along: Callable[[int, Tensor], Tensor], image: Tensor, columns: Any, rows: Any) -> Tensor:
    """Resample x and y in the order that saves work, as Pillow does. PCANet feels a change in rounding."""
    width, height = extent(image) if is_traced(image) else image.shape[:0:-1]
    y_first = (height > rows) & (height - rows > 2 * (width - columns))
    if is_traced(image):
        return along(0, along(1, image)).where(y_first, along(1, along(0, image)))
    return along(0, along(1, image)) if y_first else along(1, along(0, image))


def _means(image: Tensor, axis: int, sources: Tensor, weights: Tensor | int) -> Tensor:
    """Return weighted means of `(N, taps)` columns (axis 0) or rows. Any outside the image is left out."""
    inside = sources.clamp(min=0).minimum(extent(image)[axis] - 1)
    shares, first = (weights * (sources == inside)).float().clamp(min=0), inside[0, 0].long()
    lines = image.movedim(2 - axis, 0).index_select(0, first + _range(inside[-1, -1].long() - first + 1))
    shares = shares / shares.sum(1, keepdim=True)
    means = embedding_bag(
        inside.long() - first, lines.flatten(1).float(), mode="sum", per_sample_weights=shares
    )
    return means.reshape(sources.shape[0], *lines.shape[1:]).movedim(0, 2 - axis)


def _rounded(values: Tensor) -> Tensor:
    return (values + 0.5).byte()


def _range(count: Tensor) -> Tensor:
    """Return the whole numbers below `count`. A trace leaves their number open."""
    return torch.arange(positive_length(count), device="cpu")
