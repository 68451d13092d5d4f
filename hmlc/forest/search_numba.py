"""The twin of `search.best_thresholds`: one node at a time, all in cache.

A column that offers few tests goes on the node's ballots, and any other is swept.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .ballots_numba import (
    BITS,
    FIRST_BIT,
    GAPS,
    NEGATIVES,
    POSITIVES,
    Ballots,
    ballot_space,
    count_ballots,
    enter,
    test_at,
    test_count,
    votes,
)
from .codes import FAR, MISSING
from .draws import KEYS
from .loops_numba import (
    LOW,
    Array,
    Codes,
    Labels,
    at,
    code_arrays,
    column_at,
    derive,
    inner,
    kept,
    label_arrays,
    loop,
    next_node,
    over_nodes,
    window_of,
)
from .members_numba import Node, Totals, is_pure, load_node, node_space, unload_node
from .search import Search
from .sweeps_numba import Sweeps, list_members, sweep_column, sweep_space
from .table import Table
from .vectors_numba import LANES, prefetch
from .windows_numba import Window, find_entries, group_entries, window_space

_TESTS = 3
_ENTRY_COST, _COLUMN_COST = 12, 100  # of a sweep, where a member or label of a block of tests costs 1
_CACHED_CELLS, _AHEAD = 1 << 18, 128


class Columns(NamedTuple):
    """A table's columns. `extents` is (columns, 4): N, P, gaps and tests as on a ballot; no tests if nominal."""

    values: Array
    zeros: Array
    extents: Array
    density: float


def best_thresholds(table: Table, bag: Tensor, nodes: Tensor, search: Search) -> tuple[Tensor, Tensor]:
    spans = nodes.numpy()
    scores, tests = np.empty((len(spans), 3)), np.zeros((len(spans), 3), np.int32)
    data = kept(code_arrays, table), kept(_columns, table), kept(label_arrays, table)
    window = search.orders.numpy(), search.tried, search.skipped
    given = *data, *window, search.min_leaf, search.random, bag.numpy(), spans, scores, tests

    def work(thread: int, queue: Array) -> None:
        _search(*given, kept(node_space, table, thread), *kept(_spaces, table, thread), queue)

    over_nodes(work, spans, 2 + search.tried * table.density)
    return torch.from_numpy(scores), torch.from_numpy(tests)


def _spaces(table: Table) -> tuple[Window, Ballots, Sweeps, Array]:
    return window_space(table), ballot_space(table), sweep_space(table), np.empty(table.codes.width, np.int64)


def _columns(table: Table) -> Columns:
    values, zeros, extents = (
        table.values.numpy(),
        table.zeros.numpy(),
        np.empty((table.codes.width, 4), np.int32),
    )
    _measure(values, zeros, table.gaps.numpy(), table.nominal.numpy(), extents)
    return Columns(values, zeros, extents, table.density)


@loop
def _measure(values: Array, zeros: Array, gaps: Array, nominal: Array, extents: Array) -> None:
    """Count the codes on each side of 0, as far as a ballot reaches. Every column's values include 0."""
    for column, zero in enumerate(zeros):
        below = above = 0
        while below < min(BITS, zero) and values[zero - below - 1] < 0:
            below += 1
        while above < min(BITS, len(values) - zero - 1) and values[zero + above + 1] > 0:
            above += 1
        extents[column, 0], extents[column, 1], extents[column, 2] = below, above, gaps[column]
        extents[column, _TESTS] = 0 if nominal[column] else test_count(below, above, np.int64(gaps[column]))


