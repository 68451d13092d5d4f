"""Thresholds for the best F1, or for a wanted precision."""

import warnings

import torch
from torch import Tensor

from ..hierarchy.labels import MatrixLike
from ..hierarchy.matrices import has_nan, paired, true_cells
from .ranking import Ranking, rank

_POSITIVES_FOR_OWN_THRESHOLD = 5
_PAST_THE_TOP = 1 + 2**-20  # a factor that float32 keeps


def choose_thresholds(
    truth: MatrixLike,
    scores: MatrixLike,
    per_label: bool = False,
    *,
    precision: float | None = None,
    among: Tensor | None = None,
) -> Tensor:
    """Return (L,) thresholds for `decide`, chosen on scores that are out of bag or held out.

    Args:
        truth: (N, L) zeros and ones, with ancestors set.
        scores: (N, L). Rows that hold NaN, which no tree left out, are passed over.
        per_label: Give each label with five positives or more its own threshold. The others share one,
            chosen over all (row, label) pairs.
        precision: Take the lowest threshold at which this share of the labels given is right. Where none
            reaches it, no label is given. By default, take the one with the best F1.
        among: (L,) bool, the labels that count for the shared threshold. By default, all.

    Example:
        >>> truth, scores = [1, 0, 1, 0], [1.0, 0.75, 0.5, 0.25]
        >>> choose_thresholds(truth, scores).item(), choose_thresholds(truth, scores, precision=0.9).item()
        (0.375, 0.875)
    """
    if precision is not None and not 0 < precision <= 1:
        raise ValueError(f"precision must be above 0 and at most 1, got {precision!r}")
    truth, scores = paired(truth, scores)
    if has_nan(scores):
        scored = ~scores.isnan().any(1)
        truth, scores = truth[scored], scores[scored]
    columns = slice(None) if among is None else among.to(scores.device)
    common = _thresholds(rank(truth[:, columns], scores[:, columns], pooled=True), precision)
    failing = 0.5
    if precision is not None:
        failing = _PAST_THE_TOP * max(1, float(scores.max()) if scores.numel() else 0)
        if common.isnan().all():
            message = f"no threshold reaches a precision of {precision}, so few labels or none will be given"
            warnings.warn(f"{message}: ask for less", stacklevel=2)
    common = common.nan_to_num(failing).expand(scores.shape[1])
    if not per_label:
        return common.clone()
    ranking = rank(truth, scores)
    own = _thresholds(ranking, precision)
    own = torch.where(own.isnan(), common if precision is None else failing, own)
    return torch.where(ranking.positives < _POSITIVES_FOR_OWN_THRESHOLD, common, own)


def _thresholds(ranking: Ranking, precision: float | None) -> Tensor:
    """Return, for each label, the point halfway below its best score, or NaN if none above 0 will do."""
    true = ranking.true_above + ranking.true_at
    claimed = true + ranking.false_above + ranking.false_at
    if precision is None:
        merit = true / (claimed + ranking.positives.take(ranking.label))  # half the F1
    else:
        merit = true * (true / claimed >= precision)
    merit *= ranking.score > 0
    # Starting just above 0, the best of a label that has no merit matches none of its entries.
    best = torch.full_like(ranking.positives, 1e-300).scatter_reduce_(0, ranking.label, merit, "amax")
    winners = true_cells(merit == best.take(ranking.label))
    label, score, below = (field[winners] for field in (ranking.label, ranking.score, ranking.next_score))
    halfway = (score + below) / 2
    halfway = torch.where(halfway > below, halfway, score)
    thresholds = halfway.new_full(best.shape, torch.nan)
    return thresholds.scatter_reduce_(0, label, halfway, "amax", include_self=False)
