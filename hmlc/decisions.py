"""From (N, L) scores to sets of labels that obey the hierarchy. Everything runs on the scores' device."""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pcanet_torch._core.arrays import as_tensor
from pcanet_torch._core.backend import kernel

from .hierarchy.hierarchy import Hierarchy
from .hierarchy.matrices import as_scores, check_width, has_nan, in_order, paired, true_cells
from .hierarchy.rules import LabelRules, rule_columns
from .ranking import Ranking, rank

_POSITIVES_FOR_OWN_THRESHOLD = 5


def cap_by_parents(scores: Tensor, hierarchy: Hierarchy, steps: Sequence[Tensor] | None = None) -> Tensor:
    """Lower each score to the least of its ancestors'. Of indicators, drop labels that lack a parent.

    A caller that must not wait for the device passes `steps_down` as tensors that are already there.
    """
    check_width(scores, hierarchy)
    return capped(scores, hierarchy, steps)


@kernel(cpu="decisions_numba", traceable=True)
def capped(scores: Tensor, hierarchy: Hierarchy, steps: Sequence[Tensor] | None) -> Tensor:
    by_label = scores.T.clone(memory_format=torch.contiguous_format)
    for step in _steps_on(hierarchy, scores.device) if steps is None else steps:
        parents, children = step.unbind()
        by_label[children] = torch.minimum(
            by_label.index_select(0, children), by_label.index_select(0, parents)
        )
    return by_label.T.contiguous()


@kernel(cpu="decisions_numba", traceable=True)
def with_ancestors(chosen: Tensor, hierarchy: Hierarchy) -> Tensor:
    """(N, L) bool indicators with the ancestors of each label set."""
    votes = chosen.T.to(torch.float32, memory_format=torch.contiguous_format)
    for parents, children in reversed(_steps_on(hierarchy, chosen.device)):
        votes.index_add_(0, parents, votes[children].clamp_(max=1))
    return (votes.T > 0).contiguous()


