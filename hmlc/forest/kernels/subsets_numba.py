"""The twin of `subsets.best_subsets`. A group is the samples of a node that share a value."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pcanet_torch._core.arrays import Array
from pcanet_torch._core.jit import compiled

from ..coded_data import CodedData
from ..codes import MISSING
from ..draws import KEYS
from ..search import Search
from .columns_numba import column_at, search_arrays, window_of
from .counters_numba import (
    BATCH,
    Counters,
    add_counts,
    add_samples,
    describe_labelsets,
    new_counters,
    shared_with,
    take_counts,
)
from .criterion_numba import (
    NO_SAMPLES,
    Node,
    Sums,
    Tests,
    Totals,
    is_pure,
    large_enough,
    load_node,
    merged,
    new_node,
    new_tests,
    node_scores,
    split_score,
)
from .shared_numba import Data, at, data_arrays, derive, over_nodes, read_codes
from .sorting_numba import Sorter, code_of, entry_of, index_of, new_sorter, sort_entries

# A group's `Sums`, the range of its label counts, and the step at which it joined the subset.
_GROUP = np.dtype([(name, "i8") for name in (*Sums._fields, "start", "stop", "joined")])
_NEVER = 1 << 30


class _Room(NamedTuple):
    """A thread's scratch space. `codes` are those of one column, and `taken` the groups' label counts."""

    node: Node
    counters: Counters
    counts: Array
    tests: Tests
    codes: Array
    sorter: Sorter
    groups: Array
    taken: Array


def best_subsets(
    data: CodedData, bag: Tensor, nodes: Tensor, search: Search
) -> tuple[Tensor, Tensor, Tensor]:
    arrays, spans = data_arrays(data), nodes.numpy()
    scores, columns = np.full(len(spans), -np.inf), np.zeros(len(spans), np.int32)
    left = np.zeros((len(spans), data.categories), np.bool_)
    given = arrays, search_arrays(search), bag.numpy()

    def work(run: slice) -> None:
        codes, groups = np.empty(arrays.height, np.int64), np.empty(data.categories + 1, _GROUP)
        node = new_node(arrays)
        counting = new_counters(arrays, node), np.zeros(data.labels.width, np.int64), new_tests(BATCH)
        taken = np.empty(len(data.labels.cells) + 1, np.int64)
        room = _Room(node, *counting, codes, new_sorter(arrays.height), groups, taken)
        _search_nodes(*given, spans[run], scores[run], columns[run], left[run], room)

    over_nodes(work, spans, 1 + 4 * search.tried * arrays.nominal.mean())
    return torch.from_numpy(scores), torch.from_numpy(columns), torch.from_numpy(left)


@compiled(allocates=False)
def _search_nodes(
    data: Data, search: Any, bag: Array, nodes: Array, scores: Array, columns: Array, left: Array, room: _Room
) -> None:
    gap = left.shape[1]  # the value that stands for a missing one
    for index in range(len(nodes)):
        slots, key = bag[nodes[index, 0] : nodes[index, 1]], nodes[index, 2]
        window, totals = window_of(search, key), Totals(0, 0, 0, 0, 0, 0, 0, 0)
        for place in range(search.tried):
            column = column_at(search, window, place)
            if not data.nominal[at(column)]:
                continue
            if not totals.rows:  # many windows have no nominal column
                totals = load_node(data, slots, room.node)
                describe_labelsets(data, room.node, totals, room.counters)
            if is_pure(totals) or scores[index] >= node_scores(totals)[1]:
                break
            read_codes(data, slots, column, room.codes)
            _list_values(room, totals.rows, gap, search.random, derive(key, column + search.first_draw))
            entries = sort_entries(room.sorter, totals.rows)[0][: totals.rows]
            if code_of(entries[0]) == code_of(entries[-1]):
                continue
            groups = room.groups[: _list_groups(room, totals, entries)]
            score, last, heavier = _grow_subset(room, totals, groups, search.min_leaf)
            if score > scores[index]:
                scores[index], columns[index] = score, column
                missing_inside = groups[-1].joined <= last if code_of(entries[-1]) == gap else heavier
                _mark_left(room.codes, entries, groups, last, missing_inside, left[index])


@compiled(inlined=True)
def _list_values(room: _Room, rows: int, gap: int, random: bool, key: int) -> None:
    """Give the sorter entries of value and sample. At `random`, merge values as `_halve_at_random` does."""
    codes, low, high = room.codes, KEYS, 0
    for sample in range(rows if random else 0):
        if codes[sample] != MISSING:
            draw = derive(key, codes[sample])
            low, high = min(low, draw), max(high, draw)
    for sample in range(rows):
        value = np.int64(2 * derive(key, codes[sample]) > low + high) if random else codes[sample]
        room.sorter.entries[sample] = entry_of(gap if codes[sample] == MISSING else value, sample)


@compiled(inlined=True)
def _list_groups(room: _Room, totals: Totals, entries: Array) -> int:
    """Make a group of each run of equal values, and return how many."""
    count = done = end = 0
    while done < len(entries):
        first, sums = done, NO_SAMPLES
        while done < len(entries) and code_of(entries[at(done)]) == code_of(entries[at(first)]):
            done += 1
        for start in range(first, done, BATCH):
            batch = entries[start : min(start + BATCH, done)]
            sums = add_samples(room.counters, room.counts, batch, sums, totals, room.tests)
        group = room.groups[count]
        group.rows, group.weight, group.squares, group.overlap = sums
        group.start = end
        end += take_counts(room.counters, room.counts, entries[first:done], totals, room.taken[end:])
        group.stop, group.joined, count = end, _NEVER, count + 1
    return count


@compiled(inlined=True)
def _grow_subset(room: _Room, totals: Totals, groups: Array, min_leaf: int) -> tuple[float, int, bool]:
    """Return the best set's score, the last step that added to it, and whether it is the heavier side."""
    side, best, last, heavier = NO_SAMPLES, -np.inf, 0, False
    for step in range(len(groups) - 1):
        top, chosen, grown = -np.inf, 0, side
        for index in range(len(groups)):
            group = groups[index]
            if group.joined == _NEVER:
                taken = room.taken[group.start : group.stop]
                shared = shared_with(room.counters, room.counts, taken) if step else 0
                part = Sums(group.rows, group.weight, group.squares, group.overlap)
                trial = merged(side, part, shared, totals)
                score = split_score(trial, totals)
                if score > top:
                    top, chosen, grown = score, index, trial
        group, side = groups[chosen], grown
        group.joined = step
        add_counts(room.counts, room.taken[group.start : group.stop], 1)
        if top > best and large_enough(side.rows, totals, min_leaf):
            best, last, heavier = top, step, 2 * side.weight > totals.weight
    for group in groups:
        if group.joined != _NEVER:
            add_counts(room.counts, room.taken[group.start : group.stop], -1)
    return best, last, heavier


@compiled(inlined=True)
def _mark_left(
    codes: Array, entries: Array, groups: Array, last: int, missing_inside: bool, left: Array
) -> None:
    """Mark the values that go left: those of the side without the missing ones."""
    for value in range(len(left)):
        left[value] = False
    done = 0
    for group in groups:
        if (group.joined <= last) != missing_inside:
            for entry in entries[done : done + group.rows]:
                left[at(codes[at(index_of(entry))])] = True
        done += group.rows
