"""Tables that list photos: which column names them, and which file each cell means."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from functools import cache
from pathlib import Path
from urllib.parse import unquote

from .files import PathLike
from .images import is_image_name, walk_files
from .tables import Row, Table, find_header, header_key, is_parquet, read_rows

_NAMES = ("image", "image_path", "image_name", "image_file", "img", "img_path", "photo", "source_file")
_IMAGE_COLUMNS = (*_NAMES, "file_path", "filename", "fname", "file", "path", "image_id", "photo_id")
_ID_COLUMNS = ("image_url", "identifier", "id", "gbif_id", "uuid", "name")
OBSERVATION_COLUMNS = (
    "observation observation_id obs_id observation_uuid individual_plant_id individual_id plant_id "
    "specimen_id gbif_id occurrence_id"
)
_URL = re.compile(r"[a-z][a-z\d]+://[^/]*")
_LOCAL_FILES = "/data/local-files/?d="  # how Label Studio writes a path
_UPLOAD = re.compile(r"/data/upload/\d+/[\da-f]{8}-")  # what it puts before an uploaded file's name
_TRIED_ROWS = 20


def open_photo_table(
    path: PathLike, known: Collection[str] = (), root: PathLike | None = None, drop: Sequence[str] = ()
) -> tuple[Table, int]:
    """Read a table, and return it with the place of its column of photos.

    `known` names of columns help to tell the header from a title. Columns in `drop` do not hold the photos.
    """
    table = with_header(path, read_rows(path), known)
    dropped = {table.require(name, "--drop") for name in drop}
    column, _ = image_column(table, root, dropped)
    name, below = table.header[column], table.rows[0].cells[column]
    alike = ("." in name) == ("." in below) and header_key(name) not in map(header_key, _IMAGE_COLUMNS)
    if name and alike and _finder(table, root)(name):
        raise ValueError(f"{path}: there is no header above the first image, {name!r}")
    return table, column


def with_header(path: PathLike, rows: list[Row], known: Collection[str] = ()) -> Table:
    """Build the table of these rows, whose header stands above the first image's name."""
    if is_parquet(path):
        return Table.from_rows(path, rows, 0)
    first = next((n for n, row in enumerate(rows[:100]) if any(map(is_image_name, row.cells))), 100)
    if first == 0:
        raise ValueError(f"{path}, line {rows[0].line}: there is no header above the first image")
    above = {header_key(cell) for row in rows[:first] for cell in row.cells}
    start = find_header(path, rows, [name for name in (*_IMAGE_COLUMNS, *known) if header_key(name) in above])
    return Table.from_rows(path, rows, min(start, first - 1))


def image_column(table: Table, root: PathLike | None, dropped: Collection[int] = ()) -> tuple[int, bool]:
    """Return the column that names the photos, and whether any of its first files is there.

    It is the column `image`, else one of image files' names, else one headed as such, else an id or the
    first. Among equals, one whose files exist is taken.
    """
    rows = table.rows[:_TRIED_ROWS]
    samples = {n: [row.cells[n] for row in rows] for n in range(len(table.header)) if n not in dropped}
    if not samples:
        raise ValueError(f"{table.path}: no column is left to name the photos")

    def headed(*names: str) -> list[int]:
        return [n for name in names for n in samples if header_key(table.header[n]) == header_key(name)]

    order = [n for n in (0, *headed(*_IMAGE_COLUMNS), *samples) if n in samples]
    candidates = (
        headed("image")
        or [n for n in order if any(is_image_name(cell) and not _URL.match(cell) for cell in samples[n])]
        or headed(*_IMAGE_COLUMNS)
        or [*headed(*_ID_COLUMNS), min(samples, key=lambda n: is_index(table, n)), order[0]]
    )
    find = _finder(table, root)
    found = [n for n in candidates if any(map(find, filter(None, samples[n])))]
    return (found or candidates)[0], bool(found)


def is_index(table: Table, column: int) -> bool:
    """Return whether a column is the row numbers that pandas or R write, or an `id`."""
    if not re.fullmatch(r"(unnamed:\d+|id|index)?", header_key(table.header[column])):
        return False
    cells = [row.cells[column] for row in table.rows]
    return len(set(cells)) == len(cells) and all(map(str.isdigit, cells))


