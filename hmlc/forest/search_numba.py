"""The twin of `search.best_thresholds`: one node and column at a time, all in cache."""

import numpy as np
import torch
from torch import Tensor

from .codes import MISSING
from .draws import KEYS
from .loops_numba import (
    BUCKETS,
    Array,
    at,
    code_arrays,
    derive,
    inner,
    label_arrays,
    loop,
    most_cells,
    over_nodes,
    sort_keys,
)
from .members_numba import (
    FIELDS,
    FIRST,
    OVERLAP,
    WEIGHT,
    Node,
    Totals,
    add_member,
    add_to_lanes,
    clear_counters,
    clear_lanes,
    field,
    growth,
    load_node,
    node_space,
    score_fraction,
)
from .search import Search
from .table import Table
from .vectors_numba import prefetch

_CACHED_ROWS = 512
_NEARLY = 1 - 1e-12  # lets a product stand in for the division wherever a split is clearly not the best


def best_thresholds(table: Table, bag: Tensor, nodes: Tensor, search: Search) -> tuple[Tensor, Tensor]:
    spans = nodes.numpy()
    scores, tests = np.empty((len(spans), 3)), np.zeros((len(spans), 3), np.int32)
    codes, labels, slots = code_arrays(table), label_arrays(table), bag.numpy()
    columns = table.values.numpy(), table.zeros.numpy(), table.nominal.numpy()
    window = search.orders.numpy(), search.tried, search.skipped
    given = codes, labels, *columns, *window, search.min_leaf, search.random, slots

    def work(run: slice) -> None:
        node = node_space(labels, slots, spans[run])
        sorting = *np.empty((3, 2 * len(node.members) // FIELDS + 2), np.int64), np.empty(BUCKETS, np.int32)
        grouping = _grouping_space(codes[1], slots, spans[run], search.tried, table.codes.width)
        _search(*given, spans[run], scores[run], tests[run], node, sorting, grouping)

    over_nodes(work, spans, 2 + search.tried * table.density)
    return torch.from_numpy(scores), torch.from_numpy(tests)


@loop
def _search(
    codes: tuple[Array, Array, Array, int],
    labels: tuple[Array, Array, Array],
    values: Array,
    zeros: Array,
    nominal: Array,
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
    sorting: tuple[Array, ...],
    grouping: tuple[Array, ...],
) -> None:
    """An entry is a key of code << 32 | member."""
    cells, offsets, _, height = codes
    sparse, width = len(offsets) > 0, orders.shape[1]
    keys, spare, gaps, buckets = sorting
    grouped, ends, occupied = grouping[:3]

    for index in range(len(nodes)):
        start, stop, key = nodes[index, 0], nodes[index, 1], nodes[index, 2]
        totals = load_node(labels, bag, start, stop, node)
        best, order, first = -np.inf, key % len(orders), (key // len(orders) + skipped) % width
        offered = 0 if totals.perfect == totals.common * totals.weight else tried
        if sparse and offered:
            offered = _group_by_place(codes, orders[order], first, bag[start:stop], grouping)

        for turn in range(offered):
            place = occupied[turn] if sparse else turn
            column = orders[order, at(first + place - width * (first + place >= width))]
            if nominal[at(column)]:
                continue
            if sparse:
                fetched = grouped[ends[place] : ends[place + 1]]
            else:  # in a loop of its own, so that many loads are under way at once
                fetched, own_cells = spare[: totals.rows], cells[column * height :]
                for i in range(totals.rows):
                    fetched[i] = np.int64(own_cells[np.uint32(bag[at(start + i), 0])]) << 32 | i
            count = missing = some = 0
            every = -1
            for i in range(len(fetched)):
                entry = fetched[i]
                if entry >> 32 == MISSING:
                    gaps[at(missing)] = entry
                    missing += 1
                else:
                    keys[at(count)] = entry
                    count += entry >> 32 != 0
                    some, every = some | entry, every & (entry if entry >> 32 else -1)
            if random and count:
                fraction = derive(key, column + 2) / KEYS
                count = _cut(keys, count, count + missing < totals.rows, values, zeros[column], fraction)
            tied = random or (some ^ every) >> 32 == 0
            entries, other = sort_keys(keys, spare, 0 if tied else count, buckets)
            negative = 0
            if count and entries[0] < 0:
                for i in range(count):
                    negative += entries[i] < 0
            if missing:  # at both ends, so that every sweep is one stretch
                for i in range(missing):
                    other[i] = other[at(missing + count + i)] = gaps[i]
                for i in range(count):
                    other[at(missing + i)] = entries[i]
                entries = other

            for sweep in range(0, 4, 1 if missing else 2):
                if sweep < 2:
                    low, high = missing * (1 - sweep), missing + negative
                else:
                    low, high = missing + negative, missing * (sweep - 1) + count
                if min(high - low, totals.rows - min_leaf) < min_leaf:
                    continue
                score, code = _sweep(node, totals, entries, low, high, sweep < 2, min_leaf, best)
                if score > best:
                    best = score
                    tests[index, 0], tests[index, 1] = column, code - (sweep >= 2)
                    tests[index, 2] = (sweep == 1) | (sweep == 2)
            if best >= totals.perfect:
                break
        scores[index, 0] = best
        scores[index, 1], scores[index, 2] = float(totals.squares) / float(totals.weight), totals.perfect


@inner
def _sweep(
    node: Node, totals: Totals, entries: Array, low: int, high: int, rising: bool, min_leaf: int, best: float
) -> tuple[float, int]:
    """Walk entries[low:high] from one end. Return a score above `best` and its last code, or `best`."""
    place, step = (low, 1) if rising else (high - 1, -1)
    weight = squares = overlap = chosen = 0
    bar = max(best * _NEARLY, -1.0)
    for rows in range(1, min(high - low, totals.rows - min_leaf) + 1):
        if totals.rows > _CACHED_ROWS and rows + 16 < high - low:
            prefetch(node.members, FIELDS * (entries[at(place + 16 * step)] & 0xFFFFFFFF) + FIRST)
            if not totals.masked:
                prefetch(node.slots, field(node, entries[at(place + 8 * step)] & 0xFFFFFFFF, FIRST))
        entry = entries[at(place)]
        member = entry & 0xFFFFFFFF
        shared = add_to_lanes(node, totals, member) if totals.masked else add_member(node, member)
        squares += growth(node, totals, member, shared, weight)
        weight += field(node, member, WEIGHT)
        overlap += field(node, member, OVERLAP)
        place += step
        above, below = score_fraction(totals, weight, squares, overlap)
        if above > bar * below and rows >= min_leaf:
            last = rows == high - low or entries[at(place)] >> 32 != entry >> 32
            if last and above / below > best:
                best, chosen = above / below, entry >> 32
                bar = best * _NEARLY
    if totals.masked:
        clear_lanes(node)
    else:
        clear_counters(node, totals, entries, low, high)
    return best, chosen


@inner
def _cut(keys: Array, count: int, has_zero: bool, values: Array, zero: int, fraction: float) -> int:
    """Keep the entries beyond a threshold at `fraction` of their range, as one tie. Return how many."""
    low = high = 0 if has_zero else keys[0] >> 32
    for i in range(count):
        low, high = min(low, keys[i] >> 32), max(high, keys[i] >> 32)
    least = np.float64(values[zero + low])
    cut = least + fraction * (np.float64(values[zero + high]) - least)
    kept, innermost = 0, -MISSING
    for i in range(count):
        entry = keys[i]
        beyond = (values[at(zero + (entry >> 32))] <= cut) == (cut < 0)
        innermost = min(innermost, abs(entry >> 32) if beyond else innermost)
        keys[at(kept)] = entry & 0xFFFFFFFF
        kept += beyond
    for i in range(kept):
        keys[i] |= (-innermost if cut < 0 else innermost) << 32
    return kept


def _grouping_space(offsets: Array, bag: Array, nodes: Array, tried: int, width: int) -> tuple[Array, ...]:
    cells, width = (most_cells(offsets, bag, nodes)[1] + 1, width) if len(offsets) else (0, 0)
    grouped, ends, occupied, hits = (
        np.empty(size, np.int64) for size in (cells, tried + 2, tried + 1, cells)
    )
    places, place_of = np.empty(cells, np.int32), np.empty(width, np.int32)
    return grouped, ends, occupied, hits, places, place_of, np.zeros(width, np.uint8)


@inner
def _group_by_place(
    codes: tuple[Array, Array, Array, int], order: Array, first: int, slots: Array, space: tuple[Array, ...]
) -> int:
    """Collect the non-zeros in a window. Those at place p go to grouped[ends[p]:ends[p + 1]].

    Returns how many places have any, which are listed in `occupied`.
    """
    cells, offsets, columns, _ = codes
    grouped, ends, occupied, hits, places, place_of, inside = space
    count, width, tried = 0, len(order), len(occupied) - 1
    for place in range(tried):
        column = at(order[at(first + place - width * (first + place >= width))])
        place_of[column], inside[column], ends[place + 2] = place, 1, 0
    for member in range(len(slots)):
        row, before = slots[member, 0], count
        start, stop = offsets[row], offsets[row + 1]
        ahead = offsets[slots[min(member + 1, len(slots) - 1), 0]] - start
        while start + 32 <= stop:  # long rows come from memory: fetch the next one meanwhile
            for line in range(0, 32, 16):
                prefetch(columns, start + ahead + line)
                prefetch(cells, start + line)
            for cell in range(32):
                hits[at(count)] = start + cell
                count += inside[columns[at(start + cell)]]
            start += 32
        for cell in range(at(start), at(stop)):
            hits[at(count)] = cell
            count += inside[columns[cell]]
        for i in range(at(before), at(count)):
            cell = at(hits[i])
            place = place_of[columns[cell]]
            ends[at(place + 2)] += 1
            hits[i], places[i] = np.int64(cells[cell]) << 32 | member, place
    listed = total = ends[0] = ends[1] = 0
    for place in range(tried):
        inside[at(order[at(first + place - width * (first + place >= width))])] = 0
        occupied[at(listed)] = place
        listed += ends[place + 2] > 0
        total += ends[place + 2]
        ends[place + 2] = total
    for i in range(count):
        end = ends[at(places[i] + 1)]
        ends[at(places[i] + 1)] = end + 1
        grouped[at(end)] = hits[i]
    return listed
