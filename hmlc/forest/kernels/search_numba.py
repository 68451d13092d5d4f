"""The twin of `search.best_thresholds`: one node at a time, all in cache.

A column that offers few tests goes on the node's ballots, and any other is swept.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..coded_data import CodedData
from ..codes import FAR, MISSING
from ..draws import KEYS
from ..search import Search
from .ballots_numba import (
    BITS,
    FIRST_BIT,
    GAPS,
    NEGATIVES,
    POSITIVES,
    Ballots,
    ballot_space,
    count_ballots,
    count_tests,
    enter,
    read_bit,
    votes,
)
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
    label_range,
    loop,
    next_node,
    over_nodes,
    window_of,
)
from .members_numba import Node, Totals, is_pure, load_node, node_space, unload_node
from .sweeps_numba import Sweeps, is_hopeless, list_samples, sweep_column, sweep_space
from .vectors_numba import LANES, prefetch
from .windows_numba import Window, find_entries, group_entries, window_space

_NEGATIVES, _POSITIVES, _GAPS, _TESTS = range(4)
_FEW_ENTRIES = 12
_ENTRY_COST, _COLUMN_COST = 12, 100  # of a sweep, where a sample or label of a block of tests costs 1
_CACHED_CELLS, _AHEAD = 1 << 18, 128


class Columns(NamedTuple):
    """A data's columns.

    Attributes:
        extents: (columns, 4): N, P, gaps and tests as on a ballot, up to `BITS`. A nominal one has no tests.
        fewest: The fewest tests of any that has some.
    """

    values: Array
    zeros: Array
    extents: Array
    fewest: int
    density: float


class Offer(NamedTuple):
    """A node's window, with how many entries were `found` in how many `places`. Ballots take `few` tests."""

    key: int
    order: int
    first: int
    found: int
    places: int
    few: int
    min_leaf: int


class Best(NamedTuple):
    score: float
    place: int
    cut: int
    missing_left: bool


Given = tuple[Codes, Columns, Labels, Array, Array, Node, Totals, Window, Offer]


def best_thresholds(data: CodedData, bag: Tensor, nodes: Tensor, search: Search) -> tuple[Tensor, Tensor]:
    spans = nodes.numpy()
    scores, tests = np.empty((len(spans), 3)), np.zeros((len(spans), 3), np.int32)
    arrays = kept(code_arrays, data), kept(_columns, data), kept(label_arrays, data)
    window = search.orders.numpy(), search.tried, search.skipped
    given = *arrays, *window, search.min_leaf, search.random, bag.numpy(), spans, scores, tests

    def work(thread: int, queue: Array) -> None:
        _search(*given, kept(node_space, data, thread), *kept(_spaces, data, thread), queue)

    over_nodes(work, spans, 2 + search.tried * data.density)
    return torch.from_numpy(scores), torch.from_numpy(tests)


def _spaces(data: CodedData) -> tuple[Window, Ballots, Sweeps, Array]:
    return window_space(data), ballot_space(data), sweep_space(data), np.empty(data.codes.width, np.int64)


def _columns(data: CodedData) -> Columns:
    values, zeros = data.values.numpy(), data.zeros.numpy()
    extents = np.empty((len(zeros), 4), np.uint8)
    _measure(values, zeros, data.gaps.numpy(), data.nominal.numpy(), extents)
    fewest = extents[:, _TESTS].min(initial=BITS, where=extents[:, _TESTS] > 0)
    return Columns(values, zeros, extents, int(fewest), data.density)


@loop
def _measure(values: Array, zeros: Array, gaps: Array, nominal: Array, extents: Array) -> None:
    """Count the codes on each side of 0, as far as a ballot reaches. Every column's values include 0."""
    for column, zero in enumerate(zeros):
        below = above = 0
        while below < min(BITS, zero) and values[zero - below - 1] < 0:
            below += 1
        while above < min(BITS, len(values) - zero - 1) and values[zero + above + 1] > 0:
            above += 1
        tests = 0 if nominal[column] else min(count_tests(below, above, np.int64(gaps[column])), BITS)
        extents[column, _NEGATIVES], extents[column, _POSITIVES] = below, above
        extents[column, _GAPS], extents[column, _TESTS] = gaps[column], tests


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
    sparse, index = len(codes.offsets) > 0, next_node(queue, -1)
    while index < len(nodes):
        slots, key = bag[nodes[index, 0] : nodes[index, 1]], nodes[index, 2]
        order, first = window_of(orders, key, skipped)
        if len(codes.cells) > _CACHED_CELLS and not sparse and index + 1 < len(nodes):
            _look_ahead(codes, labels, orders, tried, skipped, bag, nodes[index + 1])
        totals = load_node(labels, slots, node)
        found, places = 0, 0 if is_pure(totals) else tried
        if sparse and places:
            found, places = find_entries(codes, orders, order, first, tried, slots, window)
        each = found / max(places, 1) if sparse else totals.rows * columns.density
        block_cost = totals.rows + totals.pairs + 2 * totals.labels + 10
        few = BITS if random else min(int(LANES * (_ENTRY_COST * each + _COLUMN_COST) / block_cost), BITS - 1)

        offer = Offer(key, order, first, found, places, few, min_leaf)
        given = codes, columns, labels, orders, slots, node, totals, window, offer
        best, left_over = Best(-np.inf, 0, 0, False), places
        if few >= columns.fewest:
            best, left_over = _by_ballots(given, ballots, entered, random)
        if left_over:
            best = _by_sweeps(given, sweeps, best)
        unload_node(node, totals)

        if best.score > -np.inf:
            tests[index, 0] = column_at(orders, order, first + best.place)
            tests[index, 1], tests[index, 2] = best.cut, best.missing_left
        scores[index, 0] = best.score
        scores[index, 1], scores[index, 2] = float(totals.squares) / float(totals.weight), totals.perfect
        index = next_node(queue, index)


