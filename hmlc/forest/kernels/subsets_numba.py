"""The twin of `subsets.best_subsets`."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..coded_data import CodedData
from ..codes import MISSING
from ..draws import KEYS
from ..search import Search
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
    look_up,
    loop,
    next_node,
    over_nodes,
    window_of,
)
from .members_numba import (
    PAIRS_END,
    WEIGHT,
    Node,
    Totals,
    is_pure,
    label_of,
    load_node,
    node_space,
    split_scores,
    unload_node,
)

# What is kept for each value that a node has. Its samples are ordered[_END - _ROWS:_END].
_VALUE, _ROWS, _END, _FIRST_CELL, _CELLS_END, _WEIGHT, _SQUARES, _OVERLAP, _JOINED = range(9)
_NEVER = 1 << 30


class _Space(NamedTuple):
    """`cells` are label << 32 | weight, group after group. `counts` and `side` are 0 between uses."""

    found: Array
    values: Array
    ordered: Array
    groups: Array
    counts: Array
    cells: Array
    side: Array


def _space(data: CodedData) -> _Space:
    return _Space(
        np.empty((2, data.codes.height), np.int64),
        np.empty(data.codes.height, np.int64),
        np.empty(data.codes.height, np.int64),
        np.empty((data.categories + 1, _JOINED + 1), np.int64),
        np.zeros(data.categories + 1, np.int64),
        np.empty(len(data.labels) + 1, np.int64),
        np.zeros(len(data.label_weights), np.int64),
    )


def best_subsets(
    data: CodedData, bag: Tensor, nodes: Tensor, search: Search
) -> tuple[Tensor, Tensor, Tensor]:
    spans, nominal = nodes.numpy(), data.nominal.numpy()
    scores, columns = np.full(len(spans), -np.inf), np.zeros(len(spans), np.int32)
    left = np.zeros((len(spans), data.categories), np.bool_)
    arrays = kept(code_arrays, data), kept(label_arrays, data), nominal
    given = *arrays, search.orders.numpy(), search.tried, search.min_leaf, search.random, bag.numpy(), spans

    def work(thread: int, queue: Array) -> None:
        _search(
            *given, scores, columns, left, kept(node_space, data, thread), kept(_space, data, thread), queue
        )

    over_nodes(work, spans, 1 + 4 * search.tried * nominal.mean())
    return torch.from_numpy(scores), torch.from_numpy(columns), torch.from_numpy(left)


@loop
def _search(
    codes: Codes,
    labels: Labels,
    nominal: Array,
    orders: Array,
    tried: int,
    min_leaf: int,
    random: bool,
    bag: Array,
    nodes: Array,
    scores: Array,
    columns: Array,
    left: Array,
    node: Node,
    space: _Space,
    queue: Array,
) -> None:
    found, values, ordered, groups = space[:4]
    index, gap = next_node(queue, -1), left.shape[1]
    while index < len(nodes):
        slots, key = bag[nodes[index, 0] : nodes[index, 1]], nodes[index, 2]
        order, first = window_of(orders, key, 0)
        totals = Totals(0, 0, 0, 0, 0, 0, 0, 0)
        for place in range(first, first + tried):
            column = column_at(orders, order, place)
            if not nominal[at(column)]:
                continue
            if not totals.rows:
                totals = load_node(labels, slots, node)
            if is_pure(totals) or scores[index] >= totals.perfect:
                break
            look_up(codes, slots, column, found)
            for sample in range(totals.rows):
                values[sample] = gap if found[0, sample] == MISSING else found[0, sample]
            if random:
                _halve(values, totals.rows, gap, derive(key, column + 2))
            present = _order_by_value(values, totals.rows, space.counts, ordered, groups)
            if present < 2:
                continue
            _tally_groups(labels, slots, node, space, present)
            score, last, heavier = _grow(labels, totals, space, present, min_leaf)
            if score > scores[index]:
                scores[index], columns[index] = score, column
                seen_missing = groups[present - 1, _VALUE] == gap
                missing_inside = groups[present - 1, _JOINED] <= last if seen_missing else heavier
                for value in range(gap):
                    left[index, value] = False
                for group in range(present - seen_missing):
                    goes_left, end = (groups[group, _JOINED] <= last) != missing_inside, groups[group, _END]
                    for i in range(end - groups[group, _ROWS] if random else end - 1, end):
                        left[index, found[0, ordered[i]]] = goes_left
        unload_node(node, totals)
        index = next_node(queue, index)


@inner
def _halve(values: Array, rows: int, gap: int, key: int) -> None:
    """`subsets._halve_at_random`, in place."""
    low, high = KEYS, 0
    for sample in range(rows):
        if values[sample] != gap:
            draw = derive(key, values[sample])
            low, high = min(low, draw), max(high, draw)
    for sample in range(rows):
        if values[sample] != gap:
            values[sample] = 2 * derive(key, values[sample]) > low + high


@inner
def _order_by_value(values: Array, rows: int, counts: Array, ordered: Array, groups: Array) -> int:
    """A counting sort of the samples. Returns the number of groups, and leaves `counts` at 0."""
    for sample in range(rows):
        counts[at(values[sample])] += 1
    present = end = 0
    for value in range(len(counts)):
        size = counts[value]
        if size > 0:
            counts[value] = end
            end += size
            groups[present, _VALUE], groups[present, _ROWS], groups[present, _END] = value, size, end
            present += 1
    for sample in range(rows):
        ordered[at(counts[at(values[sample])])] = sample
        counts[at(values[sample])] += 1
    for group in range(present):
        counts[groups[group, _VALUE]] = 0
    return present


@inner
def _tally_groups(labels: Labels, slots: Array, node: Node, space: _Space, present: int) -> None:
    """List the labels of each group in `cells`, and sum what a score needs of it."""
    ordered, cells, side = space.ordered, space.cells, space.side
    i = filled = 0
    for index in range(present):
        group, first, total, weight = space.groups[index], filled, 0, 0
        while i < group[_END]:
            own = node.set_of[at(ordered[at(i)])]
            weight, i = weight + slots[at(ordered[at(i)]), 1], i + 1
            if i == group[_END] or node.set_of[at(ordered[at(i)])] != own:
                pair = node.sets[own - np.uint32(1), PAIRS_END]
                while pair < node.sets[own, PAIRS_END]:
                    label = label_of(node, pair)
                    cells[at(filled)] = label
                    pair, filled = pair + 1, filled + (side[label] == 0)
                    side[label] += weight
                total, weight = total + weight, 0
        squares = overlap = 0
        for cell in range(first, filled):
            label = at(cells[at(cell)])
            weighted = labels.weights[label] * side[label]
            squares, overlap = (
                squares + weighted * side[label],
                overlap + weighted * node.tallies[label, WEIGHT],
            )
            cells[at(cell)], side[label] = cells[at(cell)] << 32 | side[label], 0
        group[_FIRST_CELL], group[_CELLS_END], group[_JOINED] = first, filled, _NEVER
        group[_WEIGHT], group[_SQUARES], group[_OVERLAP] = total, squares, overlap


@inner
def _grow(
    labels: Labels, totals: Totals, space: _Space, present: int, min_leaf: int
) -> tuple[float, int, bool]:
    """Return the best set's score, the last step that added to it, and whether it is the heavier side."""
    groups, cells, side = space.groups, space.cells, space.side
    best, last, heavier = -np.inf, 0, False
    rows = weight = squares = overlap = 0
    for step in range(present - 1):
        top, chosen, chosen_squares = -np.inf, 0, 0
        for index in range(present):
            group, shared = groups[index], 0
            if group[_JOINED] != _NEVER:
                continue
            cell = group[_FIRST_CELL]
            while step and cell < group[_CELLS_END]:
                shared += side[at(cells[at(cell)] >> 32)] * (cells[at(cell)] & LOW)
                cell += 1
            trial = squares + 2 * shared + group[_SQUARES]
            score = split_scores(totals, weight + group[_WEIGHT], trial, overlap + group[_OVERLAP])
            if score > top:
                top, chosen, chosen_squares = score, index, trial
        group = groups[chosen]
        for cell in range(group[_FIRST_CELL], group[_CELLS_END]):
            label = at(cells[at(cell)] >> 32)
            side[label] += labels.weights[label] * (cells[at(cell)] & LOW)
        group[_JOINED], squares = step, chosen_squares
        rows, weight, overlap = rows + group[_ROWS], weight + group[_WEIGHT], overlap + group[_OVERLAP]
        if top > best and min(rows, totals.rows - rows) >= min_leaf:
            best, last, heavier = top, step, 2 * weight > totals.weight
    for cell in range(groups[present - 1, _CELLS_END]):
        side[at(cells[cell] >> 32)] = 0
    return best, last, heavier
