"""The split criterion of `criterion.py`, for one node at a time. Both numba searches go through it.

A search loads a node, builds up one side of a split sample by sample, and asks for its score. The side keeps
a counter for each label of the node, except those that all samples have or one alone, which need none.
Where many samples share each value of a column, they are first added up in a histogram, and join bin by bin.
"""

from typing import NamedTuple

import numpy as np

from pcanet_torch._core.arrays import Array
from pcanet_torch._core.jit import compiled
from pcanet_torch._core.simd import prefetch

from ..codes import MISSING
from .shared_numba import Data, at, row_of, row_range
from .sorting_numba import code_of, entry_of, index_of

# A sample's counters are read this many at a time, and padded with the first few, which weigh nothing.
# The loop over them then ends after the same number of turns for most samples, as the processor expects.
_BLOCK = 4

# A bin of the histogram holds an entry of its samples' number and weight, their overlap, and their counts.
_SIZE, _OVERLAP, _COUNTS = range(3)
_HISTOGRAM_CELLS = 1 << 15
_CELLS_PER_SAMPLE = 10  # that are read in the time that sorting one sample would take

_LABEL = np.dtype([("count", "i8"), ("holders", "i4"), ("counter", "u4")])
_SAMPLE = np.dtype([("weight", "i8"), ("squares", "i8"), ("overlap", "i8"), ("start", "u4"), ("stop", "u4")])
_COUNTER = np.dtype([("count", "i8"), ("weight", "i8")])


class Sums(NamedTuple):
    """What a score needs of some samples: their number, their weight, Σ w·S² and Σ w·S·T."""

    rows: int
    weight: int
    squares: int
    overlap: int


class Totals(NamedTuple):
    """A node's samples, weight, Σ w·T² and Σ w·T; Σ w over the labels that all have; its counters."""

    rows: int
    weight: int
    squares: int
    perfect: int
    common: int
    counters: int


class Node(NamedTuple):
    """Room for any one node.

    Attributes:
        labels: For each label: its count T and how many samples hold it, both 0 between uses; its counter.
        seen: The labels of the node.
        samples: Each sample's `Sums`, and the range of its counters in `listed`.
        counters: A label's count S on the side being built, which is 0 between uses, and its weight w.
        wholes: For each counter, its label's count T.
        histogram: The bins of one column, end to end.
    """

    labels: Array
    seen: Array
    samples: Array
    listed: Array
    counters: Array
    wholes: Array
    histogram: Array


NO_SAMPLES = Sums(0, 0, 0, 0)


def new_node(data: Data) -> Node:
    """Make room for the largest node that the data can have."""
    width, padded = data.labels.width, 3 * len(data.labels.columns) + 2 * _BLOCK * (data.height + 1)
    return Node(
        np.zeros(width, _LABEL),
        np.empty(width + 1, np.uint32),
        np.empty(data.height, _SAMPLE),
        np.empty(padded, np.uint32),
        np.zeros(width + _BLOCK + 1, _COUNTER),
        np.empty(width + _BLOCK + 1, np.int64),
        np.empty(_HISTOGRAM_CELLS, np.int64),
    )


@compiled(inlined=True)
def split_score(side: Sums, totals: Totals) -> float:
    """Score the split into `side` and the rest of the node, rounding as `criterion.split_scores` does."""
    near, far = float(side.weight), float(totals.weight - side.weight)
    far_squares = totals.squares - 2 * side.overlap + side.squares
    return (float(side.squares) * far + float(far_squares) * near) / (near * far)


@compiled(inlined=True)
def node_scores(totals: Totals) -> tuple[float, float]:
    """Return the score of no split, and that of a perfect one."""
    return float(totals.squares) / float(totals.weight), float(totals.perfect)


@compiled(inlined=True)
def large_enough(rows: int, totals: Totals, min_leaf: int) -> bool:
    """Return whether a side of so many `rows`, and the rest of the node, may both be leaves."""
    return min(rows, totals.rows - rows) >= min_leaf


@compiled(inlined=True)
def is_pure(totals: Totals) -> bool:
    """Return whether all samples have the same labels."""
    return totals.perfect == totals.common * totals.weight


