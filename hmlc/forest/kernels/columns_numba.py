"""The columns that a node tries, which are its window, and the entries of its samples in them."""

from typing import Any, NamedTuple

import numpy as np

from pcanet_torch._core.arrays import Array
from pcanet_torch._core.jit import compiled
from pcanet_torch._core.simd import prefetch

from ..search import Search
from .shared_numba import Data, at, row_of, row_range
from .sorting_numba import Sorter, code_of, entry_of, index_of, new_sorter

_CACHE_LINE = 16  # cells


class Window(NamedTuple):
    """The shuffle of the columns that a node's key picks, and where its window starts in it."""

    shuffle: Any
    first: Any


class NonZeros(NamedTuple):
    """Room for the non-zeros of any one node of sparse codes.

    A small node collects them row by row, as `entries` with a `sorter` of places. A large one walks whole
    columns, and has in `samples` one more than each row's sample, which is 0 between uses.
    """

    entries: Array
    sorter: Sorter
    samples: Array


def search_arrays(search: Search) -> Any:
    """Return the `Search` with NumPy arrays for tensors."""
    arrays: Any = {"orders": search.orders.numpy(), "positions": search.positions.numpy()}
    return search._replace(**arrays)


def new_non_zeros(data: Data) -> NonZeros:
    """Make room for all cells of sparse codes."""
    cells = len(data.codes.columns)
    return NonZeros(np.empty(cells + 1, np.int64), new_sorter(cells), np.zeros(data.height, np.int32))


@compiled(inlined=True)
def window_of(search: Any, key: int) -> Window:
    """Return the window of the node with this key."""
    count, width = search.orders.shape
    return Window(
        np.int64(at(key) % at(count)), np.int64((at(key) // at(count) + at(search.skipped)) % at(width))
    )


@compiled(inlined=True)
def column_at(search: Any, window: Window, place: int) -> Any:
    """Return the column at a place of a window, as `Search.column` does."""
    position, width = window.first + place, search.orders.shape[1]
    return np.int64(search.orders[at(window.shuffle), at(position - width * (position >= width))])


@compiled(inlined=True)
def dense_entries(data: Data, slots: Array, column: int, entries: Array) -> int:
    """Write an entry of code and sample for every slot, and return how many."""
    cells = data.by_column.cells[column * data.height :]
    for sample in range(len(slots)):
        entries[sample] = entry_of(cells[row_of(slots, sample)], sample)
    return len(slots)


@compiled(inlined=True)
def columns_are_shorter(data: Data, search: Any, slots: Array) -> bool:
    """Return whether the codes are sparse, with fewer cells in a window's columns than in the slots' rows."""
    return len(data.codes.offsets) > 0 and search.tried * data.height < len(slots) * data.codes.width


@compiled(inlined=True)
def mark_samples(slots: Array, found: NonZeros, marked: bool) -> None:
    """Ready `found` for `column_entries` on these slots, or clear it again."""
    for sample in range(len(slots)):
        found.samples[row_of(slots, sample)] = (sample + 1) * marked


@compiled(inlined=True)
def column_entries(
    data: Data, found: NonZeros, search: Any, window: Window, place: int, entries: Array
) -> int:
    """Write an entry of code and sample for a sparse column's cells in marked rows, and return how many."""
    matrix, count = data.by_column, 0
    following = column_at(search, window, min(place + 1, search.tried - 1))
    for ahead in range(matrix.offsets[following], matrix.offsets[following + 1], _CACHE_LINE):
        prefetch(matrix.columns, ahead)
        prefetch(matrix.cells, ahead)
    cell, stop = row_range(matrix, at(column_at(search, window, place)))
    while cell < stop:
        after = found.samples[matrix.columns[cell]]
        entries[at(count)] = entry_of(matrix.cells[cell], after - 1)
        count, cell = count + (after > 0), cell + at(1)
    return count


@compiled(inlined=True)
def find_non_zeros(data: Data, slots: Array, search: Any, window: Window, found: NonZeros) -> int:
    """Collect the slots' non-zeros in a window of sparse codes, and return how many.

    The sorter gets entries of their place in the window and their index in `found.entries`.
    """
    codes, places = data.codes, found.sorter.entries
    positions, width = search.positions[at(window.shuffle)], search.orders.shape[1]
    count = 0
    for sample in range(len(slots)):
        before, (cell, stop) = count, row_range(codes, row_of(slots, sample))
        while cell < stop:  # most cells are outside, so this loop does no more than it must
            place = positions[codes.columns[cell]] - window.first
            places[at(count)] = cell
            count += min(at(place), at(place + width)) < at(search.tried)
            cell += at(1)
        for i in range(at(before), at(count)):
            cell = at(places[i])
            place = positions[codes.columns[cell]] - window.first
            places[i] = entry_of(place + width * (place < 0), i)
            found.entries[i] = entry_of(codes.cells[cell], sample)
    return count


@compiled(inlined=True)
def sparse_entries(found: NonZeros, places: Array, entries: Array) -> int:
    """Write the entries of code and sample at the first of some sorted `places`, and return how many."""
    count = 0
    while count < len(places) and code_of(places[at(count)]) == code_of(places[0]):
        entries[at(count)] = found.entries[at(index_of(places[at(count)]))]
        count += 1
    return count
