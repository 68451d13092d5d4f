"""The X of a fit. Every rank has all of it or, where that would not fit, the rows that it was given."""

from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

import torch
from torch import Tensor

from pcanet_torch._core import ranks
from pcanet_torch._core.budget import card_budget, memory_budget

from .csr import Matrix
from .segments import offsets_of

_MOST_COPIED = 1 / 8  # of a rank's memory. A fit takes about four times its X


class TrainingRows(NamedTuple):
    """A matrix of `height` rows. This rank has its `own`, from the `first` on: all, unless they are `shared`.

    Every rank must make the same calls, as they may exchange rows.
    """

    own: Matrix
    height: int
    first: int = 0
    shared: bool = False

    @classmethod
    def of_ranks(cls, given: Matrix, may_share: bool) -> "TrainingRows":
        """Join the rows that each rank was `given`, in rank order."""
        if ranks.size() == 1:
            return cls(given, given.height)
        kind = given.width, given.height, given.offsets is None, given.cells.dtype == torch.float64
        widths, heights, dense, wide = zip(*ranks.gather(kind), strict=True)
        if len(set(widths)) > 1:
            raise ValueError(f"the ranks have different numbers of columns: {widths}")
        given = given._replace(cells=given.cells.double()) if any(wide) else given
        given = given if all(dense) else given.compressed()
        memory = card_budget(given.cells.device) if given.cells.is_cuda else memory_budget()
        size = sum(ranks.gather(given.cells.nbytes * (1 if all(dense) else 2)))
        if may_share and size > _MOST_COPIED * min(ranks.gather(memory)):
            return cls(given, sum(heights), sum(heights[: ranks.rank()]), shared=True)
        return cls(gathered(given), sum(heights))

    @property
    def width(self) -> int:
        return self.own.width

    def holders(self) -> AbstractContextManager[None]:
        """Limit the steps of `ranks` to those that have the rows between them: all, or this one alone."""
        return nullcontext() if self.shared else ranks.alone()

    def take(self, rows: Tensor) -> Matrix:
        """Return some rows, on every rank."""
        if not self.shared:
            return self.own.take(rows)
        places, own = self.share_of(rows)
        return gathered(own).take(ranks.gather_rows(places).argsort())

    def share_of(self, rows: Tensor) -> tuple[Tensor, Matrix]:
        """Deal out some rows among the ranks. Return where this one's are in `rows`, and those rows."""
        if self.shared:
            places = ((rows >= self.first) & (rows < self.first + self.own.height)).nonzero()[:, 0]
        else:
            places = torch.arange(len(rows), device=rows.device).tensor_split(ranks.size())[ranks.rank()]
        return places, self.own.take(rows[places] - self.first)

    def columns(self, wanted: Tensor, width: int | None = None) -> Matrix:
        """Return all rows of the `wanted` columns, which rise, on every rank. Zeros pad them to `width`."""
        with self.holders():
            return gathered(self.own.with_columns(wanted, width or len(wanted)))


def gathered(matrix: Matrix) -> Matrix:
    """Join the rows of all ranks, which are of one width, type and layout."""
    if ranks.size() == 1:
        return matrix
    cells, offsets, columns, width = matrix
    if offsets is None or columns is None:
        return Matrix.dense(ranks.gather_rows(cells))
    lengths = ranks.gather_rows(offsets.diff())
    return Matrix(ranks.gather_rows(cells), offsets_of(lengths), ranks.gather_rows(columns), width)
