"""From labels in any of their forms to sorted lists of columns that include every ancestor.

A (row, label) pair travels as the single key row·L + label, so sorting keys sorts rows.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import NDArray

if TYPE_CHECKING:
    from .hierarchy import Hierarchy

Integers = NDArray[np.int64]

MAX_DENSE_CELLS = 2**33
_KEYS_AT_ONCE = 1 << 16


def closed_rows(hierarchy: Hierarchy, labels: Any) -> tuple[Integers, Integers]:
    """The offsets and columns of `Hierarchy.label_rows`."""
    keys, rows = _keys(hierarchy, labels)
    keys = add_ancestors(hierarchy, keys)
    return np.searchsorted(keys, np.arange(rows + 1) * len(hierarchy)), keys % len(hierarchy)


def dense_rows(hierarchy: Hierarchy, labels: Any) -> NDArray[np.bool_]:
    """The indicators of `Hierarchy.encode`."""
    return indicators(hierarchy, *_keys(hierarchy, labels))


def indicators(hierarchy: Hierarchy, keys: Integers, rows: int) -> NDArray[np.bool_]:
    """(rows, L) indicators of the keys and their ancestors."""
    if rows * len(hierarchy) > MAX_DENSE_CELLS:
        raise ValueError(
            f"{rows:,} rows of {len(hierarchy):,} labels pass the limit of {MAX_DENSE_CELLS:,} "
            "dense indicators: work on fewer rows at a time, or fit on names or a sparse matrix"
        )
    dense = np.zeros((rows, len(hierarchy)), dtype=np.bool_)
    dense.reshape(-1)[add_ancestors(hierarchy, keys)] = True
    return dense


def add_ancestors(hierarchy: Hierarchy, keys: Integers) -> Integers:
    """The distinct keys and those of their ancestors, sorted."""
    keys, width = _distinct(keys), len(hierarchy)
    if not hierarchy.edges or not len(keys):
        return keys
    first_edge, step_up = _edges_up(hierarchy)
    # Whole rows go through in pieces that stay in cache while they are sorted and searched.
    cuts = np.unique(np.searchsorted(keys, keys[::_KEYS_AT_ONCE] // width * width))[1:]
    pieces = []
    for known in np.split(keys, cuts):
        fresh = known
        while len(fresh):
            labels = fresh % width
            edges, counts = spans(first_edge[labels], first_edge[labels + 1])
            above = np.repeat(fresh, counts) + step_up[edges]
            # A parent's key is below its child's, so the search stays inside `known`.
            fresh = _distinct(above[known[np.searchsorted(known, above)] != above])
            known = np.sort(np.concatenate([known, fresh]), kind="stable")
        pieces.append(known)
    return np.concatenate(pieces)


@lru_cache(maxsize=8)
def _edges_up(hierarchy: Hierarchy) -> tuple[Integers, Integers]:
    """Where each label's edges start, and for each edge the parent's index less the child's."""
    parent, child = np.array(hierarchy.edges).T
    return np.searchsorted(child, np.arange(len(hierarchy) + 1)), parent - child


def spans(starts: Integers, stops: Integers) -> tuple[Integers, Integers]:
    """All the ranges start:stop laid end to end, and their lengths."""
    counts = stops - starts
    return np.arange(counts.sum()) + np.repeat(stops - np.cumsum(counts), counts), counts


def _distinct(keys: Integers) -> Integers:
    if (keys[1:] > keys[:-1]).all():
        return keys
    keys = np.sort(keys)
    return keys[np.concatenate([[True], keys[1:] != keys[:-1]])]


def _keys(hierarchy: Hierarchy, labels: Any) -> tuple[Integers, int]:
    if isinstance(labels, str | dict) or not isinstance(labels, Iterable):
        raise TypeError(f"labels must hold names or indicators for each row, got {labels!r:.60}")
    if hasattr(labels, "columns") and all(isinstance(name, str) for name in labels.columns):
        columns = np.array([hierarchy.index(name) for name in labels.columns], dtype=np.int64)
        keys, rows = _indicator_keys(np.asarray(labels, dtype=np.float32), len(columns))
        return keys // len(columns) * len(hierarchy) + columns[keys % len(columns)], rows
    if isinstance(labels, torch.Tensor) or hasattr(labels, "tocoo"):
        return _indicator_keys(labels, len(hierarchy))
    if hasattr(labels, "shape"):
        labels = np.asarray(labels)
        if labels.dtype.kind in "biuf":
            return _indicator_keys(labels, len(hierarchy))
    labels = [list(row) if isinstance(row, Iterator) else row for row in labels]
    first = next((item for row in labels if isinstance(row, Iterable) for item in row), "")
    if isinstance(first, str):
        return _name_keys(hierarchy, labels), len(labels)
    if any(np.shape(row) != (len(hierarchy),) for row in labels):
        raise ValueError(f"each row of labels must hold names, or {len(hierarchy)} indicators")
    return _indicator_keys(np.asarray(labels, dtype=np.float32), len(hierarchy))


def _name_keys(hierarchy: Hierarchy, rows: list[Any]) -> Integers:
    keys, width = [], len(hierarchy)
    columns: dict[str, int] = {}
    for row, names in enumerate(rows):
        if isinstance(names, str):
            whole = "@" in names and names in hierarchy
            names = [names] if whole else [name for name in names.split("@") if name.strip()]
        elif not isinstance(names, Iterable):
            raise TypeError(f"row {row} of labels must hold names ([] for none), got {names!r}")
        for name in names:
            if name not in columns:
                try:
                    columns[name] = hierarchy.index(name)
                except ValueError as error:
                    raise ValueError(f"row {row} of labels: {error}") from None
            keys.append(row * width + columns[name])
    return np.array(keys, dtype=np.int64)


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
    else:
        keys = np.flatnonzero(matrix if matrix.dtype == np.bool_ else matrix != 0)
        values = matrix.flat[keys]
    if len(wrong := np.flatnonzero((values != 0) & (values != 1))):
        row, column = divmod(int(keys[wrong[0]]), width)
        raise ValueError(
            f"label indicators must be 0 or 1, got {values[wrong[0]]} in row {row}, column {column}"
        )
    return keys[values != 0], matrix.shape[0]
