"""Areas under the precision-recall and ROC curves of scores, and the equal error rate."""

from collections.abc import Callable
from typing import Any, Literal, overload

import torch
from torch import Tensor

from ..decisions.ranking import Ranking, rank
from ..hierarchy.labels import MatrixLike
from ..hierarchy.matrices import paired

Average = Literal["micro", "macro", "weighted"]


def pooled_auprc(truth: MatrixLike, scores: MatrixLike) -> float:
    """Return the area under one precision-recall curve of all (row, label) pairs, as Clus computes it.

    Args:
        truth: (N, L) zeros and ones with ancestors set. Labels with no positive row are left out.
        scores: (N, L), higher for likelier.

    Example:
        >>> round(pooled_auprc([[1, 0], [0, 1]], [[0.9, 0.6], [0.2, 0.4]]), 3)
        0.792
    """
    truth, scores = paired(truth, scores)
    if len(truth) and not (present := truth.view(torch.uint8).amax(0)).all():
        truth, scores = (side.index_select(1, present.nonzero()[:, 0]) for side in (truth, scores))
    return float(auprc_of(rank(truth, scores, pooled=True)))


def mean_auprc(truth: MatrixLike, scores: MatrixLike) -> float:
    """Return the mean of the labels' areas under their own curves.

    Args:
        truth, scores: As for `pooled_auprc`.
    """
    return _summary(auprc_of, truth, scores, "macro")


def weighted_auprc(truth: MatrixLike, scores: MatrixLike) -> float:
    """Return `mean_auprc` with each label weighted by its number of positive rows.

    Args:
        truth, scores: As for `pooled_auprc`.
    """
    return _summary(auprc_of, truth, scores, "weighted")


@overload
def average_precision(truth: MatrixLike, scores: MatrixLike, average: Average = "micro") -> float: ...
@overload
def average_precision(truth: MatrixLike, scores: MatrixLike, average: None) -> Tensor: ...
def average_precision(
    truth: MatrixLike, scores: MatrixLike, average: Average | None = "micro"
) -> float | Tensor:
    """Return the mean of the precisions at the positives, as scikit-learn computes it.

    Args:
        truth: (N, L) zeros and ones with ancestors set.
        scores: (N, L), higher for likelier.
        average: "micro" pools all (row, label) pairs, "macro" is the mean over labels (mAP), and "weighted"
            weighs them by their positives. None gives (L,), with NaN for a label that no row has.

    Example:
        >>> average_precision([[1, 0], [0, 1]], [[0.9, 0.6], [0.2, 0.4]], average=None).tolist()
        [1.0, 0.5]
    """
    return _summary(average_precision_of, truth, scores, average)


@overload
def auc(truth: MatrixLike, scores: MatrixLike, average: Average = "macro") -> float: ...
@overload
def auc(truth: MatrixLike, scores: MatrixLike, average: None) -> Tensor: ...
def auc(truth: MatrixLike, scores: MatrixLike, average: Average | None = "macro") -> float | Tensor:
    """Return the area under the ROC curve.

    Args:
        truth: (N, L) zeros and ones with ancestors set.
        scores: (N, L), higher for likelier.
        average: As for `average_precision`. A label that all rows have, or none, has no figure.

    Example:
        >>> auc([1, 0, 1, 0], [0.9, 0.6, 0.4, 0.2])
        0.75
    """
    return _summary(auc_of, truth, scores, average)


@overload
def eer(truth: MatrixLike, scores: MatrixLike, average: Average = "macro") -> float: ...
@overload
def eer(truth: MatrixLike, scores: MatrixLike, average: None) -> Tensor: ...
def eer(truth: MatrixLike, scores: MatrixLike, average: Average | None = "macro") -> float | Tensor:
    """Return the equal error rate: the point of the ROC curve where FPR = 1 − TPR. Lower is better.

    Args:
        truth, scores, average: As for `auc`.

    Example:
        >>> eer([1, 0, 1, 0], [0.9, 0.6, 0.4, 0.2])
        0.5
    """
    return _summary(eer_of, truth, scores, average)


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
    """Sum a trapezoid for each positive. In a tie, false positives are spread evenly over the true ones."""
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


def _summary(
    figure: Callable[[Ranking], Tensor], truth: MatrixLike, scores: MatrixLike, average: Average | None
) -> Any:
    if average not in ("micro", "macro", "weighted", None):
        raise ValueError(f"average must be 'micro', 'macro', 'weighted' or None, got {average!r}")
    ranking = rank(*paired(truth, scores), pooled=average == "micro")
    figures = figure(ranking)
    if average == "weighted":
        return float((figures * ranking.positives).nansum() / ranking.positives[~figures.isnan()].sum())
    return figures if average is None else float(figures if average == "micro" else figures.nanmean())
