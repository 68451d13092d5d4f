"""From what users pass as X and as sample weights to checked tensors."""

import re
import zlib
from collections.abc import Sequence
from numbers import Number, Real
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pcanet_torch._core import ranks
from pcanet_torch._core.arrays import as_tensor

from ..hierarchy.hierarchy import Hierarchy
from .codes import MAX_ROWS
from .matrix import Matrix, offsets_of
from .table import MAX_CATEGORIES, check_categories

MAX_COLUMNS = 1 << 24

_NUMBER = re.compile(r"\s*[-+]?(\d+([.,]\d*)?|\.\d+)([eE][-+]?\d+)?\s*")
_FEW_NUMBERS = 10

Categories = Sequence[Sequence[str] | None]


class Examples(NamedTuple):
    """Training rows. `labels` is in compressed rows, and `weights` is None if all weigh the same."""

    features: Matrix
    nominal: Tensor
    labels: Matrix
    weights: Tensor | None

    def checksum(self) -> int:
        """Of the labels and weights, to tell the training rows from others."""
        checksum = 0
        for part in self.labels.offsets, self.labels.columns, self.weights:
            checksum = (
                checksum if part is None else zlib.crc32(part.cpu().contiguous().numpy().data, checksum)
            )
        return checksum


def is_frame(X: Any) -> bool:
    return hasattr(X, "iloc") and hasattr(X, "columns")


def describe_frame(frame: Any, names: Sequence[str] | None) -> tuple[list[str], Categories]:
    """The names of a DataFrame's columns, or of those in `names`, and the values of the nominal ones."""
    frame = _by_name(frame, names)
    categories: list[list[str] | None] = []
    for name, column in frame.infer_objects().items():
        if column.dtype.kind in "mM":
            raise TypeError(f"column {name!r} of X holds times: turn them into numbers")
        values = None if _is_numeric(column) else {_text(value) for value in column.dropna().unique()}
        if values and column.dtype.name != "category":
            words = sorted(value for value in values if not _NUMBER.fullmatch(value))
            if len(values) - len(words) > max(_FEW_NUMBERS, 10 * len(words)):
                raise TypeError(
                    f"column {name!r} of X holds numbers as text{f' beside {words[0]!r}' if words else ''}: "
                    'use pandas.to_numeric(column, errors="coerce"), or astype("category") if they are codes'
                )
        categories.append(None if values is None else sorted(values))
    for index, shares in enumerate(zip(*ranks.gather(categories), strict=True)):
        if any(share is not None for share in shares):
            categories[index] = joined = sorted({value for share in shares for value in share or ()})
            if len(joined) > MAX_CATEGORIES:
                raise ValueError(
                    f"column {frame.columns[index]!r} of X has {len(joined):,} different values, past "
                    f"the limit of {MAX_CATEGORIES:,} for a nominal column: drop it, or make it numeric"
                )
    return [str(name) for name in frame.columns], categories


def feature_matrix(
    X: Any, names: Sequence[str] | None = None, categories: Categories | None = None
) -> Matrix:
    """X as float32. A DataFrame's columns are matched to `names`, and its values to `categories`."""
    if is_frame(X):
        X = _frame_values(_by_name(X, names), categories)
    if isinstance(X, np.ma.MaskedArray):
        X = np.ma.filled(X.astype(np.float32), np.nan)
    if isinstance(X, Tensor) and X.is_complex():
        raise TypeError("X holds complex numbers: pass real ones")
    if hasattr(X, "tocsr") or (isinstance(X, Tensor) and X.layout != torch.strided):
        _check_shape(X.shape)
        return _compressed(X)
    cells = as_tensor(X)
    _check_shape(cells.shape)
    return Matrix.dense(cells.float())


def checked_names(
    names: Sequence[str] | None, categories: Categories | None, width: int
) -> tuple[Sequence[str] | None, Categories | None]:
    """Copies of the names of the columns and of their values, as tuples of text."""
    for argument, given in ("feature_names", names), ("categories", categories):
        if given is not None and len(given) != width:
            raise ValueError(f"{argument} has {len(given):,} entries, but X has {width:,} columns")
    if categories is not None:
        categories = tuple(None if values is None else tuple(map(_text, values)) for values in categories)
    return None if names is None else tuple(map(str, names)), categories


