"""The CUDA twin of the search for the nearest centre, whose scores never leave the registers."""

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.nn import functional

from pcanet_torch._core.private import multiplies_bytes


def nearest_bytes(points: Tensor, centers: Tensor) -> Tensor:
    # Triton has no int8 product before sm_80. There the tiles are float32, and smaller to fit shared memory.
    in_bytes = points.is_cuda and multiplies_bytes(points.device)
    return launch(points, centers, in_bytes)


def launch(points: Tensor, centers: Tensor, in_bytes: bool) -> Tensor:
    """Find the nearest centres with products in int8 or in float32. Both are exact."""
    tile = 128 if in_bytes else 64
    # Whole tiles of signed bytes. Added columns are zero on both sides, and added centres infinitely far.
    extra_columns, extra_centers = -points.shape[1] % tile, -len(centers) % tile
    points = (points ^ 128).view(torch.int8)
    points = functional.pad(points, (0, extra_columns)) if extra_columns else points.contiguous()
    signed = functional.pad((centers ^ 128).view(torch.int8), (0, extra_columns, 0, extra_centers))
    squares = signed.int().square_().sum(1, dtype=torch.int32)
    squares[len(centers) :].fill_(2**31 - 1)
    out = points.new_empty(len(points), dtype=torch.int64)
    if len(points):
        sizes, grid = (len(points), *signed.shape), (triton.cdiv(len(points), tile),)
        _nearest[grid](points, signed, squares, out, *sizes, TILE=tile, IN_BYTES=in_bytes, num_warps=8)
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
    IN_BYTES: tl.constexpr,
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
            left, right = tl.load(own + column), tl.load(theirs + column)
            if IN_BYTES:
                products = tl.dot(left, right, products, out_dtype=tl.int32)
            else:
                exact = tl.dot(left.to(tl.float32), right.to(tl.float32), input_precision="ieee")
                products += exact.to(tl.int32)
        scores = tl.load(squares + first + steps)[None, :] - 2 * products
        least = tl.min(scores, 1)
        place = tl.min(tl.where(scores == least[:, None], steps[None, :], TILE), 1)
        nearest = tl.where(least < best, first + place, nearest)
        best = tl.minimum(least, best)
    tl.store(out + rows, nearest, rows < count)
