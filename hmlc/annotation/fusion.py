"""Joining the members' scores into one, with everything chosen on their out-of-bag scores."""

import itertools
from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn import functional

from pcanet_torch._core.model import Model

from ..decisions import cap_by_parents, choose_thresholds
from ..hierarchy.hierarchy import Hierarchy

# A concept's weights are half its own and half the common ones when it has this many photos.
_POSITIVES_FOR_OWN_WEIGHTS = 100
_FEW = 5
_LEAST_MIDPOINT = 0.2  # of a leaf's clearest cases; with few photos the best F1 can lie at 0


class Fusion(Model):
    """(members, N, L) probabilities to (N, L) scores in [0, 1], no child above its parent.

    A member's NaN, such as that of EXIF for a photo without any, counts as the label's frequency.

    Attributes:
        weights: (members, L).
        scales: (L,) what a leaf's rise above its baseline is measured in. Empty without balancing.
        tags: (L,) bool: the labels that are the most specific ones of some training photo.
    """

    frequencies: Tensor
    weights: Tensor
    scales: Tensor
    midpoint: Tensor
    thresholds: Tensor
    tags: Tensor

    def __init__(self, hierarchy: Hierarchy) -> None:
        super().__init__()
        self.hierarchy = hierarchy
        for name in "frequencies", "weights", "scales", "midpoint", "thresholds", "tags":
            self.register_buffer(name, torch.empty(0))

    def fit(self, members: Tensor, labels: Tensor, weights: Sequence[float] | None, balance: bool) -> Self:
        """Without `weights`, each concept gets its own."""
        self.frequencies, self.tags = labels.float().mean(0), _most_specific(labels, self.hierarchy).any(0)
        if weights is None:
            self.weights = _least_squares(self._rises(members), labels)
        else:
            self.weights = (members.new_tensor(weights) / sum(weights))[:, None].repeat(1, labels.shape[1])
        self.scales = self.midpoint = members.new_empty(0)
        if balance:
            self._balance(self._above_baseline(self._fused(members)), labels)
        self.thresholds = choose_thresholds(labels, self(members)).float()
        return self

    def forward(self, members: Tensor) -> Tensor:
        fused = self._fused(members)
        probabilities = fused.clamp(0, 1)
        if not len(self.scales):
            return probabilities
        odds = (self._strengths(self._above_baseline(fused)) / self.midpoint).square_()
        leaves = list(self.hierarchy.leaves)
        probabilities[:, leaves] = (odds / (1 + odds))[:, leaves]
        return _lift_parents(probabilities, self.hierarchy)

    def _fused(self, members: Tensor) -> Tensor:
        """Not yet clipped to [0, 1]: values below 0 still rank the photos."""
        rises = (self._rises(members) * self.weights[:, None]).sum(0)
        return cap_by_parents(rises + self.frequencies, self.hierarchy)

    def _rises(self, members: Tensor) -> Tensor:
        return (members - self.frequencies).nan_to_num_(0)

    def _above_baseline(self, fused: Tensor) -> Tensor:
        """The baseline is how often a label is present or, if rarer, absent. Usual labels start ahead."""
        return fused - torch.minimum(self.frequencies, 1 - self.frequencies)

    def _balance(self, rises: Tensor, labels: Tensor) -> None:
        """Measure each label against its own clearest cases: as many photos as half its positives."""
        counts = labels.sum(0) // 2 + 1
        highest = rises.topk(int(counts.max()), dim=0).values.cumsum(0)
        self.scales = (highest.gather(0, counts[None] - 1)[0] / counts).clamp_(min=1e-3)
        leaves = list(self.hierarchy.leaves)
        best = choose_thresholds(labels[:, leaves], self._strengths(rises)[:, leaves])
        self.midpoint = best[:1].clamp(min=_LEAST_MIDPOINT)

    def _strengths(self, rises: Tensor) -> Tensor:
        return functional.softplus(rises / self.scales, beta=10) * (self.frequencies > 0)

    def _check(self) -> None:
        if len(self.frequencies) not in (0, len(self.hierarchy)):
            raise ValueError(f"it was fitted for {len(self.frequencies)} labels, not {len(self.hierarchy)}")

    def extra_repr(self) -> str:
        return ""


def skill(scores: Tensor, labels: Tensor) -> Tensor:
    """The share of the labels' variance that a member's out-of-bag scores can explain."""
    centred = labels.float() - labels.float().mean(0)
    rises = (scores - labels.float().mean(0)).nan_to_num_(0)
    return functional.cosine_similarity(rises.flatten(), centred.flatten(), dim=0).clamp(min=0.01).square()


def _least_squares(rises: Tensor, labels: Tensor) -> Tensor:
    """Non-negative weights (members, L) that predict each label best, drawn towards those best for all."""
    by_label, positives = rises.permute(2, 0, 1), labels.sum(0).double().cpu()
    centred = (labels.float() - labels.float().mean(0)).T[..., None]
    grams, sums = (by_label @ by_label.mT).double().cpu(), (by_label @ centred)[..., 0].double().cpu()
    # Per positive photo, so that rare labels have a say in the common weights.
    shares = 1 / (positives + _FEW) / (positives / (positives + _FEW)).sum().clamp(min=1e-9)
    typical = (grams * shares[:, None, None]).sum(0)
    # Without a ridge, a member that hardly varies out of bag could get any weight at all.
    typical.diagonal().add_(0.01 * typical.diagonal().mean() + 1e-9)
    common = _non_negative(typical[None], (sums * shares[:, None]).sum(0)[None])
    pull = _POSITIVES_FOR_OWN_WEIGHTS * typical
    own = _non_negative(grams + pull, sums + common @ pull)
    # A little of every member breaks ties, and keeps a handful of photos from giving all-zero weights.
    return (own + 0.25 / len(rises)).T.to(rises.device, torch.float32).contiguous()


def _non_negative(grams: Tensor, sums: Tensor) -> Tensor:
    """Minimise ½wᵀGw − sᵀw over w ≥ 0 for a batch of problems, a coordinate at a time."""
    weights = torch.zeros_like(sums)
    for _, member in itertools.product(range(50), range(sums.shape[1])):
        slope = sums[:, member] - (grams[:, member] * weights).sum(1)
        weights[:, member] = (weights[:, member] + slope / grams[:, member, member]).clamp(min=0)
    return weights


def _edges(pairs: Any, device: torch.device) -> tuple[Tensor, ...]:
    return torch.tensor(list(pairs), dtype=torch.int64, device=device).view(-1, 2).unbind(1)


def _most_specific(labels: Tensor, hierarchy: Hierarchy) -> Tensor:
    parents, children = _edges(hierarchy.edges, labels.device)
    below = torch.zeros_like(labels, dtype=torch.float32).index_add_(1, parents, labels[:, children].float())
    return labels & (below == 0)


def _lift_parents(scores: Tensor, hierarchy: Hierarchy) -> Tensor:
    """From the bottom up, a parent gets the chance that it or its best child is right."""

    def depth(edge: tuple[int, int]) -> int:
        return -hierarchy.depths[edge[0]]

    for _, edges in itertools.groupby(sorted(hierarchy.edges, key=depth), depth):
        parents, children = _edges(edges, scores.device)
        best = torch.zeros_like(scores)
        best.scatter_reduce_(1, parents.expand(len(scores), -1), scores[:, children], "amax")
        scores = (best + (1 - best) * scores).clamp_(max=1)
    return scores
