"""The twin of `search.best_thresholds`: one node and one column at a time, all in cache.

For each column of a node's window: read its entries, sort them, and sweep. An entry stands for one sample
or, in a column of few values, for the bin of all that share a value. Columns, sweeps and prefixes come in
the definition's order and only a higher score replaces the best, which is the whole rule for ties.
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
from ..search import Search
from .columns_numba import (
    NonZeros,
    column_at,
    dense_entries,
    find_non_zeros,
    new_non_zeros,
    prefetch_window,
    search_arrays,
    sparse_entries,
    window_of,
)
from .criterion_numba import (
    NO_SAMPLES,
    Node,
    Totals,
    add_bin,
    add_sample,
    clear_side,
    fill_histogram,
    histogram_pays,
    is_pure,
    large_enough,
    load_node,
    new_node,
    node_scores,
    prefetch_samples,
    split_score,
)
from .shared_numba import Data, at, data_arrays, derive, over_nodes
from .sorting_numba import Sorter, code_of, entry_of, index_of, new_sorter, sort_entries

_CACHED_SAMPLES, _AHEAD = 8192, 8


class _Split(NamedTuple):
    score: float
    column: int
    cut: int
    missing_left: bool


class _Room(NamedTuple):
    """A thread's scratch space. `column` holds the entries of one column, and then its missing ones."""

    node: Node
    non_zeros: NonZeros
    column: Array
    sorter: Sorter


def best_thresholds(data: CodedData, bag: Tensor, nodes: Tensor, search: Search) -> tuple[Tensor, Tensor]:
    arrays, spans = data_arrays(data), nodes.numpy()
    scores, tests = np.empty((len(spans), 3)), np.empty((len(spans), 3), np.int32)
    given = arrays, data.values.numpy(), data.zeros.numpy(), search_arrays(search), bag.numpy()

    def work(run: slice) -> None:
        column, sorter = np.empty(arrays.height, np.int64), new_sorter(2 * arrays.height)
        room = _Room(new_node(arrays), new_non_zeros(arrays), column, sorter)
        _search_nodes(*given, spans[run], scores[run], tests[run], room)

    over_nodes(work, spans, 2 + search.tried * data.density)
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
        totals, best = load_node(data, slots, room.node), _Split(-np.inf, 0, 0, False)
        if not is_pure(totals):
            best = _search_window(data, values, zeros, search, slots, key, totals, room)
        scores[index, 0], (scores[index, 1], scores[index, 2]) = best.score, node_scores(totals)
        tests[index, 0], tests[index, 1], tests[index, 2] = best.column, best.cut, best.missing_left


@compiled(inlined=True)
def _search_window(
    data: Data, values: Array, zeros: Array, search: Any, slots: Array, key: int, totals: Totals, room: _Room
) -> _Split:
    """Return the best split on the numeric columns that a node tries."""
    window, sparse = window_of(search, key), len(data.codes.offsets) > 0
    prefetch_window(data, slots, search, window)
    found = find_non_zeros(data, slots, search, window, room.non_zeros) if sparse else 0
    places = sort_entries(room.non_zeros.sorter, found)[0][:found]
    best, perfect, done = _Split(-np.inf, 0, 0, False), node_scores(totals)[1], 0
    while done < (found if sparse else search.tried) and best.score < perfect:
        if sparse:
            column = column_at(search, window, code_of(places[at(done)]))
            listed = sparse_entries(room.non_zeros, places[done:], room.column)
            done += listed
        else:
            column = column_at(search, window, done)
            listed = dense_entries(data, slots, column, room.column)
            done += 1
        if data.nominal[at(column)]:
            continue
        low, high = data.ranges[at(column), 0], data.ranges[at(column), 1]
        binned = histogram_pays(totals, low, high, listed) and not search.random
        if binned:
            listed = fill_histogram(room.node, totals, room.column[:listed], low, high)
        count, missing = _sift(room.column[:listed], room.sorter.entries)
        if search.random and count:
            has_zero, fraction = count + missing < totals.rows, derive(key, column + 2) / KEYS
            count = _cut_at_random(room.sorter.entries[:count], has_zero, values, zeros[column], fraction)
        best = _search_column(room, totals, column, count, missing, binned, search.min_leaf, best)
    return best


