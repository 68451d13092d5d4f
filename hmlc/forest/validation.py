"""From what users pass as X, Y and sample weights to checked tensors."""

from collections.abc import Sequence
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np
import torch
from torch import Tensor

from pcanet_torch._core import ranks
from pcanet_torch._core.arrays import ArrayLike, as_tensor

from ..decisions.ancestry import with_ancestors
from ..hierarchy.hierarchy import Hierarchy
from .coded_data import bad_value
from .codes import MAX_ROWS
from .csr import Matrix
from .frames import Categories, Schema, frame_values, is_frame
from .training_rows import TrainingRows, gathered

if TYPE_CHECKING:
    from pandas import DataFrame, Series
    from scipy.sparse import sparray, spmatrix

MAX_COLUMNS = 1 << 24

_MISSING_GROUPS = ("", "None", "nan", "<NA>", "NaT")

Features: TypeAlias = "ArrayLike | DataFrame | sparray | spmatrix | Matrix"
Targets: TypeAlias = "ArrayLike | DataFrame | Series | sparray | spmatrix"
Weights: TypeAlias = "ArrayLike | Series"
Groups: TypeAlias = "ArrayLike | Series | Sequence[str]"


class Examples(NamedTuple):
    """Training rows. `labels` is in compressed rows, and `weights` is None if all weigh the same."""

    features: TrainingRows
    nominal: Tensor
    labels: Matrix
    weights: Tensor | None


def feature_matrix(X: Any, schema: Schema, dtype: torch.dtype | None = None) -> Matrix:
    """Return any `Features` as a `Matrix`. A DataFrame is matched to the `schema`.

    Without a `dtype` the cells are float32 if that holds every value of their own type, and else float64.
    """
    if is_frame(X):
        X = frame_values(X, schema)
    if isinstance(X, np.ma.MaskedArray):
        X = np.ma.filled(X.astype(np.promote_types(X.dtype, np.float32)), np.nan)
    if isinstance(X, Tensor) and X.is_complex():
        raise TypeError("X holds complex numbers: pass real ones")
    if hasattr(X, "tocsr") or (isinstance(X, Tensor) and X.layout != torch.strided):
        _check_shape(X.shape)
        X = _compressed(X)
    elif not isinstance(X, Matrix):
        X = as_tensor(X)
        _check_shape(X.shape)
        X = Matrix.dense(X)
    wide = X.cells.element_size() > (4 if X.cells.is_floating_point() else 2)
    cells = X.cells.to(dtype or (torch.float64 if wide else torch.float32))
    return Matrix(cells, X.offsets, X.columns, X.width)


def examples(
    features: Matrix,
    nominal: ArrayLike | None,
    categories: Categories | None,
    hierarchy: Hierarchy,
    Y: Targets,
    sample_weight: "Weights | None",
    device: torch.device,
    may_share: bool = False,
) -> Examples:
    """Check the arguments of `fit` against each other, and join those of all ranks, or share X out."""
    _check_rows(features.height, least=0)  # a rank may have none
    labels = _label_matrix(Y, hierarchy)
    if labels.height != features.height:
        raise ValueError(f"X has {features.height:,} rows but Y has {labels.height:,}")
    weights = None if sample_weight is None else as_tensor(sample_weight).double()
    if weights is not None and weights.shape != (features.height,):
        raise ValueError(
            f"sample_weight must have the shape ({features.height},), got {tuple(weights.shape)}"
        )
    rows, labels = TrainingRows.of_ranks(features.to(device), may_share), gathered(labels.to(device))
    if len(set(ranks.gather(weights is None))) > 1:
        raise ValueError("sample_weight must be given on every rank or on none")
    if weights is not None:
        weights = ranks.gather_rows(weights.to(device))
        if not (weights.isfinite() & (weights >= 0)).all() or not weights.any():
            raise ValueError("sample_weight must be finite and not negative, and not all zero")
    _check_rows(rows.height, least=1)
    mask = _nominal_mask(nominal, categories, features.width).to(device)
    for message in ranks.gather(bad_value(rows.own, mask)):  # all raise, or the others would wait for ever
        if message:
            raise ValueError(message)
    return Examples(rows, mask, labels, weights)


