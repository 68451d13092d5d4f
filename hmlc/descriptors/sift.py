"""Upright SIFT (Lowe, 2004) in six colour spaces (van de Sande, Gevers and Snoek, 2008)."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn import functional

from pcanet_torch._core.arrays import ArrayLike, as_tensor
from pcanet_torch._core.backend import kernel, operator
from pcanet_torch._core.model import Model

from .color_planes import plane
from .keypoints import CELL_PER_SCALE, SAMPLINGS, Points, checked_scale, grid_points
from .photo_batch import PhotoBatch, checked_photos
from .smoothing import blur, differences

# Each colour space is a list of parts: SIFT on one plane, or the histogram of hues.
COLORS = {
    "gray": ("luma",),
    "rgb": ("red", "green", "blue"),
    "opponent": ("red-green", "yellow-blue", "intensity"),
    "normalized_opponent": ("red-green/intensity", "yellow-blue/intensity", "intensity"),
    "hsv": ("hue", "saturation", "value"),
    "hue": ("luma", "hues"),
}
_HUE_BINS = 37
_LARGEST_SCALE = 2.1  # beyond it the photo is halved, so that a window never spans more than 31 pixels
FAINTEST = 1e-3  # histograms shorter than this hold rounding noise, and come out as zeros


class SIFT(Model):
    """Upright SIFT descriptors at given points, in one of six colour spaces.

    Each channel has 4×4 cells of 3 × scale pixels and 8 directions, in OpenCV's order and on its scale:
    unit length, clipped at 0.2, unit length again, times 512. A flat patch gives zeros.

    Args:
        color: "gray" (128 values), "rgb", "opponent", "normalized_opponent", "hsv" (384 each), or "hue"
            (165: grey SIFT and a histogram of hues).

    Example:
        >>> from hmlc.descriptors import SIFT
        >>> SIFT("opponent")(torch.rand(1, 3, 32, 48), {2.0: [[0, 16, 20], [0, 16, 28]]}).shape
        torch.Size([2, 384])
    """

    def __init__(self, color: str = "gray") -> None:
        super().__init__()
        self.color = checked_color(color)

    def forward(self, images: ArrayLike, points: Mapping[float, ArrayLike] | None = None) -> Tensor:
        """Describe the patch round each point.

        Args:
            images: `(N, 1 or 3, H, W)`, uint8 or float in [0, 1]. A photo with NaN counts as black.
            points: For each scale in pixels, `(P, 3)` integers: photo, row and column. `DenseGrid` and
                `HarrisLaplace` give them. None stands for the default `DenseGrid`.

        Returns:
            `(P, D)` uint8. The rows follow the points, scale after scale.
        """
        batch = PhotoBatch(checked_photos(images).to(self.device)).blacked_out()
        where = grid_points(batch) if points is None else _checked_points(points, batch)
        return _side_by_side([describe_part(batch, part, where) for part in COLORS[self.color]])


def checked_color(color: str) -> str:
    """Return `color` if it names a colour space."""
    if color not in COLORS:
        raise ValueError(f"color must be one of {', '.join(COLORS)}, got {color!r}")
    return color


def descriptor_length(color: str) -> int:
    """Return how many values a point has in a colour space."""
    return sum(_HUE_BINS if part == "hues" else 128 for part in COLORS[color])


def describe_part(batch: PhotoBatch, part: str, points: Points) -> Tensor:
    """Return one part of a colour space in `COLORS`, at all the points."""
    rows = [batch.pixels.new_empty(0, _HUE_BINS if part == "hues" else 128)]
    for scale, where in points.items():
        if not len(where):
            continue
        octave = max(0, math.ceil(math.log2(scale / _LARGEST_SCALE)))
        if octave:
            scale, where = scale / 2**octave, torch.cat([where[:, :1], where[:, 1:] >> octave], 1)
        cell = CELL_PER_SCALE * scale
        if part == "hues":
            # As a vector, the two opponent colours have the hue for angle and the saturation for length.
            x, y = (batch.shared(plane, name, octave) for name in ("red-green", "yellow-blue"))
            weights, bins, clip, gain = _cell_weights(1, 2.5 * cell, where.device), _HUE_BINS, 1.0, 255.0
        else:
            x, y = differences(blur(batch.shared(plane, part, octave), scale))
            weights, bins, clip, gain = _cell_weights(4, cell, where.device), 8, 0.2, 512.0
        lengths, angles = (x * x).addcmul_(y, y).sqrt_(), torch.atan2(y, x)
        rows.append(angle_histograms(lengths, angles, where, weights, bins, clip, gain))
    return torch.cat(rows)


def sampled_sift(batch: PhotoBatch, color: str, sampling: str) -> Tensor:
    """Return SIFT at all the points of one of `SAMPLINGS`. Colour spaces share their common parts."""
    return _side_by_side([batch.shared(_sampled_part, part, sampling) for part in COLORS[color]])


def _side_by_side(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts, 1)


def _sampled_part(batch: PhotoBatch, part: str, sampling: str) -> Tensor:
    return describe_part(batch, part, batch.shared(SAMPLINGS[sampling]))


def _histograms_shape(
    lengths: Tensor, angles: Tensor, points: Tensor, weights: Tensor, bins: int, clip: float, gain: float
) -> Tensor:
    return lengths.new_empty(points.shape[0], weights.shape[0] ** 2 * bins, dtype=torch.uint8)


@operator(_histograms_shape)
@kernel(cpu="sift_numba", cuda="sift_triton")
def angle_histograms(
    lengths: Tensor, angles: Tensor, points: Tensor, weights: Tensor, bins: int, clip: float, gain: float
) -> Tensor:
    """Return histograms of a vector field's angles in cells round each point: (P, cells² · bins) uint8.

    A vector counts by its length, shared between the two nearest bins, times `weights` (cells, window)
    along each axis. The result is normalised, clipped, normalised again and multiplied by `gain`.
    """
    window = weights.shape[1]
    steps = torch.arange(window, device=points.device)
    lengths, angles = (functional.pad(part, (window // 2,) * 4) for part in (lengths, angles))
    rows = []
    for part in points.split(1024):
        photo, row, column = part[:, :, None, None].unbind(1)
        patch = photo, row + steps[:, None], column + steps
        position = angles[patch] * (bins / (2 * math.pi)) + bins
        lower = position.floor()
        upper_share = (position - lower) * lengths[patch]
        votes = lengths.new_zeros(len(part), window, window, bins)
        votes.scatter_(3, lower.long()[..., None] % bins, (lengths[patch] - upper_share)[..., None])
        votes.scatter_(3, (lower.long()[..., None] + 1) % bins, upper_share[..., None])
        rows.append(torch.einsum("iy,pyxb,jx->pijb", weights, votes, weights).flatten(1))
    histograms = torch.cat(rows)
    norms = histograms.norm(dim=1, keepdim=True)
    clipped = torch.minimum(histograms, clip * norms) * (norms > FAINTEST)
    return (functional.normalize(clipped) * gain + 0.5).clamp_(max=255).byte()


def _cell_weights(cells: int, width: float, device: torch.device) -> Tensor:
    """Return what each pixel along one axis of a window gives each cell: a tent under a Gaussian."""
    radius = math.ceil((cells + 1) / 2 * width) - 1
    offsets = torch.arange(-radius, radius + 1, dtype=torch.float32, device=device) / width
    centres = torch.arange(cells, dtype=torch.float32, device=device) - (cells - 1) / 2
    return (1 - (offsets - centres[:, None]).abs()).clamp_(min=0) * torch.exp(-2 * (offsets / cells) ** 2)


def _checked_points(points: Mapping[float, ArrayLike], batch: PhotoBatch) -> Points:
    photos, _, rows, columns = batch.pixels.shape
    checked = {}
    for scale, given in points.items():
        where = as_tensor(given).to(batch.pixels.device)
        if where.ndim != 2 or where.shape[1] != 3 or where.is_floating_point():
            raise ValueError(
                f"the points of scale {scale} must be (P, 3) integers: photo, row and column; "
                f"got {tuple(where.shape)} of {where.dtype}"
            )
        where = where.long().contiguous()
        if ((where < 0) | (where >= where.new_tensor([photos, rows, columns]))).any():
            raise ValueError(f"a point of scale {scale} lies outside the {photos} photos of {rows}×{columns}")
        checked[checked_scale(scale)] = where
    return checked
