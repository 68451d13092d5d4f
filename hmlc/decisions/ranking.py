"""Where the true labels fall among the sorted scores: all that curves and thresholds need."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pcanet_torch._core.threads import parallel_map

from ..hierarchy.matrices import refuse_nan


class Ranking(NamedTuple):
    """One entry for each distinct score that a positive has, by label and then by rising score.

    The counts are float64. `true_above` and `false_above` count the higher scores of that label, and
    `true_at` and `false_at` the equal ones. `next_score` is the next lower one, or `score` at the bottom.
    """

    label: Tensor
    score: Tensor
    next_score: Tensor
    true_above: Tensor
    true_at: Tensor
    false_above: Tensor
    false_at: Tensor
    positives: Tensor  # (L,)
    negatives: Tensor  # (L,)

    def mean(self, terms: Tensor) -> Tensor:
        """Return each label's sum of `terms` over its number of positives, so NaN if it has none."""
        if self.positives.shape[0] == 1:
            return terms.sum() / self.positives
        return torch.zeros_like(self.positives).index_add_(0, self.label, terms) / self.positives


def rank(truth: Tensor, scores: Tensor, pooled: bool = False) -> Ranking:
    """Rank each column of (N, L) scores or, `pooled`, all of them as one label."""
    scores = scores if scores.dtype == torch.float64 else scores.float()
    refuse_nan(scores)
    if pooled:
        truth, scores = truth.reshape(-1, 1), scores.reshape(-1, 1)
    return (rank_on_host if scores.is_cpu and scores.numel() else rank_on_device)(truth, scores)


def rank_on_host(truth: Tensor, scores: Tensor) -> Ranking:
    """Rank a label at a time by NumPy's sort of bare values, many times faster than one with indices."""
    hits, lines = (side.numpy().T.copy() for side in (truth, scores))

    def rank_label(label: int) -> tuple[Any, ...]:
        hit, line = hits[label], lines[label]
        score, true_at = np.unique(line[hit], return_counts=True)
        if len(score):
            line.sort()
        starts, ends = line.searchsorted(score), line.searchsorted(score, "right")
        true_above = true_at.sum() - true_at.cumsum()
        below = line[np.maximum(starts - 1, 0)]
        return score, below, true_above, true_at, len(line) - ends - true_above, ends - starts - true_at

    labels = parallel_map(rank_label, range(len(lines)))
    score, next_score, *counts = (torch.from_numpy(np.concatenate(f)) for f in zip(*labels, strict=True))
    label = torch.repeat_interleave(torch.tensor([len(entries[0]) for entries in labels]))
    true_above, true_at, false_above, false_at = (count.double() for count in counts)
    positives = true_at.new_zeros(len(labels)).index_add_(0, label, true_at)
    negatives = len(truth) - positives
    return Ranking(label, score, next_score, true_above, true_at, false_above, false_at, positives, negatives)


def rank_on_device(truth: Tensor, scores: Tensor) -> Ranking:
    """Rank all labels at once."""
    length = scores.shape[0]
    ranked, order = scores.T.contiguous().sort()
    hits = truth.T.gather(1, order)
    del order
    opens_tie = torch.ones_like(ranked, dtype=torch.bool)
    opens_tie[:, 1:] = ranked[:, 1:] != ranked[:, :-1]
    ties = opens_tie.view(-1).cumsum(0)
    met, true_at = ties[hits.reshape(-1)].unique_consecutive(return_counts=True)
    starts, ends = torch.searchsorted(ties, met), torch.searchsorted(ties, met, right=True)
    label, positives = starts // max(length, 1), hits.sum(1, dtype=torch.float64)
    bottom, true_at = label * length, true_at.double()
    true_above = positives.cumsum(0)[label] - true_at.cumsum(0)
    return Ranking(
        label=label,
        score=ranked.take(starts),
        next_score=ranked.take(torch.maximum(starts - 1, bottom)),
        true_above=true_above,
        true_at=true_at,
        false_above=bottom + length - ends - true_above,
        false_at=ends - starts - true_at,
        positives=positives,
        negatives=length - positives,
    )
