"""Combining the scores of one plant's photos."""

from collections.abc import Hashable, Sequence

import torch
from torch import Tensor

FUSIONS = ("borda", "mean")
# The paper gives neither. On pairs of held-out Kew training images, nearby values score the same.
LIST_LENGTH = 10
GENUS_SHARE = 0.1


def number(keys: Sequence[Hashable]) -> Tensor:
    """Number the distinct keys in order of appearance, and return each entry's number."""
    numbers: dict[Hashable, int] = {}
    keys = keys.tolist() if isinstance(keys, Tensor) else keys  # equal tensors hash apart
    return torch.tensor([numbers.setdefault(key, len(numbers)) for key in keys], dtype=torch.int64)


def group_means(values: Tensor, groups: Tensor) -> Tensor:
    """Average the rows of `values` by `groups`, as `number` gives them."""
    sizes = groups.bincount()
    sums = values.new_zeros(len(sizes), *values.shape[1:]).index_add_(0, groups, values)
    return sums / sizes.view(-1, *[1] * (values.ndim - 1))


def borda_votes(
    scores: Tensor, genera: Tensor, length: int = LIST_LENGTH, share: float = GENUS_SHARE
) -> Tensor:
    """Give 1/rank to each photo's `length` best species, and `share` of that to their genus-mates."""
    best = scores.argsort(dim=1, descending=True, stable=True)[:, :length]
    worth = 1 / torch.arange(1, best.shape[1] + 1, dtype=scores.dtype, device=scores.device)
    votes = torch.zeros_like(scores).scatter_(1, best, worth * (scores.gather(1, best) > 0))
    by_genus = torch.zeros_like(votes).index_add_(1, genera, votes)
    return votes + share * (by_genus[:, genera] - votes)


def fuse(scores: Tensor, observations: Tensor, genera: Tensor, fusion: str) -> Tensor:
    """Turn `(photos, species)` scores into `(observations, species)` scores with the same mean total.

    "mean" averages them. "borda" gives each species its share of the votes, and the mean breaks ties.
    """
    if fusion not in FUSIONS:
        raise ValueError(f"unknown fusion {fusion!r}: choose one of {', '.join(FUSIONS)}")
    scores = scores.double()
    mean = group_means(scores, observations)
    if fusion == "mean":
        return mean
    votes = group_means(borda_votes(scores, genera), observations) + 1e-9 * mean
    return votes / votes.sum(1, keepdim=True) * mean.sum(1, keepdim=True)
