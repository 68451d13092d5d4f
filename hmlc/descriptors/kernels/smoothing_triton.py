"""The CUDA twin of the blur: one pass down the columns, and one along the rows."""

import torch
import triton
import triton.language as tl
from torch import Tensor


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
