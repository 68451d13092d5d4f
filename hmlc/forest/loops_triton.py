"""What the forest's Triton twins share."""

import inspect
from collections.abc import Callable
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from . import codes

FAR, MISSING = tl.constexpr(codes.FAR), tl.constexpr(codes.MISSING)


def launchable(function: Callable[..., None]) -> Any:
    """Compile a kernel once, whatever its sizes and alignments: they change with every level of a tree."""
    varying = [name for name in inspect.signature(function).parameters if not name.isupper()]
    return triton.jit(function, do_not_specialize=varying)


def compressed_rows(cells: Tensor, offsets: Tensor | None, columns: Tensor | None) -> tuple[Tensor, Tensor]:
    """The index tensors of a `Matrix`, or stand-ins if it is dense."""
    if offsets is None or columns is None:
        return cells.new_empty(0, dtype=torch.int64), cells.new_empty(0, dtype=torch.int32)
    return offsets.contiguous(), columns.contiguous()


@triton.jit
def first_at_least(rising: tl.tensor, low: tl.tensor, high: tl.tensor, wanted: tl.tensor) -> tl.tensor:
    """For each search, the first index in low:high whose value is `wanted` or more, or else `high`."""
    while tl.max(high - low) > 0:
        middle, searching = (low + high) >> 1, low < high
        below = tl.load(rising + middle, searching, other=0) < wanted
        low = tl.where(searching & below, middle + 1, low)
        high = tl.where(searching & ~below, middle, high)
    return low


@triton.jit
def sparse_cells(
    cells: tl.tensor,
    offsets: tl.tensor,
    columns: tl.tensor,
    rows: tl.tensor,
    wanted: tl.tensor,
    mask: tl.tensor,
) -> tl.tensor:
    """`Matrix.at` for compressed rows."""
    stop = tl.load(offsets + rows + 1, mask, other=0)
    place = first_at_least(columns, tl.load(offsets + rows, mask, other=0), stop, wanted)
    return tl.load(cells + place, tl.load(columns + place, place < stop, other=-1) == wanted, other=0)
