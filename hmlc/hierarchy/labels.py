"""From labels in any of their forms to sorted lists of columns that include every ancestor.

A (row, label) pair travels as the single key row·L + label, so sorting keys sorts rows.
"""

from collections.abc import Iterable, Iterator
from functools import cache, partial
from itertools import chain
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from numpy.typing import NDArray

from pcanet_torch._core.arrays import ArrayLike

from .paths import JOINERS, Chain, level_rows

Integers = NDArray[np.int64]

MAX_DENSE_CELLS = 2**33


class Shaped(Protocol):
    """A DataFrame or a SciPy sparse matrix."""

    @property
    def shape(self) -> tuple[int, ...]: ...


MatrixLike = ArrayLike | Shaped
LabelsLike = MatrixLike | Iterable[str | Iterable[str]]


class Links(NamedTuple):
    """The edges as arrays, ordered by child. Those of label i are `first_edge[i]:first_edge[i + 1]`."""

    first_edge: Integers
    parents: Integers
    children: Integers


class Linked(Protocol):
    """What this module needs of a `Hierarchy`."""

    @property
    def _links(self) -> Links: ...
    def __len__(self) -> int: ...
    def __contains__(self, name: object) -> bool: ...
    def index(self, name: str) -> int: ...
    def _at_levels(self, path: Chain) -> int | None: ...


def spans(starts: Integers, counts: Integers) -> Integers:
    """Return the ranges of `counts[i]` integers from `starts[i]`, end to end."""
    return (starts - counts.cumsum() + counts).repeat(counts) + np.arange(counts.sum())


def closed_keys(hierarchy: Linked, keys: Integers) -> Integers:
    """Return the distinct keys and their ancestors', sorted. Each round climbs one edge from the new keys."""
    closed = new = _distinct(keys)
    first_edge, parents, _ = hierarchy._links
    while len(new):
        labels = new % len(hierarchy)
        starts = first_edge[labels]
        counts = first_edge[labels + 1] - starts
        above = _distinct((new - labels).repeat(counts) + parents[spans(starts, counts)])
        places = closed.searchsorted(above)  # never past the end, since a parent precedes its child
        unseen = closed[places] != above
        new = above[unseen]
        closed = np.insert(closed, places[unseen], new)
    return closed


def indicators(hierarchy: Linked, keys: Integers, rows: int) -> NDArray[np.bool_]:
    """Return the (rows, L) indicators of the keys and their ancestors."""
    if rows * len(hierarchy) > MAX_DENSE_CELLS:
        raise ValueError(
            f"{rows:,} rows of {len(hierarchy):,} labels pass the limit of {MAX_DENSE_CELLS:,} "
            "dense indicators: work on fewer rows at a time, or fit on names or a sparse matrix"
        )
    dense = np.zeros(rows * len(hierarchy), dtype=np.bool_)
    dense[closed_keys(hierarchy, keys)] = True
    return dense.reshape(rows, len(hierarchy))


def _distinct(keys: Integers) -> Integers:
    """Return `np.unique(keys)`, whose hash table is slower than a sort."""
    keys = np.sort(keys)
    return np.concatenate([keys[:1], keys[1:][keys[1:] != keys[:-1]]])


def label_keys(hierarchy: Linked, labels: Any) -> tuple[Integers, int]:
    """Return the keys of the labels as given, and the number of rows."""
    if isinstance(labels, str | dict) or not isinstance(labels, Iterable):
        raise TypeError(f"labels must hold names or indicators for each row, got {labels!r:.60}")
    if (
        len(getattr(labels, "shape", ())) > 1
        and holds_text(labels)
        and (found := level_keys(hierarchy, labels))
    ):
        return found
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
    if isinstance(first, str | list | tuple):
        try:
            return _name_keys(hierarchy, labels, kinds), len(labels)
        except (ValueError, TypeError):
            if found := level_keys(hierarchy, labels):
                return found
            raise
    if any(np.shape(row) != (len(hierarchy),) for row in labels):
        raise ValueError(f"each row of labels must hold names, or {len(hierarchy)} indicators")
    return _indicator_keys(np.asarray(labels, dtype=np.float32), len(hierarchy))


def level_keys(hierarchy: Linked, levels: Any) -> tuple[Integers, int] | None:
    """Return the same as `label_keys`, if every row goes down the hierarchy a level at a time."""
    try:
        rows = level_rows(levels)
    except (ValueError, TypeError):
        return None
    columns = {path: hierarchy._at_levels(path) for path in set(chain.from_iterable(rows))}
    if None in columns.values():
        return None
    starts = (np.arange(len(rows)) * len(hierarchy)).repeat(list(map(len, rows)))
    return starts + np.array([columns[path] for row in rows for path in row], np.int64), len(rows)


def holds_text(labels: Any) -> bool:
    """Return whether any cell of a table or of nested lists is text."""
    if isinstance(labels, torch.Tensor) or hasattr(labels, "tocoo"):
        return False
    if not hasattr(labels, "shape"):
        return any(isinstance(cell, str) for row in labels for cell in row)
    cells = np.asarray(labels)
    if cells.ndim == 1:
        return holds_text(cells.tolist())
    return cells.dtype.kind not in "biuf" and any(isinstance(cell, str) for cell in cells.flat)


def _name_keys(hierarchy: Linked, rows: list[Any], kinds: set[type]) -> Integers:
    if not kinds <= {list, tuple, set, frozenset}:
        split = cache(partial(_split_cell, hierarchy))
        rows = [
            split(names) if isinstance(names, str) else _listed(names, row) for row, names in enumerate(rows)
        ]
    names = list(chain.from_iterable(rows))
    meant = {name: _column(hierarchy, name, rows) for name in dict.fromkeys(names)}
    columns = np.fromiter(map(meant.__getitem__, names), np.int64, len(names))
    counts = np.fromiter(map(len, rows), np.int64, len(rows))
    return (np.arange(len(rows)) * len(hierarchy)).repeat(counts) + columns


def _column(hierarchy: Linked, name: str, rows: list[Any]) -> int:
    try:
        return hierarchy.index(name)
    except ValueError as error:
        row = next(row for row, names in enumerate(rows) if name in names)
        raise ValueError(f"row {row} of labels: {error}") from None


def _split_cell(hierarchy: Linked, cell: str) -> list[str]:
    """Return the names in one row's text: all of it, or the first split of it into known names."""
    readings = [[cell], *([name for name in cell.split(joiner) if name.strip()] for joiner in JOINERS)]
    return next((names for names in readings if all(name in hierarchy for name in names)), readings[1])


def _listed(names: Any, row: int) -> list[str]:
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
    return keys[values != 0], matrix.shape[0]
