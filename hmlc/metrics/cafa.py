"""Fmax and Smin, by which the CAFA challenges judge predictions of protein function."""

import math
from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple, overload

import numpy as np
import torch
from torch import Tensor

from pcanet_torch._core.arrays import ArrayLike, as_tensor
from pcanet_torch._core.memory import piece_bytes

from ..decisions import cap_by_parents, raise_to_children, with_ancestors
from ..hierarchy.hierarchy import Hierarchy
from ..hierarchy.labels import LabelsLike, MatrixLike
from ..hierarchy.matrices import paired, refuse_nan, true_cells
from .sets import scored_labels

_THRESHOLDS = 100

# From each row's weight of right and of wrong labels at each threshold, and that of its true labels.
_Figure = Callable[[Tensor, Tensor, Tensor], Tensor]


class _Cells(NamedTuple):
    """The (row, label) pairs that are true or reach a threshold, with how many thresholds each misses."""

    rows: Tensor
    labels: Tensor
    true: Tensor
    missed: Tensor
    height: int
    width: int


@overload
def fmax(truth: MatrixLike, scores: MatrixLike, hierarchy: Hierarchy | None = None) -> float: ...
@overload
def fmax(
    truth: MatrixLike, scores: MatrixLike, hierarchy: Hierarchy, *, by_namespace: Literal[True]
) -> dict[str, float]: ...
def fmax(
    truth: MatrixLike, scores: MatrixLike, hierarchy: Hierarchy | None = None, *, by_namespace: bool = False
) -> float | dict[str, float]:
    """Return the best F1 of the rows' mean precision and mean recall, at thresholds 0.01, 0.02, … 1.

    Rows with no true label are left out, and precision is averaged over the rows that are given a label.

    Args:
        truth: (N, L) zeros and ones.
        scores: (N, L) from 0 to 1.
        hierarchy: Sets the ancestors in `truth`, raises each score to its descendants' greatest, and leaves
            out the Gene Ontology's roots.
        by_namespace: Return a dict with a figure for each top label, over the labels below it.

    Example:
        >>> round(fmax([[1, 1, 0], [0, 0, 1]], [[0.9, 0.2, 0.4], [0.1, 0.1, 0.6]]), 3)
        0.909
    """
    return _figures(_best_f1, truth, scores, hierarchy, None, by_namespace)


@overload
def smin(
    truth: MatrixLike,
    scores: MatrixLike,
    hierarchy: Hierarchy | None = None,
    information: ArrayLike | None = None,
) -> float: ...
@overload
def smin(
    truth: MatrixLike,
    scores: MatrixLike,
    hierarchy: Hierarchy,
    information: ArrayLike | None = None,
    *,
    by_namespace: Literal[True],
) -> dict[str, float]: ...
def smin(
    truth: MatrixLike,
    scores: MatrixLike,
    hierarchy: Hierarchy | None = None,
    information: ArrayLike | None = None,
    *,
    by_namespace: bool = False,
) -> float | dict[str, float]:
    """Return the least semantic distance at thresholds 0.01, 0.02, … 1, in bits. Lower is better.

    The distance is the root of the summed squares of two means over rows: the information in the labels
    that are missed, and that in the labels that are wrong.

    Args:
        truth, scores, hierarchy, by_namespace: As for `fmax`.
        information: (L,) bits for each label, usually `information_accretion` of the training labels.
            By default it is that of `truth`.

    Example:
        >>> smin([[1, 1, 0]], [[0.9, 0.2, 0.4]], information=[1, 3, 2])
        2.0
    """
    if information is None:
        known = paired(truth, scores, hierarchy=hierarchy)[0]
        information = information_accretion(
            known, hierarchy or Hierarchy.flat(map(str, range(known.shape[1])))
        )
    return _figures(_least_distance, truth, scores, hierarchy, as_tensor(information), by_namespace)


def information_accretion(labels: LabelsLike, hierarchy: Hierarchy) -> Tensor:
    """Return (L,) float64 bits: −log₂ of the share of rows with a label among those with all its parents.

    One more row that has every label is counted, so that no figure is infinite.

    Args:
        labels: Anything that `Hierarchy.encode` takes.
        hierarchy: The labels.

    Example:
        >>> information_accretion(["owl", "bird", "bird"], Hierarchy.from_paths(["bird/owl"])).tolist()
        [0.0, 1.0]
    """
    lines = np.ascontiguousarray(hierarchy.encode(labels).numpy().T)
    counts = {parents: lines[list(parents)].all(0).sum() for parents in set(hierarchy.parents)}
    with_parents = np.array([counts[parents] for parents in hierarchy.parents])
    return torch.from_numpy(np.log2((with_parents + 1) / (lines.sum(1) + 1)))


