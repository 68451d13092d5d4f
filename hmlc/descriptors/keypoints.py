"""Where local descriptors are taken: on a grid, or at Harris-Laplace corners.

Points are a dict from a scale in pixels to a (P, 3) int64 tensor of photo, row and column.
"""

import itertools
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from pcanet_torch._core.arrays import ArrayLike
from pcanet_torch._core.model import Model

from .arguments import positive
from .color_planes import plane
from .photo_batch import PhotoBatch, checked_photos, in_batches
from .smoothing import blur, differences

Points = dict[float, Tensor]

CELL_PER_SCALE = 3
_GRID_STEP, _GRID_SCALES = 6, (1.2, 2.0)
_SCALES = tuple(1.2 * 2 ** (level / 2) for level in range(-1, 8))


class DenseGrid(Model):
    """Points on a regular grid, centred on the photo, as far out as a SIFT window fits in it.

    Args:
        step: The distance between points, in pixels.
        scales: The scales at which the grid is laid, each from 0.5 to 1024 pixels.

    Example:
        >>> from hmlc.descriptors import DenseGrid
        >>> DenseGrid(step=8, scales=[2.0])(torch.rand(1, 3, 24, 32))
        {2.0: tensor([[ 0, 12, 12],
                [ 0, 12, 20]])}
    """

    def __init__(self, step: int = _GRID_STEP, scales: Sequence[float] = _GRID_SCALES) -> None:
        super().__init__()
        self.step = positive("step", step, 4096)
        self.scales = tuple(map(checked_scale, scales))

    def forward(self, images: ArrayLike) -> Points:
        """Lay the grid on photos.

        Args:
            images: `(N, 1 or 3, H, W)`. Only the shape counts.

        Returns:
            For each scale, `(P, 3)` int64: photo, row and column.
        """
        return _grid(checked_photos(images).shape, self.step, self.scales, self.device)


class HarrisLaplace(Model):
    """Harris corners at the scales where the Laplacian peaks too (Mikolajczyk and Schmid, 2001).

    Scales run from 1.2 to 9.6 pixels in steps of √2. The corner strength is det − k·trace² of the
    scale-normalised second moments, for brightness in [0, 1]. A flat photo has no points.

    Args:
        k: How strongly edges are rejected, from 0 to under 0.25.
        threshold: The least strength of a corner, above 0.

    Example:
        >>> from hmlc.descriptors import HarrisLaplace
        >>> squares = (torch.arange(41.0) - 20) ** 2
        >>> blob = torch.exp(-(squares[:, None] + squares) / (2 * 2.4**2))
        >>> HarrisLaplace()(blob[None, None])[2.4]
        tensor([[ 0, 20, 20]])
    """

    def __init__(self, k: float = 0.06, threshold: float = 1e-10) -> None:
        super().__init__()
        if not (0 <= k < 0.25 and threshold > 0):
            raise ValueError(f"k must be in [0, 0.25) and threshold above 0, got {k!r} and {threshold!r}")
        self.k = k
        self.threshold = threshold

    def forward(self, images: ArrayLike) -> Points:
        """Find the corners of photos.

        Args:
            images: `(N, 1 or 3, H, W)`, uint8 or float in [0, 1]. A photo with NaN has no corners.

        Returns:
            For each scale, `(P, 3)` int64: photo, row and column, in that order.
        """
        found: list[Points] = []

        def search(part: slice, batch: PhotoBatch) -> None:
            points = corner_points(batch.blacked_out(), self.k, self.threshold)
            for where in points.values():
                where[:, 0] += part.start
            found.append(points)

        in_batches(search, checked_photos(images), self.device)
        none = torch.empty(0, 3, dtype=torch.int64, device=self.device)
        return {scale: torch.cat([none, *(points[scale] for points in found)]) for scale in _SCALES[1:-1]}


def checked_scale(scale: float) -> float:
    """Return a user's scale as a float."""
    if not 0.5 <= scale <= 1024:
        raise ValueError(f"a scale must be from 0.5 to 1024 pixels, got {scale!r}")
    return float(scale)


def grid_points(batch: PhotoBatch) -> Points:
    """Return the points of the default `DenseGrid`."""
    return _grid(batch.pixels.shape, _GRID_STEP, _GRID_SCALES, batch.pixels.device)


def _grid(shape: torch.Size, step: int, scales: tuple[float, ...], device: torch.device) -> Points:
    def centred(length: int, margin: int) -> Tensor:
        count = max(0, (length - 2 * margin) // step + 1)
        first = (length - (count - 1) * step) // 2
        return torch.arange(first, first + count * step, step, device=device)

    photos, points = torch.arange(shape[0], device=device), {}
    for scale in scales:
        margin = round(2 * CELL_PER_SCALE * scale)
        axes = photos, centred(shape[2], margin), centred(shape[3], margin)
        points[scale] = torch.stack(torch.meshgrid(*axes, indexing="ij"), 3).view(-1, 3)
    return points


def corner_points(batch: PhotoBatch, k: float = 0.06, threshold: float = 1e-10) -> Points:
    """Return the points of `HarrisLaplace(k, threshold)`."""
    if torch.compiler.is_dynamo_compiling():  # no graph can hold a number of corners that is not known
        return torch.compiler.disable(corner_points)(batch, k, threshold)
    luma, points = batch.shared(plane, "luma", 0), {}
    levels = [blur(luma, scale) for scale in _SCALES[:2]]
    for scale, coarser in itertools.pairwise(_SCALES[1:]):
        levels = [*levels[-2:], blur(luma, coarser)]
        # Derivatives are taken one level down, at 0.7 of the scale over which they are averaged.
        corners = _peaks(_corner_strength(levels[0], scale, k), threshold)
        finer, own, wider = (_laplacian(level, corners).abs_() for level in levels)
        points[scale] = corners[own > torch.maximum(finer / 2, 2 * wider)]  # each counts times its scale²
    return points


def _corner_strength(planes: Tensor, scale: float, k: float) -> Tensor:
    """Return Harris's measure at `scale`. kornia's `harris_response` has a fixed window of 7 pixels."""
    right, up = (part.mul_(scale / 8**0.5) for part in differences(planes))
    xy = blur(right * up, scale)
    xx, yy = blur(right.square_(), scale), blur(up.square_(), scale)
    determinant = (xx * yy).sub_(xy.square_())
    return determinant.sub_(xx.add_(yy).square_(), alpha=k)


def _laplacian(planes: Tensor, points: Tensor) -> Tensor:
    """Return the Laplacian at (P, 3) points off the border."""
    rows, columns = planes.shape[1:]
    at = points[:, 2].add(points[:, 1], alpha=columns).add_(points[:, 0], alpha=rows * columns)
    values = planes.take(torch.stack([at, at - 1, at + 1, at - columns, at + columns]))
    return (values[1:] - values[0]).sum(0)


def _peaks(strength: Tensor, threshold: float) -> Tensor:
    """Return the pixels off the border that reach `threshold` and that none of their neighbours beats."""
    rows = torch.maximum(strength[:, :-2], strength[:, 2:])
    torch.maximum(rows, strength[:, 1:-1], out=rows)
    highest = torch.maximum(rows[..., :-2], rows[..., 2:]).clamp_(min=threshold)
    torch.maximum(highest, rows[..., 1:-1], out=highest)
    peaks = (strength[:, 1:-1, 1:-1] >= highest).nonzero()
    peaks[:, 1:] += 1
    return peaks


SAMPLINGS: dict[str, Callable[[PhotoBatch], Points]] = {"dense": grid_points, "harris": corner_points}
