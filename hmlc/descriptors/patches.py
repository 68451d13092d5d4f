"""Local descriptors of colour and texture on a grid, each (N, points, D), for Fisher vectors."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from .batches import Batch, floats
from .points import grid_points
from .sift import sampled_sift

_SMALLEST = 4


def _opponent(pixels: Tensor) -> Tensor:
    """Intensity and two colour differences. Those are weak in photos, so they are doubled."""
    rows, columns = pixels.shape[2:]
    if min(rows, columns) < _SMALLEST:
        short = 0, max(0, _SMALLEST - columns), 0, max(0, _SMALLEST - rows)
        pixels = functional.pad(pixels, short, mode="replicate")
    red, green, blue = pixels.unbind(1)
    planes = (red + green + blue) / math.sqrt(3), (red - green) * math.sqrt(2)
    return torch.stack([*planes, (red + green - 2 * blue) * math.sqrt(2 / 3)], 1)


def _linear_opponent(batch: Batch) -> Tensor:
    return _opponent(batch.shared(floats))


def _halved(planes: Tensor, times: int = 1) -> Tensor:
    return functional.avg_pool2d(planes, 1 << times) if times else planes


def _windows(planes: Tensor, size: int, step: int) -> Tensor:
    return (
        planes.unfold(2, size, step).unfold(3, size, step).permute(0, 2, 3, 1, 4, 5).flatten(3).flatten(1, 2)
    )


def _color(batch: Batch) -> Tensor:
    """The mean and spread of logarithmic colour in 2×2 cells of 2×2 pixels."""
    planes = _opponent(batch.pixels.float().add_(8).log_() / 3)
    cells = planes.unfold(2, 2, 2).unfold(3, 2, 2)
    a, b, c, d = cells[..., 0, 0], cells[..., 0, 1], cells[..., 1, 0], cells[..., 1, 1]
    variances = ((a - b) ** 2 + (c - d) ** 2) / 8 + ((a + b) - (c + d)) ** 2 / 16
    return _windows(torch.cat([(a + b + c + d) / 4, _root(variances.sqrt_()) * 0.7], 1), 2, 2)


def _texture(batch: Batch) -> Tensor:
    """The mean colour of 4×4 pixels, and how much it changes in each direction at three scales."""
    planes = batch.shared(_linear_opponent)
    parts = [_halved(planes, 2)]
    for level in range(3):
        here = _halved(planes, level)
        padded = functional.pad(here, (1, 1, 0, 1), mode="replicate")
        straight = padded[..., :-1, 2:] - here, padded[..., 1:, 1:-1] - here
        diagonal = padded[:, :1, 1:, 2:] - here[:, :1], padded[:, :1, 1:, :-2] - here[:, :1]
        parts.append(_root(_halved(torch.cat([*straight, *diagonal], 1).abs_(), 2 - level)))
    return torch.cat(parts, 1).flatten(2).mT


def _root(values: Tensor) -> Tensor:
    """A square root that does not blow up rounding noise near 0."""
    return (values + 1e-4).sqrt_()


def _pixels(batch: Batch) -> Tensor:
    """Patches of 4×4 pixels as they are."""
    return _windows(batch.shared(_linear_opponent), 4, 3)


def _sift(batch: Batch) -> Tensor:
    """Dense opponent SIFT, in bytes."""
    sizes = [len(where) for where in batch.shared(grid_points).values()]
    scales = sampled_sift(batch, "opponent", "dense").split(sizes)
    return torch.cat([rows.unflatten(0, (len(batch), len(rows) // len(batch))) for rows in scales], 1)


class Local(NamedTuple):
    """A local descriptor, and the dimensions and mixture components that suit it."""

    extract: Callable[[Batch], Tensor]
    dimensions: int
    components: int


LOCALS = {
    "color": Local(_color, 20, 96),
    "texture": Local(_texture, 27, 128),
    "pixels": Local(_pixels, 30, 64),
    "sift": Local(_sift, 80, 48),
}
