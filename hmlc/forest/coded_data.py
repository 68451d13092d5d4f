"""The training data as integers: ranks for values and fixed point for weights, so that every sum is exact."""

import math
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from .codes import MISSING, rank_columns
from .csr import Matrix
from .draws import derive
from .segments import add_by, extreme_by, repeatable_sums

MAX_CATEGORIES = 1024

_SPARSE_BELOW = 0.2  # dense input with a smaller share of non-zeros is walked as sparse


@dataclass(frozen=True, eq=False)
class CodedData:
    """What trees are grown on.

    Attributes:
        codes: int32. A numeric value's rank in its column, counted from the value 0; a nominal value
            itself; or `MISSING`. Dense codes are stored column by column.
        values, zeros: Code c of numeric column j stands for the float32 or float64 `values[zeros[j] + c]`.
        ranges: (columns, 2): the lowest and the highest code of each numeric column, counting 0 among them.
        gaps, varying, nominal: Whether each column has missing values, is not constant, and is nominal.
        categories: One more than the highest nominal value, or 0 without nominal columns.
        density: The share of cells that are not 0.
        labels: Each row's labels, in compressed rows.
        label_weights: int64, at least 1.
        sources: The column of X that each column is. Those that hold only zeros may be left out.
    """

    codes: Matrix
    values: Tensor
    zeros: Tensor
    ranges: Tensor
    gaps: Tensor
    varying: Tensor
    nominal: Tensor
    categories: int
    density: float
    labels: Matrix
    label_weights: Tensor
    sources: Tensor

    @property
    def device(self) -> torch.device:
        return self.values.device

    @cached_property
    def labelsets(self) -> tuple[Matrix, Tensor]:
        """The distinct rows of `labels`, told by a 64-bit hash, and each row's int32 index among them."""
        rows = torch.arange(self.labels.height, device=self.device)
        holders, labels = self.labels.non_zeros(rows)
        numbers = torch.arange(self.labels.width, device=self.device)
        marks = (derive(1, numbers) << 32) | derive(2, numbers)
        distinct, indices = add_by(holders, marks[labels], len(rows)).unique(return_inverse=True)
        return self.labels.take(extreme_by(indices, rows, len(distinct), "amax", 0)), indices.int()

    @cached_property
    def by_column(self) -> Matrix:
        """The `codes`, transposed. Sparse ones, which must be on the CPU, are copied."""
        cells, offsets, columns, width = self.codes
        if offsets is None:
            return Matrix.dense(cells.T)
        from scipy.sparse import csr_array

        turned = csr_array((cells, columns, offsets), shape=(self.codes.height, width)).tocsc()
        cells, offsets, rows = map(torch.from_numpy, (turned.data, turned.indptr, turned.indices))
        return Matrix(cells, offsets.long(), rows.int(), self.codes.height)


def code_data(
    features: Matrix,
    sources: Tensor,
    nominal: Tensor,
    labels: Matrix,
    weights: Tensor,
    bag_weight: int,
    keep_dense: bool,
) -> CodedData:
    """Code the data for trees whose rows weigh `bag_weight` in all. `weights` are the labels' own."""
    density = int(features.cells.count_nonzero()) / (features.height * features.width)
    if density < _SPARSE_BELOW and not keep_dense:
        features = features.compressed()
    cells, (values, zeros, ranges, gaps, varying) = rank_columns(features)
    categories = 0
    if nominal.any():
        chosen = nominal if features.columns is None else nominal[features.columns]
        given = features.cells[..., chosen]
        cells[..., chosen] = given.nan_to_num(MISSING).int()
        categories = int(given.nan_to_num(0).max()) + 1 if given.numel() else 1
    return CodedData(
        features._replace(cells=cells),
        values,
        zeros,
        ranges,
        gaps,
        varying,
        nominal,
        categories,
        density,
        labels,
        _fixed_label_weights(weights, labels, bag_weight).to(cells.device),
        sources,
    )


def bad_value(features: Matrix, nominal: Tensor) -> str | None:
    """Describe a value that `code_data` cannot take, if there is one. It does not look for them itself."""
    cells = features.cells
    if not cells.numel():
        return None
    if torch.stack(cells.nan_to_num(0, torch.inf, -torch.inf).aminmax()).float().isinf().any():
        return "X holds infinity, or a value too large for float32: clip it, or make it NaN for missing"
    if not nominal.any():
        return None
    chosen = nominal if features.columns is None else nominal[features.columns]
    given = cells[..., chosen]
    wrong = (given < 0) | (given >= MAX_CATEGORIES) | (given.frac() > 0)
    if not wrong.any():
        return None
    place = tuple(wrong.nonzero()[0])
    columns = chosen.nonzero()[:, 0] if features.columns is None else features.columns[chosen]
    return (
        f"nominal column {int(columns[place[-1]])} of X holds {float(given[place]):g}: "
        f"number its values 0, 1, 2 and so on, below the limit of {MAX_CATEGORIES}"
    )


def _fixed_label_weights(weights: Tensor, labels: Matrix, bag_weight: int) -> Tensor:
    """Scale by a power of two, as far as Σ weight·count² stays within int64."""
    if not weights.isfinite().all() or not weights.max() > 0:
        raise ValueError("the weights of the labels overflow or vanish: bring w0 closer to 1")
    fine = (weights * 2.0 ** (24 - math.frexp(weights.max())[1])).round().long().clamp(min=1)
    rows, held = labels.non_zeros(torch.arange(labels.height, device=labels.cells.device))
    heaviest = int(add_by(rows, fine.to(rows.device)[held], labels.height).max())
    shift = max((heaviest * bag_weight**2).bit_length() - 60, 0)
    if int(rows.bincount(minlength=1).max()) * bag_weight**2 >= 1 << 60:
        raise ValueError(
            "labels per row times the square of the rows passes the limit of 2^60: use fewer rows"
        )
    return ((fine + (1 << shift) // 2) >> shift).clamp(min=1)


def fixed_row_weights(weights: Tensor, bootstrap: bool) -> Tensor:
    """Turn float64 sample weights into integers. Whole numbers of a moderate sum are kept, and 0 stays 0.

    A bootstrap only draws by them. Without one they are summed and squared, which leaves fewer bits.
    """
    limit = 1 << 30 if bootstrap else min(max(1 << 22, 8 * len(weights)), 1 << 24)
    if weights.sum() <= limit and not weights.frac().any():
        return weights.long()
    shares = weights / weights.max()
    return torch.maximum((shares / repeatable_sums(shares) * limit).round().long(), weights > 0)
