"""The CPU twins of the kernels in decisions.py."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numba.cpython.unsafe.numbers import trailing_zeros
from torch import Tensor

from pcanet_torch._core.jit import compiled
from pcanet_torch._core.threads import parallel_ranges

from ...hierarchy.hierarchy import Hierarchy

_CELLS_PER_THREAD = 1 << 16
_MOST_INSERTED = 64
_BLOCK = 32
_INFINITY = 0x7F800000


def capped(scores: Tensor, hierarchy: Hierarchy, steps: Sequence[Tensor] | None) -> Tensor:
    if scores.dtype != torch.float32 or scores.requires_grad:
        return NotImplemented
    result, links = np.empty(scores.shape, np.float32), hierarchy._links
    source = scores.numpy()

    def cap_rows(start: int, stop: int) -> None:
        result[start:stop] = source[start:stop]
        _cap(result[start:stop], links.parents, links.children)

    parallel_ranges(cap_rows, len(result), 1 + _CELLS_PER_THREAD // len(hierarchy))
    return torch.from_numpy(result)


@compiled
def _cap(scores: Any, parents: Any, children: Any) -> None:
    for row in range(len(scores)):
        for edge in range(len(parents)):
            child = np.uint64(children[edge])
            above, own = scores[row, np.uint64(parents[edge])], scores[row, child]
            scores[row, child] = above if (above < own) | (above != above) else own


def best_columns(scores: Tensor, k: int) -> Tensor:
    if scores.dtype != torch.float32 or k > _MOST_INSERTED:
        return NotImplemented
    bits, columns = scores.detach().contiguous().numpy().view(np.int32), np.empty((len(scores), k), np.int64)
    least = 1 + _CELLS_PER_THREAD // (1 + bits.shape[1])
    parallel_ranges(lambda start, stop: _best(bits[start:stop], columns[start:stop]), len(bits), least)
    return torch.from_numpy(columns)


@compiled(inline="always")
def _key(bits: int) -> int:
    """An integer that sorts as the float with these bits does. NaN is infinity, and −0 is 0."""
    size = bits & 0x7FFFFFFF
    return _INFINITY if size > _INFINITY else -size if bits < 0 else size


@compiled
def _best(bits: Any, columns: Any) -> None:
    """Keep each row's k best in order. The column is the low half of a key, so that no two are equal."""
    width, k = bits.shape[1], columns.shape[1]
    best = np.empty(k, np.int64)
    for row in range(len(bits) if k else 0):
        best[:] = -(1 << 63)
        for start in range(0, width, _BLOCK):
            block, least = range(np.uint64(start), np.uint64(min(start + _BLOCK, width))), best[k - 1] >> 32
            passing: Any = 0
            for at in block:
                passing |= np.int64(_key(bits[row, at]) > least) << (np.int64(at) - start)
            while passing:
                column = start + trailing_zeros(passing)
                key = _key(bits[row, column]) << 32 | (width - column)
                for place in range(k):
                    best[place], key = max(best[place], key), min(best[place], key)
                passing &= passing - 1
        for place in range(k):
            columns[row, place] = width - (best[place] & 0xFFFFFFFF)
