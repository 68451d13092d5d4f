"""The best threshold on one column of a node, by sorting its entries and scoring every prefix.

An entry is code << 32 | member. A label that all rows have, or one alone, needs no counter. If at most
`_MOST_BITS` others remain, a member has them as bits, and a block of entries is counted at a time. Otherwise
it lists its counters, padded to whole groups with some that stay 0, so that loops end predictably.
"""

from typing import NamedTuple

import numpy as np

from .codes import FAR, MISSING
from .loops_numba import BUCKETS, LOW, Array, Labels, at, blocks, inner, label_range, sort_keys, span_of
from .members_numba import (
    COUNTER,
    HOLDERS,
    MEMBERS_END,
    PAIRS_END,
    WEIGHT,
    Node,
    Totals,
    label_of,
    split_scores,
)
from .table import Table
from .vectors_numba import LANES, full, highest, lane_numbers, load, prefetch, running, store, where

_WORD, _OWN, _OVERLAP, _SPAN = range(4)
_GROUP, _MOST_BITS = 4, 32
_CACHED_ROWS = 2048


class Sweeps(NamedTuple):
    """Space for sweeping any one node.

    Attributes:
        members: (rows, 4): bits << 32 | weight m; what the row adds to Σ w·S² besides what its counters
            tell; its overlap; and its span in `listed`.
        listed: The counters of each set.
        sums, units: For each counter, w·S of the side being built, which is 0 between uses, and w.
        carries: For each bit, the last block of running sums.
        words, owns, overlaps, codes, scores: For each step of a sweep.
        keys, spare, gaps, buckets: For sorting.
    """

    members: Array
    listed: Array
    sums: Array
    units: Array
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


def sweep_space(table: Table) -> Sweeps:
    rows = table.codes.height
    return Sweeps(
        blocks(4 * rows)[: 4 * rows].reshape(rows, 4),
        np.empty(3 * len(table.labels) + 2 * _GROUP * (rows + 1), np.uint32),
        *np.zeros((2, len(table.label_weights) + _GROUP + LANES), np.int64),
        blocks(LANES * _MOST_BITS),
        *(blocks(rows + 1) for _ in range(4)),
        blocks(rows).view(np.float64),
        *(blocks(2 * rows) for _ in range(3)),
        blocks(BUCKETS).view(np.int32),
    )


@inner
def list_members(labels: Labels, slots: Array, node: Node, totals: Totals, space: Sweeps) -> int:
    """Describe the members of a loaded node. Return how many labels have a counter."""
    tallies, listed = node.tallies, space.listed
    used = held = 0
    for i in range(totals.labels):
        label = node.seen[i]
        counted = (tallies[label, HOLDERS] > 1) & (tallies[label, HOLDERS] < totals.rows)
        tallies[label, COUNTER] = (used + _GROUP) * counted
        space.units[at(used + _GROUP)] = labels.weights[label]
        used, held = used + counted, held + tallies[label, HOLDERS] * counted
    least = max(held * 9 // (8 * totals.rows) + _GROUP - 1 & -_GROUP, _GROUP) if used > _MOST_BITS else 0

    filled = member = pair = 0
    for index in range(1, totals.sets + 1):
        first, own, overlap, bits = filled, -2 * totals.common, 0, 0
        while pair < node.sets[index, PAIRS_END]:
            label = label_of(node, pair)
            weight, counter = labels.weights[label], tallies[label, COUNTER]
            own += -weight if counter else weight
            overlap += weight * tallies[label, WEIGHT]
            bits |= 1 << (counter & 63)
            listed[at(filled)] = counter
            pair, filled = pair + 1, filled + (counter > 0)
        if least:
            end = max(filled + _GROUP - 1 & -_GROUP, first + least)
            while filled < end:
                listed[at(filled)] = filled & _GROUP - 1
                filled += 1
        while member < node.sets[index, MEMBERS_END]:
            record, weight = space.members[at(member)], slots[at(member), 1]
            record[_WORD], record[_OWN] = bits >> _GROUP << 32 | weight, own * weight * weight
            record[_OVERLAP], record[_SPAN] = overlap * weight, span_of(first, filled)
            member += 1
    return used


@inner
def sweep_column(
    fetched: Array, gaps: int, totals: Totals, counters: int, space: Sweeps, min_leaf: int, bar: float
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
        _line_up(space, counters, entries[low:high], sweep < 2, steps)
        score = _score_prefixes(space, totals, counters, steps, min_leaf)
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
def _line_up(space: Sweeps, counters: int, entries: Array, rising: bool, steps: int) -> None:
    """Copy what `steps` entries from one end add. Labels that are listed are counted on the way."""
    members, listed, sums = space.members, space.listed, space.sums
    start, way = (0, 1) if rising else (len(entries) - 1, -1)
    for step in range(steps):
        entry = entries[at(start + way * step)]
        record = members[at(entry & LOW)]
        space.codes[step], space.words[step] = entry >> 32, record[_WORD]
        space.owns[step], space.overlaps[step] = record[_OWN], record[_OVERLAP]
    space.codes[steps] = entries[start + way * steps] >> 32 if steps < len(entries) else FAR
    if counters <= _MOST_BITS:
        return
    for step in range(steps):
        if steps > _CACHED_ROWS and step + 16 < steps:
            prefetch(members, 4 * (entries[at(start + way * (step + 16))] & LOW))
            prefetch(listed, label_range(members[at(entries[at(start + way * (step + 8))] & LOW), _SPAN])[0])
        place, stop = label_range(members[at(entries[at(start + way * step)] & LOW), _SPAN])
        shared, weight = 0, space.words[step] & LOW
        while True:
            for i in range(_GROUP):
                counter = at(listed[at(place + i)])
                sums[counter] = total = sums[counter] + space.units[counter] * weight
                shared += total
            place += _GROUP
            if place >= stop:
                break
        space.owns[step] += 2 * weight * shared
    if counters < 64 * steps:
        for counter in range(0, _GROUP + counters, LANES):
            store(sums, counter, full(0))
        return
    for step in range(steps):
        place, stop = label_range(members[at(entries[at(start + way * step)] & LOW), _SPAN])
        for i in range(place, stop):
            sums[listed[at(i)]] = 0


@inner
def _score_prefixes(space: Sweeps, totals: Totals, counters: int, steps: int, min_leaf: int) -> float:
    """Fill `space.scores`, and return the highest."""
    bits = counters if counters <= _MOST_BITS else 0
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