@inner
def _by_ballots(given: Given, ballots: Ballots, entered: Array, random: bool) -> tuple[Best, int]:
    """The best test on the columns that have few, or one at `random`. Return how many are left over too."""
    codes, columns, labels, orders, slots, node, totals, window, offer = given
    sparse, fetched, best = len(codes.offsets) > 0, window.grouped, Best(-np.inf, 0, 0, False)
    if sparse and random:
        group_entries(window, offer.found)
    turn = left_over = 0
    while turn < offer.places:  # once, unless the ballots run out of room
        count = end = 0
        for other in range(offer.places if sparse else 0):
            entered[at(window.occupied[other])] = -1
        while turn < offer.places:
            place = window.occupied[at(turn)]
            column = column_at(orders, offer.order, offer.first + place)
            extent, entries, inset = columns.extents[at(column)], fetched[:0], 0
            negatives, positives = np.int64(extent[_NEGATIVES]), np.int64(extent[_POSITIVES])
            gaps = np.int64(extent[_GAPS])
            if extent[_TESTS] > offer.few:
                left_over += 1
            elif extent[_TESTS]:
                if random:
                    entries = fetched[_fetch(codes, window, slots, column, place)]
                    fraction = derive(offer.key, column + 2) / KEYS
                    negatives, positives, inset = _cut(columns, column, entries, totals.rows, fraction)
                bit = enter(ballots, totals.rows, count, end, (place, negatives, positives, gaps, inset))
                if bit < 0:
                    break
                words, shift = ballots.words[(bit >> 6) * totals.rows :], bit & BITS - 1
                if random:
                    _vote_beyond(entries, negatives, positives, gaps, inset, words, shift)
                elif not sparse:  # in two loops, of which the second is vectorised
                    own = codes.cells[column * codes.height :]
                    for sample in range(totals.rows):
                        fetched[sample] = own[np.uint32(slots[sample, 0])]
                    for sample in range(totals.rows):
                        words[sample] |= votes(fetched[sample], negatives, positives, gaps) << shift
                entered[at(place)] = count
                count, end = count + 1, bit + count_tests(negatives, positives, gaps)
            turn += 1
        if end:
            if sparse and not random:
                _vote(window, offer.found, entered, ballots, totals)
            score, bit = count_ballots(labels, slots, node, totals, ballots, end, offer.min_leaf)
            if score > best.score:
                place, cut, missing_left = read_bit(ballots, count, bit)
                best = Best(score, place, cut, missing_left)
    return best, left_over


@inner
def _by_sweeps(given: Given, sweeps: Sweeps, best: Best) -> Best:
    """Improve on the `best` of the ballots with the columns that they left over."""
    codes, columns, labels, orders, slots, node, totals, window, offer = given
    sparse, counting = len(codes.offsets) > 0, list_samples(labels, slots, node, totals, sweeps)
    group_entries(window, offer.found)
    for turn in range(offer.places):
        place = window.occupied[turn]
        column = column_at(orders, offer.order, offer.first + place)
        if best.score >= totals.perfect and place > best.place:
            break
        if columns.extents[at(column), _TESTS] <= offer.few:
            continue
        # A tie goes to the earlier column.
        bar = np.nextafter(best.score, -np.inf) if place < best.place else best.score
        entries = window.grouped[_fetch(codes, window, slots, column, place)]
        if sparse and len(entries) <= _FEW_ENTRIES and is_hopeless(entries, totals, sweeps, bar):
            continue
        if len(codes.cells) > _CACHED_CELLS and not sparse and totals.rows <= _AHEAD:
            following = column_at(orders, offer.order, offer.first + place + 1) * codes.height
            for sample in range(totals.rows if turn + 1 < offer.places else 0):
                prefetch(codes.cells, following + slots[sample, 0])
        gaps = np.int64(columns.extents[at(column), _GAPS])
        score, cut, missing_left = sweep_column(entries, gaps, totals, counting, sweeps, offer.min_leaf, bar)
        if score > bar:
            best = Best(score, place, cut, missing_left)
    return best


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
            prefetch(labels.labels, label_range(labels.spans[at(row)])[0])
            for place in range(tried if (stop - start) * tried <= _AHEAD else 1):
                prefetch(codes.cells, column_at(orders, order, first + place) * codes.height + row)


@inner
def _fetch(codes: Codes, window: Window, slots: Array, column: int, place: int) -> slice:
    """Where a column's entries are in `window.grouped`. Dense ones include the zeros."""
    if len(codes.offsets):
        return slice(window.ends[at(place)], window.ends[at(place + 1)])
    own = codes.cells[column * codes.height :]
    for sample in range(len(slots)):
        window.grouped[sample] = np.int64(own[np.uint32(slots[sample, 0])]) << 32 | sample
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
    values, zero = columns.values, columns.zeros[column]
    least = np.float64(values[zero + low])
    cut = least + fraction * (np.float64(values[zero + high]) - least)
    last = low if cut < 0 else 0  # the highest code that is not above the cut
    for i in range(len(entries)):
        code = max(entries[i] >> 32, low)
        last = max(last, code - (values[at(zero + code)] > cut) * 2 * FAR)
    return (1, 0, -last - 1) if cut < 0 else (0, 1, last)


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
        # Shifts, which fill with the sign, are not turned into branches.
        lacking = code - MISSING - 1 >> 30
        bits = beyond & inset - code * sign >> 30 & ~lacking | absent & lacking
        words[at(entries[i] & LOW)] |= bits << shift
