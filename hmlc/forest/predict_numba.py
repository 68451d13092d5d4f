"""The twins of `predict.find_leaves` and `predict.average_leaves`."""

import numpy as np
import torch
from torch import Tensor

from pcanet_torch.threads import parallel_ranges

from .loops_numba import Array, at, compressed_rows, loop, sparse_cell
from .trees import COLUMN, LEFT, MISSING_TO, RIGHT, SUBSET, WHOLE

_WALKS_PER_PIECE = 4096
_ROWS_PER_BLOCK = 512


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
    trees = [part.contiguous().numpy() for part in (roots, splits, thresholds, subsets)]

    def work(start: int, stop: int) -> None:
        _walk(*features, *trees, start, stop, leaves, *np.empty((2, _ROWS_PER_BLOCK), np.int32))

    parallel_ranges(work, len(leaves), 1 + _WALKS_PER_PIECE // len(roots))
    return torch.from_numpy(leaves)


@loop
def _walk(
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
    leaves: Array,
    rows: Array,
    links: Array,
) -> None:
    """A block of rows goes down a tree side by side, so that their loads overlap and no branch is guessed."""
    for first in range(start, stop, len(rows)):
        for tree in range(len(roots)):
            block = min(len(rows), stop - first)
            walking = block if roots[tree] >= 0 else 0
            for i in range(block):
                rows[i], links[i] = i, roots[tree]
                leaves[first + i, tree] = ~roots[tree]
            while walking:
                kept = 0
                for i in range(walking):
                    row, split = first + rows[i], at(links[i])
                    column, subset = splits[split, COLUMN], splits[split, SUBSET]
                    if len(offsets):
                        value = sparse_cell(cells, offsets, columns, row, column)
                    else:
                        value = cells[at(row * width + column)]
                    side = LEFT + (value > thresholds[split])
                    if subset >= 0:
                        known = 0 <= value < 8 * subsets.shape[1] and value == int(value)
                        inside = known and subsets[subset, int(value) >> 3] >> (int(value) & 7) & 1
                        side = LEFT if inside else RIGHT
                    link = splits[split, at(MISSING_TO if value != value else side)]
                    rows[at(kept)], links[at(kept)] = rows[i], link
                    leaves[at(row), tree] = ~link
                    kept += link >= 0
                walking = kept


def average_leaves(
    leaves: Tensor, offsets: Tensor, labels: Tensor, shares: Tensor, width: int, longest: int
) -> Tensor:
    scores = np.empty((len(leaves), width), np.float32)
    reached, *stored = (part.contiguous().numpy() for part in (leaves, offsets, labels, shares))

    def work(start: int, stop: int) -> None:
        sums = np.zeros((max(1, min(stop - start, (1 << 15) // width)), width), np.int64)
        _average(reached[start:stop], *stored, scores[start:stop], sums)

    parallel_ranges(work, len(scores), 1 + _WALKS_PER_PIECE // leaves.shape[1])
    return torch.from_numpy(scores)


@loop
def _average(leaves: Array, offsets: Array, labels: Array, shares: Array, scores: Array, sums: Array) -> None:
    for first in range(0, len(leaves), len(sums)):
        block = min(len(sums), len(leaves) - first)
        for tree in range(leaves.shape[1]):
            for i in range(block):
                leaf = leaves[at(first + i), tree]
                if leaf >= 0:
                    for place in range(offsets[at(leaf)], offsets[at(leaf + 1)]):
                        sums[i, at(labels[at(place)])] += shares[at(place)]
        for i in range(block):
            counted = 0
            for tree in range(leaves.shape[1]):
                counted += leaves[at(first + i), tree] >= 0
            whole = float(counted * WHOLE)
            for label in range(sums.shape[1]):
                scores[at(first + i), label] = sums[i, label] / whole
                sums[i, label] = 0
