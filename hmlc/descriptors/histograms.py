"""Descriptors that count a code per pixel: colours and local binary patterns."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from pcanet_torch.backend import kernel, operator

from .base import Batch, Descriptor, as_pair, check_length, positive, several
from .planes import plane

_PATTERNS = 59
# Counter-clockwise from the right, as (rows down, columns right).
_NEIGHBOURS = ((0, 1), (-1, 1), (-1, 0), (-1, -1), (0, -1), (1, -1), (1, 0), (1, 1))


class RGBHistogram(Descriptor):
    """The share of pixels in each of `bins`³ joint colour bins: 512 values by default.

    Order, slowest first: region row, region column, red, green, blue. Each region sums to 1.
    """

    def __init__(self, bins: int = 8, grid: int | Sequence[int] = 1) -> None:
        super().__init__()
        self.bins = positive("bins", bins, 64)
        self.grid = as_pair("grid", grid)
        check_length(self.bins**3 * math.prod(self.grid))

    def describe(self, batch: Batch) -> Tensor:
        return shares(color_counts(batch.pixels, self.bins, list(self.grid)))


class HSVHistogram(Descriptor):
    """The share of pixels in joint bins of hue, saturation and value, in three bands: 1,728 values.

    Order, slowest first: region row, region column, hue, saturation, value. Each region sums to 1.
    """

    def __init__(self, bins: int | Sequence[int] = (16, 6, 6), grid: int | Sequence[int] = (3, 1)) -> None:
        super().__init__()
        self.bins = several("bins", bins, 3, 64)
        self.grid = as_pair("grid", grid)
        check_length(math.prod(self.bins) * math.prod(self.grid))

    def describe(self, batch: Batch) -> Tensor:
        codes = torch.zeros_like(batch.pixels[:, 0], dtype=torch.int32)
        for name, count in zip(("hue", "saturation", "value"), self.bins, strict=True):
            # Many 8-bit colours lie exactly on an edge, and rounding must not pick their bin.
            codes.mul_(count).add_((batch.shared(plane, name, 0) * count + 1e-4).int().clamp_(max=count - 1))
        return shares(_region_counts(codes, math.prod(self.bins), self.grid))


class LBP(Descriptor):
    """Local binary patterns of 8 neighbours at radius 1, in 59 bins on 4×4 regions: 944 values.

    The bins are scikit-image's `nri_uniform`, and as there the photo is black beyond its edge.
    Order, slowest first: region row, region column, bin. Each region sums to 1.
    """

    _bins: Tensor

    def __init__(self, grid: int | Sequence[int] = 4) -> None:
        super().__init__()
        self.grid = as_pair("grid", grid)
        check_length(256 * math.prod(self.grid))
        self.register_buffer("_bins", _uniform_bins(), persistent=False)

    def describe(self, batch: Batch) -> Tensor:
        red, green, blue = batch.pixels.int().unbind(1)
        gray = (19595 * red + 38470 * green + 7471 * blue + (1 << 15)) >> 16  # BT.601
        counts = _region_counts(_binary_patterns(gray), 256, self.grid)
        merged = counts.new_zeros(*counts.shape[:2], _PATTERNS).index_add_(2, self._bins, counts)
        return shares(merged)


def _counts_shape(pixels: Tensor, bins: int, grid: list[int]) -> Tensor:
    return pixels.new_empty(pixels.shape[0], grid[0] * grid[1], bins**3, dtype=torch.int32)


@operator(_counts_shape)
@kernel(cpu="hmlc.descriptors.histograms_numba:color_counts")
def color_counts(pixels: Tensor, bins: int, grid: list[int]) -> Tensor:
    red, green, blue = (pixels.int() * bins >> 8).unbind(1)
    return _region_counts((red * bins + green) * bins + blue, bins**3, grid)


def _binary_patterns(gray: Tensor) -> Tensor:
    """For each pixel, a bit for each neighbour on the unit circle that is at least as bright."""
    rows, columns = gray.shape[1:]
    padded = functional.pad(gray, (1, 1, 1, 1))
    rises = [
        padded[:, 1 + down : 1 + down + rows, 1 + right : 1 + right + columns] - gray
        for down, right in _NEIGHBOURS
    ]
    patterns = torch.full_like(gray, 255)
    for bit, rise in enumerate(rises):
        if bit % 2:
            # Bilinear weights on a diagonal stand as √2 − 1 to 1. In integers a tie stays a tie.
            rise = (rises[bit - 1] + rises[(bit + 1) % 8]).mul_(985).add_(rise, alpha=2378)
        patterns.add_(rise >> 31, alpha=1 << bit)
    return patterns


def _uniform_bins() -> Tensor:
    """The bin of each pattern: one per length and start of a single run of ones, and one for the rest."""
    bins = [_PATTERNS - 1] * 256
    bins[0], bins[255] = 0, _PATTERNS - 2
    for length in range(1, 8):
        for turn in range(8):
            run = ((1 << length) - 1) * 0x101
            bins[run >> turn & 255] = 1 + (length - 1) * 8 + turn
    return torch.tensor(bins)


def _region_counts(codes: Tensor, bins: int, grid: Sequence[int]) -> Tensor:
    """Count codes (N, H, W) in each region of an even grid: (N, regions, bins) int32."""
    photos, rows, columns = codes.shape
    down = torch.arange(rows, device=codes.device) * grid[0] // rows
    across = torch.arange(columns, device=codes.device) * grid[1] // columns
    index = (codes + (down[:, None] * grid[1] + across) * bins).flatten(1)
    counts = torch.zeros(photos, grid[0] * grid[1] * bins, dtype=torch.int32, device=codes.device)
    return counts.scatter_add_(1, index, counts.new_ones(1).expand_as(index)).unflatten(1, (-1, bins))


def shares(counts: Tensor) -> Tensor:
    """Turn (N, regions, bins) into (N, regions · bins), each region summing to 1, or to 0 if empty."""
    return (counts.float() / counts.sum(2, keepdim=True).clamp_(min=1)).flatten(1)
