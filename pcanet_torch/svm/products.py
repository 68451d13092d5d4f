"""Products with a feature matrix that is widened a tile at a time, and may lie on another device."""

from collections.abc import Iterator

import torch
from torch import Tensor

from .._core.backend import kernel
from .._core.memory import empty, piece_bytes
from .._core.private import product
from .sparse import Matrix, SparseRows

_TILE_ROWS = 512  # on a CPU: enough to reuse the weights, few enough to stay in the cache
WORTH_A_TWIN = 1 << 18  # values; fewer do not repay loading the compiler


def tiles(
    values: Matrix, rows: Tensor | None, dtype: torch.dtype, device: torch.device, beside: int = 1
) -> Iterator[tuple[slice, slice, Tensor]]:
    """Yield `values[rows]` (None: all rows) as (rows, columns, tile of `dtype` on `device`).

    Tiles of few rows are wide, unless their columns will also be taken from `beside` rows of weights.
    """
    count, width = (values if rows is None else rows).shape[0], values.shape[1]
    room = piece_bytes(device) // (4 * dtype.itemsize)
    tall = min(max(count, beside, 64), _TILE_ROWS if device.type == "cpu" else 8 * _TILE_ROWS)
    across = max(1, min(width, room // tall))
    down = room // across
    for left in range(0, width, across):
        columns = slice(left, min(left + across, width))
        for top in range(0, count, down):
            some = slice(top, top + down)
            tile = values[some, columns] if rows is None else pick(values, rows[some], columns)
            if tile.itemsize > dtype.itemsize:  # less to send, and the device may lack float64
                tile = tile.to(dtype)
            yield some, columns, tile.to(device).to(dtype)


def pick(values: Matrix, rows: Tensor, columns: slice = slice(None)) -> Tensor:
    """Return `values[rows, columns]`, wherever the row numbers lie."""
    if isinstance(values, SparseRows):
        return values[rows, columns]
    return values[:, columns].index_select(0, rows.to(values.device))


@kernel(cpu="products_numba", least=WORTH_A_TWIN)
def products(values: Matrix, weights: Tensor, dtype: torch.dtype) -> Tensor:
    """Return `values @ weights.T`. Tiles are multiplied in float32, and added to each other in `dtype`."""
    total = empty(weights, (values.shape[0], weights.shape[0]), dtype)
    for some, columns, tile in tiles(values, None, torch.float32, weights.device, weights.shape[0]):
        if some.start == 0:
            part = weights[:, columns].float()
        if columns.start:
            total[some] += product(tile, part)
        else:
            total[some] = product(tile, part)
    return total


@kernel(cpu="products_numba", least=WORTH_A_TWIN)
def row_sums(values: Matrix, factors: Tensor, rows: Tensor) -> Tensor:
    """Return `factors @ values[rows]`, in the factors' dtype."""
    total = empty(factors, (len(factors), values.shape[1]), factors.dtype).zero_()
    for some, columns, tile in tiles(values, rows, factors.dtype, factors.device, len(factors)):
        total[:, columns].addmm_(factors[:, some], tile)
    return total


def all_outputs(values: Matrix, weights: Tensor) -> Tensor:
    """Return `weights @ values.T`. A further column of `weights` is an intercept."""
    width = values.shape[1]
    total = weights[:, width:].sum(1, keepdim=True).repeat(1, len(values))
    for some, columns, tile in tiles(values, None, weights.dtype, weights.device):
        total[:, some].addmm_(weights[:, columns], tile.T)
    return total


@kernel(cpu="passes_numba", least=WORTH_A_TWIN)
def masked_sums(values: Matrix, factors: Tensor, along: Tensor | None) -> Tensor:
    """Return `factors @ values`, with the sums of the factors as a last column. Most factors may be zero.

    Given weights `along`, each factor is first multiplied by its row's output.
    """
    if along is not None:
        factors = all_outputs(values, along) * factors
    total = factors.new_zeros(len(factors), values.shape[1] + 1)
    for some, columns, tile in tiles(values, None, factors.dtype, factors.device):
        total[:, columns].addmm_(factors[:, some], tile)
    total[:, -1] = factors.sum(1)
    return total
