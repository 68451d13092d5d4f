"""Features that are nearly all zero, as word counts are: the primal solver's passes over the others alone."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from .._core import ranks
from .._core.memory import piece_bytes
from .._core.threads import parallel_map
from .dual import MOST_ROWS
from .gram import tile_bytes
from .matrix import FeatureMatrix

_DENSEST = 0.02
_PASS_PRICE = 20_000  # a fit's passes, per value and problem, in multiply-adds of a Gram matrix
_BYTES = 100  # that a fit takes per non-zero value, and per weight


class _Lists(NamedTuple):
    """A matrix as the non-zero values of each row in turn."""

    columns: Tensor
    starts: Tensor
    values: dict[torch.dtype, Tensor]

    def apply(self, vectors: Tensor) -> Tensor:
        """Return `vectors @ matrix.T`."""
        table, values = vectors.T.contiguous(), self.values[vectors.dtype]
        return embedding_bag(self.columns, table, self.starts, mode="sum", per_sample_weights=values).T


def _lists(rows: Tensor, columns: Tensor, values: Tensor, count: int) -> _Lists:
    rows, order = rows.sort(stable=True)
    starts = torch.searchsorted(rows, torch.arange(count, device=rows.device))
    listed = values[order]
    return _Lists(columns[order], starts, {torch.float32: listed.float(), torch.float64: listed})


class SparseMatrix(FeatureMatrix):
    """The same matrix as `dense`, with its non-zero values listed by row and by column."""

    def __init__(self, dense: FeatureMatrix) -> None:
        vars(self).update(vars(dense))
        width = self.values.shape[1]
        step = max(1, piece_bytes(self.device) // (16 * width))

        def places(top: int) -> np.ndarray:
            return np.flatnonzero(self.values[top : top + step].bool().numpy()) + top * width

        flat = torch.from_numpy(np.concatenate(parallel_map(places, range(0, self.rows, step))))
        rows, columns = flat // width, flat % width
        values = self.values[rows, columns].double()
        if self.intercept:
            every = torch.arange(self.rows, device=self.device)
            rows, columns = torch.cat([rows, every]), torch.cat([columns, torch.full_like(every, width)])
            values = torch.cat([values, values.new_ones(self.rows)])
        self.by_row = _lists(rows, columns, values, self.rows)
        self.by_column = _lists(columns, rows, values, self.columns)

    def times(self, weights: Tensor) -> Tensor:
        return self.by_row.apply(weights).contiguous()

    def masked_sum(self, factors: Tensor, along: Tensor | None = None) -> Tensor:
        return self.by_column.apply(factors if along is None else self.by_row.apply(along) * factors)


def is_sparse(matrix: FeatureMatrix, problems: int, exact: bool) -> bool:
    """Whether passes over the non-zero values are likely to take less time and memory than a Gram matrix.

    An `exact` one, from int8 products, takes a quarter of the time.
    """
    if matrix.device.type != "cpu" or not matrix.values.is_cpu or ranks.size() > 1:
        return False
    # Each bounds the non-zero values per column. The weights cost time and memory even where there are none.
    rows, price = matrix.rows, _PASS_PRICE * (4 if exact else 1) * max(problems, 8)
    room = 8 * min(rows, MOST_ROWS) ** 2 + 2 * tile_bytes(matrix.device)
    most = min(
        _DENSEST * rows, rows * min(rows, 8000) / price - 6, room / (_BYTES * matrix.columns) - problems
    )
    return most > 0 and rows * float(matrix.own_rows(matrix.sample(32), torch.bool).float().mean()) < most
