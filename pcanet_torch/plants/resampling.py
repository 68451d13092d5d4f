"""The steps of framing that touch a photo at its own size: shrinking, resizing, and cutting out a square.

Pillow does them. An export cannot hold Pillow, so there the photo is a `TensorImage`, and each step has a
twin in tensor operations that gives Pillow's bytes. Sizes and places are (x, y) in float64 on the CPU.
"""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import pad

from .._io.images import ImageSource, open_image, planes
from .._io.images.decoding import SHRINK_FACTORS

_WEIGHT_STEPS = 2**22  # Pillow's fixed point
_GREY_WEIGHTS = 19595, 38470, 7471  # Pillow's, in steps of 2**-16


@dataclass(frozen=True)
class TensorImage:
    """A picture as `(H, W, C)` bytes. A trace may leave H and W open."""

    pixels: Tensor


AnyImage = Image.Image | TensorImage
AnySource: TypeAlias = "ImageSource | TensorImage"


def extent(image: AnyImage) -> Tensor:
    """Return the width and the height."""
    if not isinstance(image, TensorImage):
        return torch.tensor(image.size, dtype=torch.float64, device="cpu")
    return torch.stack(
        [torch.scalar_tensor(image.pixels.shape[axis], dtype=torch.float64) for axis in (1, 0)]
    )


def opened(source: AnySource, at_least: int | Tensor) -> AnyImage:
    """Return `open_image(source, at_least)`."""
    if not isinstance(source, TensorImage):
        return open_image(source, int(at_least))
    factors = torch.tensor(SHRINK_FACTORS)
    return reduced(source, torch.where(extent(source).amin(0) >= factors * at_least, factors, 1).amax(0))


def closer(source: AnySource, image: AnyImage, at_least: int, side: Tensor, size: int) -> AnyImage:
    """Reopen `image`, which is `opened(source, at_least)`, if a square of `side` has under `size` pixels."""
    shorter = extent(image).amin(0)
    small = (side < size) & (shorter >= at_least)
    if isinstance(image, TensorImage) or small:
        return opened(source, torch.where(small, (size * shorter / side).ceil(), at_least))
    return image


def reduced(image: AnyImage, factor: Tensor) -> AnyImage:
    """Return the means of blocks of `factor` pixels each way. The last blocks may be smaller."""
    if not isinstance(image, TensorImage):
        return image.reduce(int(factor))
    sums, lengths = image.pixels, []
    for axis, length in enumerate(extent(image).long().flip(0)):
        places = factor * _range((length + factor - 1) // factor)[:, None] + _range(factor)
        padded = pad(sums, (0, 0) * (2 - axis) + (0, 1))
        sums = padded[(slice(None),) * axis + (places.minimum(length),)].float().sum(axis + 1)
        lengths.append((places < length).sum(1))
    areas = (lengths[0].double()[:, None] * lengths[1].double())[..., None]
    shares = (torch.full_like(areas, 2**24) / areas).floor() / 2**24  # Pillow's fixed point
    return TensorImage(((sums.double() + (areas / 2).floor()) * shares).byte())


def grey(image: AnyImage) -> AnyImage:
    """Return the luminance of Rec. 601."""
    if not isinstance(image, TensorImage):
        return image.convert("L")
    levels = image.pixels.float() @ torch.tensor(_GREY_WEIGHTS).float()[:, None]
    return TensorImage(((levels + 2**15) / 2**16).byte())


def as_planes(image: AnyImage) -> Tensor:
    """Return `(C, H, W)` bytes."""
    return (
        image.pixels.permute(2, 0, 1) if isinstance(image, TensorImage) else torch.from_numpy(planes(image))
    )


def resized(image: AnyImage, size: tuple[int, int], box: Tensor | None = None) -> AnyImage:
    """Stretch a picture, or the `(2, 2)` corners of a `box` in it, to `size` (rows, columns)."""
    if not isinstance(image, TensorImage):
        corners = None if box is None else tuple(box.flatten().tolist())
        return image.resize(size[::-1], Image.Resampling.BILINEAR, corners)
    box = pad(extent(image)[None], (0, 0, 1, 0)) if box is None else box
    return _resampled(image, box, torch.tensor(size[::-1]), [torch.arange(side) for side in size[::-1]])


def cut_square(
    image: AnyImage, corner: Tensor, side: Tensor, size: int, fill: Tensor | None = None
) -> AnyImage:
    """Return a square of a picture at `size` pixels. Outside the picture is `fill`, or else its edge."""
    # The square may reach far outside a narrow picture, so only the part inside it is resized.
    whole = extent(image)
    start = (-corner * size / side).ceil().clamp(0, size - 1)
    stop = ((whole - corner) * size / side).floor().clamp(max=size).maximum(start + 1)
    box = (corner + torch.stack([start, stop]) * side / size).clamp(min=0).minimum(whole)
    if isinstance(image, TensorImage):
        places = torch.arange(size) - start[:, None]
        nearest = places.clamp(min=0).minimum((stop - start - 1)[:, None])
        square = _resampled(image, box, stop - start, list(nearest)).pixels
        across, down = places == nearest
        inside = (down[:, None] & across)[..., None]
        return TensorImage(square if fill is None else square.where(inside, fill.byte()))
    (left, top), (right, bottom) = start.long().tolist(), stop.long().tolist()
    part = resized(image, (bottom - top, right - left), box)
    assert isinstance(part, Image.Image)
    if fill is None:
        bands = np.pad(planes(part), ((0, 0), (top, size - bottom), (left, size - right)), "edge")
        return Image.merge(image.mode, [Image.fromarray(band) for band in bands])
    frame = Image.new(image.mode, (size, size), tuple(fill.tolist()))
    frame.paste(part, (left, top))
    return frame


def _resampled(image: TensorImage, box: Tensor, counts: Tensor, places: list[Tensor]) -> TensorImage:
    """Divide `box` into `counts` pixels each way, and return those at `places` under a triangle filter."""
    pixels, box, whole = image.pixels, box.float(), extent(image)
    scales = (box[1] - box[0]).double() / counts
    filters = []
    for axis, wanted in enumerate(places):
        centres, reach = (
            box[0, axis].double() + (wanted.double() + 0.5) * scales[axis],
            scales[axis].clamp(min=1),
        )
        first, last = (centres[0] - reach).clamp(min=0), (centres[-1] + reach + 1).minimum(whole[axis])
        sources = first.long() + _range(last.long() - first.long())
        weights = (1 - (sources.double()[:, None] + 0.5 - centres).abs() / reach).clamp(min=0)
        filters.append((sources, _rounded(weights / weights.sum(0) * _WEIGHT_STEPS) / _WEIGHT_STEPS))
    (columns, across), (rows, down) = filters
    levels = pixels.index_select(0, rows).permute(2, 0, 1).index_select(2, columns).double()
    # Pillow rounds between its two passes, and goes down first where that saves work.
    lost_columns, lost_rows = whole - counts
    down_first = lost_rows > 2 * lost_columns.clamp(min=0)
    levels = torch.where(down_first, _rounded(down.T @ levels) @ across, down.T @ _rounded(levels @ across))
    return TensorImage(_rounded(levels).byte().permute(1, 2, 0))


def _rounded(values: Tensor) -> Tensor:
    return (values + 0.5).floor()


def _range(count: Tensor) -> Tensor:
    """Return the whole numbers below `count`. A trace leaves their number open."""
    return torch.arange(count.item())
