"""Finding a node's non-zeros within its window of columns, when the codes are in compressed rows."""

from typing import NamedTuple

import numpy as np

from ..coded_data import CodedData
from .loops_numba import Array, Codes, at, column_at, inner
from .vectors_numba import prefetch

_RUN, _BATCH = 16, 64


class Window(NamedTuple):
    """Space for any one node's entries, each code << 32 | sample.

    Attributes:
        entries, places: The entries in the order of their samples, and the place of each in the window.
        grouped, ends: Those at place p are grouped[ends[p]:ends[p + 1]].
        occupied: The places that have any.
        place_of, inside: For each column: its place, and whether it has one, which is 0 between uses.
    """

    entries: Array
    places: Array
    grouped: Array
    ends: Array
    occupied: Array
    place_of: Array
    inside: Array


def window_space(data: CodedData) -> Window:
    """Dense codes need only `grouped`, for one column, and `occupied`, which then lists every place."""
    cells, width = len(data.codes.cells) + 1, data.codes.width
    entries, grouped, ends = (np.empty(size, np.int64) for size in (cells, cells, width + 2))
    places, place_of = np.empty(cells, np.uint32), np.empty(width, np.uint32)
    return Window(entries, places, grouped, ends, np.arange(width + 1), place_of, np.zeros(width, np.uint8))


@inner
def find_entries(
    codes: Codes, orders: Array, order: int, first: int, tried: int, slots: Array, space: Window
) -> tuple[int, int]:
    """List the entries in a window of one shuffle. Return how many there are, and in how many places."""
    cells, offsets, columns, _ = codes
    entries, places, _, ends, occupied, place_of, inside = space
    for place in range(tried):
        column = at(column_at(orders, order, first + place))
        place_of[column], inside[column], ends[place + 2] = place, 1, 0
    count = done = 0
    for sample in range(len(slots)):
        row = at(slots[sample, 0])
        cell, stop = offsets[row], offsets[row + at(1)]
        ahead = offsets[at(slots[min(sample + 1, len(slots) - 1), 0])] - cell
        while cell + _RUN <= stop:  # long rows come from memory: fetch the next one meanwhile
            prefetch(columns, cell + ahead)
            prefetch(cells, cell)
            hit = cell << 24 | sample
            for i in range(_RUN):
                entries[at(count)] = hit + (i << 24)
                count += inside[columns[at(cell + i)]]
            cell += _RUN
        while cell < stop:
            entries[at(count)] = cell << 24 | sample
            cell, count = cell + 1, count + inside[columns[at(cell)]]
        if count - done >= _BATCH or sample == len(slots) - 1:
            for i in range(at(done), at(count)):
                source = at(entries[i] >> 24)
                places[i] = place_of[columns[source]]
                entries[i] = np.int64(cells[source]) << 32 | entries[i] & 0xFFFFFF
                ends[places[i] + at(2)] += 1
            done = count
    listed = total = ends[0] = ends[1] = 0
    for place in range(tried):
        inside[at(column_at(orders, order, first + place))] = 0
        occupied[at(listed)] = place
        listed += ends[place + 2] > 0
        total += ends[place + 2]
        ends[place + 2] = total
    return count, listed


@inner
def group_entries(space: Window, count: int) -> None:
    for i in range(count):
        following = at(space.places[i]) + at(1)
        space.grouped[at(space.ends[following])] = space.entries[i]
        space.ends[following] += 1
