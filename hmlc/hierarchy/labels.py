"""From labels in any of their forms to sorted lists of columns that include every ancestor.

A (row, label) pair travels as the single key row·L + label, so sorting keys sorts rows.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import NDArray

from .ancestors import closed_keys

if TYPE_CHECKING:
    from .hierarchy import Hierarchy

Integers = NDArray[np.int64]

MAX_DENSE_CELLS = 2**33


def closed_rows(hierarchy: Hierarchy, labels: Any) -> tuple[Integers, Integers]:
    """The offsets and columns of `Hierarchy.label_rows`."""
    keys, rows = _keys(hierarchy, labels)
    keys = np.concatenate([keys[:0], *map(np.sort, closed_keys(keys, hierarchy._links))])
    return np.searchsorted(keys, np.arange(rows + 1) * len(hierarchy)), keys % len(hierarchy)


def dense_rows(hierarchy: Hierarchy, labels: Any) -> NDArray[np.bool_]:
    """The indicators of `Hierarchy.encode`."""
    return indicators(hierarchy, *_keys(hierarchy, labels))


def indicators(hierarchy: Hierarchy, keys: Integers, rows: int) -> NDArray[np.bool_]:
    """(rows, L) indicators of the keys and their ancestors. It is fastest where rows come in order."""
    if rows * len(hierarchy) > MAX_DENSE_CELLS:
        raise ValueError(
            f"{rows:,} rows of {len(hierarchy):,} labels pass the limit of {MAX_DENSE_CELLS:,} "
            "dense indicators: work on fewer rows at a time, or fit on names or a sparse matrix"
        )
    dense = np.zeros((rows, len(hierarchy)), dtype=np.bool_)
    for closed in closed_keys(keys, hierarchy._links):
        dense.reshape(-1)[closed] = True
    return dense


def _keys(hierarchy: Hierarchy, labels: Any) -> tuple[Integers, int]:
    """The keys with their rows in order, and the number of rows."""
    if isinstance(labels, str | dict) or not isinstance(labels, Iterable):
        raise TypeError(f"labels must hold names or indicators for each row, got {labels!r:.60}")
    if hasattr(labels, "columns") and all(isinstance(name, str) for name in labels.columns):
        columns = np.fromiter(map(hierarchy.index, labels.columns), np.int64)
        keys, rows = _indicator_keys(np.asarray(labels, dtype=np.float32), len(columns))
        return keys // len(columns) * len(hierarchy) + columns[keys % len(columns)], rows
    if isinstance(labels, torch.Tensor) or hasattr(labels, "tocoo"):
        return _indicator_keys(labels, len(hierarchy))
    if hasattr(labels, "shape"):
        labels = np.asarray(labels)
        if labels.dtype.kind in "biuf":
            return _indicator_keys(labels, len(hierarchy))
    labels = list(labels)
    kinds = set(map(type, labels))
    if any(issubclass(kind, Iterator) for kind in kinds):
        labels = [list(row) if isinstance(row, Iterator) else row for row in labels]
    first = next((item for row in labels if isinstance(row, Iterable) for item in row), "")
    if isinstance(first, str):
        return _name_keys(hierarchy, labels, kinds), len(labels)
    if any(np.shape(row) != (len(hierarchy),) for row in labels):
        raise ValueError(f"each row of labels must hold names, or {len(hierarchy)} indicators")
    return _indicator_keys(np.asarray(labels, dtype=np.float32), len(hierarchy))


def _name_keys(hierarchy: Hierarchy, rows: list[Any], kinds: set[type]) -> Integers:
    if not kinds <= {list, tuple, set, frozenset}:
        rows = [_names(hierarchy, row, names) for row, names in enumerate(rows)]
    names = list(chain.from_iterable(rows))
    try:
        columns = np.fromiter(map(hierarchy._columns.__getitem__, names), np.int64, len(names))
    except KeyError:  # not all are whole names
        meant = {name: _column(hierarchy, name, rows) for name in dict.fromkeys(names)}
        columns = np.fromiter(map(meant.__getitem__, names), np.int64, len(names))
    counts = np.fromiter(map(len, rows), np.int64, len(rows))
    return (np.arange(len(rows)) * len(hierarchy)).repeat(counts) + columns


def _column(hierarchy: Hierarchy, name: str, rows: list[Any]) -> int:
    try:
        return hierarchy.index(name)
    except ValueError as error:
        row = next(row for row, names in enumerate(rows) if name in names)
        raise ValueError(f"row {row} of labels: {error}") from None


def _names(hierarchy: Hierarchy, row: int, names: Any) -> list[str]:
    if isinstance(names, str):
        whole = "@" in names and hierarchy._names_hold_joiner and names in hierarchy
        return [names] if whole else [name for name in names.split("@") if name.strip()]
    if not isinstance(names, Iterable):
        raise TypeError(f"row {row} of labels must hold names ([] for none), got {names!r}")
    return list(names)


def _indicator_keys(matrix: Any, width: int) -> tuple[Integers, int]:
    if len(matrix.shape) != 2 or matrix.shape[1] != width:
        raise ValueError(
            f"label indicators must have the shape (rows, {width}), a column for each label of "
            f"the hierarchy, got {tuple(matrix.shape)}; labels may also be lists of names"
        )
    if isinstance(matrix, torch.Tensor):
        matrix = matrix.detach()
        if matrix.layout == torch.strided and matrix.is_cpu and matrix.dtype != torch.bfloat16:
            return _indicator_keys(matrix.numpy(), width)
        entries = matrix.to_sparse_coo().coalesce().cpu()
        rows, columns = entries.indices().numpy()
        keys, values = rows * width + columns, entries.values().float().numpy()
    elif hasattr(matrix, "tocoo"):
        stored = matrix.tocoo()
        keys, values = stored.row.astype(np.int64) * width + stored.col, stored.data
    elif matrix.dtype == np.bool_:
        return matrix.ravel().nonzero()[0], matrix.shape[0]
    else:
        keys = np.flatnonzero(matrix != 0)
        values = matrix.flat[keys]
    if len(wrong := np.flatnonzero((values != 0) & (values != 1))):
        row, column = divmod(int(keys[wrong[0]]), width)
        raise ValueError(
            f"label indicators must be 0 or 1, got {values[wrong[0]]} in row {row}, column {column}"
        )
    return np.sort(keys[values != 0], kind="stable"), matrix.shape[0]
