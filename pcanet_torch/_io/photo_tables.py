"""Tables that list photos: which column names them, and which file each cell means."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

from .files import PathLike
from .images import is_image_name, walk_files
from .tables import Row, Table, find_header, header_key, is_parquet, read_rows

_NAMES = ("image", "image_path", "image_name", "image_file", "img", "photo", "source_file", "file_path")
IMAGE_COLUMNS = (*_NAMES, "filename", "fname", "file", "path", "image_id", "photo_id")
_ID_COLUMNS = ("id", "gbif_id", "uuid", "name", "image_url", "identifier")
_URL = re.compile(r"[a-z][a-z\d]+://[^/]*")
_ROOTED = re.compile(r"/|[A-Za-z]:")
_LABEL_STUDIO = re.compile(r"^/data/local-files/\?d=|(?<=^/data/upload)/\d+/[\da-f]{8}-")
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
    return table, column


def with_header(path: PathLike, rows: list[Row], known: Collection[str] = ()) -> Table:
    """Build the table of these rows, whose header stands above the first image's name."""
    if is_parquet(path):
        return Table.from_rows(path, rows, 0)
    first = next((n for n, row in enumerate(rows[:100]) if any(map(is_image_name, row.cells))), 100)
    if first == 0:
        raise ValueError(f"{path}, line {rows[0].line}: there is no header above the first image")
    above = {header_key(cell) for row in rows[:first] for cell in row.cells}
    start = find_header(path, rows, [name for name in (*IMAGE_COLUMNS, *known) if header_key(name) in above])
    return Table.from_rows(path, rows, min(start, first - 1))


def image_column(table: Table, root: PathLike | None, dropped: Collection[int] = ()) -> tuple[int, bool]:
    """Return the column that names the photos, and whether any of its first files is there.

    It is the column `image`, else one of image files' names, else one headed as such or as an id, else the
    first that has a header. Among equals, one whose files exist is taken.
    """
    keys = list(map(header_key, table.header))
    samples = {n: [row.cells[n] for row in table.rows[:_TRIED_ROWS]] for n in range(len(keys))}
    headed = [n for name in (*IMAGE_COLUMNS, *_ID_COLUMNS) for n in samples if keys[n] == header_key(name)]
    order = [n for n in dict.fromkeys([*headed, *samples]) if n not in dropped]
    if not order:
        raise ValueError(f"{table.path}: no column is left to name the photos")
    first = min(order, key=lambda n: (is_index(table, n), n))
    candidates = (
        [n for n in order if n == table.column("image")]
        or [n for n in order if any(is_image_name(cell) and not _URL.match(cell) for cell in samples[n])]
        or [*(n for n in order if n in headed), first, *{0} - set(dropped)]
    )
    finder = _Finder(table.path, root)
    found = next((n for n in candidates if any(map(finder.find, filter(None, samples[n])))), None)
    if found is not None:
        return found, True
    named = [n for n in candidates if keys[n] in map(header_key, IMAGE_COLUMNS)]
    return (named or [first if first in candidates else candidates[0]])[0], False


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
    finder = _Finder(table.path, root)
    paths: list[Path] = []
    first: dict[Path, str] = {}
    for row in table.rows:
        if not (cell := row.cells[column]):
            raise ValueError(f"{table.where(row)}: the image's path is empty")
        if not os.path.isfile(path := finder.base / cell):
            if len(found := finder.find(cell)) > 1:
                raise ValueError(
                    f"{table.where(row)}: {cell!r} may be {found[0]} or {found[1]}; "
                    "write its whole name, or pass the photos' own folder as --root"
                )
            path = found[0] if found else path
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


class _Finder:
    """Looks for files as other systems and tools name them, listing each folder once."""

    def __init__(self, table: Path, root: PathLike | None) -> None:
        if root is not None and not os.path.isdir(root):
            raise ValueError(f"--root must be the photos' folder, but {root} is not a folder")
        self.base, self.rooted = Path(table.parent if root is None else root), root is not None
        self._listings: dict[Path, dict[str, list[Path]]] = {}
        self._folders: dict[tuple[str, ...], Path | None] = {}

    def find(self, cell: str) -> list[Path]:
        """Return the files that a cell may mean: in any letter case, and with any image's extension."""
        if os.path.isfile(typed := self.base / cell):
            return [typed]
        *folders, name = parts = _parts(cell)
        if (key := tuple(folders)) not in self._folders:
            self._folders[key] = self._folder(folders, self.rooted or bool(_ROOTED.match("/".join(parts))))
        folder = self._folders[key]
        found = (
            [path for path in self._listing(folder).get(_key(name), ()) if path.is_file()] if folder else []
        )
        if not found and self.rooted and not folders:
            found = self._everywhere.get(_key(name), [])
        return [path for path in found if path.name == name] or [p for p in found if p.stem == name] or found

    def _folder(self, parts: list[str], shorten: bool) -> Path | None:
        """Return the folder that `parts` name, or if they may be shortened their longest ending's."""
        if os.path.isdir(typed := self.base / "/".join([*parts, "."])):
            return typed
        for start in range(len(parts) + 1 if shorten else 1):
            folder = self.base
            for part in parts[start:]:
                alike = [path for path in self._listing(folder).get(_key(part), ()) if path.is_dir()]
                if not part or not os.path.isdir(folder := alike[0] if len(alike) == 1 else folder / part):
                    break
            else:
                return folder
        return None

    def _listing(self, folder: Path) -> dict[str, list[Path]]:
        if folder not in self._listings:
            self._listings[folder] = _by_name(sorted(folder.iterdir()))
        return self._listings[folder]

    @cached_property
    def _everywhere(self) -> dict[str, list[Path]]:
        return _by_name(list(walk_files(self.base)))


def _by_name(paths: list[Path]) -> dict[str, list[Path]]:
    index = defaultdict(list)
    for path in paths:
        index[_key(path.name)].append(path)
        if is_image_name(path.name):
            index[_key(path.stem)].append(path)
    return index


def _key(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _parts(cell: str) -> list[str]:
    """Split a path of any system, or an address. What starts at a root has an empty first part or a drive."""
    if (url := _URL.match(cell)) or _LABEL_STUDIO.search(cell):
        cell = unquote(_LABEL_STUDIO.sub("/", cell[url.end() if url else 0 :]).partition("?")[0])
    return re.split(r"[/\\]+", cell)


def _same_path(first: str, second: str) -> bool:
    """Return whether two cells may be one path: the folders of one end as those of the other."""
    folders = ([_key(part) for part in _parts(cell)[:-1] if part != "."][::-1] for cell in (first, second))
    return all(one == other for one, other in zip(*folders, strict=False))
