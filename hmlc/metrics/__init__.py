"""Scores for hierarchical multi-label predictions. The truth comes first, as in scikit-learn.

`truth` is (N, L) zeros and ones, dense or sparse, and `scores` is (N, L) on any device. DataFrames
are matched by name. Averages over labels leave out those for which a figure is undefined, and are NaN if
none is left.
"""

from typing import Any, Literal, NamedTuple, overload

import torch
from torch import Tensor

from ..decisions import top_labels, with_ancestors
from ..hierarchy.hierarchy import Hierarchy
from ..hierarchy.matrices import as_indicators, paired, refuse_nan, true_cells
from ..ranking import Ranking, rank
from .ontology import ontology_score

__all__ = [
    "auc",
    "average_precision",
    "eer",
    "hierarchical_scores",
    "mean_auprc",
    "ontology_score",
    "pooled_auprc",
    "scored_labels",
    "scores_at_k",
    "weighted_auprc",
]

Average = Literal["micro", "macro", "weighted"]

_GO_ROOTS = ("GO0003674", "GO0005575", "GO0008150")


class PrecisionRecall(NamedTuple):
    precision: float
    recall: float
    f1: float


def pooled_auprc(truth: Any, scores: Any) -> float:
    """The area under one precision-recall curve of all (row, label) pairs, as Clus computes it.

    Labels with no positive row are left out.
    """
    truth, scores = paired(truth, scores)
    if len(truth) and not (present := truth.view(torch.uint8).amax(0)).all():
        truth, scores = (side.index_select(1, present.nonzero()[:, 0]) for side in (truth, scores))
    return float(auprc_of(rank(truth, scores, pooled=True)))


def mean_auprc(truth: Any, scores: Any) -> float:
    """The mean over labels of the area under each one's precision-recall curve."""
    return _summary(auprc_of, truth, scores, "macro")


def weighted_auprc(truth: Any, scores: Any) -> float:
    """`mean_auprc` with each label weighted by its number of positive rows."""
    return _summary(auprc_of, truth, scores, "weighted")


@overload
def average_precision(truth: Any, scores: Any, average: Average = "micro") -> float: ...
@overload
def average_precision(truth: Any, scores: Any, average: None) -> Tensor: ...
def average_precision(truth: Any, scores: Any, average: Average | None = "micro") -> float | Tensor:
    """scikit-learn's average precision. "macro" is mAP, and None gives (L,), NaN with no positive."""
    return _summary(average_precision_of, truth, scores, average)


@overload
def auc(truth: Any, scores: Any, average: Average = "macro") -> float: ...
@overload
def auc(truth: Any, scores: Any, average: None) -> Tensor: ...
def auc(truth: Any, scores: Any, average: Average | None = "macro") -> float | Tensor:
    """The area under the ROC curve. None gives (L,), NaN for a label that all rows or none have."""
    return _summary(auc_of, truth, scores, average)


@overload
def eer(truth: Any, scores: Any, average: Average = "macro") -> float: ...
@overload
def eer(truth: Any, scores: Any, average: None) -> Tensor: ...
def eer(truth: Any, scores: Any, average: Average | None = "macro") -> float | Tensor:
    """The equal error rate: the point of the ROC curve where FPR = 1 − TPR. Lower is better."""
    return _summary(eer_of, truth, scores, average)


def hierarchical_scores(truth: Any, predicted: Any, hierarchy: Hierarchy | None = None) -> PrecisionRecall:
    """Precision, recall and F1 over all (row, label) pairs of predicted sets, ancestors included.

    Without `hierarchy`, both sides must have their ancestors set already. 0/0 counts as 0.
    """
    truth, predicted = paired(truth, predicted, as_indicators, hierarchy)
    if hierarchy is not None:
        truth, predicted = with_ancestors(truth, hierarchy), with_ancestors(predicted, hierarchy)
    counts = torch.stack([cells.count_nonzero() for cells in (truth & predicted, predicted, truth)])
    hits, claimed, wanted = counts.tolist()
    return _with_f1(hits / max(claimed, 1), hits / max(wanted, 1))


