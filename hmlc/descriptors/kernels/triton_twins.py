"""CUDA twins of the descriptors' kernels."""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.nn import functional

from ..sift import FAINTEST

_WINDOW = 32


def separable_filter(planes: Tensor, taps: Tensor) -> Tensor:
    planes, taps = planes.contiguous(), taps.contiguous()
    between, out = torch.empty_like(planes), torch.empty_like(planes)
    _, rows, columns = planes.shape
    if total := planes.numel():
        grid = (triton.cdiv(total, 1024),)
        _filter_axis[grid](planes, taps, between, total, rows, columns, len(taps) // 2, BLOCK=1024)
        _filter_axis[grid](between, taps, out, total, columns, 1, len(taps) // 2, BLOCK=1024)
    return out


@triton.jit(do_not_specialize=["total", "length", "stride", "radius"])
def _filter_axis(
    source: tl.tensor,
    taps: tl.tensor,
    out: tl.tensor,
    total: tl.tensor,
    length: tl.tensor,
    stride: tl.tensor,
    radius: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    """Filter along the axis that has `length` elements, `stride` apart."""
    start = tl.program_id(0).to(tl.int64) * BLOCK
    offsets = tl.minimum(tl.arange(0, BLOCK), total - 1 - start).to(tl.int32)
    position = ((start % (length * stride)).to(tl.int32) + offsets) // stride % length
    centre = source + start + offsets
    value = tl.load(taps + radius) * tl.load(centre)
    for step in range(1, radius + 1):
        before = tl.load(centre - tl.minimum(step, position) * stride)
        after = tl.load(centre + tl.minimum(step, length - 1 - position) * stride)
        value += tl.load(taps + radius + step) * (before + after)
    tl.store(out + start + tl.arange(0, BLOCK), value, start + tl.arange(0, BLOCK) < total)


def angle_histograms(
    lengths: Tensor, angles: Tensor, points: Tensor, weights: Tensor, bins: int, clip: float, gain: float
) -> Tensor:
    cells, window = weights.shape
    if window > _WINDOW or cells & (cells - 1):
        return NotImplemented
    out = lengths.new_empty(len(points), cells * cells * bins, dtype=torch.uint8)
    if len(points):
        _histograms[(len(points),)](
            *(part.contiguous() for part in (lengths, angles, points, weights)),
            out,
            *lengths.shape[1:],
            window,
            clip,
            gain,
            FAINTEST=FAINTEST,
            PER_RADIAN=bins / (2 * math.pi),
            CELLS=cells,
            BINS=bins,
            PADDED_BINS=triton.next_power_of_2(bins),
            WINDOW=_WINDOW,
            num_warps=1,
        )
    return out


@triton.jit(do_not_specialize=["rows", "columns", "window"])
def _histograms(
    lengths: tl.tensor,
    angles: tl.tensor,
    points: tl.tensor,
    weights: tl.tensor,
    out: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    window: tl.tensor,
    clip: tl.tensor,
    gain: tl.tensor,
    FAINTEST: tl.constexpr,
    PER_RADIAN: tl.constexpr,
    CELLS: tl.constexpr,
    BINS: tl.constexpr,
    PADDED_BINS: tl.constexpr,
    WINDOW: tl.constexpr,
) -> None:
    """A warp for each point and a thread for each column of its window, pooling down and then across."""
    point = tl.program_id(0).to(tl.int64)
    photo = tl.load(points + 3 * point)
    top = tl.load(points + 3 * point + 1).to(tl.int32) - window // 2
    left = tl.load(points + 3 * point + 2).to(tl.int32) - window // 2
    cell = tl.arange(0, CELLS)[:, None, None]
    direction = tl.arange(0, PADDED_BINS)[None, :, None]
    x = tl.arange(0, WINDOW)[None, None, :]
    inside = (x < window) & (left + x >= 0) & (left + x < columns)
    strip = tl.zeros((CELLS, PADDED_BINS, WINDOW), tl.float32)
    for y in range(tl.maximum(top, 0), tl.minimum(top + window, rows)):
        at = (photo * rows + y) * columns + left + x
        length = tl.load(lengths + at, inside, 0.0)
        distance = tl.abs(tl.load(angles + at, inside, 0.0) * PER_RADIAN - direction)
        votes = tl.maximum(1 - tl.minimum(distance, tl.abs(BINS - distance)), 0.0) * length
        strip += tl.load(weights + cell * window + (y - top)) * votes
    histogram = tl.zeros((CELLS, PADDED_BINS, CELLS), tl.float32)
    across = tl.arange(0, CELLS)[None, None, :]
    for n in tl.static_range(CELLS):
        pooled = tl.sum(strip * tl.load(weights + n * window + x, x < window, 0.0), 2, keep_dims=True)
        histogram = tl.where((across == n) & (direction < BINS), pooled, histogram)
    norm = tl.sqrt(tl.sum(histogram * histogram))
    histogram = tl.minimum(histogram, clip * norm)
    factor = tl.where(norm > FAINTEST, gain / tl.sqrt(tl.maximum(tl.sum(histogram * histogram), 1e-30)), 0.0)
    place = point * (CELLS * CELLS * BINS) + (cell * CELLS + across) * BINS + direction
    tl.store(out + place, tl.minimum(histogram * factor + 0.5, 255.0).to(tl.uint8), direction < BINS)


def nearest_bytes(points: Tensor, centers: Tensor) -> Tensor:
    # Whole tiles of signed bytes. Added columns are zero on both sides, and added centres infinitely far.
    extra_columns, extra_centers = -points.shape[1] % 128, -len(centers) % 128
    points = (points ^ 128).view(torch.int8)
    points = functional.pad(points, (0, extra_columns)) if extra_columns else points.contiguous()
    signed = functional.pad((centers ^ 128).view(torch.int8), (0, extra_columns, 0, extra_centers))
    squares = signed.int().square_().sum(1, dtype=torch.int32)
    squares[len(centers) :].fill_(2**31 - 1)
    out = points.new_empty(len(points), dtype=torch.int64)
    if len(points):
        _nearest[(triton.cdiv(len(points), 128),)](
            points, signed, squares, out, len(points), len(signed), points.shape[1], TILE=128, num_warps=8
        )
    return out


@triton.jit(do_not_specialize=["count"])
def _nearest(
    points: tl.tensor,
    centers: tl.tensor,
    squares: tl.tensor,
    out: tl.tensor,
    count: tl.tensor,
    center_count: tl.tensor,
    width: tl.tensor,
    TILE: tl.constexpr,
) -> None:
    steps = tl.arange(0, TILE)
    rows = tl.program_id(0).to(tl.int64) * TILE + steps
    own = points + tl.minimum(rows, count - 1)[:, None] * width + steps[None, :]
    best = tl.full((TILE,), 2**31 - 1, tl.int32)
    nearest = tl.zeros((TILE,), tl.int32)
    for first in range(0, center_count, TILE):
        theirs = centers + (first + steps).to(tl.int64)[None, :] * width + steps[:, None]
        products = tl.zeros((TILE, TILE), tl.int32)
        for column in range(0, width, TILE):
            products = tl.dot(tl.load(own + column), tl.load(theirs + column), products, out_dtype=tl.int32)
        scores = tl.load(squares + first + steps)[None, :] - 2 * products
        least = tl.min(scores, 1)
        place = tl.min(tl.where(scores == least[:, None], steps[None, :], TILE), 1)
        nearest = tl.where(least < best, first + place, nearest)
        best = tl.minimum(least, best)
    tl.store(out + rows, nearest, rows < count)
