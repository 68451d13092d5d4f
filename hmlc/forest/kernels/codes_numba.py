"""The twin of `codes.rank_dense`. NumPy sorts each column with the processor's vector instructions."""

import numpy as np
import torch
from torch import Tensor

from pcanet_torch._core.threads import parallel_ranges

from ..codes import MISSING, Columns
from .loops_numba import LOW, Array, at, loop

_CELLS_PER_PIECE = 1 << 14
_SIGN, _INFINITY = 0x7FFFFFFF, 0x7F800000


def rank_dense(cells: Tensor) -> tuple[Tensor, Columns]:
    if cells.dtype != torch.float32:
        return NotImplemented
    bits = cells.numpy().view(np.int32)
    width, height = bits.shape
    codes, zeros, flags = np.empty_like(bits), np.empty((width, 2), np.int64), np.empty((2, width), np.bool_)

    def work(start: int, stop: int) -> Array:
        keys, values = (
            np.empty((stop - start, height + 1), np.int64),
            np.empty((stop - start) * (height + 1), np.int32),
        )
        _make_keys(bits[start:stop], keys)
        keys.sort()
        run = slice(start, stop)
        return values[: _number(keys, codes[run], values, zeros[run], flags[0, run], flags[1, run])]

    values = np.concatenate(parallel_ranges(work, width, 1 + _CELLS_PER_PIECE // height)).view(np.float32)
    columns = values, zeros[:, 1].cumsum() - zeros[:, 1] + zeros[:, 0], *flags
    return torch.from_numpy(codes), Columns(*map(torch.from_numpy, columns))


@loop
def _make_keys(bits: Array, keys: Array) -> None:
    """A key is value << 32 | row, with NaN above all else. A row beyond the last holds 0."""
    height = bits.shape[1]
    for column in range(len(bits)):
        for row in range(height):
            size = bits[column, row] & _SIGN
            keys[column, row] = (-size if bits[column, row] < 0 and size <= _INFINITY else size) << 32 | row
        keys[column, height] = height


@loop
def _number(keys: Array, codes: Array, values: Array, zeros: Array, gaps: Array, varying: Array) -> int:
    """Fill in the columns. `zeros` gets how many values each has below 0, and in all. Return the total."""
    height, filled = codes.shape[1], 0
    for column in range(len(keys)):
        own, below, step = keys[column], 0, 0
        while own[at(step)] < 0:
            below, step = below + (own[at(step)] >> 32 != own[at(step + 1)] >> 32), step + 1
        code, last, missing, zero_rows = -below - 1, -1 << 32, 0, -1
        for i in range(height + 1):
            value, row = own[i] >> 32, own[i] & LOW
            present = value <= _INFINITY
            code, last = code + (present and value != last), value
            missing, zero_rows = missing + (not present), zero_rows + (value == 0)
            if present:
                values[at(filled + below + code)] = -value | 1 << 31 if value < 0 else value
            if row < height:
                codes[column, at(row)] = code if present else MISSING
        count = below + code + 1
        zeros[column, 0], zeros[column, 1], gaps[column] = below, count, missing > 0
        varying[column] = count - (zero_rows == 0) + (missing > 0) > 1
        filled += count
    return filled