def find_photos(table: Table, column: int, root: PathLike | None = None) -> list[Path]:
    """Return each row's file, below `root` or else the table's folder. One that is missing stays as typed.

    Raises:
        ValueError: If a cell is empty or fits two files, or if two different paths come to one file.
    """
    find, base = _finder(table, root), Path(root or table.path.parent)
    paths: list[Path] = []
    first: dict[Path, str] = {}
    for row in table.rows:
        if not (cell := row.cells[column]):
            raise ValueError(f"{table.where(row)}: the image's path is empty")
        path, *others = find(cell) or [base / cell]
        if others:
            raise ValueError(
                f"{table.where(row)}: {cell!r} may be {path} or {others[0]}; "
                "write its whole name, or pass the photos' own folder as --root"
            )
        other = first.setdefault(path, cell)
        if other != cell and not _same_path(other, cell):
            raise ValueError(
                f"{table.where(row)}: {cell} and {other} both lead to {path}; "
                "pass the folder that holds their own folders as --root"
            )
        paths.append(path)
    if _URL.match(table.rows[0].cells[column]) and not any(map(os.path.isfile, paths)):
        raise ValueError(
            f"{table.path}: column {table.header[column]!r} holds addresses, and nothing is downloaded; "
            "fetch the photos, name them by their row's id or file name, and pass their folder as --root"
        )
    return paths


def _finder(table: Table, root: PathLike | None) -> Callable[[str], list[Path]]:
    """Return a function from a cell to the files that it may mean, which lists each folder once."""
    base = Path(root or table.path.parent)
    if not base.is_dir():
        raise ValueError(f"--root must be the photos' folder, but {root} is not a folder")

    @cache
    def listing(folder: Path, deep: bool = False) -> dict[str, list[Path]]:
        index = defaultdict(list)
        for path in walk_files(folder) if deep else sorted(folder.iterdir()):
            index[_key(path.name)].append(path)
            if is_image_name(path.name):
                index[_key(path.stem)].append(path)
        return index

    @cache
    def folder_of(*parts: str) -> Path | None:
        """Return the folder that `parts` name, in any letter case."""
        if any(parts) and os.path.isdir(typed := base / "/".join(parts)):
            return typed
        folder = base
        for part in parts:
            alike = [path for path in listing(folder).get(_key(part), ()) if path.is_dir()]
            if not part or not os.path.isdir(folder := alike[0] if len(alike) == 1 else folder / part):
                return None
        return folder

    def find(cell: str) -> list[Path]:
        if os.path.isfile(typed := base / cell):
            return [typed]
        *folders, name = _parts(cell)
        foreign = root or (folders and re.fullmatch("|[A-Za-z]:.*", folders[0]))
        endings = (folder_of(*folders[start:]) for start in range(len(folders) + 1 if foreign else 1))
        folder = next(filter(None, endings), None)
        found = [path for path in listing(folder).get(_key(name), ()) if path.is_file()] if folder else []
        if not found and root and not folders:
            found = listing(base, deep=True).get(_key(name), [])
        if not found and _UPLOAD.match(cell):
            return find(unquote(_UPLOAD.sub("", cell, 1)))
        return [path for path in found if path.name == name] or [p for p in found if p.stem == name] or found

    return find


def _key(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _parts(cell: str) -> list[str]:
    """Split a path of any system, or an address. What starts at a root has an empty first part or a drive."""
    if _URL.match(cell) or cell.startswith(_LOCAL_FILES):
        cell = unquote(_URL.sub("", cell, 1).replace(_LOCAL_FILES, "/").partition("?")[0])
    return re.split(r"[/\\]+", cell)


def _same_path(first: str, second: str) -> bool:
    """Return whether two cells may be one path: apart from any extension, one ends as the other does."""

    def backwards(cell: str) -> list[str]:
        *folders, name = map(_key, _parts(cell))
        return [name.partition(".")[0], *(part for part in reversed(folders) if part != ".")]

    return all(one == other for one, other in zip(backwards(first), backwards(second), strict=False))
