"""CPU twins for sparse bytes, such as the counts of small blocks. They visit only the non-zero values."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..._core import ranks
from ..._core.jit import compiled
from ..._core.memory import empty
from ..._core.simd import (
    BYTES,
    add_words,
    aligned,
    load,
    lowest_bit,
    multiply_add,
    multiply_add_bytes,
    nonzero_bits,
    prefetch,
    store,
    zeros,
)
from ..._core.threads import parallel_map, parallel_ranges
from ..feature_matrix import FeatureMatrix
from ..sparse import BAND, SparseRows

_PROBLEMS = 16  # whose weights for one column fill a cache line
_RUN = 2048  # columns whose weights stay in the second-level cache, and are added up in float32
_BLOCK = 1024  # rows that visit them in turn
_FLOATS = BYTES // 2  # as many bits as a 16-bit word for each row of a dense panel


def _arrays(values: SparseRows) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the values, their columns and where each row starts. Unsigned indices are never wrapped."""
    csr = values.csr
    return csr.data, csr.indices.view(f"u{csr.indices.itemsize}"), csr.indptr.view(f"u{csr.indptr.itemsize}")


def compressed(values: Tensor) -> Any:
    """Return a dense matrix as CSR: one pass counts each row's values, and another lists them."""
    from scipy.sparse import csr_array

    if values.dtype != torch.uint8 or not values.is_cpu or not values.is_contiguous():
        return NotImplemented
    dense, starts = values.numpy(), np.zeros(len(values) + 1, np.int64)
    parallel_ranges(partial(_count, dense, starts[1:]), len(dense))
    starts = starts.cumsum()
    index = np.int32 if max(starts[-1], *dense.shape) < 1 << 31 else np.int64
    arrays = np.empty(starts[-1], np.uint8), np.empty(starts[-1], index), starts.astype(index)
    parallel_ranges(partial(_list, dense, arrays), len(dense))
    return csr_array(arrays, shape=dense.shape)


@compiled(allocates=False)
def _count(dense: Any, counts: Any, start: int, stop: int) -> None:
    for row in range(start, stop):
        count = np.uint32(0)
        for column in range(dense.shape[1]):
            count = np.uint32(count + (dense[row, column] != 0))
        counts[row] = count


