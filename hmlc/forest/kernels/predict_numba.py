"""The twins of `predict.find_leaves` and `predict.average_leaves`."""

import numpy as np
import torch
from torch import Tensor

from pcanet_torch._core.threads import parallel_ranges

from ..trees import COLUMN, LEFT, MISSING_TO, RIGHT, SUBSET, WHOLE
from .loops_numba import LOW, Array, at, compressed_rows, inner, loop
from .vectors_numba import LANES, lane_numbers, store

_WALKS_PER_PIECE = 4096
_WALKS_AT_ONCE = 512
_SPREAD_CELLS = 1 << 17
_PLACE_BITS = 48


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
    leaves = np.empty((len(cells) if offsets is None else len(offsets) - 1, len(roots)), np.int32)
    features = cells.numpy().ravel(), *compressed_rows(offsets, columns), width
    trees = [part.contiguous().numpy() for part in (roots, splits.flatten(), thresholds, subsets)]

    def work(start: int, stop: int) -> None:
        block = min(stop - start, _WALKS_AT_ONCE, stop if offsets is None else max(_SPREAD_CELLS // width, 1))
        spread = np.zeros(0 if offsets is None else block * width, features[0].dtype)
        _find(
            *features,
            *trees,
            start,
            stop,
            max(block, 1),
            leaves,
            spread,
            *np.empty((3, _WALKS_AT_ONCE), np.int64),
        )

    parallel_ranges(work, len(leaves), 1 + _WALKS_PER_PIECE // len(roots))
    return torch.from_numpy(leaves)


@loop
def _find(
    cells: Array,
    offsets: Array,
    columns: Array,
    width: int,
    roots: Array,
    splits: Array,
    thresholds: Array,
    subsets: Array,
    start: int,
    stop: int,
    block: int,
    leaves: Array,
    spread: Array,
    walks: Array,
    origins: Array,
    reached: Array,
) -> None:
    """Rows go a `block` at a time, through as many trees as fit. Sparse ones are `spread` out first."""
    together = len(walks) // block
    for first in range(start, stop, block):
        rows = min(block, stop - first)
        for i in range(rows if len(offsets) else 0):
            for cell in range(offsets[first + i], offsets[first + i + 1]):
                spread[at(i * width + columns[at(cell)])] = cells[at(cell)]
        values = spread if len(offsets) else cells[first * width :]
        for walk in range(rows * min(together, len(roots))):
            origins[walk] = walk % rows * width
        for tree in range(0, len(roots), together):
            trees, walking = min(together, len(roots) - tree), 0
            for j in range(trees):
                root = roots[tree + j]
                for i in range(rows):
                    walks[at(walking + i)], reached[at(j * rows + i)] = j * rows + i << 32 | root, root
                walking += rows * (root >= 0)
            while walking:
                walking = _step(values, splits, thresholds, subsets, walks[:walking], origins, reached)
            for j in range(trees):
                for i in range(rows):
                    leaves[at(first + i), at(tree + j)] = ~reached[at(j * rows + i)]
        for i in range(rows if len(offsets) else 0):
            for cell in range(offsets[first + i], offsets[first + i + 1]):
                spread[at(i * width + columns[at(cell)])] = 0


@inner
def _step(
    values: Array,
    splits: Array,
    thresholds: Array,
    subsets: Array,
    walks: Array,
    origins: Array,
    reached: Array,
) -> int:
    """Move `walks`, each number << 32 | split, one level down. Keep those that go on, and return how many.

    They go side by side, so that their loads overlap and no branch is guessed.
    """
    kept = 0
    for i in range(len(walks)):
        number, split = at(walks[i]) >> at(32), at(walks[i] & LOW)
        row = split * at(SUBSET + 1)
        value = values[at(origins[number] + splits[row + at(COLUMN)])]
        side = LEFT + (value > thresholds[split])
        if len(subsets) and splits[row + at(SUBSET)] >= 0:
            known = 0 <= value < 8 * subsets.shape[1] and value == int(value)
            inside = known and subsets[splits[row + at(SUBSET)], int(value) >> 3] >> (int(value) & 7) & 1
            side = LEFT if inside else RIGHT
        reached[number] = link = splits[row + at(MISSING_TO if value != value else side)]
        walks[at(kept)] = np.int64(number) << 32 | link
        kept += link >= 0
    return kept


def average_leaves(
    leaves: Tensor, offsets: Tensor, labels: Tensor, shares: Tensor, width: int, longest: int
) -> Tensor:
    scores = np.empty((len(leaves), width), np.float32)
    reached, *stored = (part.contiguous().numpy() for part in (leaves, offsets, labels, shares))

    def work(start: int, stop: int) -> None:
        sums = np.zeros((max(1, min(stop - start, (1 << 15) // width, _WALKS_AT_ONCE)), width), np.int64)
        places = np.empty(_WALKS_AT_ONCE + width + LANES, np.int64)
        _average(reached[start:stop], *stored, scores[start:stop], sums, places)

    parallel_ranges(work, len(scores), 1 + _WALKS_PER_PIECE // leaves.shape[1])
    return torch.from_numpy(scores)


@loop
def _average(
    leaves: Array, offsets: Array, labels: Array, shares: Array, scores: Array, sums: Array, places: Array
) -> None:
    """The cells of many leaves are listed before they are added: a loop for each would be mispredicted."""
    for first in range(0, len(leaves), len(sums)):
        block, listed = min(len(sums), len(leaves) - first), 0
        for tree in range(leaves.shape[1]):
            for i in range(block):
                leaf = leaves[at(first + i), tree]
                start, done = offsets[at(max(leaf, 0))], 0
                length = offsets[at(leaf + 1)] - start
                while True:
                    store(places, listed + done, lane_numbers() + ((i << _PLACE_BITS) + start + done))
                    done += LANES
                    if done >= length:
                        break
                listed += length
                if listed >= _WALKS_AT_ONCE:
                    _add(places, listed, labels, shares, sums)
                    listed = 0
        _add(places, listed, labels, shares, sums)
        for i in range(block):
            counted = 0
            for tree in range(leaves.shape[1]):
                counted += leaves[at(first + i), tree] >= 0
            whole = float(counted * WHOLE)
            for label in range(sums.shape[1]):
                scores[at(first + i), label] = sums[i, label] / whole
                sums[i, label] = 0


@inner
def _add(places: Array, count: int, labels: Array, shares: Array, sums: Array) -> None:
    for i in range(count):
        place = at(places[i] & (1 << _PLACE_BITS) - 1)
        sums[at(places[i] >> _PLACE_BITS), at(labels[place])] += shares[place]
