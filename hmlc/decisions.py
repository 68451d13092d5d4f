"""From (N, L) scores to sets of labels that obey the hierarchy. Everything runs on the scores' device."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pcanet_torch.backend import kernel
from pcanet_torch.model import as_tensor

from .hierarchy import Hierarchy
from .ranking import Ranking, as_scores, paired, rank, true_cells

_POSITIVES_FOR_OWN_THRESHOLD = 5


@dataclass(frozen=True)
class LabelRules:
    """What is known of the labels besides their hierarchy. It is settled after scoring.

    Attributes:
        exclusive: Groups in which a row has one label at most: `[["indoor", "outdoor"]]`.
        none_of: Labels that mean "none of these": `{"no persons": ["one person", "group"]}`.
        requires: Labels that need one of some others: `{"portrait": ["one person", "group"]}`.
    """

    exclusive: Sequence[Sequence[str]] = ()
    none_of: Mapping[str, Sequence[str]] = field(default_factory=dict)
    requires: Mapping[str, Sequence[str]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        object.__setattr__(self, "exclusive", [_names(group) for group in self.exclusive])
        for kind in ("none_of", "requires"):
            object.__setattr__(self, kind, {name: _names(of) for name, of in getattr(self, kind).items()})

    def to_dict(self) -> dict[str, Any]:
        """The rules as JSON values, for `from_dict`."""
        return {"exclusive": self.exclusive, "none_of": self.none_of, "requires": self.requires}

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> "LabelRules":
        return cls(**saved)

    def check(self, hierarchy: Hierarchy) -> None:
        """Raise `ValueError` for an unknown label, or for one that is set against its own ancestor."""
        for name, others in self.requires.items():
            _columns(hierarchy, [name, *others])
        opposed = [[name, other] for name, others in self.none_of.items() for other in others]
        for group in (*self.exclusive, *opposed):
            columns = _columns(hierarchy, group)
            implied = hierarchy.encode([[name] for name in group])[:, columns]
            for lower, upper in implied.fill_diagonal_(False).nonzero()[:1].tolist():
                raise ValueError(f"the rules set {group[lower]!r} against {group[upper]!r}, which it implies")

    def broken(self, chosen: Tensor, hierarchy: Hierarchy) -> Tensor:
        """(N, L) bool: the chosen labels that take part in a breach of a rule."""
        broken = torch.zeros_like(chosen)
        for group in (_columns(hierarchy, names) for names in self.exclusive):
            broken[:, group] |= chosen[:, group].sum(1, keepdim=True) > 1
        for rules, wanted in ((self.none_of, False), (self.requires, True)):
            for name, others in rules.items():
                broken[:, hierarchy.index(name)] |= chosen[:, _columns(hierarchy, others)].any(1) != wanted
        return broken & chosen


def cap_by_parents(scores: Tensor, hierarchy: Hierarchy, steps: Sequence[Tensor] | None = None) -> Tensor:
    """Lower each score to the least of its ancestors'. Of indicators, drop labels that lack a parent.

    A caller that must not wait for the device passes `steps_down` as tensors that are already there.
    """
    _check_width(scores, hierarchy)
    by_label = scores.T.clone(memory_format=torch.contiguous_format)
    if steps is None:
        steps = [torch.tensor(step, device=scores.device) for step in steps_down(hierarchy)]
    for parents, children in (step.unbind() for step in steps):
        by_label[children] = torch.minimum(
            by_label.index_select(0, children), by_label.index_select(0, parents)
        )
    return by_label.T.contiguous()


@kernel(cpu="hmlc.decisions:_with_ancestors_by_lists")
def with_ancestors(chosen: Tensor, hierarchy: Hierarchy) -> Tensor:
    """(N, L) bool indicators with the ancestors of each label set."""
    _check_width(chosen, hierarchy)
    votes = chosen.T.to(torch.float32, memory_format=torch.contiguous_format)
    for step in reversed(steps_down(hierarchy)):
        parents, children = torch.tensor(step, device=chosen.device)
        votes.index_add_(0, parents, votes[children].clamp_(max=1))
    return (votes.T > 0).contiguous()


def _with_ancestors_by_lists(chosen: Tensor, hierarchy: Hierarchy) -> Tensor:
    return hierarchy.encode(chosen)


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
    labels, k = scores.shape[1], min(k, scores.shape[1])
    best, columns = scores.topk(min(k + 1, labels), dim=1)
    columns = columns[:, :k]
    if k < labels:  # topk breaks a tie at the cut as it likes, so those rows are chosen again
        cut = (best[:, k] == best[:, k - 1]).nonzero()[:, 0]
        crowded, least = scores[cut], best[cut, k : k + 1]
        above, tied = ~(crowded <= least), crowded == least
        room = (best[cut, :k] == least).sum(1, keepdim=True)
        columns[cut] = (true_cells(above | tied & (tied.cumsum(1) <= room)) % labels).view(len(cut), k)
    columns = columns.sort(dim=1).values
    values, order = scores.gather(1, columns).sort(dim=1, descending=True, stable=True)
    return values, columns.gather(1, order)


def choose_thresholds(truth: Any, scores: Any, per_label: bool = False) -> Tensor:
    """(L,) thresholds with the best F1 on these scores, which should be out of bag or held out.

    One threshold serves all labels, with F1 taken over all pairs. With `per_label`, each label that has
    five positives or more gets its own. Rows of NaN, which no tree left out, are passed over.
    """
    truth, scores = paired(truth, as_scores(scores))
    scored = ~scores.isnan().any(1)
    truth, scores = truth[scored], scores[scored]
    common = _best_thresholds(rank(truth, scores, pooled=True)).nan_to_num(0.5).repeat(scores.shape[1])
    if not per_label:
        return common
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
    scores = as_scores(scores)
    _check_width(scores, hierarchy)
    if top is not None:
        values, columns = top_labels(scores, top, among)
        chosen = torch.zeros_like(scores, dtype=torch.bool).scatter_(1, columns, ~values.isnan())
    else:
        threshold = as_tensor(threshold).to(scores.device, scores.dtype)
        if threshold.shape not in ((), (1,), (len(hierarchy),)) or threshold.isnan().any():
            raise ValueError(f"threshold must be a number or {len(hierarchy)} numbers, got {threshold}")
        chosen = scores >= threshold
    chosen = with_ancestors(chosen, hierarchy)
    if rules is None:
        return chosen
    rules.check(hierarchy)
    chosen = _drop_breaches(chosen, scores, hierarchy, rules, vacant=_columns(hierarchy, rules.none_of))
    for name, others in rules.none_of.items():
        column = hierarchy.index(name)
        chosen[:, column] = ~chosen[:, _columns(hierarchy, others)].any(1) & ~scores[:, column].isnan()
    return _drop_breaches(with_ancestors(chosen, hierarchy), scores, hierarchy, rules, vacant=[])


def _drop_breaches(
    chosen: Tensor, scores: Tensor, hierarchy: Hierarchy, rules: LabelRules, vacant: list[int]
) -> Tensor:
    chosen[:, vacant] = False
    for group in (_columns(hierarchy, names) for names in rules.exclusive):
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
    f1 = 2 * true / (true + ranking.false_above + ranking.false_at + ranking.positives[ranking.label])
    f1 = f1 * (ranking.score > 0)
    best = torch.zeros_like(ranking.positives).scatter_reduce_(0, ranking.label, f1, "amax")
    winners = (f1 == best[ranking.label]) & (f1 > 0)
    halfway = (ranking.score + ranking.next_score) / 2
    halfway = torch.where(halfway > ranking.next_score, halfway, ranking.score)
    thresholds = halfway.new_full(best.shape, torch.nan)
    return thresholds.scatter_reduce_(0, ranking.label[winners], halfway[winners], "amax", include_self=False)


@lru_cache(maxsize=8)
def steps_down(hierarchy: Hierarchy) -> list[NDArray[np.int64]]:
    """The edges as (parents, children) batches from the top down, with no child twice in a batch."""
    steps = defaultdict(list)
    for child, parents in enumerate(hierarchy.parents):
        for turn, parent in enumerate(parents):
            steps[hierarchy.depths[child], turn].append((parent, child))
    return [np.array(steps[step]).T.copy() for step in sorted(steps)]


def _columns(hierarchy: Hierarchy, names: Iterable[str]) -> list[int]:
    try:
        return [hierarchy.index(name) for name in names]
    except ValueError as error:
        raise ValueError(f"in the rules: {error}") from None


def _names(names: Iterable[str]) -> list[str]:
    listed = [] if isinstance(names, str) else list(names)
    if not listed or not all(isinstance(name, str) for name in listed):
        raise ValueError(f"a rule needs a list of one or more labels, as text, got {names!r}")
    return listed


def _check_width(matrix: Tensor, hierarchy: Hierarchy) -> None:
    if matrix.ndim != 2 or matrix.shape[1] != len(hierarchy):
        raise ValueError(
            f"expected the shape (rows, {len(hierarchy)}), a column a label, got {tuple(matrix.shape)}"
        )
