"""The twins of `predict.find_leaves` and `predict.average_leaves`."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from .. import trees
from .shared_triton import launchable, sparse_cells

WHOLE = tl.constexpr(trees.WHOLE)
COLUMN, LEFT, RIGHT, MISSING_TO, SUBSET = map(
    tl.constexpr, (trees.COLUMN, trees.LEFT, trees.RIGHT, trees.MISSING_TO, trees.SUBSET)
)
_WALKS, _TREES, _LABELS, _SCORES = map(tl.constexpr, (128, 64, 8, 256))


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
    leaves = roots.new_empty(len(cells) if offsets is None else len(offsets) - 1, len(roots))
    indices = (
        (roots, roots) if offsets is None or columns is None else (offsets.contiguous(), columns.contiguous())
    )
    matrix = cells.contiguous(), *indices, width
    tests = [part.contiguous() for part in (roots, splits, thresholds, subsets)]
    grid = (triton.cdiv(leaves.numel(), _WALKS.value),)
    _walk[grid](*matrix, *tests, subsets.shape[1], leaves, *leaves.shape, offsets is not None)
    return leaves


@launchable
def _walk(
    cells: tl.tensor,
    offsets: tl.tensor,
    columns: tl.tensor,
    width: int,
    roots: tl.tensor,
    splits: tl.tensor,
    thresholds: tl.tensor,
    subsets: tl.tensor,
    subset_bytes: int,
    leaves: tl.tensor,
    height: int,
    tree_count: int,
    SPARSE: tl.constexpr,
) -> None:
    walk = tl.program_id(0).to(tl.int64) * _WALKS + tl.arange(0, _WALKS)
    row = walk // tree_count
    link = tl.load(roots + walk % tree_count, row < height, other=-1)
    while tl.max(link) >= 0:
        going, split = link >= 0, splits + 5 * link.to(tl.int64)
        column, subset = tl.load(split + COLUMN, going, other=0), tl.load(split + SUBSET, going, other=-1)
        if SPARSE:
            value = sparse_cells(cells, offsets, columns, row, column, going)
        else:
            value = tl.load(cells + row * width + column, going, other=0)
        known = (subset >= 0) & (value >= 0) & (value < 8 * subset_bytes)
        whole = tl.where(known, value, 0).to(tl.int32)
        byte = tl.load(
            subsets + subset.to(tl.int64) * subset_bytes + (whole >> 3), known & (whole == value), other=0
        )
        left = tl.where(
            subset >= 0,
            ((byte.to(tl.int32) >> (whole & 7)) & 1) != 0,
            value <= tl.load(thresholds + link, going, other=0),
        )
        link = tl.load(
            split + tl.where(value != value, MISSING_TO, tl.where(left, LEFT, RIGHT)), going, other=link
        )
    tl.store(leaves + walk, -1 - link, row < height)


def average_leaves(
    leaves: Tensor, offsets: Tensor, labels: Tensor, shares: Tensor, width: int, longest: int
) -> Tensor:
    sums, scores = (
        offsets.new_zeros(len(leaves), width),
        leaves.new_empty(len(leaves), width, dtype=torch.float32),
    )
    stored = [part.contiguous() for part in (leaves, offsets, labels, shares)]
    _average[(len(leaves),)](*stored, leaves.shape[1], width, sums, scores)
    return scores


@launchable
def _average(
    leaves: tl.tensor,
    offsets: tl.tensor,
    labels: tl.tensor,
    shares: tl.tensor,
    tree_count: int,
    width: int,
    sums: tl.tensor,
    scores: tl.tensor,
) -> None:
    row = tl.program_id(0).to(tl.int64)
    counted = row * 0
    for first in range(0, tree_count, _TREES):
        tree = first + tl.arange(0, _TREES)
        leaf = tl.load(leaves + row * tree_count + tree, tree < tree_count, other=-1)
        start, stop = (
            tl.load(offsets + leaf, leaf >= 0, other=0),
            tl.load(offsets + leaf + 1, leaf >= 0, other=0),
        )
        counted += tl.sum((leaf >= 0).to(tl.int32))
        for done in range(0, tl.max(stop - start), _LABELS):
            place = start[:, None] + done + tl.arange(0, _LABELS)
            held = place < stop[:, None]
            share = tl.load(shares + place, held, other=0).to(tl.int64)
            tl.atomic_add(
                sums + row * width + tl.load(labels + place, held, other=0), share, held, sem="relaxed"
            )
    tl.debug_barrier()
    for first in range(0, width, _SCORES):
        label = first + tl.arange(0, _SCORES)
        total = tl.load(sums + row * width + label, label < width, volatile=True).to(tl.float64)
        mean = tl.where(counted > 0, total / tl.maximum(counted * WHOLE, 1).to(tl.float64), float("nan"))
        tl.store(scores + row * width + label, mean.to(tl.float32), label < width)
