"""Fitted trees as flat tensors: what a model file holds, and what is checked on loading it."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .segments import offsets_of

WHOLE = 1 << 24
COLUMN, LEFT, RIGHT, MISSING_TO, SUBSET = range(5)


class Trees(NamedTuple):
    """A link is the index of a split, or ~index of a leaf. Both are numbered tree by tree, left to right.

    Attributes:
        roots: (trees,) int32 links.
        bags: (trees,) int32: which draw of rows each tree was grown on.
        splits: (splits, 5) int32: the column; links for left, right and missing; the subset, or -1.
        split_thresholds: (splits,) float32, or float64 like the features. Values up to this go left.
        split_gains: (splits,) float32: the variance reduction, in a unit that the trees share.
        subsets: (subsets, bytes) uint8. The nominal values whose bits are set go left.
        leaf_rows: (leaves,) int32: the number of distinct training rows.
        leaf_offsets: (leaves + 1,) int64, into the next two.
        leaf_labels, leaf_shares: int32: a leaf's labels, rising, and their probabilities in parts of `WHOLE`.
    """

    roots: Tensor
    bags: Tensor
    splits: Tensor
    split_thresholds: Tensor
    split_gains: Tensor
    subsets: Tensor
    leaf_rows: Tensor
    leaf_offsets: Tensor
    leaf_labels: Tensor
    leaf_shares: Tensor


def no_trees(device: torch.device | None = None) -> Trees:
    def empty(*shape: int, dtype: torch.dtype = torch.int32) -> Tensor:
        return torch.zeros(shape, dtype=dtype, device=device)

    splits = empty(0, 5), empty(0, dtype=torch.float32), empty(0, dtype=torch.float32)
    leaves = empty(0), empty(1, dtype=torch.int64), empty(0), empty(0)
    return Trees(empty(0), empty(0), *splits, empty(0, 0, dtype=torch.uint8), *leaves)


def pack_subsets(subsets: Tensor) -> Tensor:
    """(subsets, values) bool to bytes, the lowest bit first."""
    size = (subsets.shape[1] + 7) // 8
    bits = torch.nn.functional.pad(subsets, (0, size * 8 - subsets.shape[1])).view(len(subsets), size, 8)
    return (bits.byte() << torch.arange(8, dtype=torch.uint8, device=subsets.device)).sum(
        2, dtype=torch.uint8
    )


def join(batches: Sequence[Trees]) -> Trees:
    """One forest of the trees of all `batches`, in order."""
    if len(batches) == 1:
        return batches[0]
    moved, splits, leaves, subsets = [], 0, 0, 0
    for batch in batches:
        roots, tests = batch.roots.clone(), batch.splits.clone()
        for links in roots, tests[:, LEFT:SUBSET]:
            links += torch.where(links < 0, -leaves, splits)
        tests[:, SUBSET] += (tests[:, SUBSET] >= 0) * subsets
        moved.append(batch._replace(roots=roots, splits=tests, leaf_offsets=batch.leaf_offsets.diff()))
        splits, leaves, subsets = (
            splits + len(tests),
            leaves + len(batch.leaf_rows),
            subsets + len(batch.subsets),
        )
    joined = Trees(*map(torch.cat, zip(*moved, strict=True)))
    return joined._replace(leaf_offsets=offsets_of(joined.leaf_offsets))


def depth_of(trees: Trees) -> int:
    """The most splits on any way from a root to a leaf."""
    links, children, depth = trees.roots.cpu().numpy(), trees.splits.cpu().numpy()[:, LEFT : RIGHT + 1], 0
    while len(links := links[links >= 0]):
        links, depth = children[links].ravel(), depth + 1
    return depth


def check_trees(trees: Trees, columns: int, labels: int) -> None:
    """Raise `ValueError` unless a kernel can follow every index and is sure to reach a leaf."""

    def require(condition: Tensor | bool, fault: str) -> None:
        if not torch.as_tensor(condition).all():
            raise ValueError(f"the forest is damaged: {fault}")

    for name, tensor, model in zip(Trees._fields, trees, no_trees(), strict=True):
        typed = tensor.dtype == model.dtype or (name, tensor.dtype) == ("split_thresholds", torch.float64)
        require(typed and tensor.ndim == model.ndim, f"{name} has the wrong type")
    require(len(trees.roots) == len(trees.bags) > 0, "it has no trees")
    splits, leaves, cells = len(trees.splits), len(trees.leaf_rows), len(trees.leaf_labels)
    require(trees.splits.shape[1] == 5, "its splits have the wrong shape")
    require(len(trees.split_thresholds) == len(trees.split_gains) == splits, "its splits do not match")
    require(
        len(trees.leaf_offsets) == leaves + 1 and len(trees.leaf_shares) == cells, "its leaves do not match"
    )
    column, left, right, missing, subset = trees.splits.unbind(1)
    require((column >= 0) & (column < columns), "a split tests a column that does not exist")
    require((subset >= -1) & (subset < len(trees.subsets)), "a split uses a subset that does not exist")
    require(trees.subsets.shape[1] > 0 or not len(trees.subsets), "its subsets are empty")
    require(~trees.split_thresholds.isnan(), "a threshold is NaN")
    require((missing == left) | (missing == right), "missing values go to neither child")
    # If nothing has two links to it, no walk from a root can come round to where it has been.
    links = torch.cat([trees.roots, left, right]).long() + leaves
    require((links >= 0) & (links < leaves + splits), "a link leads nowhere")
    require(links.bincount(minlength=leaves + splits) == 1, "its nodes do not form trees")
    offsets = trees.leaf_offsets
    require((offsets >= 0) & (offsets <= cells), "a leaf lies outside the list of labels")
    require(offsets.diff() >= 0, "its leaves overlap")
    require((trees.leaf_labels >= 0) & (trees.leaf_labels < labels), "a leaf has a label that does not exist")
    rising = offsets.new_ones(cells + 1, dtype=torch.bool)
    rising[1:-1] = trees.leaf_labels[1:] > trees.leaf_labels[:-1]
    require(rising.index_fill_(0, offsets, True), "the labels of a leaf repeat or are out of order")
    require((trees.leaf_shares >= 0) & (trees.leaf_shares <= WHOLE), "a probability is outside 0 to 1")