@compiled(inlined=True)
def _sift(entries: Array, present: Array) -> tuple[int, int]:
    """Copy the entries that are neither 0 nor missing to `present`, and move the missing ones to the front.

    Return how many there are of each. Always writing, and only sometimes moving on, needs no branch.
    """
    count = missing = 0
    for i in range(len(entries)):
        entry = entries[i]
        present[at(count)] = entries[at(missing)] = entry
        count += (code_of(entry) != 0) & (code_of(entry) != MISSING)
        missing += code_of(entry) == MISSING
    return count, missing


@compiled(inlined=True)
def _search_column(
    room: _Room,
    totals: Totals,
    column: int,
    count: int,
    missing: int,
    binned: bool,
    min_leaf: int,
    best: _Split,
) -> _Split:
    """Improve on the `best` split with the four sweeps of a column that has been sifted."""
    entries, spare = sort_entries(room.sorter, 0 if binned else count)  # bins come in order
    negative = 0
    for i in range(count):
        negative += code_of(entries[i]) < 0
    if missing:  # at both ends, so that every sweep is one stretch
        for i in range(missing):
            spare[i] = spare[at(missing + count + i)] = room.column[i]
        for i in range(count):
            spare[at(missing + i)] = entries[i]
        entries = spare
    zero = missing + negative

    for sweep in range(0, 4, 1 if missing else 2):
        rising, with_missing = sweep < 2, sweep % 2 == 1
        length = (negative if rising else count - negative) + missing * with_missing
        if length < (1 if binned else min_leaf):
            continue
        stretch = entries[zero - length : zero] if rising else entries[zero : zero + length]
        score, code = _sweep(room.node, totals, stretch, binned, rising, min_leaf, best.score)
        if score > best.score:
            # A rising sweep builds the left side, and a falling one the right.
            best = _Split(score, column, code if rising else code - 1, with_missing == rising)
    return best


@compiled(inlined=True)
def _sweep(
    node: Node, totals: Totals, entries: Array, binned: bool, rising: bool, min_leaf: int, best: float
) -> tuple[float, int]:
    """Score each prefix of `entries`, or each suffix. Return any score above `best`, and its last code."""
    place, step = (0, 1) if rising else (len(entries) - 1, -1)
    side, chosen = NO_SAMPLES, 0
    for done in range(1, 1 + min(len(entries), totals.rows - min_leaf)):
        if totals.rows > _CACHED_SAMPLES and done + 2 * _AHEAD <= len(entries):
            soon, later = entries[at(place + _AHEAD * step)], entries[at(place + 2 * _AHEAD * step)]
            prefetch_samples(node, index_of(soon), index_of(later))
        entry, place = entries[at(place)], place + step
        if binned:
            side = add_bin(node, totals, side, index_of(entry))
        else:
            side = add_sample(node, totals, side, index_of(entry))
        if done < len(entries) and code_of(entries[at(place)]) == code_of(entry):
            continue  # no threshold parts equal values
        score = split_score(side, totals)
        if score > best and large_enough(side.rows, totals, min_leaf):
            best, chosen = score, code_of(entry)
    clear_side(node, totals, entries, binned)
    return best, chosen


@compiled(inlined=True)
def _cut_at_random(entries: Array, has_zero: bool, values: Array, zero: int, fraction: float) -> int:
    """Keep the entries beyond a threshold at `fraction` of their range, as one tie. Return how many."""
    low = high = 0 if has_zero else code_of(entries[0])
    for i in range(len(entries)):
        low, high = min(low, code_of(entries[i])), max(high, code_of(entries[i]))
    least = np.float64(values[zero + low])
    cut = least + fraction * (np.float64(values[zero + high]) - least)
    kept = 0
    for i in range(len(entries)):
        entries[at(kept)] = entry = entries[i]
        kept += (values[at(zero + code_of(entry))] <= cut) == (cut < 0)
    innermost = FAR
    for i in range(kept):
        innermost = min(innermost, abs(code_of(entries[i])))
    for i in range(kept):
        entries[i] = entry_of(-innermost if cut < 0 else innermost, index_of(entries[i]))
    return kept
