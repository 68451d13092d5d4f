"""The twin of `search.best_thresholds`: one node and one column at a time, all in cache.

A column's entries are read, and then go one of two ways. Where it offers few tests, as in a small node, with
few values or at random, `bitsets_numba` counts labels for many tests at once. Otherwise `sweeps_numba` sorts.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pcanet_torch._core.arrays import Array
from pcanet_torch._core.jit import compiled

from ..coded_data import CodedData
from ..codes import FAR, MISSING
from ..draws import KEYS
from ..search import DEPTH_BITS, Search
from .bitsets_numba import (
    Bitsets,
    add_tests,
    batch_is_full,
    bitsets_pay,
    cycles_per_test,
    lay_out,
    new_bitsets,
    score_tests,
)
from .columns_numba import (
    NonZeros,
    column_at,
    column_entries,
    columns_are_shorter,
    dense_entries,
    find_non_zeros,
    mark_samples,
    new_non_zeros,
    search_arrays,
    sparse_entries,
    window_of,
)
from .counters_numba import describe_labelsets
from .criterion_numba import NO_BEST, Best, Node, Totals, is_pure, load_node, new_node, node_scores
from .shared_numba import ZERO, Data, at, data_arrays, derive, over_nodes
from .sorting_numba import code_of, entry_of, index_of, sort_entries
from .sweeps_numba import Sweeps, new_sweeps, sweep_column

# What a sweep roughly costs, for a column and for each entry.
_SWEEP_CYCLES, _ENTRY_CYCLES = 150, 10


class _Room(NamedTuple):
    """A thread's scratch space. `column` holds the entries of one column."""

    node: Node
    non_zeros: NonZeros
    column: Array
    bitsets: Bitsets
    sweeps: Sweeps


def best_thresholds(data: CodedData, bag: Tensor, nodes: Tensor, search: Search) -> tuple[Tensor, Tensor]:
    arrays, spans = data_arrays(data), nodes.numpy()
    scores, tests = np.empty((len(spans), 3)), np.zeros((len(spans), 3), np.int32)
    given = arrays, data.values.numpy(), data.zeros.numpy(), search_arrays(search), bag.numpy()

    def work(run: slice) -> None:
        column = np.empty(arrays.height + 8, np.int64)  # which is read in whole vectors
        node = new_node(arrays)
        room = _Room(node, new_non_zeros(arrays), column, new_bitsets(arrays), new_sweeps(arrays, node))
        _search_nodes(*given, spans[run], scores[run], tests[run], room)

    over_nodes(work, spans, 8 + search.tried * data.density)
    return torch.from_numpy(scores), torch.from_numpy(tests)


@compiled(allocates=False)
def _search_nodes(
    data: Data,
    values: Array,
    zeros: Array,
    search: Any,
    bag: Array,
    nodes: Array,
    scores: Array,
    tests: Array,
    room: _Room,
) -> None:
    for index in range(len(nodes)):
        slots, key = bag[nodes[index, 0] : nodes[index, 1]], nodes[index, 2]
        totals, best = load_node(data, slots, room.node), NO_BEST
        if not is_pure(totals):
            walks = columns_are_shorter(data, search, slots)
            if walks:
                mark_samples(slots, room.non_zeros, True)
            best = _search_window(data, values, zeros, search, slots, key, totals, room, walks)
            if walks:
                mark_samples(slots, room.non_zeros, False)
        scores[index, 0], (scores[index, 1], scores[index, 2]) = best.score, node_scores(totals)
        if best.score > -np.inf:
            place, sweep = divmod(best.key >> DEPTH_BITS, 4)
            depth, rising = best.key % (1 << DEPTH_BITS), sweep < 2
            tests[index, 0] = column_at(search, window_of(search, key), place)
            # A rising sweep builds the left side, and a falling one the right.
            tests[index, 1], tests[index, 2] = depth - FAR if rising else FAR - depth - 1, sweep % 2 == rising


