"""What the forest's numba twins share: compiler settings, array views, threads and a sort.

numba's cache notices changes to a loop's own file only: after editing an `inner` function that another file
uses, delete `__pycache__`.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import numba
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pcanet_torch.jit import compiled
from pcanet_torch.threads import parallel_map

from . import draws
from .table import Table
from .vectors_numba import count_below

Array = NDArray[Any]
R = TypeVar("R")

# The loops allocate nothing, so they can do without counting references, which would cost more than they do.
loop = compiled(error_model="numpy", _nrt=False)
inner = numba.njit(error_model="numpy", forceinline=True, _nrt=False, no_cpython_wrapper=True)
derive = inner(draws.derive)
at: Any = np.uint64  # an index that is not checked for being negative

BUCKETS = 1 << 11
_UNUSED = (1 << 31) - 1
_STEPS_PER_SETUP = 4000


def compressed_rows(offsets: Tensor | None, columns: Tensor | None) -> tuple[Array, Array]:
    """The index arrays of a `Matrix`, which are empty if it is dense."""
    if offsets is None or columns is None:
        return np.empty(0, np.int64), np.empty(0, np.uint32)
    return offsets.contiguous().numpy(), columns.contiguous().numpy().view(np.uint32)


def code_arrays(table: Table) -> tuple[Array, Array, Array, int]:
    """The codes as (cells, offsets, columns, rows). Dense cells are flat, column after column."""
    cells = table.codes.cells.numpy().T.ravel()
    return cells, *compressed_rows(table.codes.offsets, table.codes.columns), table.codes.height


def label_arrays(table: Table) -> tuple[Array, Array, Array]:
    return table.label_offsets.numpy(), table.labels.numpy().view(np.uint32), table.label_weights.numpy()


def over_nodes(function: Callable[[slice], R], nodes: Array, steps_per_row: float) -> list[R]:
    """Call `function` in threads on runs of `nodes` that have about the same number of rows."""
    ends = np.cumsum(nodes[:, 1] - nodes[:, 0])
    threads = torch.get_num_threads()
    # Each run is set up under the GIL, one after the other, so the best number grows as the root of the work.
    count = min(int((ends[-1] * steps_per_row / _STEPS_PER_SETUP) ** 0.5), 4 * threads)
    count -= count % threads if count > threads else 0
    if count < 2 or threads == 1:
        return [function(slice(None))]
    bounds = sorted({0, len(nodes), *np.searchsorted(ends, np.arange(1, count) * ends[-1] // count, "right")})
    return parallel_map(function, list(map(slice, bounds, bounds[1:])))


@loop
def most_cells(offsets: Array, bag: Array, nodes: Array) -> tuple[int, int]:
    """The most rows in any of `nodes`, and the most cells, if there are `offsets` of compressed rows."""
    rows = most = 0
    for node in range(len(nodes)):
        start, stop, cells = nodes[node, 0], nodes[node, 1], 0
        for slot in range(start, stop if len(offsets) else start):
            cells += offsets[at(bag[at(slot), 0] + 1)] - offsets[at(bag[at(slot), 0])]
        rows, most = max(rows, stop - start), max(most, cells)
    return rows, most


@inner
def sparse_cell(cells: Array, offsets: Array, columns: Array, row: int, column: int) -> Any:
    """`Matrix.at` for compressed rows, by a binary search without branches."""
    first = offsets[row]
    length = offsets[row + 1] - first
    if length == 0:
        return cells.dtype.type(0)
    while length > 1:
        half = length >> 1
        first += half & (columns[at(first + half)] - column - 1) >> 32
        length -= half
    return cells[at(first)] if columns[at(first)] == column else cells.dtype.type(0)


@inner
def code_at(codes: tuple[Array, Array, Array, int], row: int, column: int) -> int:
    cells, offsets, columns, height = codes
    if len(offsets):
        return sparse_cell(cells, offsets, columns, row, column)
    return cells[at(column * height + row)]


@inner
def bit_length(value: int) -> int:
    bits = 0
    while value >> bits:
        bits += 1
    return bits


@inner
def sort_keys(keys: Array, spare: Array, count: int, buckets: Array) -> tuple[Array, Array]:
    """Sort the first `count` keys by their upper 32 bits, which lie within ±2^24.

    Returns the array that now holds them, then the other one. `buckets` is int32, with room for `BUCKETS`.
    Neither method has a branch that depends on the keys: mispredictions would cost more than the sort.
    """
    if count < 2:
        return keys, spare
    if count <= 64:
        for i in range(64):
            buckets[i] = _UNUSED
        for i in range(count):
            buckets[i] = (keys[i] >> 32) * 64 + i
        for i in range(count):
            own = buckets[i]
            rank = count_below(buckets, 0, own)
            if count > 16:
                rank += (
                    count_below(buckets, 16, own)
                    + count_below(buckets, 32, own)
                    + count_below(buckets, 48, own)
                )
            spare[at(rank)] = keys[i]
        return spare, keys

    low = high = keys[0]
    for i in range(count):
        low, high = min(low, keys[i]), max(high, keys[i])
    low = low >> 32 << 32
    bits, widest = bit_length(high - low >> 32), min(bit_length(count) + 1, 11)
    passes = (bits + widest - 1) // widest
    digit = (bits + passes - 1) // max(passes, 1)
    mask = (1 << digit) - 1
    for done in range(passes):
        shift = 32 + done * digit
        for bucket in range(mask + 1):
            buckets[bucket] = 0
        for i in range(count):
            buckets[at(keys[i] - low >> shift & mask)] += 1
        total = 0
        for bucket in range(mask + 1):
            buckets[bucket], total = total, total + buckets[bucket]
        for i in range(count):
            key = keys[i]
            slot = at(key - low >> shift & mask)
            place = buckets[slot]
            buckets[slot] = place + 1
            spare[at(place)] = key
        keys, spare = spare, keys
    return keys, spare