@loop
def _search(
    codes: Codes,
    columns: Columns,
    labels: Labels,
    orders: Array,
    tried: int,
    skipped: int,
    min_leaf: int,
    random: bool,
    bag: Array,
    nodes: Array,
    scores: Array,
    tests: Array,
    node: Node,
    window: Window,
    ballots: Ballots,
    sweeps: Sweeps,
    entered: Array,
    queue: Array,
) -> None:
    sparse, extents = len(codes.offsets) > 0, columns.extents
    index, fetched = next_node(queue, -1), window.grouped
    while index < len(nodes):
        slots, key = bag[nodes[index, 0] : nodes[index, 1]], nodes[index, 2]
        order, first = window_of(orders, key, skipped)
        if len(codes.cells) > _CACHED_CELLS and not sparse and index + 1 < len(nodes):
            _look_ahead(codes, labels, orders, tried, skipped, bag, nodes[index + 1])
        totals = load_node(labels, slots, node)
        found, offered = 0, 0 if is_pure(totals) else tried
        if sparse and offered:
            found, offered = find_entries(codes, orders, order, first, tried, slots, window)
        each = found / max(offered, 1) if sparse else totals.rows * columns.density
        block_cost = totals.rows + totals.pairs + 2 * totals.labels + 10
        few = BITS if random else min(int(LANES * (_ENTRY_COST * each + _COLUMN_COST) / block_cost), BITS - 1)
        grouped = not sparse
        best, best_place, cut, missing_left = -np.inf, 0, 0, False

        turn = left_over = 0
        while turn < offered:  # once, unless the ballots run out of room
            count = end = 0
            for other in range(offered if sparse else 0):
                entered[at(window.occupied[other])] = -1
            while turn < offered:
                place = window.occupied[at(turn)]
                column = column_at(orders, order, first + place)
                extent, entries = extents[at(column)], fetched[:0]
                negatives, positives, gaps, inset = (
                    np.int64(extent[0]),
                    np.int64(extent[1]),
                    np.int64(extent[2]),
                    0,
                )
                if not random and extent[_TESTS] > few:
                    left_over += 1
                elif extent[_TESTS]:
                    if random:
                        if not grouped:
                            group_entries(window, found)
                            grouped = True
                        entries = fetched[_fetch(codes, window, slots, column, place)]
                        fraction = derive(key, column + 2) / KEYS
                        negatives, positives, inset = _cut(columns, column, entries, totals.rows, fraction)
                    bit = enter(ballots, totals.rows, count, end, (place, negatives, positives, gaps, inset))
                    if bit < 0:
                        break
                    words, shift = ballots.words[(bit >> 6) * totals.rows :], bit & BITS - 1
                    if random:
                        _vote_beyond(entries, negatives, positives, gaps, inset, words, shift)
                    elif not sparse:
                        own = codes.cells[column * codes.height :]
                        for member in range(totals.rows):
                            fetched[member] = own[np.uint32(slots[member, 0])]
                        for member in range(totals.rows):
                            words[member] |= votes(fetched[member], negatives, positives, gaps) << shift
                    entered[at(place)] = count
                    count, end = count + 1, bit + test_count(negatives, positives, gaps)
                turn += 1
            if end:
                if sparse and not random:
                    _vote(window, found, entered, ballots, totals)
                score, bit = count_ballots(labels, slots, node, totals, ballots, end, min_leaf)
                if score > best:
                    best, (best_place, cut, missing_left) = score, test_at(ballots, count, bit)

        if left_over:
            counters = list_members(labels, slots, node, totals, sweeps)
            if not grouped:
                group_entries(window, found)
            for turn in range(offered):
                place = window.occupied[turn]
                column = column_at(orders, order, first + place)
                if best >= totals.perfect and place > best_place:
                    break
                if extents[at(column), _TESTS] > few:
                    # A tie goes to the earlier column, and ballots were counted first.
                    bar = np.nextafter(best, -np.inf) if place < best_place else best
                    entries = fetched[_fetch(codes, window, slots, column, place)]
                    if len(codes.cells) > _CACHED_CELLS and not sparse and totals.rows <= _AHEAD:
                        following = column_at(orders, order, first + place + 1) * codes.height
                        for member in range(totals.rows if turn + 1 < offered else 0):
                            prefetch(codes.cells, following + slots[member, 0])
                    gaps = np.int64(extents[at(column), 2])
                    score, code, side = sweep_column(entries, gaps, totals, counters, sweeps, min_leaf, bar)
                    if score > bar:
                        best, best_place, cut, missing_left = score, place, code, side

        unload_node(node, totals)
        if best > -np.inf:
            tests[index, 0] = column_at(orders, order, first + best_place)
            tests[index, 1], tests[index, 2] = cut, missing_left
        scores[index, 0] = best
        scores[index, 1], scores[index, 2] = float(totals.squares) / float(totals.weight), totals.perfect
        index = next_node(queue, index)


