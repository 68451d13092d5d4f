"""Where local descriptors are taken: on a grid, or at Harris-Laplace corners.

Points are a dict from a scale in pixels to a (P, 3) int64 tensor of photo, row and column.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from pcanet_torch._core.backend import kernel, operator
from pcanet_torch._core.model import Model

from .arguments import positive
from .color_planes import plane
from .photo_batch import PhotoBatch, checked_photos, constant, in_batches
from .smoothing import blur, differences, gaussian, separable_filter

Points = dict[float, Tensor]

CELL_PER_SCALE = 3
_GRID_STEP, _GRID_SCALES = 6, (1.2, 2.0)
_SCALES = tuple(1.2 * 2 ** (level / 2) for level in range(-1, 8))


class DenseGrid(Model):
    """Points every `step` pixels at each of `scales`, as far out as a SIFT window fits in the photo."""

    def __init__(self, step: int = _GRID_STEP, scales: Sequence[float] = _GRID_SCALES) -> None:
        super().__init__()
        self.step = positive("step", step, 4096)
        self.scales = tuple(map(checked_scale, scales))

    def forward(self, images: Any) -> Points:
        return _grid(checked_photos(images).shape, self.step, self.scales, self.device)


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
        found: list[Points] = []

        def search(part: slice, batch: PhotoBatch) -> None:
            points = corner_points(batch.blacked_out(), self.k, self.threshold)
            for where in points.values() if part.start else ():
                where[:, 0] += part.start
            found.append(points)

        in_batches(search, checked_photos(images), self.device)
        if len(found) == 1:
            return found[0]
        none = torch.empty(0, 3, dtype=torch.int64, device=self.device)
        return {scale: torch.cat([none, *(points[scale] for points in found)]) for scale in _SCALES[1:-1]}


def checked_scale(scale: float) -> float:
    if not 0.5 <= scale <= 1024:
        raise ValueError(f"a scale must be from 0.5 to 1024 pixels, got {scale!r}")
    return float(scale)


def grid_points(batch: PhotoBatch) -> Points:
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
    if torch.compiler.is_dynamo_compiling():  # no graph can hold a number of corners that is not known
        return torch.compiler.disable(corner_points)(batch, k, threshold)
    luma, points = batch.shared(plane, "luma", 0), {}
    levels = [blur(luma, scale) for scale in _SCALES[:2]]
    for scale, coarser in itertools.pairwise(_SCALES[1:]):
        levels = [*levels[-2:], blur(luma, coarser)]
        taps = gaussian(scale, luma.device)
        points[scale] = level_corners(levels[0], levels[1], levels[2], taps, scale, k, threshold)
    return points


@operator(lambda finer, *_: finer.new_empty(torch.library.get_ctx().new_dynamic_size(), 3, dtype=torch.int64))
@kernel(cpu="points_numba")
def level_corners(
    finer: Tensor, here: Tensor, coarser: Tensor, taps: Tensor, scale: float, k: float, threshold: float
) -> Tensor:
    """The corners (P, 3) at `scale`, from its Gaussian `taps` and the photos blurred at scales √2 apart."""
    # Derivatives are taken one level down, at 0.7 of the scale over which they are averaged.
    right, up = (part.mul_(scale / 8**0.5) for part in differences(finer))
    xx, yy, xy = separable_filter(torch.cat([right * right, up * up, right * up]), taps).tensor_split(3)
    corners = _peaks((xx * yy).sub_(xy.square_()).sub_((xx + yy).square_(), alpha=k), threshold)
    rows, columns = here.shape[1:]
    at = corners[:, 2].add(corners[:, 1], alpha=columns).add_(corners[:, 0], alpha=rows * columns)
    crosses = _cross(columns, here.device) + at
    values = torch.stack([level.take(crosses) for level in (finer, here, coarser)])
    below, own, above = (values[:, 1:] - values[:, :1]).sum(1).abs_()
    return corners[own > torch.maximum(below / 2, 2 * above)]  # a Laplacian is normalised by scale²


@constant
def _cross(columns: int) -> Tensor:
    return torch.tensor([[0], [-1], [1], [-columns], [columns]])


def _peaks(strength: Tensor, threshold: float) -> Tensor:
    """The pixels off the border that pass `threshold` and that none of their eight neighbours beats."""
    rows = torch.maximum(strength[:, :-2], strength[:, 2:])
    torch.maximum(rows, strength[:, 1:-1], out=rows)
    highest = torch.maximum(rows[..., :-2], rows[..., 2:]).clamp_(min=threshold)
    torch.maximum(highest, rows[..., 1:-1], out=highest)
    peaks = (strength[:, 1:-1, 1:-1] >= highest).nonzero()
    peaks[:, 1:] += 1
    return peaks


SAMPLINGS: dict[str, Callable[[PhotoBatch], Points]] = {"dense": grid_points, "harris": corner_points}
