"""Sums, extremes and index arithmetic over ragged rows that are laid end to end."""

import torch
from torch import Tensor


def offsets_of(lengths: Tensor) -> Tensor:
    """Where each of some runs starts when they are laid end to end, and last where they end."""
    return torch.nn.functional.pad(lengths.cumsum(0), (1, 0))


def spread(starts: Tensor, stops: Tensor) -> tuple[Tensor, Tensor]:
    """Lay the ranges start:stop end to end. Return, for each element, its range and its value."""
    lengths = (stops - starts).long()
    owners = torch.repeat_interleave(lengths)
    return owners, torch.arange(len(owners), device=owners.device) + (stops - lengths.cumsum(0)).take(owners)


def add_by(groups: Tensor, values: Tensor, count: int) -> Tensor:
    """The sum of the `values` in each of `count` groups."""
    return values.new_zeros(count, *values.shape[1:]).index_add_(0, groups, values)


def extreme_by(groups: Tensor, values: Tensor, count: int, reduce: str, start: float) -> Tensor:
    """The "amin" or "amax" of `start` and the `values` in each of `count` groups."""
    return values.new_full((count,), start).scatter_reduce_(0, groups, values, reduce)


def first_best(groups: Tensor, scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Each group's highest score and the first index that has it. An empty group has -inf and any index."""
    best = extreme_by(groups, scores, count, "amax", -torch.inf)
    last = max(len(scores) - 1, 0)
    indices = torch.arange(len(scores), device=scores.device).masked_fill_(scores < best[groups], last)
    return best, extreme_by(groups, indices, count, "amin", last)


def running_sums(values: Tensor, runs: Tensor) -> Tensor:
    """Cumulative integer sums that start again wherever `runs` changes. Overflow between runs cancels."""
    _, run, lengths = torch.unique_consecutive(runs, return_inverse=True, return_counts=True)
    sums = values.cumsum(0)
    return sums - (sums - values)[lengths.cumsum(0) - lengths][run]


def pieces(costs: Tensor, budget: float) -> list[slice]:
    """Cut items into runs that each cost less than `budget` plus one item."""
    lengths = torch.unique_consecutive((costs.cumsum(0) - costs) // budget, return_counts=True)[1]
    bounds = offsets_of(lengths).tolist()
    return list(map(slice, bounds, bounds[1:]))
