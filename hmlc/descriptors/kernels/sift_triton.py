"""The CUDA twin of SIFT's histograms."""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..sift import FAINTEST

_WINDOW = 32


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
