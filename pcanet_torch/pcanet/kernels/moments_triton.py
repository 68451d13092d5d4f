"""CUDA twin of `patch_moment`."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..shifts import moment_from_shifts

_LARGEST_KERNEL = 15  # every shift's sum is held in registers
_LEAST_MAPS = 32
_STRIP = 32


def patch_moment(maps: Tensor, rows: int, columns: int) -> Tensor:
    if max(rows, columns) > _LARGEST_KERNEL:
        return NotImplemented
    return moment_from_shifts(_shifted_sums, maps, rows, columns)


def _shifted_sums(maps: Tensor, means: Tensor, edges: Tensor, rows: int, columns: int) -> Tensor:
    images, groups, count, channels, height, width = maps.shape
    bands, shifts = len(edges) - 1, 2 * columns - 1
    at_once = max(_LEAST_MAPS, channels * bands * rows * shifts // height)  # the sums never outgrow the maps
    tiles = triton.cdiv(images * count, at_once)
    # Programs write their own float32 sums, which makes the float64 total the same on every run.
    sums = maps.new_empty(tiles, groups, channels, channels, bands, rows, shifts, width)
    _sum_strip[(tiles * groups * channels**2 * bands * triton.cdiv(width, _STRIP),)](
        *(maps, means, edges, sums, images, groups, count, channels, height, width, bands, at_once),
        *(rows, shifts, triton.next_power_of_2(shifts), _STRIP),
        num_warps=2,
    )
    return sums.sum(0, dtype=torch.float64)


@triton.jit(
    do_not_specialize=["images", "groups", "count", "channels", "height", "width", "bands", "at_once"]
)
def _sum_strip(
    maps: tl.tensor,
    means: tl.tensor,
    edges: tl.tensor,
    out: tl.tensor,
    images: tl.tensor,
    groups: tl.tensor,
    count: tl.tensor,
    channels: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    bands: tl.tensor,
    at_once: tl.tensor,
    ROWS: tl.constexpr,
    SHIFTS: tl.constexpr,
    PADDED_SHIFTS: tl.constexpr,
    STRIP: tl.constexpr,
) -> None:
    strips = tl.cdiv(width, STRIP)
    task = tl.program_id(0) // strips
    band = task % bands
    a, b = task // bands // channels % channels, task // bands % channels
    group = task // bands // channels // channels % groups
    tile = task // bands // channels // channels // groups
    top, bottom = tl.load(edges + band).to(tl.int32), tl.load(edges + band + 1).to(tl.int32)
    x = tl.program_id(0) % strips * STRIP + tl.arange(0, STRIP)[None, :]
    dx = tl.arange(0, PADDED_SHIFTS)[:, None]
    # Sums that reach outside the map are never read, so clamping does for a mask.
    own = tl.minimum(x, width - 1)
    shifted = tl.minimum(tl.maximum(x + dx - SHIFTS // 2, 0), width - 1)

    sums: tl.tuple = ()
    for _ in tl.static_range(ROWS):
        sums += (tl.zeros([PADDED_SHIFTS, STRIP], tl.float32),)
    for source in range(tile * at_once, tl.minimum((tile + 1) * at_once, images * count)):
        index = tl.cast((source // count * groups + group) * count + source % count, tl.int64) * channels
        here, there = maps + (index + a) * height * width, maps + (index + b) * height * width
        mean_here, mean_there = tl.load(means + index + a), tl.load(means + index + b)
        below: tl.tuple = ()
        for dy in tl.static_range(ROWS - 1):
            below += (tl.load(there + tl.minimum(top + dy, height - 1) * width + shifted) - mean_there,)
        for y in range(top, bottom):
            pixels = tl.load(here + y * width + own) - mean_here
            last = tl.load(there + tl.minimum(y + ROWS - 1, height - 1) * width + shifted) - mean_there
            window = below + (last,)  # noqa: RUF005 (Triton has no star)
            updated: tl.tuple = ()
            for dy in tl.static_range(ROWS):
                updated += (sums[dy] + pixels * window[dy],)
            sums = updated
            below = window[1:]
    for dy in tl.static_range(ROWS):
        place = ((task.to(tl.int64) * ROWS + dy) * SHIFTS + dx) * width + x
        tl.store(out + place, sums[dy], (dx < SHIFTS) & (x < width))
