"""Scoring many tests of a node at once, where each column offers few. Nothing is sorted.

A set of samples is a bitset, in which a sample has as many bits as its weight. A label's count on one side of
a test is then the number of bits that the side shares with the label's holders.
"""

from typing import NamedTuple

import numpy as np

from pcanet_torch._core.arrays import Array
from pcanet_torch._core.jit import TARGET_FEATURES, compiled
from pcanet_torch._core.simd import count_bits, integers, load, store, where_at_most

from ..codes import MISSING
from .criterion_numba import (
    WITH_MISSING,
    Best,
    Node,
    Tests,
    Totals,
    best_test,
    key_of,
    new_tests,
    with_label,
)
from .shared_numba import Data, at, row_range
from .sorting_numba import code_of, index_of

_LANES = 16  # tests that are counted together
_CUTS = 8  # thresholds that a column is compared with together
_STEPS = np.arange(_CUTS)
_MOST_TESTS = 128  # of one column
_BATCH = 64  # tests that wait before they are scored
_SLOTS = _BATCH + 2 * _MOST_TESTS + _LANES + 8  # a batch, one more column with gaps, and room to overrun
_HEAVIEST = 32  # sample. None straddles two words
_MOST_LABEL_WORDS = 1 << 18
_COUNTING_COST = 1 if "avx512vpopcntdq" in TARGET_FEATURES else 6


class Bitsets(NamedTuple):
    """Room for any one node.

    Attributes:
        bits: Each sample's bits in its word.
        stops: For each word, the first sample of the next.
        firsts: The first bit of each sample.
        pending: For each labelset, its bits in one word. They are 0 between uses.
        holders: The bitset of each label of the node, end to end.
        sides, tests: The (words, slots) sides of the tests that wait to be scored, and their keys.
    """

    bits: Array
    stops: Array
    firsts: Array
    pending: Array
    holders: Array
    sides: Array
    tests: Tests


def new_bitsets(data: Data) -> Bitsets:
    """Make room for a node of all rows."""
    words, width = data.height // 16 + 4, data.labelsets.width  # for a mean weight of 2; heavier nodes sweep
    return Bitsets(
        np.empty(data.height, np.int64),
        np.empty(words, np.int64),
        np.empty(words, np.int64),
        np.zeros(len(data.labelsets.offsets), np.int64),
        np.empty(min(words * width, _MOST_LABEL_WORDS), np.int64),
        np.empty((words, _SLOTS), np.int64),
        new_tests(_SLOTS),
    )


@compiled(inlined=True)
def cycles_per_test(sets: Bitsets, slots: Array, totals: Totals) -> int:
    """Return roughly what one test of a node costs, or 0 if its bitsets would not fit."""
    heaviest = 0
    for sample in range(len(slots)):
        heaviest = max(heaviest, slots[sample, 1])
    words, most_words = totals.weight // 64 + 1, totals.weight // (64 - _HEAVIEST) + 1
    if heaviest > _HEAVIEST or most_words > len(sets.stops) or most_words * totals.labels > len(sets.holders):
        return 0
    return 1 + _COUNTING_COST * totals.labels * (words + 1) // 10


