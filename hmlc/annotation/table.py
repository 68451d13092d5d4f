"""CSV files of tagged photos."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from torch import Tensor

from pcanet_torch.files import PathLike
from pcanet_torch.tables import Row, Table, clean_name, read_table

from ..hierarchy import Hierarchy

_YES = ("1", "1.0", "1.00", "1,0", "1,00", "true", "yes", "x")
_NO = ("0", "0.0", "0.00", "0,0", "0,00", "false", "no", "")


class Photos(NamedTuple):
    """Photos' paths and their labels: `Y` is (N, L) bool in the hierarchy's order, ancestors set."""

    paths: list[Path]
    Y: Tensor
    hierarchy: Hierarchy


def read_photos(files: PathLike | Sequence[PathLike], hierarchy: Hierarchy | None = None) -> Photos:
    """Read one CSV file or several. The photos themselves are not opened.

    The first column is a path relative to the file. After it comes either a `labels` column of names
    joined by "@", or a 0/1 column for each label. Without a `hierarchy` the labels are flat. A photo
    that is listed twice gets the labels of both rows.
    """
    photos: dict[str, tuple[Path, list[str]]] = {}
    first_use: dict[str, str] = {}
    for file in [files] if isinstance(files, str | os.PathLike) else files:
        table = read_table(file)
        for row, names in _tagged_rows(table, first_use):
            path = table.image_path(row, 0)
            photos.setdefault(os.path.abspath(path), (path, []))[1].extend(names)
            for name in names:
                first_use.setdefault(name, table.where(row))
    if hierarchy is None:
        hierarchy = _flat(first_use, files)
    for name, where in first_use.items():
        try:
            hierarchy.index(name)
        except ValueError as error:
            raise ValueError(f"{where}: {error}") from None
    labels = hierarchy.encode([names for _, names in photos.values()])
    return Photos([path for path, _ in photos.values()], labels, hierarchy)


def _tagged_rows(table: Table, first_use: dict[str, str]) -> Iterator[tuple[Row, list[str]]]:
    column = table.column("labels", "label", "tags", "keywords")
    # One of several 0/1 columns may well be called "label".
    if column and (
        len(table.header) == 2 or any(r.cells[column].lower() not in _YES + _NO for r in table.rows)
    ):
        for row in table.rows:
            yield row, list(filter(None, map(clean_name, row.cells[column].split("@"))))
        return
    names = table.header[1:]
    if not names:
        raise ValueError(f"{table.path}: after the image there must be a 'labels' column, or one per label")
    for position, name in enumerate(names, 2):
        if not name or name in names[: position - 2]:
            raise ValueError(f"{table.path}: column {position} needs a label's name of its own, got {name!r}")
        first_use.setdefault(name, f"{table.path}, column {position}")
    for row in table.rows:
        marks = dict(zip(names, (cell.lower() for cell in row.cells[1:]), strict=True))
        for name, mark in marks.items():
            if mark not in _YES and mark not in _NO:
                raise ValueError(
                    f"{table.where(row)}: column {name!r} holds {mark[:40]!r}, not 0 or 1; "
                    "a column of names joined by '@' must be headed 'labels'"
                )
        yield row, [name for name, mark in marks.items() if mark in _YES]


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
