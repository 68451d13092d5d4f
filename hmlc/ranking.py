"""Where the true labels fall among the sorted scores: all that curves and thresholds need.

True labels are few, so the scores are sorted as bare values and only the true ones are looked up.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from pcanet_torch.model import as_tensor
from pcanet_torch.threads import parallel_ranges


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

    def mean(self, terms: Tensor, label: Tensor | None = None) -> Tensor:
        """(L,): each label's sum of `terms` over its number of positives, so NaN if it has none."""
        if len(self.positives) == 1:
            return terms.sum() / self.positives
        total = torch.zeros_like(self.positives).index_add_(0, self.label if label is None else label, terms)
        return total / self.positives


def as_matrix(values: Any, name: str) -> Tensor:
    """A tensor, array or sparse matrix as a dense (N, L) tensor. A vector is one label."""
    matrix = as_tensor(values.toarray() if hasattr(values, "toarray") else values).to_dense()
    if matrix.ndim not in (1, 2):
        raise ValueError(f"{name} must have the shape (rows, labels), got {tuple(matrix.shape)}")
    return matrix[:, None] if matrix.ndim == 1 else matrix


def as_scores(values: Any) -> Tensor:
    """`as_matrix` for scores, as floats."""
    matrix = as_matrix(values, "scores")
    return matrix if matrix.is_floating_point() else matrix.double()


def refuse_nan(scores: Tensor) -> None:
    if scores.numel() and scores.max().isnan():
        raise ValueError("the scores hold NaN; leave out the rows that have no prediction")


def as_indicators(values: Any, name: str) -> Tensor:
    """`as_matrix` for zeros and ones, as bool."""
    matrix = as_matrix(values, name)
    indicators = matrix.bool()
    if matrix is not indicators and not torch.equal(matrix, indicators.to(matrix.dtype)):
        raise ValueError(f"{name} must hold only 0 and 1; the truth comes first, then the prediction")
    return indicators


def paired(truth: Any, other: Tensor) -> tuple[Tensor, Tensor]:
    """The truth as bool, and scores or predictions of its shape, on one device."""
    truth = as_indicators(truth, "truth")
    if truth.shape != other.shape:
        raise ValueError(f"truth has the shape {tuple(truth.shape)} but the prediction {tuple(other.shape)}")
    device = truth.device if other.is_cpu else other.device
    return truth.to(device), other.to(device)


def rank(truth: Tensor, scores: Tensor, pooled: bool = False) -> Ranking:
    """Rank each column of (N, L) scores or, `pooled`, all of them as one label."""
    scores = scores if scores.dtype == torch.float64 else scores.float()
    refuse_nan(scores)
    if pooled:
        truth, scores = truth.reshape(-1, 1), scores.reshape(-1, 1)
    length, labels = scores.shape
    cells = true_cells(truth)
    values = scores.take(cells)
    columns = cells % labels if labels > 1 else torch.zeros_like(cells)
    positives = torch.bincount(columns, minlength=labels)
    present = positives.nonzero()[:, 0]
    ranked = _sorted_rows((scores if len(present) == labels else scores.index_select(1, present)).T)

    # Equal scores of a label land on the same place in `ranked`, so places name the groups of ties.
    if len(present) <= 1:
        places = _search(ranked, cells, _sorted_rows(values[None])[0], right=False)
    else:
        lines = ((positives > 0).cumsum(0) - 1).take(columns)
        places = _sorted_rows(_search(ranked, lines, values, right=False)[None])[0]
    places, true_at = places.unique_consecutive(return_counts=True)
    lines, score, ends = places // max(length, 1), ranked.take(places), places + 1
    tied = true_cells(ranked.take(ends.clamp(max=ranked.numel() - 1)) == score)
    ends[tied] = _search(ranked, lines[tied], score[tied], right=True)
    true_above = positives[present].cumsum(0).take(lines) - true_at.cumsum(0)
    return Ranking(
        label=present.take(lines),
        score=score,
        next_score=ranked.take(torch.maximum(places - 1, lines * length)),
        true_above=true_above.double(),
        true_at=true_at.double(),
        false_above=((lines + 1) * length - ends - true_above).double(),
        false_at=(ends - places - true_at).double(),
        positives=positives.double(),
        negatives=length - positives.double(),
    )


def true_cells(indicators: Tensor) -> Tensor:
    """The flat positions of the True cells. On the CPU NumPy finds them faster than torch."""
    flat = indicators.reshape(-1)
    return torch.from_numpy(flat.numpy().nonzero()[0]) if flat.is_cpu else flat.nonzero()[:, 0]


def _sorted_rows(rows: Tensor) -> Tensor:
    """A copy with each row rising. NumPy's vectorised sort is many times faster than torch's on the CPU."""
    if not rows.is_cpu:
        return rows.sort().values.contiguous()
    rows = rows.clone(memory_format=torch.contiguous_format)
    array = rows.numpy()
    parallel_ranges(lambda start, stop: array[start:stop].sort(), len(rows), 1 + 2**16 // (1 + rows.shape[1]))
    return rows


def _search(ranked: Tensor, lines: Tensor, values: Tensor, right: bool) -> Tensor:
    """`searchsorted` for each value in its own row of `ranked`, as a flat position."""
    if len(ranked) <= 1:
        return torch.searchsorted(ranked.view(-1), values, right=right)
    passes = torch.le if right else torch.lt
    flat, size = ranked.view(-1), ranked.shape[1]
    places = lines * size
    while size > 1:
        half = size // 2
        places.add_(passes(flat[half:].index_select(0, places), values), alpha=half)
        size -= half
    return places + passes(flat.index_select(0, places), values)
