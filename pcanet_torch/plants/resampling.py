"""The steps of framing that touch a photo at its own size: opening, resizing, and cutting out a square.

An image is `(1 or 3, H, W)` bytes on the CPU. An export leaves H and W open, so sizes and places are tensors:
(x, y) in float64.
"""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate, pad

from .._core.private import is_traced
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
    means = image
    for length in extent(image).long().flip(0):
        starts = factor * _range((length + factor - 1) // factor)
        places = starts[:, None] + _range(factor.minimum(length))
        sums = pad(means, (0, 0, 0, 1))[:, places.minimum(length)].float().sum(2)
        means = (sums / (places < length).sum(1, keepdim=True)).mT
    return _rounded(means).byte()


def resized(image: Tensor, size: tuple[int, int]) -> Tensor:
    """Stretch an image to `size` (rows, columns)."""
    torch._check(image.shape[1] > 0)  # which an export cannot tell
    torch._check(image.shape[2] > 0)
    return interpolate(image[None], size, mode="bilinear", antialias=True)[0]


def cut(image: Tensor, corner: Tensor, sides: Tensor, size: int, fill: Tensor | None = None) -> Tensor:
    """Stretch a box to a square of `size` pixels. Outside the image is `fill`, or else its edge.

    The filter is that of `interpolate`, which takes no box that lies between pixels.
    """
    whole, steps, places = extent(image), sides / size, torch.arange(size, device="cpu")
    start = (-corner / steps).ceil().clamp(0, size - 1)
    last = ((whole - corner) / steps).floor().clamp(max=size).maximum(start + 1) - 1
    nearest = places.maximum(start[:, None]).minimum(last[:, None])
    centres = (corner[:, None] + (nearest + 0.5) * steps[:, None]).clamp(min=0).minimum(whole[:, None])
    reach = steps.clamp(min=1)
    firsts = (centres[:, 0] - reach).clamp(min=0).long()
    counts = (centres[:, -1] + reach + 1).minimum(whole).long() - firsts
    filters = []
    for axis in 0, 1:
        sources = firsts[axis] + _range(counts[axis])
        weights = (reach[axis] - (sources[:, None] + 0.5 - centres[axis]).abs()).float().clamp(min=0)
        filters.append((sources, weights / weights.sum(0)))
    (columns, across), (rows, down) = filters
    levels = image.index_select(1, rows).index_select(2, columns).float()
    square = _rounded(down.T @ _rounded(levels @ across)).byte()
    within_x, within_y = places == nearest
    return square if fill is None else square.where(within_y[:, None] & within_x, fill.byte()[:, None, None])


def _rounded(values: Tensor) -> Tensor:
    return (values + 0.5).floor()


def _range(count: Tensor) -> Tensor:
    """Return the whole numbers below `count`. A trace leaves their number open."""
    return torch.arange(count.item(), device="cpu")
