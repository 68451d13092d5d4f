"""A matrix that is dense or in compressed rows, and the index arithmetic for ragged rows."""

from typing import NamedTuple

import torch
from torch import Tensor


class Matrix(NamedTuple):
    """A dense matrix if `offsets` is None, with the (rows, columns) values in `cells`.

    Otherwise row i has `cells[offsets[i]:offsets[i + 1]]` in those `columns`, which rise, and is 0 elsewhere.
    """

    cells: Tensor
    offsets: Tensor | None
    columns: Tensor | None
    width: int

    @classmethod
    def dense(cls, cells: Tensor) -> "Matrix":
        return cls(cells, None, None, cells.shape[1])

    @property
    def height(self) -> int:
        return self.cells.shape[0] if self.offsets is None else self.offsets.shape[0] - 1

    def to(self, device: torch.device) -> "Matrix":
        if self.offsets is None or self.columns is None:
            return Matrix.dense(self.cells.to(device))
        return Matrix(self.cells.to(device), self.offsets.to(device), self.columns.to(device), self.width)

    def rows(self, start: int, stop: int) -> "Matrix":
        """A view of some rows. Its `offsets` need not start at 0."""
        if self.offsets is None:
            return Matrix.dense(self.cells[start:stop])
        return self._replace(offsets=self.offsets[start : stop + 1])

    def take(self, rows: Tensor) -> "Matrix":
        if self.offsets is None or self.columns is None:
            return Matrix.dense(self.cells[rows])
        starts, stops = self.offsets[rows], self.offsets[rows + 1]
        places = spread(starts, stops)[1]
        return Matrix(
            self.cells.take(places), offsets_of(stops - starts), self.columns.take(places), self.width
        )

    def compressed(self) -> "Matrix":
        """The same matrix in compressed rows."""
        if self.offsets is not None:
            return self
        rows, columns = self.cells.nonzero().unbind(1)
        offsets = torch.searchsorted(rows.contiguous(), torch.arange(self.height + 1, device=rows.device))
        return Matrix(self.cells[rows, columns], offsets, columns.int(), self.width)

    def to_dense(self) -> Tensor:
        if self.offsets is None or self.columns is None:
            return self.cells
        rows, places = spread(self.offsets[:-1], self.offsets[1:])
        dense = self.cells.new_zeros(self.height, self.width)
        return dense.index_put_((rows, self.columns[places].long()), self.cells[places])

    def at(self, rows: Tensor, columns: Tensor) -> Tensor:
        """The values at pairs of indices, which broadcast against each other."""
        if self.offsets is None or self.columns is None:
            return self.cells[rows, columns]
        rows, columns = torch.broadcast_tensors(rows, columns)
        if not len(self.cells):
            return self.cells.new_zeros(rows.shape)
        low, stop = self.offsets[rows], self.offsets[rows + 1]
        high, last = stop, len(self.cells) - 1
        for _ in range(self.width.bit_length()):
            middle = (low + high) >> 1
            below = (self.columns[middle.clamp(max=last)] < columns) & (middle < high)
            low, high = torch.where(below, middle + 1, low), torch.where(below, high, middle)
        place = low.clamp(max=last)
        return torch.where((low < stop) & (self.columns[place] == columns), self.cells[place], 0)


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
