"""Local descriptors of colour and texture on a grid, each (N, points, D), for Fisher vectors."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from pcanet_torch.color import opponent_colors

from .keypoints import grid_points
from .photo_batch import PhotoBatch, floats
from .sift import sampled_sift

SMALLEST = 4  # pixels, to which a shorter side is padded


def _opponent(pixels: Tensor) -> Tensor:
    """Return intensity and the opponent colours, which are weak in photos and so are doubled."""
    rows, columns = pixels.shape[2:]
    if min(rows, columns) < SMALLEST:
        short = 0, max(0, SMALLEST - columns), 0, max(0, SMALLEST - rows)
        pixels = functional.pad(pixels, short, mode="replicate")
    red, green, blue = pixels.unbind(1)
    planes = red + green + blue, *opponent_colors(red, green, blue)
    gains = math.sqrt(1 / 3), math.sqrt(2), math.sqrt(8 / 3)
    return torch.stack([plane.mul_(gain) for plane, gain in zip(planes, gains, strict=True)], 1)


def _linear_opponent(batch: PhotoBatch) -> Tensor:
    return _opponent(batch.shared(floats))


def _halved(planes: Tensor, times: int = 1) -> Tensor:
    """Average 2×2 pixels, `times` over. On a CPU `avg_pool2d` is several times slower than these sums."""
    for axis in [2] * times + [3] * times:
        planes = torch.add(*planes.unfold(axis, 2, 2).unbind(4))
    return planes.mul_(0.25**times) if times else planes


def _windows(planes: Tensor, size: int, step: int) -> Tensor:
    """Return square windows as (N, points, values), stored points fastest: short runs are slow to copy."""
    windows = planes.unfold(2, size, step).unfold(3, size, step).permute(0, 1, 4, 5, 2, 3)
    return windows.flatten(4).flatten(1, 3).mT


def _color(batch: PhotoBatch) -> Tensor:
    """Return the mean and spread of logarithmic colour in 2×2 cells of 2×2 pixels."""
    planes = _opponent(batch.pixels.float().add_(8).log_().div_(3))
    a, b, c, d = planes.unfold(2, 2, 2).unfold(3, 2, 2).permute(4, 5, 0, 1, 2, 3).flatten(0, 1)
    upper, lower = a + b, c + d
    variances = (a - b).square_().add_((c - d).square_()).add_((upper - lower).square_(), alpha=0.5).div_(8)
    return _windows(torch.cat([upper.add_(lower).div_(4), _root(variances.sqrt_()).mul_(0.7)], 1), 2, 2)


def _texture(batch: PhotoBatch) -> Tensor:
    """Return the mean colour of 4×4 pixels, and how much it changes in each direction at three scales."""
    levels = [batch.shared(_linear_opponent)]
    for _ in range(2):
        levels.append(_halved(levels[-1]))
    parts = []
    for level, here in enumerate(levels):
        padded, intensity = functional.pad(here, (1, 1, 0, 1), mode="replicate"), here[:, :1]
        changes = here.new_empty(len(here), 8, *here.shape[2:])
        torch.sub(padded[..., :-1, 2:], here, out=changes[:, :3])
        torch.sub(padded[..., 1:, 1:-1], here, out=changes[:, 3:6])
        torch.sub(padded[:, :1, 1:, 2:], intensity, out=changes[:, 6:7])
        torch.sub(padded[:, :1, 1:, :-2], intensity, out=changes[:, 7:])
        parts.append(_halved(changes.abs_(), 2 - level))
    return torch.cat([levels[2], _root(torch.cat(parts, 1))], 1).flatten(2).mT


def _root(values: Tensor) -> Tensor:
    """Take, in place, a square root that does not blow up rounding noise near 0."""
    return values.add_(1e-4).sqrt_()


def _pixels(batch: PhotoBatch) -> Tensor:
    """Return patches of 4×4 pixels as they are."""
    return _windows(batch.shared(_linear_opponent), 4, 3)


def _sift(batch: PhotoBatch) -> Tensor:
    """Return dense opponent SIFT, in bytes."""
    sizes = [len(where) for where in batch.shared(grid_points).values()]
    scales = sampled_sift(batch, "opponent", "dense").split(sizes)
    return torch.cat([rows.unflatten(0, (len(batch), len(rows) // len(batch))) for rows in scales], 1)


class Local(NamedTuple):
    """A local descriptor of `width` values, and the dimensions and mixture components that suit it."""

    extract: Callable[[PhotoBatch], Tensor]
    width: int
    dimensions: int
    components: int


LOCALS = {
    "color": Local(_color, 24, 20, 96),
    "texture": Local(_texture, 27, 27, 128),
    "pixels": Local(_pixels, 48, 30, 64),
    "sift": Local(_sift, 384, 80, 48),
}
