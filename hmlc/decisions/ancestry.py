"""Carrying scores up and down a hierarchy, a batch of edges at a time.

Scores are turned to (L, N) for the walk, so that an edge moves one contiguous line.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from pcanet_torch._core.private import is_traced

from ..hierarchy.hierarchy import Hierarchy
from ..hierarchy.labels import Integers, MatrixLike
from ..hierarchy.matrices import label_matrix

Steps = Sequence[Tensor] | None

_FEW_CELLS = 1 << 12  # indicators, up to which the number of calls matters more than the work


def cap_by_parents(scores: MatrixLike, hierarchy: Hierarchy, steps: Steps = None) -> Tensor:
    """Lower each score to the least of its ancestors'. Of indicators, drop labels that lack a parent.

    Args:
        scores: (N, L), a column for each label of `hierarchy`.
        hierarchy: The labels.
        steps: `steps_down(hierarchy)` on the scores' device, from a caller that must not wait for a copy.

    Example:
        >>> cap_by_parents([[0.5, 0.75]], Hierarchy.from_paths(["bird/owl"])).tolist()
        [[0.5, 0.5]]
    """
    lines = _lines(label_matrix(scores, hierarchy))
    for parents, children in _on_device(hierarchy, steps, lines.device):
        lines[children] = torch.minimum(lines.index_select(0, children), lines.index_select(0, parents))
    return lines.T.contiguous()


def cap_sums_by_parents(scores: MatrixLike, hierarchy: Hierarchy, steps: Steps = None) -> Tensor:
    """Scale siblings down until they sum to at most their parent, and the top labels to at most 1.

    Probabilities obey this where every row has one path.

    Args:
        scores, steps: As for `cap_by_parents`.
        hierarchy: The labels, which must form a tree.

    Example:
        >>> cap_sums_by_parents([[0.5, 0.75, 0.25]], Hierarchy.from_paths(["a/b", "a/c"])).tolist()
        [[0.5, 0.375, 0.125]]
    """
    if any(len(parents) > 1 for parents in hierarchy.parents):
        raise ValueError("the children of a label are alternatives only in a tree, and this is a graph")
    lines = _lines(label_matrix(scores, hierarchy))
    edges = _on_device(hierarchy, steps, lines.device)
    top = torch.ones_like(lines[:, :1], dtype=torch.bool)
    for _, children in edges:
        top = top.index_fill(0, children, False)
    lines = torch.where(top, lines / (lines * top).sum(0).clamp(min=1), lines)
    for parents, children in edges:
        own, above = lines.index_select(0, children), lines.index_select(0, parents)
        sums = _child_sums(lines, parents, own).index_select(0, parents)
        lines[children] = torch.minimum(torch.where(sums > above, own / sums * above, own), above)
    return lines.T.contiguous()


def raise_to_children(scores: MatrixLike, hierarchy: Hierarchy, steps: Steps = None) -> Tensor:
    """Raise each score to the greatest of its descendants'.

    Args:
        scores, hierarchy, steps: As for `cap_by_parents`.

    Example:
        >>> raise_to_children([[0.5, 0.75]], Hierarchy.from_paths(["bird/owl"])).tolist()
        [[0.75, 0.75]]
    """
    lines = _lines(label_matrix(scores, hierarchy))
    for parents, children in reversed(_on_device(hierarchy, steps, lines.device)):
        below = lines.index_select(0, children)
        lines.scatter_reduce_(0, parents[:, None].expand_as(below), below, "amax")
    return lines.T.contiguous()


def with_ancestors(chosen: MatrixLike, hierarchy: Hierarchy) -> Tensor:
    """Return indicators as bool with the ancestors of each label set, on the device that they came on.

    Args:
        chosen: (N, L) zeros and ones.
        hierarchy: The labels.
    """
    matrix = label_matrix(chosen, hierarchy).bool()
    if not matrix.is_cpu or is_traced(matrix):
        return raise_to_children(matrix.float(), hierarchy) > 0
    if matrix.numel() > _FEW_CELLS:  # few are chosen, so climbing beats passes over every edge
        return hierarchy.encode(matrix)
    cells, (_, parents, children) = matrix.numpy().copy(), hierarchy._links
    while True:
        rows, edges = (cells.take(children, 1) > cells.take(parents, 1)).nonzero()
        if not len(rows):
            return torch.from_numpy(cells)
        cells[rows, parents[edges]] = True


def sum_of_children(values: Tensor, hierarchy: Hierarchy) -> Tensor:
    """Return, for (N, L) floats, the sum over each label's children."""
    _, parents, children = (torch.from_numpy(part).to(values.device) for part in hierarchy._links)
    lines = _lines(values)
    return _child_sums(lines, parents, lines.index_select(0, children)).T


def steps_down(hierarchy: Hierarchy) -> list[Integers]:
    """Return the edges as (2, n) batches of parents and children, top down, no child twice in one."""
    return hierarchy._steps


def _child_sums(lines: Tensor, parents: Tensor, below: Tensor) -> Tensor:
    return torch.zeros_like(lines).scatter_add(0, parents[:, None].expand_as(below), below)


def _lines(scores: Tensor) -> Tensor:
    return scores.T.clone(memory_format=torch.contiguous_format)


def _on_device(hierarchy: Hierarchy, steps: Steps, device: torch.device) -> list[tuple[Tensor, ...]]:
    """Return each step's parents and children, brought to the device in one copy unless they are there."""
    if steps is None and (arrays := steps_down(hierarchy)):
        steps = torch.from_numpy(np.concatenate(arrays, 1)).to(device).split([a.shape[1] for a in arrays], 1)
    return [step.unbind() for step in steps or ()]
