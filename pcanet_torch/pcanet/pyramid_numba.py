"""CPU twin of `pool`."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..jit import compiled, inlined
from ..threads import parallel_ranges

_BYTES_PER_PIECE = 1 << 19


def pool(counts: Tensor, cells: list[list[list[int]]], pyramid: list[int]) -> Tensor:
    maps = counts.numpy().reshape(-1, *counts.shape[3:])
    firsts = np.cumsum([0, *(level * level for level in pyramid)])
    rows, columns = (np.array(places) for places in zip(*cells, strict=True))
    rows = firsts[:-1, None] + rows * np.array(pyramid)[:, None]
    out = np.empty((len(maps), firsts[-1], maps.shape[3]), maps.dtype)
    parallel_ranges(
        lambda start, stop: _pool(maps[start:stop], rows, columns, out[start:stop]),
        len(maps),
        _BYTES_PER_PIECE // maps[0].nbytes,
    )
    return torch.from_numpy(out).view(*counts.shape[:3], *out.shape[1:])


@compiled
def _pool(maps: Any, rows: Any, columns: Any, out: Any) -> None:
    for index in range(len(maps)):
        _pool_map(maps[index], rows, columns, out[index])


@inlined
def _pool_map(blocks: Any, rows: Any, columns: Any, out: Any) -> None:
    out.fill(0)
    for level, row, column in np.ndindex(len(rows), *blocks.shape[:2]):
        cell, counts = out[rows[level, row] + columns[level, column]], blocks[row, column]
        for code in range(len(cell)):
            cell[code] = max(cell[code], counts[code])