@compiled(allocates=False)
def _list(dense: Any, arrays: Any, start: int, stop: int) -> None:
    (data, columns, starts), width = arrays, dense.shape[1]
    for row in range(start, stop):
        at = np.int64(starts[row])
        for left in range(0, width - 63, 64):
            bits = nonzero_bits(dense, row * width + left)
            while bits:
                column = left + lowest_bit(bits)
                data[np.uint64(at)], columns[np.uint64(at)] = dense[row, np.uint64(column)], column
                at, bits = at + 1, bits & (bits - 1)
        for column in range(width // 64 * 64, width):
            if dense[row, column]:
                data[at], columns[at] = dense[row, column], column
                at += 1


def products(values: SparseRows, weights: Tensor, dtype: torch.dtype) -> Tensor:
    """Return `values @ weights.T`, sixteen problems at a time."""
    total, table = np.zeros((len(values), len(weights))), aligned(values.shape[1], _PROBLEMS)
    table[:] = 0
    for first in range(0, len(weights), _PROBLEMS):
        some = weights[first : first + _PROBLEMS]
        torch.from_numpy(table)[:, : len(some)] = some.T
        parallel_ranges(partial(_add_products, _arrays(values), table, total, first), len(values), 16)
    return torch.from_numpy(total).to(dtype)


@compiled
def _add_products(arrays: Any, table: Any, total: Any, first: int, start: int, stop: int) -> None:
    """Take a block of rows through each run of columns. Entries go four at a time, even past a run's end."""
    (_, columns, starts), sums = arrays, np.empty(_PROBLEMS, np.float32)
    for top in range(start, stop, _BLOCK):
        places = starts[top : min(top + _BLOCK, stop)].astype(np.int64)
        for right in range(_RUN, len(table) + _RUN, _RUN):
            for row in range(len(places)):
                at, end = places[row], np.int64(starts[top + row + 1])
                further = places[min(row + 2, len(places) - 1)] - at
                even = odd = zeros(_PROBLEMS)
                while at + 4 <= end and np.int64(columns[np.uint64(at)]) < right:
                    _fetch(arrays, at + further)
                    even = _add_entry(arrays, at + 2, table, _add_entry(arrays, at, table, even))
                    odd = _add_entry(arrays, at + 3, table, _add_entry(arrays, at + 1, table, odd))
                    at += 4
                while at < end < at + 4:
                    even, at = _add_entry(arrays, at, table, even), at + 1
                places[row] = at
                store(sums, 0, even + odd)
                for problem in range(min(_PROBLEMS, total.shape[1] - first)):
                    total[top + row, first + problem] += sums[problem]


@compiled(inlined=True)
def _add_entry(arrays: Any, at: int, table: Any, sums: Any) -> Any:
    weights = load(table, np.int64(arrays[1][np.uint64(at)]) * _PROBLEMS, _PROBLEMS)
    return multiply_add(weights, arrays[0][np.uint64(at)], sums)


@compiled(inlined=True)
def _fetch(arrays: Any, at: int) -> None:
    """Start loading an entry of a later row. The processor cannot foresee it, and stalls on many at once."""
    prefetch(arrays[0], at)
    prefetch(arrays[1], at)


def row_sums(values: SparseRows, factors: Tensor, rows: Tensor) -> Tensor:
    """Return `factors @ values[rows]`, a problem to a thread."""
    total = factors.new_zeros(len(factors), values.shape[1])
    add = partial(_add_rows, _arrays(values), rows.numpy())
    parallel_map(lambda pair: add(*pair), list(zip(factors.contiguous().numpy(), total.numpy(), strict=True)))
    return total


@compiled(allocates=False)
def _add_rows(arrays: Any, rows: Any, factors: Any, total: Any) -> None:
    data, columns, starts = arrays
    for place in range(len(rows)):
        factor = factors[place]
        if factor != 0:
            for at in range(starts[rows[place]], starts[rows[place] + 1]):
                total[columns[at]] += factor * data[at]


def lower_products(matrix: FeatureMatrix, rows: Tensor, first: int, dtype: torch.dtype) -> Tensor:
    """Return a square of int32 with the products of each panel of `rows[first:]` and all up to its end.

    A band of columns is summed in 16 bits. No product passes the larger of its two rows' squares.
    """
    values = matrix.values
    if not isinstance(values, SparseRows) or values.dtype != torch.uint8 or ranks.size() > 1:
        return NotImplemented
    arrays, bands = _arrays(values), -(-values.shape[1] // BAND)
    cuts = np.empty((bands + 1, len(rows)), np.uint64)
    if (
        max(parallel_ranges(partial(_cut, arrays, rows.numpy(), cuts), len(rows))) >= 1 << 16
        or bands >= 1 << 15
    ):
        return NotImplemented
    gram = empty(rows, (len(rows), len(rows)), torch.int32)
    parallel_map(partial(_fill_panel, arrays, cuts, gram.numpy()), range(first, len(rows), BYTES)[::-1])
    return gram


@compiled(allocates=False)
def _cut(arrays: Any, rows: Any, cuts: Any, start: int, stop: int) -> Any:
    """Note where each band begins in each row. Return the largest sum of squares within a band."""
    (data, columns, starts), largest = arrays, np.int64(0)
    for row in range(start, stop):
        at, end = np.int64(starts[rows[row]]), np.int64(starts[rows[row] + 1])
        for band in range(len(cuts)):
            cuts[band, row], square = at, np.int64(0)
            while at < end and np.int64(columns[np.uint64(at)]) < (band + 1) * BAND:
                square += np.int64(data[np.uint64(at)]) ** 2
                at += 1
            largest = max(largest, square)
    return largest


@compiled
def _fill_panel(arrays: Any, cuts: Any, gram: Any, top: int) -> None:
    """Multiply a panel of rows, made dense a band at a time, by each sparse row in turn."""
    (data, columns, _), bottom = arrays, min(top + BYTES, len(gram))
    panel, sums = aligned(BAND, BYTES // 4).view(np.uint8), aligned(bottom, BYTES).view(np.int32)
    sums[:] = 0
    for band in range(len(cuts) - 1):
        starts, ends = cuts[band], cuts[band + 1]
        panel[:] = 0
        for row in range(top, bottom):
            for at in range(starts[row], ends[row]):
                panel[columns[at] % np.uint64(BAND), row - top] = data[at]
        for row in range(bottom):
            ahead = min(row + 2, bottom - 1)
            further, lane = np.int64(starts[ahead]) - np.int64(starts[row]), ahead * BYTES
            words = zeros(_FLOATS)
            for at in range(starts[row], ends[row]):
                _fetch(arrays, np.int64(at) + further)
                prefetch(sums, lane)
                lane += 4
                column = np.int64(columns[at] % np.uint64(BAND))
                words = multiply_add_bytes(panel, column * BYTES, data[at], words)
            add_words(sums, row * BYTES, words)
    for left in range(0, bottom, 16):
        for lane in range(bottom - top):
            for row in range(left, min(left + 16, bottom)):
                gram[top + lane, row] = sums[row, lane // 2 + lane % 2 * (BYTES // 2)]