def top_labels(scores: Tensor, k: int, among: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """The (N, k) best scores of each row and their columns, best first, out of the (L,) bool `among`.

    Ties go to the earlier column on every device, so a parent comes before a child of equal score.
    """
    if k < 1:
        raise ValueError(f"the number of top labels must be 1 or more, got {k}")
    if among is not None:
        allowed = among.to(scores.device).nonzero()[:, 0]
        values, columns = top_labels(scores.index_select(1, allowed), k)
        return values, allowed[columns]
    columns = best_columns(scores, min(k, scores.shape[1]))
    return scores.gather(1, columns), columns


@kernel(cpu="decisions_numba", traceable=True)
def best_columns(scores: Tensor, k: int) -> Tensor:
    """`topk` breaks ties as it likes, so it only finds the cut. NaN counts as infinity."""
    scores, width = scores.nan_to_num(torch.inf, torch.inf, -torch.inf), scores.shape[1]
    cut = scores.topk(k, dim=1).values[:, -1:]
    earliness = torch.arange(width, 0, -1, dtype=torch.int32, device=scores.device)
    priority = (earliness * (scores == cut)).masked_fill_(scores > cut, width + 1)
    columns = priority.topk(k, dim=1, sorted=False).indices.sort(dim=1).values
    return columns.gather(1, scores.gather(1, columns).argsort(dim=1, descending=True, stable=True))


def choose_thresholds(truth: Any, scores: Any, per_label: bool = False) -> Tensor:
    """(L,) thresholds with the best F1 on these scores, which should be out of bag or held out.

    One threshold serves all labels, with F1 taken over all pairs. With `per_label`, each label that has
    five positives or more gets its own. Rows of NaN, which no tree left out, are passed over.
    """
    truth, scores = paired(truth, scores)
    if has_nan(scores):
        scored = ~scores.isnan().any(1)
        truth, scores = truth[scored], scores[scored]
    common = _best_thresholds(rank(truth, scores, pooled=True)).nan_to_num(0.5).expand(scores.shape[1])
    if not per_label:
        return common.clone()
    ranking = rank(truth, scores)
    own = _best_thresholds(ranking)
    return torch.where(own.isnan() | (ranking.positives < _POSITIVES_FOR_OWN_THRESHOLD), common, own)


def decide(
    scores: Any,
    hierarchy: Hierarchy,
    threshold: Any = 0.5,
    top: int | None = None,
    rules: LabelRules | None = None,
    among: Tensor | None = None,
) -> Tensor:
    """(N, L) bool: the labels that reach `threshold`, or else the `top` best, and their ancestors.

    `threshold` is a number or one for each label, and `top` picks from the (L,) bool `among`. Of exclusive
    labels the best scored stays, and the others go with their descendants. A "none of these" label is
    set by the others, not by its score.
    """
    given, scores = scores, in_order(scores, hierarchy)
    if scores is not given and (among is not None or len(as_tensor(threshold).unique()) > 1):
        raise ValueError(
            "the columns of scores are not in the order of hierarchy.names, so it is unclear which label "
            "each entry of threshold or among is for: put all of them in that order"
        )
    scores = as_scores(scores)
    check_width(scores, hierarchy)
    if top is not None:
        values, columns = top_labels(scores, top, among)
        chosen = torch.zeros_like(scores, dtype=torch.bool).scatter_(1, columns, ~values.isnan())
    elif isinstance(threshold, float | int) and threshold == threshold:
        chosen = scores >= threshold
    else:
        threshold = as_tensor(threshold).to(scores.device, scores.dtype)
        if threshold.shape not in ((), (1,), (len(hierarchy),)) or threshold.isnan().any():
            raise ValueError(f"threshold must be a number or {len(hierarchy)} numbers, got {threshold}")
        chosen = scores >= threshold
    chosen = with_ancestors(chosen, hierarchy)
    if rules is None:
        return chosen
    rules.check(hierarchy)
    chosen = _drop_breaches(chosen, scores, hierarchy, rules, vacant=rule_columns(hierarchy, rules.none_of))
    for name, others in rules.none_of.items():
        column = hierarchy.index(name)
        chosen[:, column] = ~chosen[:, rule_columns(hierarchy, others)].any(1) & ~scores[:, column].isnan()
    return _drop_breaches(with_ancestors(chosen, hierarchy), scores, hierarchy, rules, vacant=[])


def _drop_breaches(
    chosen: Tensor, scores: Tensor, hierarchy: Hierarchy, rules: LabelRules, vacant: list[int]
) -> Tensor:
    chosen[:, vacant] = False
    for group in (rule_columns(hierarchy, names) for names in rules.exclusive):
        winner = scores[:, group].masked_fill(~chosen[:, group], -torch.inf).argmax(1, keepdim=True)
        chosen[:, group] &= winner == torch.arange(len(group), device=chosen.device)
    while True:
        chosen = cap_by_parents(chosen, hierarchy)
        broken = rules.broken(chosen, hierarchy)
        if not broken.any():
            return chosen
        chosen &= ~broken


def _best_thresholds(ranking: Ranking) -> Tensor:
    """Halfway below the score that gives the best F1, or NaN if no positive scores above 0."""
    true = ranking.true_above + ranking.true_at
    claimed = true + ranking.false_above + ranking.false_at
    half_f1 = true.div_(claimed.add_(ranking.positives.take(ranking.label))).mul_(ranking.score > 0)
    # Starting just above 0, the best of a label that has no F1 matches none of its entries.
    best = torch.full_like(ranking.positives, 1e-300).scatter_reduce_(0, ranking.label, half_f1, "amax")
    winners = true_cells(half_f1 == best.take(ranking.label))
    label, score, below = (
        field.take(winners) for field in (ranking.label, ranking.score, ranking.next_score)
    )
    halfway = (score + below) / 2
    halfway = torch.where(halfway > below, halfway, score)
    return halfway.new_full(best.shape, torch.nan).scatter_reduce_(
        0, label, halfway, "amax", include_self=False
    )


@lru_cache(maxsize=8)
def steps_down(hierarchy: Hierarchy) -> list[NDArray[np.int64]]:
    """The edges as (parents, children) batches from the top down, with no child twice in a batch."""
    steps = defaultdict(list)
    for child, parents in enumerate(hierarchy.parents):
        for turn, parent in enumerate(parents):
            steps[hierarchy.depths[child], turn].append((parent, child))
    return [np.array(steps[step]).T.copy() for step in sorted(steps)]


def _steps_on(hierarchy: Hierarchy, device: torch.device) -> Sequence[Tensor]:
    """`steps_down`, brought to the device in one copy."""
    if not (steps := steps_down(hierarchy)):
        return ()
    return torch.from_numpy(np.concatenate(steps, 1)).to(device).split([step.shape[1] for step in steps], 1)