@compiled(inlined=True, inline="always")  # by numba, so that LLVM need not optimise it twice
def _search_window(
    data: Data,
    values: Array,
    zeros: Array,
    search: Any,
    slots: Array,
    key: int,
    totals: Totals,
    room: _Room,
    walks: bool,
) -> Best:
    """Return the best test on a node's numeric columns. It reads sparse ones whole if it `walks`."""
    window, by_rows = window_of(search, key), len(data.codes.offsets) > 0 and not walks
    found = find_non_zeros(data, slots, search, window, room.non_zeros) if by_rows else 0
    per_test = cycles_per_test(room.bitsets, slots, totals)
    places = sort_entries(room.non_zeros.sorter, found)[0][:found]
    per_entry = _ENTRY_CYCLES + totals.held // totals.labelsets
    best, perfect, described = NO_BEST, node_scores(totals)[1], False
    done = words = waiting = ZERO
    while True:
        ended = done >= (found if by_rows else search.tried) or best.score >= perfect
        if waiting and (ended or batch_is_full(totals, waiting)):
            best = score_tests(room.bitsets, words, room.node, totals, waiting, search.min_leaf, best)
            waiting = 0
            continue
        if ended:
            return best
        place = code_of(places[at(done)]) if by_rows else done
        column = column_at(search, window, place)
        low, high, gaps = data.ranges[at(column), 0], data.ranges[at(column), 1], data.gaps[at(column)]
        listed = sparse_entries(room.non_zeros, places[done:], room.column) if by_rows else 1
        done += listed
        if data.nominal[at(column)] or (low == high and not gaps):
            continue
        if walks:
            listed = column_entries(data, room.non_zeros, search, window, place, room.column)
        elif not by_rows:
            listed = dense_entries(data, slots, column, room.column)
        if not listed:
            continue
        entries = room.column[:listed]
        if search.random:
            fraction = derive(key, column + search.first_draw) / KEYS
            low, high = _cut_at_random(entries, listed < totals.rows, values, zeros[column], fraction)
        if bitsets_pay(totals, per_test, listed, low, high, _SWEEP_CYCLES + listed * per_entry):
            if not words:
                words = lay_out(data, slots, room.node, totals, room.bitsets)
            waiting = add_tests(room.bitsets, words, entries, low, high, gaps, place, waiting)
        else:
            if not described:
                describe_labelsets(data, room.node, totals, room.sweeps.counters)
            best = sweep_column(room.sweeps, entries, high, place, totals, search.min_leaf, best)
            described = True


@compiled(inlined=True)
def _cut_at_random(
    entries: Array, has_zero: bool, values: Array, zero: int, fraction: float
) -> tuple[int, int]:
    """Give the entries beyond a threshold at `fraction` of their range one code, and the others 0.

    Missing ones stay. Return the two codes between which the column is now cut, or 0 and 0.
    """
    low, high = (0, 0) if has_zero else (FAR, -FAR)
    for i in range(len(entries)):
        code = code_of(entries[i])
        low, high = min(low, FAR if code == MISSING else code), max(high, code)
    if low > high:
        return 0, 0
    least = np.float64(values[zero + low])
    threshold = least + fraction * (np.float64(values[zero + high]) - least)
    sign, innermost = -1 if threshold < 0 else 1, FAR
    for i in range(len(entries)):
        code = code_of(entries[i])
        within = (values[at(zero + max(code, low))] <= threshold) != (threshold < 0)
        innermost = min(innermost, abs(code) + FAR * within)
    for i in range(len(entries)):
        code = code_of(entries[i])
        code = code if code == MISSING else sign * innermost * (sign * code >= innermost)
        entries[i] = entry_of(code, index_of(entries[i]))
    return (
        (0, 0)
        if innermost == FAR
        else (innermost - 1, innermost)
        if sign > 0
        else (-innermost, 1 - innermost)
    )