def scores_at_k(truth: Any, scores: Any, k: int = 5) -> PrecisionRecall:
    """Give each row its `k` best labels, and average precision and recall over labels, as for Corel5k.

    Labels with no positive row may be given, but stay out of the means. F1 is that of the two means.
    """
    truth, scores = paired(truth, scores)
    refuse_nan(scores)
    given, width = top_labels(scores, k)[1], truth.shape[1]
    labels = given.masked_select(truth.gather(1, given)), given.view(-1), true_cells(truth) % width
    counts = torch.stack([listed.bincount(minlength=width) for listed in labels]).double()
    shares = counts[0] / counts[1:].clamp(min=1)  # of hits among the labels given, and among those wanted
    return _with_f1(*(shares.sum(1) / counts[2].count_nonzero()).tolist())


def scored_labels(hierarchy: Hierarchy, leaves: bool = False) -> Tensor:
    """(L,) bool: the columns to score. The Gene Ontology's three roots, which all rows have, are out."""
    scored = torch.tensor([name.replace(":", "") not in _GO_ROOTS for name in hierarchy.short_names])
    if leaves:
        scored[[parent for parent, _ in hierarchy.edges]] = False
    return scored


def average_precision_of(ranking: Ranking) -> Tensor:
    true = ranking.true_above + ranking.true_at
    return ranking.mean(ranking.true_at * true / (true + ranking.false_above + ranking.false_at))


def auc_of(ranking: Ranking) -> Tensor:
    beaten_by = ranking.mean(ranking.true_at * (ranking.false_above + ranking.false_at / 2))
    return 1 - beaten_by / ranking.negatives


def eer_of(ranking: Ranking) -> Tensor:
    # TPR + FPR rises along the curve. The error is the share of positives met after it has passed 1.
    positives, negatives = ranking.positives.take(ranking.label), ranking.negatives.take(ranking.label)
    before = ranking.true_above / positives + ranking.false_above / negatives
    rise = ranking.true_at / positives + ranking.false_at / negatives
    return ranking.mean(ranking.true_at * ((before + rise - 1) / rise).clamp(0, 1))


def auprc_of(ranking: Ranking) -> Tensor:
    """A trapezoid for each positive. Within a tie, false positives are spread evenly over the true ones."""
    true, above = ranking.true_at, ranking.true_above + ranking.false_above
    tied = true + ranking.false_at
    share = true / tied
    # The k-th positive of a tie has the precision share·(true_above + k)/(offset + k): a harmonic series.
    offset = above * share
    first = offset + 1
    harmonic = (first + true).digamma_().sub_(first.digamma_())
    heights = share * true.addcmul(ranking.true_above - offset, harmonic)
    # A trapezoid is half of each of its sides. The curve runs flat from its first point back to recall 0.
    fall = ranking.true_above / above - (ranking.true_above + true) / (above + tied)
    return ranking.mean(heights.add_(fall.nan_to_num_(0), alpha=0.5))


def _summary(figure: Any, truth: Any, scores: Any, average: Average | None) -> Any:
    if average not in ("micro", "macro", "weighted", None):
        raise ValueError(f"average must be 'micro', 'macro', 'weighted' or None, got {average!r}")
    ranking = rank(*paired(truth, scores), pooled=average == "micro")
    figures = figure(ranking)
    if average == "weighted":
        return float((figures * ranking.positives).nansum() / ranking.positives[~figures.isnan()].sum())
    return figures if average is None else float(figures if average == "micro" else figures.nanmean())


def _with_f1(precision: float, recall: float) -> PrecisionRecall:
    return PrecisionRecall(precision, recall, 2 * precision * recall / ((precision + recall) or 1))
