"""The best threshold on one column of a node, by sorting its entries and scoring every prefix.

An entry is code << 32 | sample. A label that all rows have, or one alone, needs no counter. The others are
counted in whichever of three ways is quickest for their number: one label at a time over a block of entries,
one entry at a time over blocks of labels, or from each entry's list. Lists are padded to whole groups with
counters that stay 0, so that loops end predictably.
"""

from typing import NamedTuple

import numpy as np

from ..coded_data import CodedData
from ..codes import FAR, MISSING
from .loops_numba import BUCKETS, LOW, Array, Labels, at, blocks, inner, label_range, sort_keys, span_of
from .members_numba import (
    COUNTER,
    HOLDERS,
    PAIRS_END,
    SAMPLES_END,
    WEIGHT,
    Node,
    Totals,
    label_of,
    split_scores,
)
from .vectors_numba import (
    LANES,
    flags,
    full,
    highest,
    lane_numbers,
    load,
    prefetch,
    running,
    store,
    total,
    where,
)

_WORD, _OWN, _OVERLAP, _LABELS = range(4)
_BY_LABEL, _BY_ENTRY, _BY_LIST = range(3)
_GROUP, _FEW, _MOST_BY_LABEL, _MOST_BY_ENTRY = 4, 24, 32, 60
_CACHED_ROWS = 2048
_ROUNDING = 1e-6


class Sweeps(NamedTuple):
    """Space for sweeping any one node.

    Attributes:
        samples: (rows, 4): bits << 32 | weight m; what the row adds to Σ w·S² besides what its counters
            tell; its overlap; and all its bits, or its span in `listed`.
        listed: The counters of each set.
        sums, units: For each counter, w·S of the side being built, which is 0 between uses, and w.
        deviations: Each sample's weighted squared distance from the node's mean.
        carries: For each bit, the last block of running sums.
        words, owns, overlaps, codes, scores: For each step of a sweep.
        keys, spare, gaps, buckets: For sorting.
    """

    samples: Array
    listed: Array
    sums: Array
    units: Array
    deviations: Array
    carries: Array
    words: Array
    owns: Array
    overlaps: Array
    codes: Array
    scores: Array
    keys: Array
    spare: Array
    gaps: Array
    buckets: Array


class Counting(NamedTuple):
    """How many labels of a node have a counter, and the way in which they are counted."""

    counters: int
    way: int


def sweep_space(data: CodedData) -> Sweeps:
    rows = data.codes.height
    sums, units = (blocks(len(data.label_weights) + _GROUP + _MOST_BY_ENTRY) for _ in range(2))
    sums[:] = units[:] = 0
    words, owns, overlaps, codes, keys, spare, gaps = (blocks(2 * rows) for _ in range(7))
    return Sweeps(
        blocks(4 * rows)[: 4 * rows].reshape(rows, 4),
        np.empty(3 * len(data.labels) + 2 * _GROUP * (rows + 1), np.uint32),
        sums,
        units,
        np.empty(rows),
        blocks(LANES * _MOST_BY_LABEL),
        words,
        owns,
        overlaps,
        codes,
        blocks(rows).view(np.float64),
        keys,
        spare,
        gaps,
        blocks(BUCKETS).view(np.int32),
    )


