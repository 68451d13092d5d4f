"""CSV files of tagged photos."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import compress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pcanet_torch._io.files import PathLike
from pcanet_torch._io.images import is_image_name
from pcanet_torch._io.tables import Row, Table, clean_name, read_table, without_collection

from ..hierarchy.hierarchy import Hierarchy
from ..hierarchy.labels import indicators

_WORDS = {"true": True, "yes": True, "x": True, "false": False, "no": False, "": False}


class Photos(NamedTuple):
    """Photos' paths and their labels: `Y` is (N, L) bool in the hierarchy's order, ancestors set."""

    paths: list[Path]
    Y: Tensor
    hierarchy: Hierarchy


@without_collection()
def read_photos(files: PathLike | Sequence[PathLike], hierarchy: Hierarchy | None = None) -> Photos:
    """Read one CSV file or several. The photos themselves are not opened.

    The column `image`, or else the first, is a path relative to the file. There is also a `labels` column
    of names joined by "@", or a 0/1 column for each label. Without a `hierarchy` the labels are flat. A
    photo that is listed twice gets the labels of both rows.
    """
    paths: list[Path] = []
    places: dict[str, int] = {}
    uses: list[str] = []  # each use of a label
    owners: list[int] = []  # and the place of its photo
    first_use: dict[str, str] = {}
    for file in [files] if isinstance(files, str | os.PathLike) else files:
        if os.path.isdir(file) or is_image_name(os.fspath(file)):
            raise ValueError(f"{file}: photos need labels; give a CSV file with the columns image,labels")
        table = read_table(file)
        image = table.column("image") or 0
        for row, names in _tagged_rows(table, image, first_use):
            path = table.image_path(row, image)
            if (place := places.setdefault(os.path.abspath(path), len(paths))) == len(paths):
                paths.append(path)
            uses += names
            owners += [place] * len(names)
            for name in names:
                if name not in first_use:
                    first_use[name] = table.where(row)
    if hierarchy is None:
        hierarchy = _flat(first_use, files)
    columns = np.fromiter(map(_matched(first_use, hierarchy).get, uses), np.int64)
    keys = np.array(owners, np.int64) * len(hierarchy) + columns
    return Photos(paths, torch.from_numpy(indicators(hierarchy, keys, len(paths))), hierarchy)


def _tagged_rows(table: Table, image: int, first_use: dict[str, str]) -> Iterator[tuple[Row, list[str]]]:
    others = [column for column in range(len(table.header)) if column != image]
    listed = table.column("labels", "label", "tags", "keywords")
    # One of several 0/1 columns may well be called "label".
    if listed in others and (len(others) == 1 or any(_mark(row.cells[listed]) is None for row in table.rows)):
        cleaned = cache(clean_name)
        for row in table.rows:
            yield row, list(filter(None, map(cleaned, row.cells[listed].split("@"))))
        return
    if not others:
        raise ValueError(f"{table.path}: after the image there must be a 'labels' column, or one per label")
    columns: dict[str, int] = {}
    for column in others:
        name = table.header[column]
        if not name or columns.setdefault(name, column) != column:
            raise ValueError(f"{table.path}: column {column + 1} needs a name of its own, got {name!r}")
        first_use.setdefault(name, f"{table.path}, column {column + 1}")
    names, marked = list(columns), cache(_mark)
    for row in table.rows:
        cells = row.cells[:image] + row.cells[image + 1 :]
        marks = list(map(marked, cells))
        if None in marks:
            wrong = marks.index(None)
            raise ValueError(
                f"{table.where(row)}: column {names[wrong]!r} holds {cells[wrong][:40]!r}, not 0 or 1; "
                "a column of names joined by '@' must be headed 'labels'"
            )
        yield row, list(compress(names, marks))


def _mark(cell: str) -> bool | None:
    """Whether a cell of a label's own column says yes or no, or None if it says neither."""
    try:
        return {0.0: False, 1.0: True}.get(float(cell.replace(",", ".")))
    except ValueError:
        return _WORDS.get(cell.lower())


def _matched(first_use: dict[str, str], hierarchy: Hierarchy) -> dict[str, int]:
    """The column that each name means. Letter case counts only where it tells two labels apart."""
    spellings = defaultdict(set)
    for known in (*hierarchy.names, *hierarchy.short_names):
        spellings[known.casefold()].add(known)
    meant = {}
    for name, where in first_use.items():
        alike = spellings[name.casefold()]
        try:
            meant[name] = hierarchy.index(min(alike) if len(alike) == 1 else name)
        except ValueError as error:
            raise ValueError(f"{where}: {error}") from None
    return meant


def _flat(first_use: dict[str, str], files: PathLike | Sequence[PathLike]) -> Hierarchy:
    """With no list of names to check against, a slip would silently become a label of its own."""
    if not first_use:
        raise ValueError(f"no photo in {files} has a label")
    spellings: dict[str, str] = {}
    for name, where in first_use.items():
        if (other := spellings.setdefault(name.casefold(), name)) != name:
            raise ValueError(
                f"{where}: the label {name!r} is also written {other!r} ({first_use[other]}); "
                "spell it one way, or list both in a hierarchy file"
            )
        parts = [part.strip() for part in name.replace(";", ",").replace("|", ",").split(",")]
        if len(parts) > 1 and any(part in first_use for part in parts):
            raise ValueError(f"{where}: {name!r} looks like several labels; join them with '@'")
    return Hierarchy.flat(sorted(first_use))
