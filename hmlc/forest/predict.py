"""Scores from fitted trees: find each row's leaves, then average them. The sums are integers."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pcanet_torch._core.backend import compiler_for, kernel, operator
from pcanet_torch._core.memory import piece_bytes

from .csr import Matrix
from .projections import Projections
from .trees import COLUMN, LEFT, MISSING_TO, RIGHT, SUBSET, WHOLE, Trees

_TREE_GROUPS = 12  # whose leaves the definition lists in turn, to save memory


class Predictor(NamedTuple):
    """Trees over `width` labels, with their `depth` and the `longest` list of labels in a leaf."""

    trees: Trees
    projections: Projections
    width: int
    depth: int
    longest: int

    def leaves(self, features: Matrix) -> Tensor:
        """Return the (rows, trees) leaves that rows reach."""
        cells, offsets, columns, width = self.projections.append(features)
        tests = self.trees.splits, self.trees.split_thresholds, self.trees.subsets
        return find_leaves(cells, offsets, columns, self.trees.roots, *tests, width, self.depth)

    def average(self, leaves: Tensor) -> Tensor:
        """Return the (rows, labels) means of the rows' leaves. Those of -1 are passed over."""
        stored = self.trees.leaf_offsets, self.trees.leaf_labels, self.trees.leaf_shares
        return average_leaves(leaves, *stored, self.width, self.longest)

    def scores(
        self,
        features: Matrix,
        counted: Tensor | None = None,
        finish: Callable[[Tensor, Matrix], Tensor] | None = None,
    ) -> Tensor:
        """(rows, labels) float32: the mean over all trees, or over those that `counted` (rows, trees) marks.

        Many rows go a block at a time, and so does `finish`, which is given their scores and features.
        """
        if not torch.compiler.is_compiling() and features.height > 1:
            per_tree = 1 if compiler_for(self.trees.roots.device) else 16 + self.longest
            per_row = self.trees.roots.shape[0] * per_tree + 8 * self.width + 2 * self.projections.width
            most = max(piece_bytes(features.cells.device) // (8 * per_row), 1)
            if features.height > most:
                scores = features.cells.new_empty(features.height, self.width, dtype=torch.float32)
                for start in range(0, features.height, most):
                    some = None if counted is None else counted[start : start + most]
                    scores[start : start + most] = self.scores(
                        features.rows(start, start + most), some, finish
                    )
                return scores
        leaves = self.leaves(features)
        if counted is not None:
            leaves.masked_fill_(~counted, -1)
        return self.average(leaves) if finish is None else finish(self.average(leaves), features)


def predictor_of(trees: Trees, projections: Projections, width: int, depth: int) -> Predictor:
    return Predictor(trees, projections, width, depth, int(trees.leaf_offsets.diff().max()))


def step(links: Tensor, values: Tensor, splits: Tensor, thresholds: Tensor, subsets: Tensor | None) -> Tensor:
    """Move one level down from splits, given the `values` of their columns."""
    split = splits.index_select(0, links)
    left = values <= thresholds.index_select(0, links)
    if subsets is not None:
        known = (values >= 0) & (values < 8 * subsets.shape[1]) & (values == values.floor())
        value = torch.where(known, values, 0.0).long()
        byte = subsets[split[..., SUBSET].long().clamp(min=0), value // 8].long()
        bit = byte // (2.0 ** (value % 8).float()).round().long() % 2  # ONNX shifts no signed integers
        nominal = split[..., SUBSET] >= 0
        left = nominal & known & (bit == 1) | ~nominal & left
    child = torch.where(
        values.isnan(), split[..., MISSING_TO], torch.where(left, split[..., LEFT], split[..., RIGHT])
    )
    return child.long()


def _leaves_shape(
    cells: Tensor, offsets: Tensor | None, columns: Tensor | None, roots: Tensor, *_: object
) -> Tensor:
    return roots.new_empty(cells.shape[0] if offsets is None else offsets.shape[0] - 1, roots.shape[0])


@operator(_leaves_shape)
@kernel(cpu="predict_numba", cuda="predict_triton")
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
    """(rows, trees) int32: the leaf that each row of a `Matrix` reaches in trees of this `depth`."""
    features = Matrix(cells, offsets, columns, width)
    links, tested = roots.long().repeat(features.height), splits[:, COLUMN].long()
    sets = subsets if subsets.shape[0] else None

    def down(links: Tensor) -> tuple[Tensor]:
        walks = (links >= 0).nonzero()[:, 0]
        own = links.index_select(0, walks)
        values = features.at(walks // roots.shape[0], tested.index_select(0, own))
        return (links.scatter(0, walks, step(own, values, splits, thresholds, sets)),)

    # Tracing every level would take minutes. In onnxruntime `any` is true of no rows, and would never end.
    if depth and torch.compiler.is_exporting():
        (links,) = torch.while_loop(lambda links: (links >= 0).sum() > 0, down, (links,))
    else:
        for _ in range(depth):
            (links,) = down(links)
    return (-1 - links).int().view(features.height, roots.shape[0])


def _scores_shape(
    leaves: Tensor, offsets: Tensor, labels: Tensor, shares: Tensor, width: int, _: int
) -> Tensor:
    return leaves.new_empty(leaves.shape[0], width, dtype=torch.float32)


@operator(_scores_shape)
@kernel(cpu="predict_numba", cuda="predict_triton")
def average_leaves(
    leaves: Tensor, offsets: Tensor, labels: Tensor, shares: Tensor, width: int, longest: int
) -> Tensor:
    """(rows, width) float32: the mean of each row's `leaves`, none of which has over `longest` labels.

    Leaves of -1 are passed over, and a row with no others is NaN.
    """
    counted, sums = leaves >= 0, offsets.new_zeros(leaves.shape[0] * width)
    firsts = torch.arange(leaves.shape[0], device=leaves.device)[:, None] * width
    for some, counts in zip(leaves.chunk(_TREE_GROUPS, 1), counted.chunk(_TREE_GROUPS, 1), strict=True):
        index = some.clamp(min=0).flatten()
        stops = offsets.index_select(0, index + 1)
        lengths = (stops - offsets.index_select(0, index)) * counts.flatten()
        # This is `spread` without repeat_interleave, which takes quadratic time in ONNX.
        ends = lengths.cumsum(0)
        total: Any = lengths.sum().item()  # a symbol while it is traced
        owners = ends.new_zeros(total + 1).scatter_add(0, ends, torch.ones_like(ends)).cumsum(0)[:-1]
        places = torch.arange(total, device=leaves.device) + (stops - ends).index_select(0, owners)
        cells = firsts.expand_as(some).flatten().index_select(0, owners) + labels.index_select(0, places)
        sums = sums.scatter_add(0, cells, shares.index_select(0, places).long())
    return (
        sums.view(leaves.shape[0], width).double() / (counted.long().sum(1, keepdim=True) * WHOLE).double()
    ).float()
