"""Building up one side of a split sample by sample, with a counter for each label of the node.

A label that all samples have, or one alone, needs no counting. The others of a batch of samples are
first laid end to end: the processor cannot foresee where each sample's would end.
"""

from typing import NamedTuple

import numpy as np

from pcanet_torch._core.arrays import Array
from pcanet_torch._core.jit import compiled
from pcanet_torch._core.simd import load, store

from .criterion_numba import Node, Sums, Tests, Totals, merged, put_sums, sums_at, with_label
from .shared_numba import ZERO, Data, at, row_range
from .sorting_numba import code_of, entry_of, index_of

BATCH = 128  # samples

_COPIED = 8  # labels at once
_OVERRUN = 64  # labels that may be copied past a sample's last
_LABELSET = np.dtype([("squares", "i8"), ("overlap", "i8"), ("start", "u4"), ("stop", "u4")])


class Counters(NamedTuple):
    """Room for any one node.

    Attributes:
        samples: Those of a `Node`.
        labelsets: For each of the node: the `Sums` of one sample of weight 1, and its range in `listed`.
        listed: The positions in the node of the labelsets' labels.
        weights: The weight w of the label at each position.
        batch, ends: Entries of weight and position for the last batch of samples, and where each one's end.
        running: Σ w·S over the entries of the batch before each.
    """

    samples: Array
    labelsets: Array
    listed: Array
    weights: Array
    batch: Array
    ends: Array
    running: Array


def new_counters(data: Data, node: Node) -> Counters:
    """Make room for the samples of `node`."""
    held, width = len(data.labelsets.columns), data.labelsets.width
    batch, running = np.empty((2, BATCH * np.diff(data.labelsets.offsets).max() + _OVERRUN), np.int64)
    labelsets, listed = np.empty(len(node.labelsets), _LABELSET), np.empty(held + _OVERRUN, np.int64)
    weights, ends = np.empty(width, np.int64), np.empty(BATCH, np.uint64)
    return Counters(node.samples, labelsets, listed, weights, batch, ends, running)


@compiled(inlined=True)
def describe_labelsets(data: Data, node: Node, totals: Totals, counters: Counters) -> None:
    """List the labels and the `Sums` of each labelset of a loaded node."""
    for position in range(totals.labels):
        counters.weights[position] = node.present[position].weight
    end = 0
    for index in range(totals.labelsets):
        labelset, alone = counters.labelsets[index], node.labelsets[index].last
        labelset.start, squares, overlap = end, ZERO, ZERO
        place, stop = row_range(data.labelsets, at(node.labelsets[index].number))
        while place < stop:
            counters.listed[at(end)] = position = node.labels[data.labelsets.columns[place]].position
            label = node.present[position]
            squares, overlap = with_label(squares, overlap, 1, label.weight, label.count)
            end, place = end + ((label.count > alone) & (label.count < totals.weight)), place + at(1)
        labelset.squares, labelset.overlap, labelset.stop = squares, overlap, end


@compiled(inlined=True)
def add_samples(
    counters: Counters, counts: Array, entries: Array, side: Sums, totals: Totals, tests: Tests
) -> Sums:
    """Add a `BATCH` of samples at most to a `side` and its `counts`. `tests` get the side after each one."""
    end, usual = at(0), at(min(3 * totals.held // (2 * totals.labelsets), _OVERRUN))
    for i in range(len(entries)):
        sample = counters.samples[at(index_of(entries[i]))]
        weight, labelset = code_of(sample), counters.labelsets[at(index_of(sample))]
        place, stop = at(labelset.start), at(labelset.stop)
        done, length = at(0), max(stop - place, usual)
        while done < length:
            store(
                counters.batch, end + done, load(counters.listed, place + done, _COPIED) | entry_of(weight, 0)
            )
            done += at(_COPIED)
        counters.ends[i] = end = end + stop - place
    total = 0
    for place in range(end):
        weight, position = code_of(counters.batch[place]), at(index_of(counters.batch[place]))
        count = counts[position]
        counts[position], counters.running[place] = count + weight, total
        total += counters.weights[position] * count
    counters.running[end], before = total, 0
    for i in range(len(entries)):
        sample, after = counters.samples[at(index_of(entries[i]))], counters.running[counters.ends[i]]
        weight, labelset = code_of(sample), counters.labelsets[at(index_of(sample))]
        own = Sums(1, weight, labelset.squares * weight * weight, labelset.overlap * weight)
        side, before = merged(side, own, (after - before) * weight, totals), after
        put_sums(tests, i, side)
    return side


@compiled(inlined=True)
def join_each(
    counters: Counters, counts: Array, part: Sums, shared: int, count: int, totals: Totals, tests: Tests
) -> int:
    """Join a `part` with these `counts` to each of the `count` sides that `add_samples` has just left.

    `shared` is Σ w·S·S' between the part and the side before that batch. Return it for the side after.
    """
    end = counters.ends[at(count - 1)]
    for place in range(end):
        weight, position = code_of(counters.batch[place]), at(index_of(counters.batch[place]))
        counters.running[place] = shared
        shared += counters.weights[position] * counts[position] * weight
    counters.running[end] = shared
    for i in range(count):
        put_sums(tests, i, merged(sums_at(tests, i), part, counters.running[counters.ends[i]], totals))
    return shared


@compiled(inlined=True)
def clear_counts(counters: Counters, counts: Array, entries: Array, totals: Totals) -> None:
    """Put `counts` back to 0 after the samples of `entries` were added."""
    if totals.labels <= 64 * len(entries):
        for position in range(totals.labels):
            counts[position] = 0
        return
    for entry in entries:
        sample = counters.samples[at(index_of(entry))]
        labelset = counters.labelsets[at(index_of(sample))]
        for place in range(at(labelset.start), at(labelset.stop)):
            counts[at(counters.listed[place])] = 0


@compiled(inlined=True)
def take_counts(counters: Counters, counts: Array, entries: Array, totals: Totals, taken: Array) -> int:
    """Clear as `clear_counts` does, but keep entries of count and position in `taken`. Return how many."""
    end = 0
    if totals.labels <= 4 * len(entries):
        for position in range(totals.labels):
            taken[at(end)] = entry_of(counts[position], position)
            end, counts[position] = end + (counts[position] > 0), 0
        return end
    for entry in entries:
        sample = counters.samples[at(index_of(entry))]
        labelset = counters.labelsets[at(index_of(sample))]
        for place in range(at(labelset.start), at(labelset.stop)):
            position = at(counters.listed[place])
            taken[at(end)] = entry_of(counts[position], position)
            end, counts[position] = end + (counts[position] > 0), 0
    return end


@compiled(inlined=True)
def shared_with(counters: Counters, counts: Array, taken: Array) -> int:
    """Return Σ w·S·S' between `counts` and some that were `taken`."""
    shared = 0
    for entry in taken:
        shared += counters.weights[at(index_of(entry))] * counts[at(index_of(entry))] * code_of(entry)
    return shared


@compiled(inlined=True)
def add_counts(counts: Array, taken: Array, times: int) -> None:
    """Add some that were `taken` to `counts`, so many `times`."""
    for entry in taken:
        counts[at(index_of(entry))] += times * code_of(entry)