@inner
def _look_ahead(
    codes: Codes, labels: Labels, orders: Array, tried: int, skipped: int, bag: Array, node: Array
) -> None:
    """Start loading what a small node will read. It would wait for memory once for each column."""
    start, stop, key = node[0], node[1], node[2]
    if stop - start <= _AHEAD:
        order, first = window_of(orders, key, skipped)
        for slot in range(start, stop):
            row = bag[at(slot), 0]
            prefetch(labels.spans, row)
            for place in range(tried if (stop - start) * tried <= _AHEAD else 1):
                prefetch(codes.cells, column_at(orders, order, first + place) * codes.height + row)


@inner
def _fetch(codes: Codes, window: Window, slots: Array, column: int, place: int) -> slice:
    """Where a column's entries are in `window.grouped`. Dense ones include the zeros."""
    if len(codes.offsets):
        return slice(window.ends[at(place)], window.ends[at(place + 1)])
    own = codes.cells[column * codes.height :]
    for member in range(len(slots)):
        window.grouped[member] = np.int64(own[np.uint32(slots[member, 0])]) << 32 | member
    return slice(0, len(slots))


@inner
def _vote(window: Window, found: int, entered: Array, ballots: Ballots, totals: Totals) -> None:
    """Fill in the ballots from sparse entries."""
    for i in range(found):
        index = entered[window.places[i]]
        if index >= 0:
            entry, column = window.entries[i], ballots.columns[at(index)]
            bits = votes(entry >> 32, column[NEGATIVES], column[POSITIVES], column[GAPS])
            word = (column[FIRST_BIT] >> 6) * totals.rows + (entry & LOW)
            ballots.words[at(word)] |= bits << (column[FIRST_BIT] & BITS - 1)


@inner
def _cut(columns: Columns, column: int, entries: Array, rows: int, fraction: float) -> tuple[int, int, int]:
    """Draw a threshold at `fraction` of the entries' range. Return N, P and the inset that stand for it."""
    low, high = (FAR, -FAR) if len(entries) == rows else (0, 0)
    for i in range(len(entries)):
        code = entries[i] >> 32
        low, high = min(low, FAR if code == MISSING else code), max(high, code)
    if low >= high:
        return (1, 0, -low - 1) if low < 0 else (0, 1, max(high, 0))
    values = columns.values[columns.zeros[column] + low :]
    cut = np.float64(values[0]) + fraction * (np.float64(values[high - low]) - np.float64(values[0]))
    last, length = 0, high - low + 1  # the last value that is not above the cut
    while length > 1:
        half = length >> 1
        last, length = last + (half & -np.int64(values[at(last + half)] <= cut)), length - half
    return (1, 0, -(low + last) - 1) if cut < 0 else (0, 1, low + last)


@inner
def _vote_beyond(
    entries: Array, negatives: int, positives: int, gaps: int, inset: int, words: Array, shift: int
) -> None:
    """Fill in the ballots for one threshold, which all codes more than `inset` from 0 on one side pass."""
    sign = positives - negatives
    beyond, absent = (
        votes(sign, negatives, positives, gaps),
        votes(MISSING * gaps, negatives, positives, gaps),
    )
    for i in range(len(entries)):
        code = entries[i] >> 32
        bits = absent if code == MISSING else beyond & (inset - code * sign) >> 63
        words[at(entries[i] & LOW)] |= bits << shift
