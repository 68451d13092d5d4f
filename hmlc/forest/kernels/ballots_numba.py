"""The best of a node's tests on columns that offer few, by counting labels for a block of tests at a time.

Each sample has a ballot: a bit for each test, set if the sample is on the side that the test's sweep builds.
A column with N codes below 0 and P above takes N + P bits, or with gaps 2N + 1 + 2P, in the order of its
sweeps and their prefixes. Nothing is sorted.
"""

from typing import NamedTuple

import numpy as np

from ..coded_data import CodedData
from ..codes import MISSING
from .loops_numba import LOW, Array, Labels, at, blocks, inner
from .members_numba import WEIGHT, Node, Totals, label_of, split_scores
from .vectors_numba import LANES, flags, full, highest, load, store, where

BITS = 64
FIRST_BIT, PLACE, NEGATIVES, POSITIVES, GAPS, INSET = range(6)
_SPARE_WORDS = 1 << 15


class Ballots(NamedTuple):
    """Space for counting any one node.

    Attributes:
        words: The first `BITS` bits of each sample's ballot, then the next of each, and so on.
        columns: (columns, 6) for those on the ballot: their first bit, their place in the window, N, P,
            whether they have gaps, and by how much their codes were moved towards 0.
        by_set, by_label, scores: Blocks. `by_label` is 0 between uses.
    """

    words: Array
    columns: Array
    by_set: Array
    by_label: Array
    scores: Array


def ballot_space(data: CodedData) -> Ballots:
    rows, by_label = data.codes.height, blocks(LANES * len(data.label_weights))
    by_label[:] = 0
    columns, scores = np.empty((data.codes.width, 6), np.int64), blocks(LANES).view(np.float64)
    words = blocks(4 * rows + _SPARE_WORDS)[:-LANES]  # `enter` clears up to a block past the last ballot
    return Ballots(words, columns, blocks(LANES * (rows + 1)), by_label, scores)


@inner
def count_tests(negatives: int, positives: int, gaps: int) -> int:
    return (negatives + positives << gaps) + gaps


@inner
def votes(code: int, negatives: int, positives: int, gaps: int) -> int:
    """The bits of a column that a sample with this code sets."""
    end = negatives + positives * (code > 0)
    run = (1 << end) - (1 << (end - abs(code) & 63))
    if not gaps:
        return run
    if code == MISSING:
        return (2 << negatives) - 1 << negatives | (1 << positives) - 1 << 2 * negatives + 1 + positives
    return (run | run << positives) << negatives + 1 if code > 0 else run | run << negatives + 1


@inner
def enter(space: Ballots, rows: int, count: int, end: int, column: tuple[int, int, int, int, int]) -> int:
    """Put a column after `count` others, which `end` at that bit. Return its first bit, or -1 if full."""
    place, negatives, positives, gaps, inset = column
    if (end & BITS - 1) + count_tests(negatives, positives, gaps) > BITS:
        end += -end & BITS - 1
    if end & BITS - 1 == 0:
        if ((end >> 6) + 1) * rows > len(space.words):
            return -1
        words = space.words[(end >> 6) * rows :]
        for sample in range(0, rows, LANES):
            store(words, sample, full(0))
    record = space.columns[at(count)]
    record[FIRST_BIT], record[PLACE], record[INSET] = end, place, inset
    record[NEGATIVES], record[POSITIVES], record[GAPS] = negatives, positives, gaps
    return end


@inner
def count_ballots(
    labels: Labels, slots: Array, node: Node, totals: Totals, space: Ballots, end: int, min_leaf: int
) -> tuple[float, int]:
    """Return the best score of the tests up to the bit `end`, and the first bit that has it."""
    by_set, by_label = space.by_set, space.by_label
    best, chosen = -np.inf, 0
    store(by_set, 0, full(0))
    for bit in range(0, end, LANES):
        words, sums = space.words[(bit >> 6) * totals.rows :], full(0)
        # Sum rows << 32 | weight, from the first sample to the last of each set.
        for sample in range(totals.rows):
            sums = where(flags(words[sample] >> (bit & BITS - 1)), sums + (1 << 32 | slots[sample, 1]), sums)
            store(by_set, LANES * np.int64(node.set_of[sample]), sums)
        allowed = (sums >> 32 >= min_leaf) & (sums >> 32 < totals.rows - min_leaf + 1)
        for pair in range(totals.pairs):
            own, label = LANES * (node.pairs[pair] >> 32), LANES * np.int64(label_of(node, pair))
            store(by_label, label, load(by_label, label) + (load(by_set, own) - load(by_set, own - LANES)))
        squares = overlap = full(0)
        for i in range(totals.labels):
            label = np.int64(node.seen[i])
            side = load(by_label, LANES * label) & LOW
            store(by_label, LANES * label, full(0))
            weighted = side * (labels.weights[at(label)] & LOW)
            squares, overlap = squares + weighted * side, overlap + weighted * node.tallies[at(label), WEIGHT]
        scores = where(allowed, split_scores(totals, sums & LOW, squares, overlap), -np.inf)
        if highest(scores) > best:
            store(space.scores, 0, scores)
            best, chosen = highest(scores), bit
    lane = 0
    while best > -np.inf and space.scores[lane] != best:
        lane += 1
    return best, chosen + lane


@inner
def read_bit(space: Ballots, count: int, bit: int) -> tuple[int, int, bool]:
    """The place of a bit's column, the highest code that goes left, and whether missing values do."""
    while space.columns[count - 1, FIRST_BIT] > bit:
        count -= 1
    first, place, negatives, positives, gaps, inset = space.columns[count - 1]
    step = bit - first
    if step < negatives:
        return place, step - negatives - inset, False
    step -= negatives
    if gaps and step <= negatives:
        return place, step - 1 - negatives - inset if step else MISSING, True
    step -= gaps * (negatives + 1)
    return place, positives - step % positives - 1 + inset, step < positives