@compiled(inlined=True)
def merged(side: Sums, part: Sums, shared: int, totals: Totals) -> Sums:
    """Join two sets of samples. `shared` is Σ w·S·S' over the labels that have counters."""
    cross = shared + totals.common * side.weight * part.weight
    squares = side.squares + 2 * cross + part.squares
    return Sums(side.rows + part.rows, side.weight + part.weight, squares, side.overlap + part.overlap)


@compiled(inlined=True)
def add_sample(node: Node, totals: Totals, side: Sums, index: int) -> Sums:
    """Add a sample to the counters, and return the larger side."""
    sample = node.samples[at(index)]
    weight, place, stop, shared = sample.weight, at(sample.start), at(sample.stop), 0
    while True:
        for i in range(_BLOCK):
            counter = node.counters[node.listed[place + at(i)]]
            shared += counter.weight * counter.count
            counter.count += weight
        place += at(_BLOCK)
        if place >= stop:
            return merged(side, Sums(1, weight, sample.squares, sample.overlap), shared * weight, totals)


@compiled(inlined=True)
def histogram_pays(totals: Totals, low: int, high: int, samples: int) -> bool:
    """Return whether so many `samples`, with codes from `low` to `high`, should go into bins."""
    bins = high - low + 2
    cells = bins * (_COUNTS + totals.counters)
    return bins <= samples and cells <= min(_CELLS_PER_SAMPLE * samples, _HISTOGRAM_CELLS)


@compiled(inlined=True)
def fill_histogram(node: Node, totals: Totals, entries: Array, low: int, high: int) -> int:
    """Replace entries of code and sample by entries of code and bin, and return how many those are.

    The first bin is for missing values, and each code from `low` to `high` has one. There may be no more
    bins than entries.
    """
    histogram, bins, length = node.histogram, high - low + 2, _COUNTS + totals.counters
    for cell in range(bins * length):
        histogram[cell] = 0
    for entry in entries:
        sample, first = node.samples[at(index_of(entry))], at(max(code_of(entry) - low + 1, 0) * length)
        weight, place, stop = sample.weight, at(sample.start), at(sample.stop)
        histogram[first + at(_SIZE)] += entry_of(1, 0) + weight
        histogram[first + at(_OVERLAP)] += sample.overlap
        while True:
            for i in range(_BLOCK):
                histogram[first + at(_COUNTS) + node.listed[place + at(i)]] += weight
            place += at(_BLOCK)
            if place >= stop:
                break
    filled = 0
    for index in range(bins):
        entries[at(filled)] = entry_of(low + index - 1 if index else MISSING, index)
        filled += histogram[at(index * length + _SIZE)] > 0
    return filled


@compiled(inlined=True)
def add_bin(node: Node, totals: Totals, side: Sums, index: int) -> Sums:
    """Add a bin of the histogram to the counters, and return the larger side.

    The overlap exceeds the squares by Σ w·S·(T - S), to which a label of one sample alone adds nothing.
    """
    cells = node.histogram[index * (_COUNTS + totals.counters) :]
    weight, overlap = side.weight + index_of(cells[_SIZE]), side.overlap + cells[_OVERLAP]
    excess = totals.common * weight * (totals.weight - weight)
    for number in range(at(_BLOCK), at(totals.counters)):
        counter = node.counters[number]
        counter.count += cells[at(_COUNTS) + number]
        excess += counter.weight * counter.count * (node.wholes[number] - counter.count)
    return Sums(side.rows + code_of(cells[_SIZE]), weight, overlap - excess, overlap)


@compiled(inlined=True)
def prefetch_samples(node: Node, soon: int, later: int) -> None:
    """Start loading what `add_sample` will read for two samples. `soon` has been `later` before."""
    prefetch(node.samples, later)
    prefetch(node.listed, node.samples[at(soon)].start)


@compiled(inlined=True)
def clear_side(node: Node, totals: Totals, entries: Array, binned: bool) -> None:
    """Put the counters back to 0. The samples or bins that were added are among those of `entries`."""
    if binned or totals.counters <= 32 * len(entries):
        for counter in range(totals.counters):
            node.counters[counter].count = 0
        return
    for entry in entries:
        sample = node.samples[at(index_of(entry))]
        for place in range(at(sample.start), at(sample.stop)):
            node.counters[node.listed[place]].count = 0