@compiled(inlined=True)
def bitsets_pay(totals: Totals, per_test: int, listed: int, low: int, high: int, cycles: int) -> bool:
    """Return whether a column of so many entries, with codes from `low` to `high`, takes under `cycles`."""
    tests = min(high - low, listed)
    comparing = (tests // _CUTS + 1) * (listed + totals.weight // 8)
    return per_test > 0 and tests <= _MOST_TESTS and tests * per_test + comparing <= cycles


@compiled(inlined=True)
def lay_out(data: Data, slots: Array, node: Node, totals: Totals, sets: Bitsets) -> int:
    """Give each sample of a node its bits, and each of its labels a bitset. Return the words of one."""
    word = used = firsts = 0
    for sample in range(len(slots)):
        weight = slots[sample, 1]
        if used + weight > 64:
            word, used, firsts = word + 1, 0, 0
        sets.bits[sample], sets.stops[at(word)] = ((1 << weight) - 1) << used, sample + 1
        sets.firsts[at(word)] = firsts = firsts | (1 << used)
        used += weight
    _find_holders(data, node, totals, sets, word + 1)
    return word + 1


@compiled(inlined=True)
def _find_holders(data: Data, node: Node, totals: Totals, sets: Bitsets, words: int) -> None:
    """Fill in `sets.holders`. In each word, the samples of a labelset go to its labels together."""
    for cell in range(words * totals.labels):
        sets.holders[cell] = 0
    for word in range(words):
        start, stop = sets.stops[word - 1] if word else 0, sets.stops[word]
        for sample in range(at(start), at(stop)):
            sets.pending[at(index_of(node.samples[sample]))] |= sets.bits[sample]
        for sample in range(at(start), at(stop)):
            position = at(index_of(node.samples[sample]))
            bits, sets.pending[position] = sets.pending[position], 0
            if bits:
                first, last = row_range(data.labelsets, at(node.labelsets[position].number))
                for place in range(first, last):
                    label = node.labels[data.labelsets.columns[place]]
                    sets.holders[label.position * at(words) + at(word)] |= bits


@compiled(inlined=True)
def add_tests(
    sets: Bitsets, words: int, entries: Array, low: int, high: int, gaps: bool, place: int, end: int
) -> int:
    """Append the tests on the column at a `place` of the window to the `end` that wait. Return the new end.

    There is a threshold after each code from `low` to `high`, or else at each entry if those are fewer: tests
    that part the samples alike do no harm. A test's side is the one away from 0, as in a sweep.
    `entries` are read in whole vectors, so seven more values must lie behind them.
    """
    count = min(high - low, len(entries))
    for first in range(0, count, _CUTS):
        # A cut is the lowest code that goes right.
        if count == high - low:
            cuts = load(_STEPS, 0, _CUTS) + (low + 1 + first)
        else:
            codes = load(entries, first, _CUTS) >> 32
            cuts = where_at_most(codes, -1, codes + 1, codes)
        rising, falling = (
            integers(key_of(place, 0) + gaps * WITH_MISSING - 1, _CUTS),
            integers(key_of(place, 1) + 1, _CUTS),
        )
        store(sets.tests.keys, end + first, where_at_most(cuts, 0, rising + cuts, falling - cuts))
        done, least_entries = 0, cuts * (1 << 32)
        for word in range(words):
            right, listed, stop = integers(0, _CUTS), 0, sets.stops[word]
            while done < len(entries) and index_of(entries[at(done)]) < stop:
                entry, done = entries[at(done)], done + 1
                bits = sets.bits[at(index_of(entry))]
                right, listed = where_at_most(least_entries, entry, right | bits, right), listed | bits
            store(sets.sides, word * _SLOTS + end + first, where_at_most(cuts, 0, right ^ listed, right))
    return _add_missing(sets, words, entries, place, end, end + count) if gaps else end + count


@compiled(inlined=True)
def _add_missing(sets: Bitsets, words: int, entries: Array, place: int, start: int, stop: int) -> int:
    """Repeat the tests from `start` to `stop` with the missing values on the other side; add those alone."""
    last, done, found = at(2 * stop - start), 0, 0
    for word in range(words):
        missing = 0
        while done < len(entries) and index_of(entries[at(done)]) < sets.stops[word]:
            entry, done = entries[at(done)], done + 1
            missing |= sets.bits[at(index_of(entry))] * (code_of(entry) == MISSING)
        for first in range(0, stop - start, _CUTS):
            side = load(sets.sides, word * _SLOTS + start + first, _CUTS)
            store(sets.sides, word * _SLOTS + stop + first, side ^ missing)
        sets.sides[word, last], found = missing, found | missing
    for first in range(0, stop - start, _CUTS):
        store(sets.tests.keys, stop + first, load(sets.tests.keys, start + first, _CUTS) ^ WITH_MISSING)
    sets.tests.keys[last] = key_of(place, MISSING) + WITH_MISSING
    return 2 * stop - start + 1 if found else stop


@compiled(inlined=True)
def batch_is_full(totals: Totals, end: int) -> bool:
    """Return whether the tests should be scored now. With few labels, one may well end the search."""
    return end >= (_BATCH if totals.labels > 3 else _LANES // 2)


@compiled(inlined=True)
def score_tests(
    sets: Bitsets, words: int, node: Node, totals: Totals, end: int, min_leaf: int, best: Best
) -> Best:
    """Improve on `best` with the `end` tests that wait."""
    zeros, sums = integers(0, _LANES), sets.tests.sums
    for first in range(0, end, _LANES):
        rows = weight = squares = overlap = zeros
        for word in range(words):
            side = load(sets.sides, word * _SLOTS + first, _LANES)
            rows, weight = rows + count_bits(side & sets.firsts[word]), weight + count_bits(side)
        for index in range(totals.labels):
            label, counts, word = node.present[index], zeros, 0
            while True:
                side = load(sets.sides, word * _SLOTS + first, _LANES)
                counts, word = counts + count_bits(side & sets.holders[at(index * words + word)]), word + 1
                if word == words:
                    break
            squares, overlap = with_label(squares, overlap, counts, label.weight, label.count)
        store(sums, first, rows)
        store(sums, _SLOTS + first, weight)
        store(sums, 2 * _SLOTS + first, squares)
        store(sums, 3 * _SLOTS + first, overlap)
    return best_test(sets.tests, end, totals, min_leaf, best)
