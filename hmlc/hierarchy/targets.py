"""What a scikit-learn `y` holds: a class a row, sets of labels, or hiclass's levels."""

from itertools import chain
from typing import Any, Literal

import numpy as np

from pcanet_torch._core.arrays import Array

from .cells import labels_from_levels, labels_from_paths
from .graphs import number_paths
from .hierarchy import Hierarchy
from .labels import holds_text, level_keys
from .paths import as_name, separator_of, split_cells

# "levels" is (N, depth), a path a row, and "paths" is (N, paths, depth).
Kind = Literal["classes", "sets", "levels", "paths"]

_ROWS = (list, tuple, set, frozenset, np.ndarray)


def kind_of(y: Any, hierarchy: Hierarchy | None, levels: bool | None) -> Kind:
    """Return the form of `y`. `levels` says whether a row of names is a path, where that is known."""
    shape: tuple[int, ...] = getattr(y, "shape", ())
    if len(shape) == 3:
        return "paths"
    if len(shape) == 2:
        if shape[1] == 1 and not (hierarchy is not None and len(hierarchy) == 1):
            return "levels" if levels else "classes"
        return "levels" if (_is_table_of_levels(y, hierarchy) if levels is None else levels) else "sets"
    rows = list(y)
    if not rows or not isinstance(rows[0], _ROWS):
        return "sets" if _are_joined(rows, hierarchy) else "classes"
    if isinstance(next(chain.from_iterable(rows), None), _ROWS):
        return "paths"
    return "levels" if (_are_levels(rows, hierarchy) if levels is None else levels) else "sets"


def labels_of(y: Any, kind: Kind, hierarchy: Hierarchy | None) -> tuple[Hierarchy, Any]:
    """Return the hierarchy, which `y` makes if none is given, and `y` in a form that it encodes."""
    if kind in ("levels", "paths"):
        return labels_from_levels(y, hierarchy)
    if kind == "classes":
        classes, codes = np.unique(y, return_inverse=True)
        hierarchy, names = _class_labels(list(map(str, classes)), hierarchy)
        return hierarchy, [names[code] for code in codes.ravel()]
    if getattr(y, "ndim", 1) == 2 and holds_text(y):
        y = [list(filter(None, map(as_name, row))) for row in np.asarray(y)]
    if hierarchy is not None:
        return hierarchy, y
    if hasattr(y, "columns"):
        return Hierarchy.flat(map(str, y.columns)), y
    if not holds_text(y):
        return Hierarchy.flat(map(str, range(np.shape(y)[1]))), y
    rows = list(y)
    if isinstance(rows[0], str):
        hierarchy = Hierarchy.from_paths(sorted(set(rows) - {""}))
        return hierarchy, rows
    return labels_from_paths([list(filter(None, map(as_name, row))) for row in rows], split_by_user=True)


def extended(hierarchy: Hierarchy, other: Hierarchy) -> Hierarchy:
    """Return a tree or flat hierarchy followed by the labels that only the other has."""
    return Hierarchy(*number_paths(hierarchy._chains + other._chains))


def padded_levels(y: Any) -> Array:
    """Return (N, depth) levels as an array of whole numbers, or else of text with "" for those lacking."""
    if hasattr(y, "shape") and np.asarray(y).dtype.kind in "iu":
        return np.asarray(y)
    rows = y.astype(object).where(y.notna(), None).to_numpy() if hasattr(y, "isna") else y
    if all(type(cell) is int for row in rows for cell in row) and len(set(map(len, rows))) == 1:
        return np.array(list(map(list, rows)))
    depth = max(map(len, rows))
    return np.array([[*map(as_name, row), *[""] * (depth - len(row))] for row in rows])


def as_paths(indicators: Any, hierarchy: Hierarchy) -> Array:
    """Return sets of labels as (N, paths, depth) text padded with "". A graph's go by first parents."""
    depth = max(hierarchy.depths)
    table = np.array([path + ("",) * (depth - len(path)) for path in [*hierarchy._chains, ()]])
    rows = [list(map(hierarchy.index, row)) for row in hierarchy.decode(indicators, most_specific=True)]
    most = max([1, *map(len, rows)])
    return table[np.array([row + [-1] * (most - len(row)) for row in rows])]


def _class_labels(classes: list[str], hierarchy: Hierarchy | None) -> tuple[Hierarchy, list[list[str]]]:
    """Return the hierarchy and each class's label. Classes that are paths make a tree."""
    if hierarchy is None:
        nested = separator_of(classes) and not any("//" in name or not name.strip("/| ") for name in classes)
        hierarchy = Hierarchy.from_paths(classes) if nested else Hierarchy.flat(classes)
    seen: dict[int, str] = {}
    for name in classes:
        if (other := seen.setdefault(hierarchy.index(name), name)) != name:
            raise ValueError(f"the classes {other!r} and {name!r} of y are one label: write it in one way")
    return hierarchy, [[hierarchy.names[label]] for label in seen]


def _is_table_of_levels(y: Any, hierarchy: Hierarchy | None) -> bool:
    """Return whether a 2-D `y` holds names, or whole numbers that cannot be indicators."""
    if hasattr(y, "tocoo") or hasattr(y, "layout"):
        return False
    if holds_text(y):
        return hierarchy is None or level_keys(hierarchy, y) is not None
    values = np.asarray(y)
    as_wide = hierarchy is not None and values.shape[1] == len(hierarchy)
    return values.dtype.kind in "iu" and values.max(initial=0) > 1 and not as_wide


def _are_levels(rows: list[Any], hierarchy: Hierarchy | None) -> bool:
    """Return whether lists read as paths: they are padded, or every name keeps to one place in them."""
    if not all(isinstance(row, list | tuple | np.ndarray) and len(row) for row in rows):
        return False
    if max(map(len, rows)) < 2 or not holds_text(rows):
        return len(set(map(len, rows))) == 1 and _is_table_of_levels(np.array(rows), hierarchy)
    if hierarchy is not None:
        return level_keys(hierarchy, rows) is not None
    distinct = {tuple(map(as_name, row)) for row in rows}
    if any("" in row or len(set(row)) < len(row) for row in distinct):
        return True
    places = {(name, level) for row in distinct for level, name in enumerate(row)}
    names = {name for name, _ in places}
    return len(names) == len(places) and 2 * sum(bool(separator_of([name])) for name in names) < len(names)


def _are_joined(cells: list[Any], hierarchy: Hierarchy | None) -> bool:
    """Return whether some cells hold several labels, as "a/b@c/d" does."""
    if not all(isinstance(cell, str) for cell in cells):
        return False
    distinct = list(set(cells))
    if hierarchy is None:
        return len(split_cells(distinct)) > len(distinct)
    return any("@" in cell and cell not in hierarchy for cell in distinct)
