"""The twins of `predict.find_leaves` and `predict.average_leaves`.

A walk is one row's way down one tree. Many go side by side, a level at a time, so that their loads overlap
and the processor has no branch to guess.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pcanet_torch._core.arrays import Array
from pcanet_torch._core.jit import compiled
from pcanet_torch._core.simd import prefetch
from pcanet_torch._core.threads import parallel_ranges

from ..csr import Matrix
from ..trees import COLUMN, LEFT, MISSING_TO, RIGHT, SUBSET, WHOLE
from .shared_numba import at, matrix_arrays
from .sorting_numba import code_of, entry_of, index_of

_WALKS_PER_PIECE, _WALKS_AT_ONCE = 4096, 512
_SPREAD_CELLS, _SUMMED_CELLS = 1 << 17, 1 << 15
_BLOCK = 8
_PLACE_BITS = 48


class _Tests(NamedTuple):
    """The fields of these names in `Trees`. `splits` is flat."""

    roots: Array
    splits: Array
    thresholds: Array
    subsets: Array


class _Walks(NamedTuple):
    """Entries of walk and split for those still `going`; each walk's row's first cell, and its last link."""

    going: Array
    origins: Array
    reached: Array


def find_leaves(
    cells: Tensor,
    offsets: Tensor | None,
    columns: Tensor | None,
    roots: Tensor,
    splits: Tensor,
    thresholds: Tensor,
    subsets: Tensor,
    width: int,
    depth: int,
) -> Tensor:
    matrix = Matrix(cells, offsets, columns, width)
    features, leaves = matrix_arrays(matrix), np.empty((matrix.height, roots.shape[0]), np.int32)
    starts, fields, cuts, sets = (part.contiguous().numpy() for part in (roots, splits, thresholds, subsets))
    tests = _Tests(starts, fields.ravel(), cuts, sets)
    most = _WALKS_AT_ONCE if offsets is None else min(_SPREAD_CELLS // width, _WALKS_AT_ONCE)

    def work(start: int, stop: int) -> None:
        block = max(min(stop - start, most), 1)
        spread = np.zeros(0 if offsets is None else block * width, features.cells.dtype)
        walks = _Walks(*np.empty((3, _WALKS_AT_ONCE), np.int64))
        _find(features, tests, start, stop, block, leaves, spread, walks)

    parallel_ranges(work, len(leaves), 1 + _WALKS_PER_PIECE // len(starts))
    return torch.from_numpy(leaves)


@compiled(allocates=False)
def _find(
    features: Any,
    tests: _Tests,
    start: int,
    stop: int,
    block: int,
    leaves: Array,
    spread: Array,
    walks: _Walks,
) -> None:
    """Send rows through the trees a `block` at a time. Sparse ones are `spread` out first."""
    cells, offsets, columns, width = features
    for first in range(start, stop, block):
        rows = min(block, stop - first)
        for i in range(rows if len(offsets) else 0):
            for cell in range(offsets[first + i], offsets[first + i + 1]):
                spread[at(i * width + columns[at(cell)])] = cells[at(cell)]
        values = spread if len(offsets) else cells[first * width :]
        _walk(values, width, tests, leaves[first : first + rows], walks)
        for i in range(rows if len(offsets) else 0):
            for cell in range(offsets[first + i], offsets[first + i + 1]):
                spread[at(i * width + columns[at(cell)])] = 0


@compiled(inlined=True)
def _walk(values: Array, width: int, tests: _Tests, leaves: Array, walks: _Walks) -> None:
    """Fill in the `leaves` of a few dense rows, taking as many trees together as there is room for."""
    rows, count = leaves.shape
    together = _WALKS_AT_ONCE // rows
    for walk in range(rows * min(together, count)):
        walks.origins[walk] = walk % rows * width
    for first in range(0, count, together):
        trees, going = min(together, count - first), 0
        for tree in range(trees):
            root = tests.roots[first + tree]
            for row in range(rows):
                walks.going[at(going + row)] = entry_of(tree * rows + row, root)
                walks.reached[at(tree * rows + row)] = root
            going += rows * (root >= 0)
        while going:
            going = _step(values, tests, walks, going)
        for tree in range(trees):
            for row in range(rows):
                leaves[row, at(first + tree)] = ~walks.reached[at(tree * rows + row)]


@compiled(inlined=True)
def _step(values: Array, tests: _Tests, walks: _Walks, going: int) -> int:
    """Move the walks that are `going` one level down. Keep those that go on, and return how many."""
    _, splits, thresholds, subsets = tests
    for i in range(going):
        walk, split = code_of(walks.going[i]), at(index_of(walks.going[i]))
        fields = split * at(SUBSET + 1)
        value = values[at(walks.origins[at(walk)] + splits[fields + at(COLUMN)])]
        side = LEFT + (value > thresholds[split])
        if len(subsets) and splits[fields + at(SUBSET)] >= 0:
            side = LEFT if _is_among(value, subsets[splits[fields + at(SUBSET)]]) else RIGHT
        walks.reached[at(walk)] = splits[fields + at(MISSING_TO if value != value else side)]
    kept = 0
    for i in range(going):  # a large forest is far from the cache, so the next splits are sent for early
        walk = code_of(walks.going[i])
        link = walks.reached[at(walk)]
        walks.going[at(kept)] = entry_of(walk, link)
        prefetch(splits, max(link, 0) * (SUBSET + 1))
        prefetch(thresholds, max(link, 0))
        kept += link >= 0
    return kept


@compiled(inlined=True)
def _is_among(value: float, subset: Array) -> bool:
    """Return whether a value is a whole number whose bit is set in the bytes of `subset`."""
    if not (0 <= value < 8 * len(subset) and value == int(value)):
        return False
    byte, bit = subset[at(value) // at(8)], int(value) % 8
    return (byte >> bit) % 2 == 1


def average_leaves(
    leaves: Tensor, offsets: Tensor, labels: Tensor, shares: Tensor, width: int, longest: int
) -> Tensor:
    reached, *stored = (part.contiguous().numpy() for part in (leaves, offsets, labels, shares))
    scores = np.empty((len(reached), width), np.float32)

    def work(start: int, stop: int) -> None:
        sums = np.zeros((max(1, min(stop - start, _SUMMED_CELLS // width, _WALKS_AT_ONCE)), width), np.int64)
        places = np.empty(_WALKS_AT_ONCE + width + _BLOCK, np.int64)
        _average(reached[start:stop], *stored, scores[start:stop], sums, places)

    parallel_ranges(work, len(scores), 1 + _WALKS_PER_PIECE // leaves.shape[1])
    return torch.from_numpy(scores)


@compiled(allocates=False)
def _average(
    leaves: Array, offsets: Array, labels: Array, shares: Array, scores: Array, sums: Array, places: Array
) -> None:
    """Average as many rows at a time as `sums` has.

    The cells of many leaves are listed in `places`, in whole blocks, before they are added: the end of a
    loop for each leaf could not be guessed.
    """
    for first in range(0, len(leaves), len(sums)):
        rows, listed = min(len(sums), len(leaves) - first), 0
        for tree in range(leaves.shape[1]):
            for row in range(rows):
                leaf = leaves[at(first + row), tree]
                start, done = offsets[at(max(leaf, 0))], 0
                length, place = offsets[at(leaf + 1)] - start, (row << _PLACE_BITS) + start
                while True:
                    for i in range(_BLOCK):
                        places[at(listed + done + i)] = place + done + i
                    done += _BLOCK
                    if done >= length:
                        break
                listed += length
                if listed >= _WALKS_AT_ONCE:
                    _add(places, listed, labels, shares, sums)
                    listed = 0
        _add(places, listed, labels, shares, sums)
        for row in range(rows):
            counted = 0
            for tree in range(leaves.shape[1]):
                counted += leaves[at(first + row), tree] >= 0
            whole = float(counted * WHOLE)
            for label in range(sums.shape[1]):
                scores[at(first + row), label] = sums[row, label] / whole
                sums[row, label] = 0


@compiled(inlined=True)
def _add(places: Array, count: int, labels: Array, shares: Array, sums: Array) -> None:
    """Add the shares at the first `count` places, each of which has its row in its upper bits."""
    for i in range(count):
        row, cell = places[i] >> _PLACE_BITS, places[i] & ((1 << _PLACE_BITS) - 1)
        sums[at(row), at(labels[at(cell)])] += shares[at(cell)]