def group_codes(groups: "Groups | None", rows: int, device: torch.device) -> Tensor | None:
    """Number the groups of all ranks' `rows`. A row whose group is missing is one by itself."""
    if len(set(ranks.gather(groups is None))) > 1:
        raise ValueError("groups must be given on every rank or on none")
    if groups is None:
        return None
    is_coded = isinstance(groups, Tensor) and groups.ndim == 1 and not groups.is_floating_point()
    if all(ranks.gather(is_coded)):
        codes = ranks.gather_rows(as_tensor(groups).to(device, torch.int64))
    else:
        codes = torch.tensor(_numbered(groups), dtype=torch.int64, device=device)
    if len(codes) != rows:
        raise ValueError(f"X has {rows:,} rows but groups has {len(codes):,}")
    return codes


def _numbered(groups: Groups) -> list[int]:
    """Return, for each row of all ranks, the first row of its group."""
    own = getattr(groups, "tolist", lambda: groups)()
    if not isinstance(own, list | tuple | range) or any(isinstance(group, list) for group in own):
        raise ValueError("groups must hold one number or name for each row of X")
    firsts: dict[object, int] = {}
    return [
        row if str(group) in _MISSING_GROUPS else firsts.setdefault(group, row)
        for row, group in enumerate(chain.from_iterable(ranks.gather(own)))
    ]


def _label_matrix(Y: Any, hierarchy: Hierarchy) -> Matrix:
    """Return the labels and their ancestors in compressed rows. Indicators on a GPU stay there."""
    is_there = isinstance(Y, Tensor) and not Y.is_cpu and Y.layout == torch.strided
    if is_there and Y.shape[1:] == (len(hierarchy),) and ((Y == 0) | (Y == 1)).all():
        return Matrix.dense(with_ancestors(Y, hierarchy)).compressed()
    offsets, columns = hierarchy.label_rows(Y)
    return Matrix(torch.ones(len(columns), dtype=torch.bool), offsets, columns.int(), len(hierarchy))


def _check_rows(rows: int, least: int) -> None:
    if not least <= rows <= MAX_ROWS:
        raise ValueError(f"X has {rows:,} rows: a forest takes from 1 to {MAX_ROWS:,}")


def _check_shape(shape: Sequence[int]) -> None:
    if len(shape) != 2:
        raise ValueError(
            f"X must have the shape (rows, columns), got {tuple(shape)}: for one row pass X[None]"
        )
    if not 0 < shape[1] <= MAX_COLUMNS:
        raise ValueError(f"X has {shape[1]:,} columns: a forest takes from 1 to {MAX_COLUMNS:,}")


def _nominal_mask(nominal: ArrayLike | None, categories: Categories | None, width: int) -> Tensor:
    """Mark the columns that are `nominal` or have `categories`."""
    mask = torch.zeros(width, dtype=torch.bool) if nominal is None else as_tensor(nominal)
    if mask.dtype != torch.bool or mask.shape != (width,):
        raise ValueError(
            f"nominal must hold one bool for each of the {width:,} columns of X, "
            f"got {mask.dtype} of shape {tuple(mask.shape)}"
        )
    if categories is not None:
        mask = mask | mask.new_tensor([values is not None for values in categories])
    return mask.contiguous()


def _compressed(X: Any) -> Matrix:
    """Convert a sparse matrix and check its indices, which the kernels trust and no library checks."""
    height, width = X.shape
    if not isinstance(X, Tensor):
        X = X.tocsr()
        offsets, columns, cells = map(as_tensor, (X.indptr, X.indices, X.data))
    elif X.layout == torch.sparse_csr:
        offsets, columns, cells = X.crow_indices(), X.col_indices(), X.values().detach()
    else:
        X = X.detach().to_sparse_coo().coalesce()
        (rows, columns), cells = X.indices(), X.values()
        offsets = torch.searchsorted(rows.contiguous(), torch.arange(height + 1, device=X.device))
    offsets = offsets.long()
    outside = len(columns) > 0 and (columns.min() < 0 or columns.max() >= width)
    ends = len(offsets) == height + 1 and offsets[0] == 0 and offsets[-1] == len(columns) == len(cells)
    if outside or not ends or cells.ndim != 1 or (offsets.diff() < 0).any():
        raise ValueError("X is not a valid sparse matrix: its indices do not fit its shape")
    rising = torch.ones(len(columns) + 1, dtype=torch.bool, device=columns.device)
    rising[1:-1] = columns[1:] > columns[:-1]
    if not rising.index_fill_(0, offsets, True).all():
        places = torch.stack([torch.repeat_interleave(offsets.diff()), columns.long()])
        return _compressed(
            torch.sparse_coo_tensor(places, cells.double(), (height, width), check_invariants=False)
        )
    return Matrix(cells.contiguous(), offsets.contiguous(), columns.int().contiguous(), width)