@inner
def list_samples(labels: Labels, slots: Array, node: Node, totals: Totals, space: Sweeps) -> Counting:
    """Describe the samples of a loaded node."""
    tallies, listed = node.tallies, space.listed
    used = held = 0
    for i in range(totals.labels):
        label = node.seen[i]
        counted = (tallies[label, HOLDERS] > 1) & (tallies[label, HOLDERS] < totals.rows)
        tallies[label, COUNTER] = (used + _GROUP) * counted
        space.units[at(used + _GROUP)] = labels.weights[label]
        used, held = used + counted, held + tallies[label, HOLDERS] * counted
    least = max(held * 9 // (8 * totals.rows) + _GROUP - 1 & -_GROUP, _GROUP)
    way = _BY_ENTRY if least > _GROUP and used <= _MOST_BY_ENTRY else _BY_LIST
    if used <= (_FEW if way == _BY_ENTRY else _MOST_BY_LABEL):
        way = _BY_LABEL

    filled = sample = pair = 0
    share = 1 / totals.weight
    for index in range(1, totals.sets + 1):
        first, own, overlap, bits, size = filled, -2 * totals.common, 0, 0, 0
        while pair < node.sets[index, PAIRS_END]:
            label = label_of(node, pair)
            weight, counter = labels.weights[label], tallies[label, COUNTER]
            own, size = own + (-weight if counter else weight), size + weight
            overlap += weight * tallies[label, WEIGHT]
            bits |= 1 << (counter & 63)
            listed[at(filled)] = counter
            pair, filled = pair + 1, filled + (counter > 0)
        if way == _BY_LIST:
            end = max(filled + _GROUP - 1 & -_GROUP, first + least)
            while filled < end:
                listed[at(filled)] = filled & _GROUP - 1
                filled += 1
        while sample < node.sets[index, SAMPLES_END]:
            record, weight = space.samples[at(sample)], slots[at(sample), 1]
            record[_WORD], record[_OWN] = bits >> _GROUP << 32 | weight, own * weight * weight
            record[_OVERLAP], record[_LABELS] = (
                overlap * weight,
                span_of(first, filled) if way == _BY_LIST else bits,
            )
            space.deviations[at(sample)] = weight * (size + (totals.squares * share - 2 * overlap) * share)
            sample += 1
    return Counting(used, way)


@inner
def is_hopeless(entries: Array, totals: Totals, space: Sweeps, bar: float) -> bool:
    """Whether no side made of `entries` can reach `bar`. By Cauchy-Schwarz, its gain is at most
    the sum of their deviations, times the node's weight over that of the other rows.
    """
    deviation, far = 0.0, totals.weight
    for i in range(len(entries)):
        deviation += space.deviations[at(entries[i] & LOW)]
        far -= space.samples[at(entries[i] & LOW), _WORD] & LOW
    needed = bar - totals.squares / totals.weight - _ROUNDING * totals.perfect
    return deviation * totals.weight < needed * far and far > 0


@inner
def sweep_column(
    fetched: Array, gaps: int, totals: Totals, counting: Counting, space: Sweeps, min_leaf: int, bar: float
) -> tuple[float, int, bool]:
    """Return a score above `bar`, the highest code that goes left and whether missing values do; or `bar`."""
    keys, absent = space.keys, space.gaps
    count = missing = negative = 0
    for i in range(len(fetched) if gaps else 0):
        absent[at(missing)] = entry = fetched[i]
        fetched[i] = 0 if entry >> 32 == MISSING else entry
        missing += entry >> 32 == MISSING
    for i in range(len(fetched)):
        keys[at(count)] = entry = fetched[i]
        count, negative = count + (entry >> 32 != 0), negative - (entry >> 63)
    entries, other = sort_keys(keys, space.spare, count, space.buckets)
    if missing:  # at both ends, so that every sweep is one stretch
        for i in range(missing):
            other[i] = other[at(missing + count + i)] = absent[i]
        for i in range(count):
            other[at(missing + i)] = entries[i]
        entries = other

    # Without zeros or gaps, sweep 0 goes on through the positive values, and meets the splits of sweep 2.
    whole = count == totals.rows
    best, cut, missing_left = bar, 0, False
    for sweep in range(0, 1 if whole else 4, 1 if missing else 2):
        if sweep < 2:
            low, high = missing * (1 - sweep), count if whole else missing + negative
        else:
            low, high = missing + negative, missing * (sweep - 1) + count
        steps = min(high - low, totals.rows - min_leaf)
        if steps < min_leaf:
            continue
        start, step = (low, 1) if sweep < 2 else (high - 1, -1)
        _line_up(space, counting, entries, start, step, steps, high - low)
        score = _score_prefixes(
            space, totals, counting.counters * (counting.way == _BY_LABEL), steps, min_leaf
        )
        if score > best:
            step = 0
            while space.scores[at(step)] != score:
                step += 1
            best, cut, missing_left = score, space.codes[step] - (sweep >= 2), sweep in (1, 2)
            if whole and step >= negative:
                step = steps - 1
                while space.scores[at(step)] != score:
                    step -= 1
                cut, missing_left = space.codes[step + 1] - 1, True
    return best, cut, missing_left


@inner
def _line_up(
    space: Sweeps, counting: Counting, entries: Array, start: int, step: int, steps: int, length: int
) -> None:
    """Write down what the first `steps` of `length` entries add, with any labels counted by entry."""
    samples, listed, sums = space[:3]
    for i in range(steps):
        entry = entries[at(start + step * i)]
        record = samples[at(entry & LOW)]
        own, weight = record[_OWN], record[_WORD] & LOW
        if counting.way == _BY_ENTRY:
            own += 2 * weight * _add_bits(space, counting.counters, record[_LABELS], weight)
        elif counting.way == _BY_LIST:
            if steps > _CACHED_ROWS and i + 8 < steps:
                prefetch(
                    listed, label_range(samples[at(entries[at(start + step * (i + 8))] & LOW), _LABELS])[0]
                )
            own += 2 * weight * _add_listed(space, record[_LABELS], weight)
        space.codes[i], space.words[i] = entry >> 32, record[_WORD]
        space.owns[i], space.overlaps[i] = own, record[_OVERLAP]
    space.codes[steps] = entries[start + step * steps] >> 32 if steps < length else FAR
    if counting.way == _BY_LABEL:
        return
    if counting.counters <= 64 * steps:
        for counter in range(0, _GROUP + counting.counters, LANES):
            store(sums, counter, full(0))
        return
    for i in range(steps):
        first, stop = label_range(samples[at(entries[at(start + step * i)] & LOW), _LABELS])
        for place in range(first, stop):
            sums[listed[at(place)]] = 0


@inner
def _add_bits(space: Sweeps, counters: int, bits: int, weight: int) -> int:
    """Add a sample to the counters whose `bits` it has, and return their sum."""
    shared = full(0)
    for half in range(0, _GROUP + counters, 32):
        for block in range(0, 32, LANES):
            holds, before = flags(bits >> half + block), load(space.sums, half + block)
            after = where(holds, before + (load(space.units, half + block) & LOW) * weight, before)
            store(space.sums, half + block, after)
            shared = where(holds, shared + after, shared)
    return total(shared)


@inner
def _add_listed(space: Sweeps, span: int, weight: int) -> int:
    """Add a sample to the counters that it lists, and return their sum."""
    shared, (place, stop) = 0, label_range(span)
    while True:
        for i in range(_GROUP):
            counter = at(space.listed[at(place + i)])
            space.sums[counter] += space.units[counter] * weight
            shared += space.sums[counter]
        place += _GROUP
        if place >= stop:
            return shared


@inner
def _score_prefixes(space: Sweeps, totals: Totals, bits: int, steps: int, min_leaf: int) -> float:
    """Fill `space.scores`, counting so many labels from their `bits`. Return the highest."""
    for bit in range(bits):
        store(space.carries, LANES * bit, full(0))
    near = squares = overlap = full(0)
    best = full(-np.inf)
    for step in range(0, steps, LANES):
        words = load(space.words, step)
        weights = words & LOW
        near = running(weights, near)
        shared, held = near * totals.common, full(1 << 32)
        for bit in range(bits):
            holds = words & held != 0
            added = where(holds, weights * (space.units[bit + _GROUP] & LOW), 0)
            sums = running(added, full(space.carries[at(LANES * bit + LANES - 1)]))
            store(space.carries, LANES * bit, sums)
            shared, held = where(holds, shared + sums, shared), held + held
        squares = running(load(space.owns, step) + (weights + weights) * shared, squares)
        overlap = running(load(space.overlaps, step), overlap)
        rows = lane_numbers() + (step + 1)
        allowed = (
            (load(space.codes, step) != load(space.codes, step + 1)) & (rows >= min_leaf) & (rows < steps + 1)
        )
        scores = where(allowed, split_scores(totals, near, squares, overlap), -np.inf)
        store(space.scores, step, scores)
        best = where(best < scores, scores, best)
    return highest(best)
