"""Where local descriptors are taken: on a grid, or at Harris-Laplace corners.

Points are a dict from a scale in pixels to a (P, 3) int64 tensor of photo, row and column.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from pcanet_torch.model import Model

from .base import Batch, checked_batch, positive
from .planes import plane
from .smoothing import blur, differences

Points = dict[float, Tensor]

CELL_PER_SCALE = 3
_SCALES = tuple(1.2 * 2 ** (level / 2) for level in range(-1, 8))


class DenseGrid(Model):
    """Points every `step` pixels at each of `scales`, as far out as a SIFT window fits in the photo."""

    def __init__(self, step: int = 6, scales: Sequence[float] = (1.2, 2.0)) -> None:
        super().__init__()
        self.step = positive("step", step, 4096)
        self.scales = tuple(map(checked_scale, scales))

    def forward(self, images: Any) -> Points:
        return grid_points(checked_batch(images, self.device), self.step, self.scales)


class HarrisLaplace(Model):
    """Harris corners at the scales where the Laplacian peaks too (Mikolajczyk and Schmid, 2001).

    Scales run from 1.2 to 9.6 pixels in steps of √2. The corner strength is det − k·trace² of the
    scale-normalised second moments, for brightness in [0, 1]. A flat photo has no points.
    """

    def __init__(self, k: float = 0.06, threshold: float = 1e-10) -> None:
        super().__init__()
        if not (0 <= k < 0.25 and threshold > 0):
            raise ValueError(f"k must be in [0, 0.25) and threshold above 0, got {k!r} and {threshold!r}")
        self.k = k
        self.threshold = threshold

    def forward(self, images: Any) -> Points:
        return corner_points(checked_batch(images, self.device), self.k, self.threshold)


def checked_scale(scale: float) -> float:
    if not 0.5 <= scale <= 1024:
        raise ValueError(f"a scale must be from 0.5 to 1024 pixels, got {scale!r}")
    return float(scale)


def grid_points(batch: Batch, step: int = 6, scales: tuple[float, ...] = (1.2, 2.0)) -> Points:
    photos, _, rows, columns = batch.pixels.shape
    device = batch.pixels.device

    def centred(length: int, margin: int) -> Tensor:
        count = max(0, (length - 2 * margin) // step + 1)
        return torch.arange(count, device=device) * step + (length - (count - 1) * step) // 2

    points = {}
    for scale in scales:
        margin = round(2 * CELL_PER_SCALE * scale)
        axes = torch.arange(photos, device=device), centred(rows, margin), centred(columns, margin)
        points[scale] = torch.stack(torch.meshgrid(*axes, indexing="ij"), 3).view(-1, 3)
    return points


def corner_points(batch: Batch, k: float = 0.06, threshold: float = 1e-10) -> Points:
    smooth = [blur(batch.shared(plane, "luma", 0), scale) for scale in _SCALES]
    points = {}
    for level, scale in enumerate(_SCALES[1:-1], 1):
        # Derivatives are taken one level down, at 0.7 of the scale over which they are averaged.
        right, up = (part.mul_(_SCALES[level - 1] / 2) for part in differences(smooth[level - 1]))
        products = torch.cat([right * right, up * up, right * up])
        xx, yy, xy = blur(products, scale).tensor_split(3)
        strength = (xx * yy).sub_(xy.square_()).sub_((xx + yy).square_(), alpha=k)
        corners = _peaks(strength, threshold)
        below, here, above = (_laplacian(smooth[n], corners, _SCALES[n]) for n in range(level - 1, level + 2))
        points[scale] = corners[(here > below) & (here > above)]
    return points


def _peaks(strength: Tensor, threshold: float) -> Tensor:
    """The pixels off the border that pass `threshold` and that none of their eight neighbours beats."""
    rows = torch.maximum(strength[:, :-2], strength[:, 2:])
    torch.maximum(rows, strength[:, 1:-1], out=rows)
    highest = torch.maximum(rows[..., :-2], rows[..., 2:]).clamp_(min=threshold)
    torch.maximum(highest, rows[..., 1:-1], out=highest)
    peaks = (strength[:, 1:-1, 1:-1] >= highest).nonzero()
    peaks[:, 1:] += 1
    return peaks


def _laplacian(smooth: Tensor, points: Tensor, scale: float) -> Tensor:
    """The size of the scale-normalised Laplacian at points off the border."""
    rows, columns = smooth.shape[1:]
    at = (points[:, 0] * rows + points[:, 1]) * columns + points[:, 2]
    around = smooth.take(torch.stack([at - 1, at + 1, at - columns, at + columns]))
    return (around - smooth.take(at)).sum(0).abs_() * scale**2


SAMPLINGS: dict[str, Callable[[Batch], Points]] = {"dense": grid_points, "harris": corner_points}
