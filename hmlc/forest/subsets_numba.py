"""The twin of `subsets.best_subsets`."""

import numpy as np
import torch
from torch import Tensor

from .codes import MISSING
from .draws import KEYS
from .loops_numba import Array, at, code_arrays, code_at, derive, inner, label_arrays, loop, over_nodes
from .members_numba import (
    FIELDS,
    FIRST,
    OVERLAP,
    STOP,
    WEIGHT,
    Node,
    Totals,
    add_member,
    clear_counters,
    field,
    growth,
    load_node,
    node_space,
    score_fraction,
)
from .search import Search
from .table import Table

# What is kept for each value that a node has. Its members are ordered[_END - _ROWS:_END].
_VALUE, _ROWS, _END, _WEIGHT, _SQUARES, _OVERLAP, _JOINED = range(7)
_NEVER = 1 << 30


def best_subsets(table: Table, bag: Tensor, nodes: Tensor, search: Search) -> tuple[Tensor, Tensor, Tensor]:
    spans, slots = nodes.numpy(), bag.numpy()
    scores, columns = np.full(len(spans), -np.inf), np.zeros(len(spans), np.int32)
    left = np.zeros((len(spans), table.categories), np.bool_)
    codes, labels, nominal = code_arrays(table), label_arrays(table), table.nominal.numpy()
    given = codes, labels, nominal, search.orders.numpy(), search.tried, search.min_leaf, search.random, slots

    def work(run: slice) -> None:
        node = node_space(labels, slots, spans[run])
        values, ordered = np.empty((2, len(node.members) // FIELDS), np.int64)
        groups, counts = (
            np.empty((table.categories + 1, 7), np.int64),
            np.zeros(table.categories + 1, np.int64),
        )
        _search(
            *given, spans[run], scores[run], columns[run], left[run], node, values, ordered, groups, counts
        )

    over_nodes(work, spans, 1 + 4 * search.tried * nominal.mean())
    return torch.from_numpy(scores), torch.from_numpy(columns), torch.from_numpy(left)


@loop
def _search(
    codes: tuple[Array, Array, Array, int],
    labels: tuple[Array, Array, Array],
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
    values: Array,
    ordered: Array,
    groups: Array,
    counts: Array,
) -> None:
    width, gap = orders.shape[1], left.shape[1]
    for index in range(len(nodes)):
        start, stop, key = nodes[index, 0], nodes[index, 1], nodes[index, 2]
        order, first = key % len(orders), key // len(orders) % width
        totals = Totals(0, 0, 0, 0, 0, 0, False)
        for place in range(first, first + tried):
            column = orders[order, at(place - width * (place >= width))]
            if not nominal[at(column)]:
                continue
            if not totals.rows:
                totals = load_node(labels, bag, start, stop, node)
            if totals.perfect == totals.common * totals.weight:
                break
            for member in range(totals.rows):
                code = code_at(codes, bag[start + member, 0], column)
                values[member] = gap if code == MISSING else code
            if random:
                _halve(values, totals.rows, gap, derive(key, column + 2))
            present = _order_by_value(values, totals.rows, counts, ordered, groups)
            score, last, heavier = _grow(node, totals, ordered, groups[:present], min_leaf)
            if score > scores[index]:
                scores[index], columns[index] = score, column
                seen_missing = groups[present - 1, _VALUE] == gap
                missing_inside = groups[present - 1, _JOINED] <= last if seen_missing else heavier
                for value in range(gap):
                    left[index, value] = False
                for group in range(present - seen_missing):
                    goes_left, end = (groups[group, _JOINED] <= last) != missing_inside, groups[group, _END]
                    for i in range(end - groups[group, _ROWS] if random else end - 1, end):
                        left[index, code_at(codes, bag[start + ordered[i], 0], column)] = goes_left


@inner
def _halve(values: Array, rows: int, gap: int, key: int) -> None:
    """`subsets._halve_at_random`, in place."""
    low, high = KEYS, 0
    for member in range(rows):
        if values[member] != gap:
            draw = derive(key, values[member])
            low, high = min(low, draw), max(high, draw)
    for member in range(rows):
        if values[member] != gap:
            values[member] = 2 * derive(key, values[member]) > low + high


@inner
def _order_by_value(values: Array, rows: int, counts: Array, ordered: Array, groups: Array) -> int:
    """A counting sort of the members. Returns the number of groups, and leaves `counts` at 0."""
    for member in range(rows):
        counts[at(values[member])] += 1
    present = end = 0
    for value in range(len(counts)):
        size = counts[value]
        if size > 0:
            counts[value] = end
            end += size
            groups[present, _VALUE], groups[present, _ROWS], groups[present, _END] = value, size, end
            present += 1
    for member in range(rows):
        ordered[at(counts[at(values[member])])] = member
        counts[at(values[member])] += 1
    for group in range(present):
        counts[groups[group, _VALUE]] = 0
    return present


@inner
def _grow(
    node: Node, totals: Totals, ordered: Array, groups: Array, min_leaf: int
) -> tuple[float, int, bool]:
    """Return the best set's score, the last step that added to it, and whether it is the heavier side."""
    for group in groups:
        first, stop = group[_END] - group[_ROWS], group[_END]
        weight = squares = overlap = 0
        for i in range(first, stop):
            squares += growth(node, totals, ordered[i], add_member(node, ordered[i]), weight)
            weight += field(node, ordered[i], WEIGHT)
            overlap += field(node, ordered[i], OVERLAP)
        group[_WEIGHT], group[_SQUARES], group[_OVERLAP], group[_JOINED] = weight, squares, overlap, _NEVER
        clear_counters(node, totals, ordered, first, stop)

    best, last, heavier = -np.inf, 0, False
    rows = weight = squares = overlap = 0
    for step in range(len(groups) - 1):
        top, chosen, chosen_squares = -np.inf, 0, 0
        for index in range(len(groups)):
            group = groups[index]
            if group[_JOINED] != _NEVER:
                continue
            shared = totals.common * weight * group[_WEIGHT]
            for i in range(group[_END] - group[_ROWS], group[_END] if step else 0):
                member, held = ordered[at(i)], 0
                for place in range(field(node, member, FIRST), field(node, member, STOP)):
                    held += node.counters[node.slots[at(place)]]
                shared += field(node, member, WEIGHT) * held
            trial = squares + 2 * shared + group[_SQUARES]
            above, below = score_fraction(totals, weight + group[_WEIGHT], trial, overlap + group[_OVERLAP])
            if above / below > top:
                top, chosen, chosen_squares = above / below, index, trial
        group = groups[chosen]
        for i in range(group[_END] - group[_ROWS], group[_END]):
            add_member(node, ordered[i])
        group[_JOINED], squares = step, chosen_squares
        rows, weight, overlap = rows + group[_ROWS], weight + group[_WEIGHT], overlap + group[_OVERLAP]
        if top > best and min(rows, totals.rows - rows) >= min_leaf:
            best, last, heavier = top, step, 2 * weight > totals.weight
    clear_counters(node, totals, ordered, 0, totals.rows)
    return best, last, heavier
