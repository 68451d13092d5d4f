"""Precision and recall of sets of labels."""

from typing import NamedTuple

import torch
from torch import Tensor

from ..decisions import top_labels, with_ancestors
from ..hierarchy.hierarchy import Hierarchy
from ..hierarchy.labels import MatrixLike
from ..hierarchy.matrices import as_indicators, paired, refuse_nan, true_cells

GO_ROOTS = {"GO0003674": "mf", "GO0008150": "bp", "GO0005575": "cc"}


class PrecisionRecall(NamedTuple):
    """Precision, recall and their harmonic mean."""

    precision: float
    recall: float
    f1: float


def hierarchical_scores(
    truth: MatrixLike, predicted: MatrixLike, hierarchy: Hierarchy | None = None
) -> PrecisionRecall:
    """Return precision, recall and F1 over all (row, label) pairs, ancestors included. 0/0 counts as 0.

    Args:
        truth: (N, L) zeros and ones.
        predicted: (N, L) zeros and ones.
        hierarchy: Sets the ancestors on both sides. Without it, they must be set already.

    Example:
        >>> hierarchical_scores([[0, 1, 0]], [[0, 0, 1]], Hierarchy.from_paths(["bird/owl", "bird/tit"]))
        PrecisionRecall(precision=0.5, recall=0.5, f1=0.5)
    """
    truth, predicted = paired(truth, predicted, as_indicators, hierarchy)
    if hierarchy is not None:
        truth, predicted = with_ancestors(truth, hierarchy), with_ancestors(predicted, hierarchy)
    counts = torch.stack([cells.count_nonzero() for cells in (truth & predicted, predicted, truth)])
    hits, claimed, wanted = counts.tolist()
    return _with_f1(hits / max(claimed, 1), hits / max(wanted, 1))


def scores_at_k(truth: MatrixLike, scores: MatrixLike, k: int = 5) -> PrecisionRecall:
    """Return precision and recall of each row's best labels, averaged over labels, as for Corel5k.

    Labels with no positive row may be given, but stay out of the means. F1 is that of the two means.

    Args:
        truth: (N, L) zeros and ones.
        scores: (N, L), higher for likelier.
        k: How many labels each row is given.

    Example:
        >>> scores_at_k([[1, 0], [0, 1]], [[0.9, 0.6], [0.5, 0.4]], k=1)[:2]
        (0.25, 0.5)
    """
    truth, scores = paired(truth, scores)
    refuse_nan(scores)
    given, width = top_labels(scores, k)[1], truth.shape[1]
    labels = given.masked_select(truth.gather(1, given)), given.view(-1), true_cells(truth) % width
    counts = torch.stack([listed.bincount(minlength=width) for listed in labels]).double()
    shares = counts[0] / counts[1:].clamp(min=1)  # of hits among the labels given, and among those wanted
    return _with_f1(*(shares.sum(1) / counts[2].count_nonzero()).tolist())


def scored_labels(hierarchy: Hierarchy, leaves: bool = False) -> Tensor:
    """Return the columns to score as (L,) bool: all but the Gene Ontology's roots, which all rows have.

    Args:
        hierarchy: The labels.
        leaves: Score only those that have no child.
    """
    scored = torch.tensor([name.replace(":", "") not in GO_ROOTS for name in hierarchy.short_names])
    if leaves:
        scored[hierarchy._links.parents] = False
    return scored


def _with_f1(precision: float, recall: float) -> PrecisionRecall:
    return PrecisionRecall(precision, recall, 2 * precision * recall / ((precision + recall) or 1))