def _figures(
    figure: _Figure,
    truth: MatrixLike,
    scores: MatrixLike,
    hierarchy: Hierarchy | None,
    weights: Tensor | None,
    by_namespace: bool,
) -> Any:
    cells = _cells(truth, scores, hierarchy)
    weights = torch.ones(cells.width) if weights is None else weights
    if weights.shape != (cells.width,) or not (weights.isfinite() & (weights >= 0)).all():
        raise ValueError(f"information must hold {cells.width} numbers from 0 up, one for each label")
    scored = torch.ones(cells.width, dtype=torch.bool) if hierarchy is None else scored_labels(hierarchy)
    if not by_namespace:
        return _over(figure, weights, cells, scored)
    if hierarchy is None:
        raise ValueError("by_namespace needs the hierarchy, whose top labels are the namespaces")
    return {name: _over(figure, weights, cells, scored & below) for name, below in _namespaces(hierarchy)}


def namespace_figures(truth: Tensor, scores: Tensor, hierarchy: Hierarchy) -> dict[str, tuple[float, float]]:
    """Return `fmax` and `smin` of each namespace, from one pass over the scores."""
    cells, scored = _cells(truth, scores, hierarchy), scored_labels(hierarchy)
    figures = (_best_f1, torch.ones(cells.width)), (_least_distance, information_accretion(truth, hierarchy))
    return {
        name: (_over(*figures[0], cells, scored & below), _over(*figures[1], cells, scored & below))
        for name, below in _namespaces(hierarchy)
    }


def _namespaces(hierarchy: Hierarchy) -> Iterator[tuple[str, Tensor]]:
    """Yield each top label's name, and (L,) bool for it and the labels below it."""
    for top, parents in enumerate(hierarchy.parents):
        if not parents:  # capping "every label but this one" clears exactly its descendants
            others = torch.arange(len(hierarchy))[None] != top
            yield hierarchy.names[top], ~cap_by_parents(others, hierarchy)[0]


def _cells(truth: MatrixLike, scores: MatrixLike, hierarchy: Hierarchy | None) -> _Cells:
    truth, scores = paired(truth, scores, hierarchy=hierarchy)
    refuse_nan(scores)
    if scores.numel() and not 0 <= scores.min() <= scores.max() <= 1:
        raise ValueError(f"the scores must lie from 0 to 1, got {scores.min():.3g} to {scores.max():.3g}")
    if hierarchy is not None:
        truth = with_ancestors(truth, hierarchy)
        pieces = scores.split(1 + piece_bytes(scores.device) // (16 * len(hierarchy)))
        scores = torch.cat([raise_to_children(piece, hierarchy) for piece in pieces])
    thresholds = (torch.arange(1, _THRESHOLDS + 1, dtype=torch.float64) / _THRESHOLDS).to(scores)
    places, (height, width) = true_cells(truth | (scores >= thresholds[0])), truth.shape
    missed = _THRESHOLDS - torch.bucketize(scores.take(places), thresholds, right=True)
    return _Cells(places // width, places % width, truth.take(places), missed, height, width)


def _over(figure: _Figure, weights: Tensor, cells: _Cells, among: Tensor) -> float:
    """Return a figure over the (L,) bool `among`, and the rows that have one of these labels."""
    inside = among.to(cells.labels.device)[cells.labels]
    amounts = weights.to(cells.labels.device, torch.float64)[cells.labels] * inside
    tallies = amounts.new_zeros(cells.height, 2, _THRESHOLDS + 1)
    tallies.view(-1).index_add_(0, (2 * cells.rows + cells.true) * (_THRESHOLDS + 1) + cells.missed, amounts)
    wrong, right = tallies[cells.rows[cells.true & inside].unique_consecutive()].cumsum_(2).unbind(1)
    return float(figure(right[:, :-1], wrong[:, :-1], right[:, -1:])) if len(right) else math.nan


def _best_f1(right: Tensor, wrong: Tensor, true: Tensor) -> Tensor:
    precision, recall = (right / (right + wrong)).nanmean(0), (right / true).mean(0)
    return (2 * precision * recall / (precision + recall)).nan_to_num(0).max()


def _least_distance(right: Tensor, wrong: Tensor, true: Tensor) -> Tensor:
    return torch.hypot((true - right).mean(0), wrong.mean(0)).min()