@compiled(inlined=True)
def take_counts(node: Node, entries: Array, counts: Array, end: int) -> int:
    """Clear the side made of `entries`, and append its counters to `counts[:end]`. Return the new end."""
    for entry in entries:
        sample = node.samples[at(index_of(entry))]
        for place in range(at(sample.start), at(sample.stop)):
            number = node.listed[place]
            counter = node.counters[number]
            counts[at(end)] = entry_of(number, counter.count)
            end += (counter.count > 0) & (number >= _BLOCK)
            counter.count = 0
    return end


@compiled(inlined=True)
def shared_with_side(node: Node, counts: Array) -> int:
    """Return Σ w·S·S' between the side being built and some `counts` that were taken."""
    shared = 0
    for entry in counts:
        counter = node.counters[at(code_of(entry))]
        shared += counter.weight * counter.count * index_of(entry)
    return shared


@compiled(inlined=True)
def add_counts(node: Node, counts: Array, times: int) -> None:
    """Add `counts` that were taken to the side being built, so many `times`."""
    for entry in counts:
        node.counters[at(code_of(entry))].count += times * index_of(entry)


@compiled(inlined=True)
def count_labels(data: Data, slots: Array, node: Node) -> tuple[int, int]:
    """Count the slots' labels in `node.labels`. Return their weight, and how many labels were `seen`."""
    total = distinct = 0
    for sample in range(len(slots)):
        prefetch(data.labels.columns, data.labels.offsets[row_of(slots, sample)])
    for sample in range(len(slots)):
        weight, (place, stop) = slots[sample, 1], row_range(data.labels, row_of(slots, sample))
        total += weight
        while place < stop:
            number = data.labels.columns[place]
            label = node.labels[number]
            node.seen[at(distinct)] = number
            distinct += label.holders == 0
            label.count += weight
            label.holders += 1
            place += at(1)
    return total, distinct


@compiled(inlined=True)
def clear_labels(node: Node, distinct: int) -> None:
    """Undo `count_labels`."""
    for i in range(distinct):
        label = node.labels[node.seen[i]]
        label.count = label.holders = 0


@compiled(inlined=True)
def load_node(data: Data, slots: Array, node: Node) -> Totals:
    """Describe the samples in some slots of the bag, unless they are pure, and return their totals."""
    weight, distinct = count_labels(data, slots, node)
    squares = perfect = common = listed = 0
    counters = _BLOCK
    for i in range(distinct):
        label, label_weight = node.labels[node.seen[i]], data.label_weights[node.seen[i]]
        squares += label_weight * label.count * label.count
        perfect += label_weight * label.count
        common += label_weight * (label.holders == len(slots))
        counted = (label.holders > 1) & (label.holders < len(slots))
        label.counter, node.counters[at(counters)].weight = counters * counted, label_weight
        node.wholes[at(counters)] = label.count
        counters, listed = counters + counted, listed + label.holders * counted
    totals = Totals(len(slots), weight, squares, perfect, common, counters)
    if not is_pure(totals):
        _describe_samples(data, slots, node, max(listed * 9 // (8 * len(slots)), 1))
    clear_labels(node, distinct)
    return totals


@compiled(inlined=True)
def _describe_samples(data: Data, slots: Array, node: Node, least: int) -> None:
    """Fill in `node.samples`, and pad each one's list to whole blocks of `least` counters or more."""
    end = 0
    for index in range(len(slots)):
        start, own, overlap = end, 0, 0
        place, stop = row_range(data.labels, row_of(slots, index))
        while place < stop:
            number = data.labels.columns[place]
            label, label_weight = node.labels[number], data.label_weights[number]
            own, overlap = own + label_weight, overlap + label_weight * label.count
            node.listed[at(end)] = label.counter
            end, place = end + (label.counter > 0), place + at(1)
        padded = (max(end, start + least) + _BLOCK - 1) // _BLOCK * _BLOCK
        while end < padded:
            node.listed[at(end)] = end % _BLOCK
            end += 1
        sample, weight = node.samples[index], np.int64(slots[index, 1])
        sample.weight, sample.squares, sample.overlap = weight, own * weight * weight, overlap * weight
        sample.start, sample.stop = start, end