def examples(
    features: Matrix,
    nominal: Any,
    categories: Categories | None,
    hierarchy: Hierarchy,
    Y: Any,
    sample_weight: Any,
    device: torch.device,
) -> Examples:
    """Check the arguments of `fit` against each other, and join those of all ranks."""
    _check_rows(features.height, least=0)  # a rank may have none
    offsets, columns = hierarchy.label_rows(Y)
    if len(offsets) - 1 != features.height:
        raise ValueError(f"X has {features.height:,} rows but Y has {len(offsets) - 1:,}")
    labels = Matrix(torch.ones(len(columns), dtype=torch.bool), offsets, columns.int(), len(hierarchy))
    weights = None if sample_weight is None else as_tensor(sample_weight).double()
    if weights is not None and weights.shape != (features.height,):
        raise ValueError(
            f"sample_weight must have the shape ({features.height},), got {tuple(weights.shape)}"
        )
    features, labels = _gathered(features.to(device)), _gathered(labels.to(device))
    if len(set(ranks.gather(weights is None))) > 1:
        raise ValueError("sample_weight must be given on every rank or on none")
    if weights is not None:
        weights = ranks.gather_rows(weights.to(device))
        if not (weights.isfinite() & (weights >= 0)).all() or not weights.any():
            raise ValueError("sample_weight must be finite and not negative, and not all zero")
    _check_rows(features.height, least=1)
    if (
        features.cells.numel()
        and torch.stack(features.cells.nan_to_num(0, torch.inf, -torch.inf).aminmax()).isinf().any()
    ):
        raise ValueError(
            "X holds infinity, or a value too large for float32: clip it, or make it NaN for missing"
        )
    mask = _nominal_mask(nominal, categories, features.width).to(device)
    check_categories(features, mask)
    return Examples(features, mask, labels, weights)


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


def _nominal_mask(nominal: Any, categories: Categories | None, width: int) -> Tensor:
    mask = torch.zeros(width, dtype=torch.bool) if nominal is None else as_tensor(nominal)
    if mask.dtype != torch.bool or mask.shape != (width,):
        raise ValueError(
            f"nominal must hold one bool for each of the {width:,} columns of X, "
            f"got {mask.dtype} of shape {tuple(mask.shape)}"
        )
    if categories is not None:
        mask = mask.cpu() | torch.tensor([values is not None for values in categories])
    return mask.contiguous()


def _compressed(X: Any) -> Matrix:
    """Neither SciPy nor torch checks a sparse matrix's indices by default, and the kernels trust them."""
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
            torch.sparse_coo_tensor(places, cells.float(), (height, width), check_invariants=False)
        )
    return Matrix(cells.float().contiguous(), offsets.contiguous(), columns.int().contiguous(), width)


def _gathered(matrix: Matrix) -> Matrix:
    if ranks.size() == 1:
        return matrix
    widths, dense = zip(*ranks.gather((matrix.width, matrix.offsets is None)), strict=True)
    if len(set(widths)) > 1:
        raise ValueError(f"the ranks have different numbers of columns: {widths}")
    if all(dense):
        return Matrix.dense(ranks.gather_rows(matrix.cells))
    cells, offsets, columns, width = matrix.compressed()
    assert offsets is not None and columns is not None
    lengths = ranks.gather_rows(offsets.diff())
    return Matrix(ranks.gather_rows(cells), offsets_of(lengths), ranks.gather_rows(columns), width)


def _text(value: Any) -> str:
    """A column of whole numbers turns into floats once a value is missing: 3.0 is still "3"."""
    whole = isinstance(value, Real) and not isinstance(value, bool) and float(value).is_integer()
    return str(int(value) if whole else value)


def _is_numeric(column: Any) -> bool:
    if column.dtype != object:
        return column.dtype.kind in "buif"
    present = column.dropna()
    return len(present) > 0 and all(isinstance(value, Number | np.bool_) for value in present)


def _by_name(frame: Any, names: Sequence[str] | None) -> Any:
    given = [str(name) for name in frame.columns]
    if names is not None and list(names) != given:
        places = {name: index for index, name in enumerate(given)}
        if len(places) < len(given) or len(set(names)) < len(names):
            raise ValueError("the columns of X cannot be matched by name, because some share a name")
        if absent := [name for name in names if name not in places]:
            raise ValueError(f"X lacks the column {absent[0]!r}, which the forest was fitted on")
        frame = frame.iloc[:, [places[name] for name in names]]
    return frame


def _frame_values(frame: Any, categories: Categories | None) -> Any:
    _check_shape(frame.shape)
    if categories is not None and len(categories) != frame.shape[1]:
        raise ValueError(f"categories has {len(categories):,} entries, but X has {frame.shape[1]:,} columns")
    sparse = all(_text(getattr(dtype, "fill_value", None)) in ("0", "False") for dtype in frame.dtypes)
    if sparse and all(known is None for known in categories or ()):
        return frame.sparse.to_coo()
    values = np.empty(frame.shape[::-1], np.float32)
    for index, (name, column) in enumerate(frame.infer_objects().items()):
        if categories and (known := categories[index]) is not None:
            codes = {_text(value): code for code, value in enumerate(known)}
            which, distinct = column.factorize()
            if column.dtype.kind in "uif" and len(distinct) and not any(map(_NUMBER.fullmatch, codes)):
                raise TypeError(f"column {name!r} of X holds numbers, but its values should be text")
            found = [codes.get(_text(value), np.nan) for value in distinct]
            values[index] = np.array([*found, np.nan])[which]
        elif _is_numeric(column) or column.isna().all():
            values[index] = column.to_numpy(np.float32, na_value=np.nan)
        else:
            raise TypeError(f"column {name!r} of X is not numeric, but it was when the forest was fitted")
    return values.T
