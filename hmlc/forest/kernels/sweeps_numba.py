"""The best test on one column of a node, by sorting its entries and scoring every prefix."""

from typing import NamedTuple

import numpy as np

from pcanet_torch._core.arrays import Array
from pcanet_torch._core.jit import compiled

from ..codes import MISSING
from .counters_numba import BATCH, Counters, add_samples, clear_counts, join_each, new_counters
from .criterion_numba import (
    NO_SAMPLES,
    NO_TEST,
    WITH_MISSING,
    Best,
    Node,
    Tests,
    Totals,
    best_test,
    key_of,
    new_tests,
)
from .shared_numba import ZERO, Data, at
from .sorting_numba import Sorter, code_of, entry_of, index_of, new_sorter, sort_entries


class Sweeps(NamedTuple):
    """Room for any one node. `counts` are those of the missing values and of a prefix, 0 between uses."""

    counters: Counters
    counts: Array
    sorter: Sorter
    tests: Tests


def new_sweeps(data: Data, node: Node) -> Sweeps:
    """Make room for the samples of `node`."""
    counts = np.zeros((2, data.labelsets.width), np.int64)
    return Sweeps(new_counters(data, node), counts, new_sorter(data.height), new_tests(BATCH + 8))


@compiled(inlined=True)
def sweep_column(
    sweeps: Sweeps, column: Array, high: int, place: int, totals: Totals, min_leaf: int, best: Best
) -> Best:
    """Improve on `best` with the entries of the `column` at a `place` of the window, of codes up to `high`.

    Three runs are added up: the missing values, the negative ones rising and the positive ones falling.
    Each prefix of the last two is scored alone, and with the first.
    """
    counters, counts, sorter, tests = sweeps
    count, negative, missing = _sift(column, high, sorter.entries)
    ordered, gaps = sort_entries(sorter, count)[0], NO_SAMPLES
    for run in range(0 if missing else 1, 3):
        entries = (
            column[:missing] if run == 0 else ordered[:negative] if run == 1 else ordered[negative:count]
        )
        origin = key_of(place, high + 1) if run == 2 else key_of(place, 0) + WITH_MISSING * (run == 0)
        side, shared = NO_SAMPLES, ZERO
        for first in range(0, len(entries), BATCH):
            batch = entries[first : first + BATCH]
            side = add_samples(counters, counts[min(run, 1)], batch, side, totals, tests)
            _name_prefixes(entries[first : first + BATCH + 1], origin, tests.keys)
            for joined in range(2 if gaps.rows else 1):
                if joined:
                    shared = join_each(counters, counts[0], gaps, shared, len(batch), totals, tests)
                    for i in range(len(batch)):
                        tests.keys[i] += WITH_MISSING
                best = best_test(tests, len(batch), totals, min_leaf, best)
        if run:
            clear_counts(counters, counts[1], entries, totals)
        else:
            gaps = side
    clear_counts(counters, counts[0], column[:missing], totals)
    return best


@compiled(inlined=True)
def _sift(entries: Array, high: int, present: Array) -> tuple[int, int, int]:
    """Copy the entries that are neither 0 nor missing to `present`, and move the missing ones to the front.

    Positive codes are counted down from `high`, so that they sort as they are swept. Return how many are
    present, negative and missing. Always writing, and only sometimes moving on, needs no branch.
    """
    count = negative = missing = 0
    for i in range(len(entries)):
        entry, code = entries[i], code_of(entries[i])
        entries[at(missing)] = entry
        present[at(count)] = entry_of(high + 1 - code, index_of(entry)) if code > 0 else entry
        count += (code != 0) & (code != MISSING)
        negative, missing = negative + (code < 0), missing + (code == MISSING)
    return count, negative - missing, missing


@compiled(inlined=True)
def _name_prefixes(entries: Array, origin: int, keys: Array) -> None:
    """Write the key of the prefix that ends at each entry, or `NO_TEST` where the next has the same code."""
    for i in range(len(entries) - 1):
        code = code_of(entries[i])
        keys[i] = NO_TEST if code == code_of(entries[i + 1]) else origin + code
    keys[len(entries) - 1] = origin + code_of(entries[-1])
