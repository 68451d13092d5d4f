"""Products with a feature matrix that is never widened whole, and may lie on another device."""

from collections.abc import Iterator

import torch
from torch import Tensor

from ..backend import kernel
from ..memory import empty, piece_bytes

_TILE_ROWS = 512  # on a CPU: enough to reuse the weights, few enough to stay in the cache


def tiles(
    values: Tensor, rows: Tensor | None, dtype: torch.dtype, device: torch.device
) -> Iterator[tuple[slice, slice, Tensor]]:
    """Yield `values[rows]` (None: all rows) as (rows, columns, tile of `dtype` on `device`)."""
    count, width = len(values if rows is None else rows), values.shape[1]
    room = piece_bytes(device) // (4 * dtype.itemsize)
    tall = _TILE_ROWS if device.type == "cpu" else 8 * _TILE_ROWS
    across = max(1, min(width, room // tall))
    down = max(tall, room // across)
    for left in range(0, width, across):
        columns = slice(left, min(left + across, width))
        for top in range(0, count, down):
            some = slice(top, top + down)
            yield (
                some,
                columns,
                pick(values[:, columns], some if rows is None else rows[some]).to(device).to(dtype),
            )


def pick(values: Tensor, rows: Tensor | slice) -> Tensor:
    return values[rows] if isinstance(rows, slice) else values.index_select(0, rows.to(values.device))


@kernel(cpu="pcanet_torch.svm.products_numba:products")
def products(values: Tensor, weights: Tensor, dtype: torch.dtype, rows: Tensor | None = None) -> Tensor:
    """Return `values[rows] @ weights.T` in float64. Each tile is multiplied in `dtype`."""
    total = weights.new_zeros(len(values if rows is None else rows), len(weights), dtype=torch.float64)
    for some, columns, tile in tiles(values, rows, dtype, weights.device):
        if some.start == 0:
            part = weights[:, columns].to(dtype).T
        total[some] += tile @ part
    return total


@kernel(cpu="pcanet_torch.svm.products_numba:row_sums")
def row_sums(values: Tensor, factors: Tensor, rows: Tensor) -> Tensor:
    """Return `factors @ values[rows]`, in the factors' dtype."""
    total = empty(factors, (len(factors), values.shape[1]), factors.dtype).zero_()
    for some, columns, tile in tiles(values, rows, factors.dtype, factors.device):
        total[:, columns].addmm_(factors[:, some], tile)
    return total
