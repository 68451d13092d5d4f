"""Descriptors that count a code per pixel: colours and local binary patterns."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from pcanet_torch._core.backend import kernel, operator

from .arguments import as_pair, check_length, positive, several
from .descriptor import Descriptor
from .photo_batch import PhotoBatch, constant

_PATTERNS = 59
# Counter-clockwise from the right, as (rows down, columns right).
_NEIGHBOURS = ((0, 1), (-1, 1), (-1, 0), (-1, -1), (0, -1), (1, -1), (1, 0), (1, 1))
# Bilinear weights on a diagonal stand as √2 − 1 to 1. In integers a tie stays a tie.
BESIDE, DIAGONAL = 985, 2378
LUMA = 19595, 38470, 7471  # BT.601, times 2¹⁶


class RGBHistogram(Descriptor):
    """The share of pixels in each of `bins`³ joint colour bins: 512 values by default.

    Order, slowest first: region row, region column, red, green, blue. Each region sums to 1.
    """

    light = True

    def __init__(self, bins: int = 8, grid: int | Sequence[int] = 1) -> None:
        super().__init__()
        self.bins = positive("bins", bins, 64)
        self.grid = as_pair("grid", grid)
        check_length(self.bins**3 * math.prod(self.grid))

    def _describe(self, batch: PhotoBatch) -> Tensor:
        return pixel_shares(batch.pixels, "rgb", [self.bins] * 3, *self.grid)


class HSVHistogram(Descriptor):
    """The share of pixels in joint bins of hue, saturation and value, in three bands: 1,728 values.

    Order, slowest first: region row, region column, hue, saturation, value. Each region sums to 1.
    """

    light = True

    def __init__(self, bins: int | Sequence[int] = (16, 6, 6), grid: int | Sequence[int] = (3, 1)) -> None:
        super().__init__()
        self.bins = several("bins", bins, 3, 64)
        self.grid = as_pair("grid", grid)
        check_length(math.prod(self.bins) * math.prod(self.grid))

    def _describe(self, batch: PhotoBatch) -> Tensor:
        return pixel_shares(batch.pixels, "hsv", list(self.bins), *self.grid)


class LBP(Descriptor):
    """Local binary patterns of 8 neighbours at radius 1, in 59 bins on 4×4 regions: 944 values.

    The bins are scikit-image's `nri_uniform`, and as there the photo is black beyond its edge.
    Order, slowest first: region row, region column, bin. Each region sums to 1.
    """

    light = True

    def __init__(self, grid: int | Sequence[int] = 4) -> None:
        super().__init__()
        self.grid = as_pair("grid", grid)
        check_length(_PATTERNS * math.prod(self.grid))

    def _describe(self, batch: PhotoBatch) -> Tensor:
        return pixel_shares(batch.pixels, "lbp", [_PATTERNS], *self.grid)


def _shares_shape(pixels: Tensor, code: str, bins: list[int], down: int, across: int) -> Tensor:
    return pixels.new_empty(pixels.shape[0], down * across * math.prod(bins), dtype=torch.float32)


@operator(_shares_shape)
@kernel(cpu="histograms_numba")
def pixel_shares(pixels: Tensor, code: str, bins: list[int], down: int, across: int) -> Tensor:
    """Each code's share of the pixels in each region of an even grid: (N, regions · codes)."""
    (photos, _, rows, columns), length, device = pixels.shape, math.prod(bins), pixels.device
    codes = _CODES[code](pixels.int(), *bins)
    if down > 1:
        codes += _offsets(rows, down, across * length, device)[:, None]
    if across > 1:
        codes += _offsets(columns, across, length, device)
    index, counts = codes.flatten(1).long(), codes.new_zeros(photos, down * across * length)
    counts.scatter_add_(1, index, counts.new_ones(1).expand_as(index))
    return shares(counts.view(photos, down * across, length))


def shares(counts: Tensor) -> Tensor:
    """Turn (N, regions, bins) into (N, regions · bins), each region summing to 1, or to 0 if empty."""
    return (counts.float() / counts.sum(2, keepdim=True).clamp_(min=1)).flatten(1)


@constant
def _offsets(length: int, regions: int, step: int) -> Tensor:
    return (torch.arange(length) * regions // length * step).int()


def _rgb_codes(pixels: Tensor, bins: int, *_: int) -> Tensor:
    red, green, blue = pixels.mul_(bins).bitwise_right_shift_(8).unbind(1)
    return blue.add(green, alpha=bins).add_(red, alpha=bins * bins)


def _hsv_codes(pixels: Tensor, hues: int, saturations: int, values: int) -> Tensor:
    """In integers, because many 8-bit colours lie exactly on the edge of a bin."""
    (red, green, blue), value = pixels.unbind(1), pixels.amax(1)
    chroma = value - pixels.amin(1)
    hue = torch.where(value == green, (blue - red).add_(chroma, alpha=2), (red - green).add_(chroma, alpha=4))
    turn = (6 * chroma).clamp_(min=1)
    codes = torch.where(value == red, green - blue, hue).remainder_(turn).mul_(hues).floor_divide_(turn)
    saturation = chroma.mul_(saturations).floor_divide_(value.clamp(min=1)).clamp_(max=saturations - 1)
    codes = saturation.add_(codes, alpha=saturations)
    return value.mul_(values).floor_divide_(255).clamp_(max=values - 1).add_(codes, alpha=values)


def _pattern_codes(pixels: Tensor, _: int) -> Tensor:
    """A pixel's pattern has a bit for each neighbour on the unit circle that is at least as bright."""
    red, green, blue = pixels.unbind(1)
    gray = (red * LUMA[0]).add_(green, alpha=LUMA[1]).add_(blue, alpha=LUMA[2]).add_(1 << 15) >> 16
    around = functional.pad(gray, (1, 1, 1, 1)).unfold(1, gray.shape[1], 1).unfold(2, gray.shape[2], 1)
    rises = [around[:, 1 + down, 1 + right] - gray for down, right in _NEIGHBOURS]
    patterns = torch.full_like(gray, 255)
    for bit, rise in enumerate(rises):
        if bit % 2:
            rise = (rises[bit - 1] + rises[(bit + 1) % 8]).mul_(BESIDE).add_(rise, alpha=DIAGONAL)
        patterns.add_(rise >> 31, alpha=1 << bit)
    return uniform_bins(pixels.device).index_select(0, patterns.flatten()).view_as(patterns)


_CODES: dict[str, Callable[..., Tensor]] = {"rgb": _rgb_codes, "hsv": _hsv_codes, "lbp": _pattern_codes}


@constant
def uniform_bins() -> Tensor:
    """The bin of each pattern: one per length and start of a single run of ones, and one for the rest."""
    bins = [_PATTERNS - 1] * 256
    bins[0], bins[255] = 0, _PATTERNS - 2
    for length in range(1, 8):
        for turn in range(8):
            run = ((1 << length) - 1) * 0x101
            bins[run >> turn & 255] = 1 + (length - 1) * 8 + turn
    return torch.tensor(bins, dtype=torch.int32)
