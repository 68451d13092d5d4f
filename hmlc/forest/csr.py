"""A matrix that is dense or in compressed rows (CSR): the one form of features, codes and labels."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from .segments import add_by, offsets_of, spread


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

    def non_zeros(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """List the cells of some compressed rows: for each, its row's index in `rows`, and its column."""
        assert self.offsets is not None and self.columns is not None
        holders, places = spread(self.offsets[rows], self.offsets[rows + 1])
        return holders, self.columns[places].long()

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

    def filled_columns(self) -> Tensor:
        """Return whether each column holds anything but 0."""
        if self.columns is None:
            return self.cells.any(0)
        return add_by(self.columns, (self.cells != 0).int(), self.width) > 0

    def with_columns(self, kept: Tensor, width: int) -> "Matrix":
        """Return the `kept` columns, which rise, and then columns of zeros up to `width`. No 0 is stored."""
        cells, offsets, columns, _ = self
        is_same = len(kept) == width == self.width
        if offsets is None or columns is None:
            return self if is_same else Matrix.dense(functional.pad(cells[:, kept], (0, width - len(kept))))
        if not is_same:
            renumbered = columns.new_full((self.width,), -1)
            renumbered[kept] = torch.arange(len(kept), dtype=torch.int32, device=kept.device)
            columns = renumbered.index_select(0, columns)
        stored = (cells != 0) & (columns >= 0)
        if not stored.all():
            cells, offsets, columns = cells[stored], offsets_of(stored)[offsets], columns[stored]
        return Matrix(cells, offsets, columns, width)

    def without_empty_columns(self) -> tuple["Matrix", Tensor]:
        """Return the columns that hold anything but 0 (or else the first), and their indices."""
        kept = marked_or_first(self.filled_columns())
        return self.with_columns(kept, len(kept)), kept


def marked_or_first(marks: Tensor) -> Tensor:
    """Return the indices that are marked, or 0 alone if none is."""
    return (marks if marks.any() else marks.index_fill(0, marks.new_zeros(1).long(), True)).nonzero()[:, 0]
