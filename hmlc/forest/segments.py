"""Sums, extremes and index arithmetic over ragged rows that are laid end to end."""

import numpy as np
import torch
from torch import Tensor

_STEPS = 2.0**38  # 2²⁴ values of so many steps have a sum within int64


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


def repeatable_sums(values: Tensor) -> Tensor:
    """Sum float64 rows in fixed point, so that the order of adding plays no part. NaN counts as 0."""
    values = values.nan_to_num()
    spans = values.abs().amax(-1, keepdim=True).clamp(min=1e-300)
    return (values / spans * _STEPS).round().long().sum(-1, keepdim=True).double() / _STEPS * spans


def sorted_rows(values: Tensor) -> Tensor:
    """Sort each row, with NaN last. On the CPU NumPy, which needs no indices, is ten times as fast."""
    values = values.contiguous()
    return torch.from_numpy(np.sort(values.numpy())) if values.is_cpu else values.sort().values


def pieces(costs: Tensor, budget: float) -> list[slice]:
    """Cut items into runs that each cost less than `budget` plus one item."""
    lengths = torch.unique_consecutive((costs.cumsum(0) - costs) // budget, return_counts=True)[1]
    bounds = offsets_of(lengths).tolist()
    return list(map(slice, bounds, bounds[1:]))
