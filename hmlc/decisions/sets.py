"""Choosing each row's labels: by threshold, the best few, or one path."""

import torch
from torch import Tensor

from pcanet_torch._core.arrays import ArrayLike, as_tensor
from pcanet_torch._core.memory import piece_bytes
from pcanet_torch._core.private import is_traced

from ..hierarchy.hierarchy import Hierarchy
from ..hierarchy.labels import MatrixLike
from ..hierarchy.matrices import as_matrix, as_scores, check_width, in_order
from ..hierarchy.rules import LabelRules, rule_columns
from .ancestry import cap_by_parents, sum_of_children, with_ancestors


def decide(
    scores: MatrixLike,
    hierarchy: Hierarchy,
    threshold: float | ArrayLike = 0.5,
    top: int | None = None,
    rules: LabelRules | None = None,
    among: ArrayLike | None = None,
) -> Tensor:
    """Return, as (N, L) bool, the labels that reach a threshold or the best few, and their ancestors.

    Args:
        scores: (N, L), a column for each label of `hierarchy`.
        hierarchy: The labels.
        threshold: A number, or (L,).
        top: Take this many labels, whatever the threshold.
        rules: Of exclusive labels the best scored stays, and the others go with their descendants. A "none
            of these" label is set by the others, not by its score.
        among: (L,) bool, the labels from which `top` picks.

    Example:
        >>> decide([[0.4, 0.6, 0.1]], Hierarchy.from_paths(["bird/owl", "fish"])).tolist()
        [[True, True, False]]
    """
    if not isinstance(threshold, (float, int)):
        threshold = as_tensor(threshold)
    varies = hasattr(scores, "columns") and len(torch.as_tensor(threshold).unique()) > 1
    scores = _in_label_order(scores, hierarchy, varies or among is not None)
    if top is not None:
        values, columns = top_labels(scores, top, among)
        chosen = torch.zeros_like(scores, dtype=torch.bool).scatter_(1, columns, ~values.isnan())
    elif isinstance(threshold, float | int) and threshold == threshold:
        chosen = scores >= threshold
    else:
        threshold = torch.as_tensor(threshold).to(scores.device, scores.dtype)
        if threshold.shape not in ((), (1,), (len(hierarchy),)) or threshold.isnan().any():
            raise ValueError(f"threshold must be a number or {len(hierarchy)} numbers, got {threshold}")
        chosen = scores >= threshold
    return _settled(with_ancestors(chosen, hierarchy), scores, hierarchy, rules)


def single_path(
    scores: MatrixLike,
    hierarchy: Hierarchy,
    confidence: float | None = None,
    *,
    among: ArrayLike | None = None,
    rules: LabelRules | None = None,
) -> Tensor:
    """Return, as (N, L) bool, one label for each row and its ancestors.

    Args:
        scores: (N, L) probabilities, a column for each label of `hierarchy`. A row with NaN gets no label.
        hierarchy: The labels.
        confidence: Go down as far as scores reach this, to the best scored of the labels where that ends.
            A row in which no top label reaches it gets none. By default, take the likeliest whole path:
            it ends at the label with the greatest score that its children do not account for.
        among: (L,) bool, the labels at which a whole path may end. It plays no part with `confidence`.
        rules: As for `decide`.

    Example:
        >>> h, scores = Hierarchy.from_paths(["bird/owl", "bird/tit"]), [[0.9, 0.5, 0.4]]
        >>> h.decode(single_path(scores, h)), h.decode(single_path(scores, h, confidence=0.8))
        ([['bird', 'bird/owl']], [['bird']])
    """
    if confidence is not None and not 0 <= confidence <= 1:
        raise ValueError(f"confidence must be from 0 to 1, got {confidence!r}")
    scores = cap_by_parents(_in_label_order(scores, hierarchy, among is not None), hierarchy)
    if confidence is None:
        merit = scores - sum_of_children(scores, hierarchy)
        if among is not None:
            merit = merit.masked_fill(~_mask(among, scores), -torch.inf)
    else:
        sure = scores >= confidence
        merit = scores.masked_fill(~sure | (sum_of_children(sure.float(), hierarchy) > 0), -torch.inf)
    best, end = merit.max(1, keepdim=True)
    found = (best > -torch.inf) & ~scores.amax(1, keepdim=True).isnan()
    chosen = torch.zeros_like(scores, dtype=torch.bool).scatter_(1, end, found)
    return _settled(with_ancestors(chosen, hierarchy), scores, hierarchy, rules)


def top_labels(scores: MatrixLike, k: int, among: ArrayLike | None = None) -> tuple[Tensor, Tensor]:
    """Return the best scores of each row and their columns, both (N, k), best first.

    Ties go to the earlier column on every device, so a parent comes before a child of equal score.

    Args:
        scores: (N, L).
        k: How many to take, or all if there are fewer.
        among: (L,) bool, the columns to pick from.

    Example:
        >>> top_labels([[0.2, 0.7, 0.7]], 2)[1].tolist()
        [[1, 2]]
    """
    if k < 1:
        raise ValueError(f"the number of top labels must be 1 or more, got {k}")
    scores = as_matrix(scores, "scores")
    if among is not None:
        allowed = _mask(among, scores).nonzero()[:, 0]
        values, columns = top_labels(scores.index_select(1, allowed), k)
        return values, allowed[columns]
    pieces = [scores]
    if not is_traced(scores):
        pieces = list(scores.split(1 + piece_bytes(scores.device) // (32 * scores.shape[1] + 1)))
    columns = torch.cat([_best_columns(piece, min(k, scores.shape[1])) for piece in pieces])
    return scores.gather(1, columns), columns


def _best_columns(scores: Tensor, k: int) -> Tensor:
    """Return each row's best columns, NaN counting as infinity. `topk` breaks ties as it likes."""
    scores, width = scores.nan_to_num(torch.inf, torch.inf, -torch.inf), scores.shape[1]
    cut = scores.topk(k, dim=1).values[:, -1:]
    earliness = torch.arange(width, 0, -1, dtype=torch.int32, device=scores.device)
    priority = (earliness * (scores == cut)).masked_fill_(scores > cut, width + 1)
    columns = priority.topk(k, dim=1, sorted=False).indices.sort(dim=1).values
    return columns.gather(1, scores.gather(1, columns).argsort(dim=1, descending=True, stable=True))


def _mask(among: ArrayLike, scores: Tensor) -> Tensor:
    mask = as_tensor(among)
    if mask.shape != scores.shape[1:]:
        raise ValueError(
            f"among must hold a bool for each of {scores.shape[1]} labels, got {tuple(mask.shape)}"
        )
    return mask.to(scores.device, torch.bool)


def _in_label_order(scores: MatrixLike, hierarchy: Hierarchy, by_label: bool) -> Tensor:
    """Return the scores as a tensor. `by_label` says that some other argument has an entry for each label."""
    ordered = in_order(scores, hierarchy)
    if by_label and ordered is not scores:
        raise ValueError(
            "the columns of scores are not in the order of hierarchy.names, so it is unclear which label "
            "each entry of threshold or among is for: put all of them in that order"
        )
    check_width(matrix := as_scores(ordered), hierarchy)
    return matrix


def _settled(chosen: Tensor, scores: Tensor, hierarchy: Hierarchy, rules: LabelRules | None) -> Tensor:
    """Return the chosen labels, changed until they break no rule."""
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
