"""Descriptors that count a code per pixel: colours and local binary patterns."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from .arguments import as_pair, check_length, positive, several
from .descriptor import Descriptor
from .photo_batch import PhotoBatch

_PATTERNS = 59
_TURNS = 4
# Counter-clockwise from the right, as (rows down, columns right).
_NEIGHBOURS = ((0, 1), (-1, 1), (-1, 0), (-1, -1), (0, -1), (1, -1), (1, 0), (1, 1))
# Bilinear weights on a diagonal stand as √2 − 1 to 1. In integers a tie stays a tie.
_BESIDE, _DIAGONAL = 985, 2378


class RGBHistogram(Descriptor):
    """The share of a photo's pixels in each joint bin of red, green and blue: 512 values by default.

    Order, slowest first: region row, region column, red, green, blue. Each region sums to 1.

    Args:
        bins: Bins along each channel, up to 64.
        grid: The regions that are counted apart, as (rows, columns) or one number for both.

    Example:
        >>> from hmlc.descriptors import RGBHistogram
        >>> RGBHistogram(bins=2)(torch.ones(1, 3, 8, 8))
        tensor([[0., 0., 0., 0., 0., 0., 0., 1.]])
    """

    def __init__(self, bins: int = 8, grid: int | Sequence[int] = 1) -> None:
        super().__init__()
        self.bins = positive("bins", bins, 64)
        self.grid = as_pair("grid", grid)
        check_length(self.bins**3 * math.prod(self.grid))

    def _describe(self, batch: PhotoBatch) -> Tensor:
        steps = batch.pixels.short().mul_(self.bins).bitwise_right_shift_(8)
        return _region_shares(steps.unbind(1), (self.bins,) * 3, self.grid)


class HSVHistogram(Descriptor):
    """The share of a photo's pixels in each joint bin of hue, saturation and value: 1,728 values by default.

    Order, slowest first: region row, region column, hue, saturation, value. Each region sums to 1.
    A colour that lies exactly on the edge between two bins goes to the upper one.

    Args:
        bins: Bins of (hue, saturation, value), up to 64 each, or one number for all three.
        grid: The regions that are counted apart, as (rows, columns) or one number for both.

    Example:
        >>> from hmlc.descriptors import HSVHistogram
        >>> green = torch.tensor([0.0, 1.0, 0.0]).view(1, 3, 1, 1)
        >>> HSVHistogram(bins=(3, 1, 1), grid=1)(green)
        tensor([[0., 1., 0.]])
    """

    def __init__(self, bins: int | Sequence[int] = (16, 6, 6), grid: int | Sequence[int] = (3, 1)) -> None:
        super().__init__()
        self.bins = several("bins", bins, 3, 64)
        self.grid = as_pair("grid", grid)
        check_length(math.prod(self.bins) * math.prod(self.grid))

    def _describe(self, batch: PhotoBatch) -> Tensor:
        return _region_shares(_hsv_steps(batch.pixels, *self.bins), self.bins, self.grid)


class LBP(Descriptor):
    """Local binary patterns of 8 neighbours at radius 1, in 59 bins for each region: 944 values by default.

    The bins are scikit-image's `nri_uniform`, and as there the photo is black beyond its edge.
    Order, slowest first: region row, region column, bin. Each region sums to 1.

    Args:
        grid: The regions that are counted apart, as (rows, columns) or one number for both.

    Example:
        >>> from hmlc.descriptors import LBP
        >>> LBP(grid=(1, 2))(torch.rand(5, 3, 32, 48)).shape
        torch.Size([5, 118])
    """

    _bins: Tensor

    def __init__(self, grid: int | Sequence[int] = 4) -> None:
        super().__init__()
        self.grid = as_pair("grid", grid)
        check_length(_PATTERNS * math.prod(self.grid))
        self.register_buffer("_bins", _uniform_bins(), persistent=False)

    def _describe(self, batch: PhotoBatch) -> Tensor:
        patterns = _patterns(batch.pixels)
        bins = self._bins.index_select(0, patterns.flatten()).view_as(patterns)
        return _region_shares([bins], [_PATTERNS], self.grid)


def shares(counts: Tensor) -> Tensor:
    """Turn (N, regions, bins) into (N, regions · bins), each region summing to 1, or to 0 if empty."""
    return (counts.float() / counts.sum(2, keepdim=True).clamp_(min=1)).flatten(1)


def _region_shares(steps: Sequence[Tensor], bins: Sequence[int], grid: tuple[int, int]) -> Tensor:
    """Return the share of each joint bin in each region of an even grid.

    `steps` has, for each axis of `bins`, every pixel's bin as (N, H, W) integers. They are overwritten.
    """
    (photos, rows, columns), (down, across), device = steps[0].shape, grid, steps[0].device
    joint = math.prod(bins)
    length = down * across * joint
    # Neighbours mostly share a bin, and would wait for each other's addition: they count in turns.
    turns, dtype = (_TURNS, torch.int16) if _TURNS * length < 2**15 else (1, torch.int32)
    codes = steps[0].to(dtype)
    for step, size in zip(steps[1:], bins[1:], strict=True):
        codes = step.to(dtype).add_(codes, alpha=size)
    row, column = torch.arange(rows, device=device)[:, None], torch.arange(columns, device=device)
    codes += (column % turns * length + column * across // columns * joint).to(dtype)
    if down > 1:
        codes += (row * down // rows * across * joint).to(dtype)
    index, counts = codes.flatten(1).long(), codes.new_zeros(photos, turns * length, dtype=torch.int32)
    counts.scatter_add_(1, index, counts.new_ones(1).expand_as(index))
    return shares(counts.view(photos, turns, down * across, joint).sum(1, dtype=torch.int32))


def _hsv_steps(pixels: Tensor, hues: int, saturations: int, values: int) -> list[Tensor]:
    """Return each pixel's bins of hue, saturation and value, from fractions of whole numbers.

    Many 8-bit colours lie exactly on the edge of a bin, where the rounding of kornia's HSV would choose.
    """
    red, green, blue = pixels.short().unbind(1)
    value, least = red.maximum(green).maximum(blue), red.minimum(green).minimum(blue)
    chroma = value - least
    # The way from red to a colour's hue, round the nearer side of a hexagon whose sides are `chroma` long.
    way = (chroma + green).add_(blue).sub_(red).sub_(least)
    turn, backwards = 6 * chroma, (blue - green).clamp_(0, 1)
    hue = turn.sub(way, alpha=2).mul_(backwards).add_(way)
    white = value.new_full((), 255)
    return [_bin(hue, turn, hues), _bin(chroma, value, saturations), _bin(value, white, values)]


def _bin(part: Tensor, whole: Tensor, bins: int) -> Tensor:
    """Return which of `bins` even steps holds `part / whole`, as int16. 0 / 0 is in the first."""
    # Floats divide many times faster than integers, and the half keeps their rounding off the edges.
    steps = part.float().mul_(bins).add_(0.5).div_(whole.clamp(min=1).float())
    return steps.short().clamp_(max=bins - 1)


def _patterns(pixels: Tensor) -> Tensor:
    """Return each pixel's pattern, which has a bit for each neighbour that is no darker."""
    red, green, blue = pixels.int().unbind(1)
    # BT.601 luma with the rounding of Pillow's `convert("L")`. Floats would break ties in other ways.
    gray = (red * 19595).add_(green, alpha=38470).add_(blue, alpha=7471).add_(1 << 15) >> 16
    around = functional.pad(gray, (1, 1, 1, 1)).unfold(1, gray.shape[1], 1).unfold(2, gray.shape[2], 1)
    rises = [around[:, 1 + down, 1 + right] - gray for down, right in _NEIGHBOURS]
    patterns = torch.full_like(gray, 255)
    for bit, rise in enumerate(rises):
        if bit % 2:  # on the unit circle, a diagonal neighbour lies between four pixels
            rise = (rises[bit - 1] + rises[(bit + 1) % 8]).mul_(_BESIDE).add_(rise, alpha=_DIAGONAL)
        patterns.add_(rise >> 31, alpha=1 << bit)  # the shift gives −1 for a darker neighbour, else 0
    return patterns


def _uniform_bins() -> Tensor:
    """Return the bin of each pattern: one per length and start of a single run of ones, one for the rest."""
    bins = [_PATTERNS - 1] * 256
    bins[0], bins[255] = 0, _PATTERNS - 2
    for length in range(1, 8):
        run_twice = ((1 << length) - 1) * 0x101
        for turn in range(8):
            bins[(run_twice >> turn) & 255] = 1 + (length - 1) * 8 + turn
    return torch.tensor(bins, dtype=torch.int32)
