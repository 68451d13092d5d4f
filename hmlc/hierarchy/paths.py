"""Paths as people write them (`a/b`, `a|b`, `a > b`, or a cell for each level), split into their names."""

import re
from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from typing import Any

from pcanet_torch._io.tables import clean_name

Chain = tuple[str, ...]  # the names along a path, from the top down

SEPARATORS = (">", "|", "/")  # between the levels of a path
JOINERS = ("@", ";", "|")  # between the paths of one cell

_SPELLINGS = {">": "-?>+|›|→"}


def clean(name: object) -> str:
    """Return a label's name with single spaces and composed accents."""
    if not isinstance(name, str):
        raise TypeError(f"label names must be text, got {name!r}")
    return clean_name(name)


def split_path(path: str, separator: str | None) -> Chain:
    """Return the names in a path. One that stands between two separators may be empty."""
    text = clean(path)
    if separator is None:
        return (text,)
    if separator == ">":  # ">50K" and "size > >10 cm" hold a sign that belongs to the name
        return tuple(part.strip() for part in re.split(f"(?<=[^ >]) ?(?:{_SPELLINGS['>']})(?=.)", text))
    return tuple(part.strip() for part in text.strip(separator).split(separator))


def separator_of(paths: Iterable[str]) -> str | None:
    """Return the one of `SEPARATORS` that splits the most paths, or None. The others are parts of names."""
    text = "\n".join(paths)
    counts = {
        separator: len(re.findall(rf"(?m)^.+?(?:{_SPELLINGS.get(separator, re.escape(separator))}).", text))
        for separator in SEPARATORS
    }
    best = max(counts, key=counts.__getitem__)
    return best if counts[best] else None


def split_cells(cells: Sequence[str]) -> Sequence[str]:
    """Return the paths in cells that may each hold several, such as "a/b@c/d".

    One of `JOINERS` joins paths if it stands between two paths somewhere, and the second starts as some
    cell does. Otherwise it is part of a name.
    """
    for joiner in JOINERS:
        if not any(joiner in cell for cell in cells):
            continue
        pieces = [[piece for piece in cell.split(joiner) if piece.strip()] or [cell] for cell in cells]
        paths = [path for cell in pieces for path in cell]
        separator = separator_of(paths)
        chains = [[split_path(path, separator) for path in cell] for cell in pieces]
        tops = {cell[0][0] for cell in chains}
        for first, *later in chains:
            if len(first) > 1 and any(len(c) > 1 and (joiner == "@" or c[0] in tops) for c in later):
                return paths
    return cells


def level_rows(levels: Any) -> list[list[Chain]]:
    """Return each row's paths, from (N, depth) or (N, paths, depth) cells in which some levels are blank."""
    if isinstance(levels, str | Mapping) or not isinstance(levels, Iterable):
        raise TypeError(f"levels must have a row for each example and a column a level, got {levels!r:.60}")
    table: Any = levels
    if hasattr(table, "isna"):
        table = table.astype(object).where(table.notna(), None)
    if hasattr(table, "to_numpy"):
        table = table.to_numpy()
    known: dict[tuple[Any, ...], Chain] = {}
    rows = []
    for number, row in enumerate(table.tolist() if hasattr(table, "tolist") else table):
        row = list(row) if _is_sequence(row) else [row]
        paths = list(map(tuple, row)) if row and _is_sequence(row[0]) else [tuple(row)]
        for cells in paths:
            if cells not in known:
                known[cells] = _chain(cells, number)
        rows.append([known[cells] for cells in paths if known[cells]])
    return rows


def as_name(cell: object) -> str:
    """Return a cell as a name: "" for None or NaN, and a whole number without its decimals."""
    if cell is None or cell != cell:
        return ""
    if isinstance(cell, Real):
        return str(cell).removesuffix(".0")
    return clean(cell)


def _chain(cells: tuple[Any, ...], row: int) -> Chain:
    names = list(map(as_name, cells))
    if any(names) and not names[0]:
        raise ValueError(f"row {row} of the levels, {names}, has no top level: fill it in")
    return tuple(filter(None, names))


def _is_sequence(value: object) -> bool:
    return not isinstance(value, str) and hasattr(value, "__len__")
