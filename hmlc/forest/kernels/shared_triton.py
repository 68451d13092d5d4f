"""What the forest's Triton twins share."""

import inspect
from collections.abc import Callable
from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from .. import codes
from ..coded_data import CodedData

FAR, MISSING = tl.constexpr(codes.FAR), tl.constexpr(codes.MISSING)
LABELS_AT_ONCE = tl.constexpr(8)


def launchable(function: Callable[..., None]) -> Any:
    """Compile a kernel once, whatever its sizes and alignments: they change with every level of a tree."""
    varying = [name for name in inspect.signature(function).parameters if not name.isupper()]
    return triton.jit(function, do_not_specialize=varying)


def code_tensors(data: CodedData) -> tuple[Tensor, Tensor | None, Tensor | None, int]:
    """The codes as (cells, offsets, columns, rows). Dense cells lie by columns, with unused indices."""
    cells, offsets, columns, _ = data.codes
    if offsets is None or columns is None:
        return cells.T.contiguous(), data.labels.offsets, data.labels.columns, len(cells)
    return cells, offsets, columns, len(offsets) - 1


@triton.jit
def derive(key: tl.tensor, index: tl.tensor) -> tl.tensor:
    """`draws.derive`."""
    key = (key ^ (index * 0x3C6EF35F + 0x1B873593)).to(tl.uint32)
    key = (key ^ (key >> 16)) * 0x21F0AAAD
    key = (key ^ (key >> 15)) * 0x735A2D97
    return (key ^ (key >> 15)).to(tl.int64)


@triton.jit
def add_to_labels(
    sums: tl.tensor,
    offsets: tl.tensor,
    labels: tl.tensor,
    rows: tl.tensor,
    mask: tl.tensor,
    amounts: tl.tensor,
) -> None:
    """Add each row's amount to `sums[label]` for its labels. `sums` holds a pointer for each row."""
    start = tl.load(offsets + rows, mask, other=0)
    length = (tl.load(offsets + rows + 1, mask, other=0) - start).to(tl.int32)
    for done in range(0, tl.max(length), LABELS_AT_ONCE):
        index = done + tl.arange(0, LABELS_AT_ONCE)[None, :]
        held = index < length[:, None]
        label = tl.load(labels + start[:, None] + index, held, other=0)
        tl.atomic_add(sums[:, None] + label, amounts[:, None], held, sem="relaxed")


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


@triton.jit
def code_at(
    cells: tl.tensor,
    offsets: tl.tensor,
    columns: tl.tensor,
    height: int,
    rows: tl.tensor,
    column: tl.tensor,
    mask: tl.tensor,
    SPARSE: tl.constexpr,
) -> tl.tensor:
    if SPARSE:
        return sparse_cells(cells, offsets, columns, rows, column, mask)
    else:
        return tl.load(cells + column.to(tl.int64) * height + rows, mask, other=0)
