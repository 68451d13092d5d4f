"""Reading CSV files as people and spreadsheets save them, for both packages.

Every cell stays text, and every row remembers its line so that messages can name it.
"""

import csv
import difflib
import gc
import io
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from .images import is_image_name

TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
_SEPARATORS = "\t;,|"
_SAMPLE = 200_000  # characters from which the separator is chosen


@contextmanager
def without_collection() -> Iterator[None]:
    """Rows and paths form no cycles, but so many would set off several searches of all torch's objects."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


class Row(NamedTuple):
    """A row's first line in its file, counted from 1, and its cells without outer spaces."""

    line: int
    cells: list[str]


def clean_name(text: str) -> str:
    """A label with single spaces and composed accents, so that what looks equal is equal."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def suggestion(name: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name: " (did you mean 'x'?)", or nothing."""
    folded = {other.casefold(): other for other in known}
    close = difflib.get_close_matches(name.casefold(), folded, n=1)
    return f" (did you mean {folded[close[0]]!r}?)" if close else ""


def read_text(path: str | os.PathLike[str]) -> str:
    """A UTF-8 file's text, without a byte-order mark and with every line ending as "\\n"."""
    text = Path(path).read_text(encoding="utf-8-sig", errors="replace")
    if bad := [position for position in map(text.find, "\0\ufffd") if position >= 0]:
        line = text.count("\n", 0, min(bad)) + 1
        raise ValueError(f"{path}, line {line}: not UTF-8 text; save the file as UTF-8")
    return text


def read_rows(path: str | os.PathLike[str]) -> list[Row]:
    """The rows that hold anything, split at tabs, semicolons, commas or bars, whichever fits best.

    Empty cells at the end of a row are dropped.
    """
    text = read_text(path)
    separator = max(_SEPARATORS, key=lambda candidate: _evenness(text[:_SAMPLE], candidate))
    text = re.sub(f'" +(?=[{separator}\n]|$)', '"', text)
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    rows, line = [], 1
    try:
        for record in reader:
            cells = [cell.strip() for cell in record]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                rows.append(Row(line, cells))
            line = reader.line_num + 1
    except csv.Error as error:
        cause = "a quote is not closed properly"
        if "limit" in str(error):
            cause = f"a cell passes the limit of {csv.field_size_limit():,} characters, or its quote is open"
        raise ValueError(f"{path}, line {line}: {cause}") from None
    return rows


@dataclass
class Table:
    """A header and the rows below it, each with as many cells as the header."""

    path: Path
    header: list[str]
    rows: list[Row]
    _listings: dict[Path, dict[str, list[str]]] = field(default_factory=dict, repr=False)

    def column(self, *names: str) -> int | None:
        """The position of the first of these columns that the table has, in any case or spacing."""
        keys = [_header_key(name) for name in self.header]
        for key in map(_header_key, names):
            if keys.count(key) > 1:
                raise ValueError(f"{self.path}: two columns are called {key!r}; rename one")
            if key in keys:
                return keys.index(key)
        return None

    def where(self, row: Row) -> str:
        """The start of a message about a row: "file, line n"."""
        return f"{self.path}, line {row.line}"

    def image_path(self, row: Row, column: int) -> Path:
        """The file that a cell names, relative to the table; it may be missing.

        A path typed on another system is matched as that system would: with backslashes, in any
        letter case and with either spelling of accents. One that starts with a drive letter is
        looked for beside the table, by the longest ending that exists there.
        """
        cell = row.cells[column]
        if not cell:
            raise ValueError(f"{self.where(row)}: the image's path is empty")
        typed = self.path.parent / cell
        if os.path.exists(typed):
            return typed
        foreign = PureWindowsPath(cell)
        for start in range(1, len(foreign.parts)) if foreign.drive else [0]:
            if found := self._match(foreign.parts[start:]):
                return found
        return typed

    def _match(self, parts: Sequence[str]) -> Path | None:
        path = self.path.parent
        for part in parts:
            if not os.path.exists(path / part):
                if path not in self._listings:
                    self._listings[path] = {}
                    for name in os.listdir(path) if os.path.isdir(path) else ():
                        self._listings[path].setdefault(_file_key(name), []).append(name)
                names = self._listings[path].get(_file_key(part), [])
                if len(names) != 1:
                    return None
                part = names[0]
            path /= part
        return path


def read_table(path: str | os.PathLike[str], required: Sequence[str] = ()) -> Table:
    """Read a table of images, passing over any title above its header.

    The header is the first row with all the `required` names. If none are required, it is the row
    above the first one that starts with an image's name.
    """
    rows = [row for row in read_rows(path) if "".join(row.cells).strip("-=")]
    if not rows:
        raise ValueError(f"{path}: the file is empty")
    start = _named_header(path, rows, required) if required else _header_above_images(path, rows)
    header = [clean_name(cell) for cell in rows[start].cells]
    table = Table(Path(path), header, [row for row in rows[start + 1 :] if row.cells != header])
    if not table.rows:
        raise ValueError(f"{table.where(rows[start])}: there are no rows below the header")
    for row in table.rows:
        if len(row.cells) > len(header):
            raise ValueError(
                f"{table.where(row)}: {len(row.cells)} cells under a header of {len(header)}; "
                "name every column, and put quotes round a value that holds the separator"
            )
        row.cells.extend([""] * (len(header) - len(row.cells)))
    return table


def _evenness(text: str, separator: str) -> int:
    """How many lines the separator splits into the same number of cells, two or more."""
    lines = re.sub('"[^"]*"', "", text).split("\n")
    widths = Counter(line.strip().count(separator) for line in lines)
    del widths[0]
    return max(widths.values(), default=0)


def _header_key(name: str) -> str:
    return re.sub(r"[\s_-]", "", unicodedata.normalize("NFKC", name).casefold())


def _file_key(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _named_header(path: str | os.PathLike[str], rows: list[Row], required: Sequence[str]) -> int:
    wanted = set(map(_header_key, required))
    found = [len(wanted.intersection(map(_header_key, row.cells))) for row in rows[:100]]
    best = found.index(max(found))
    if found[best] < len(wanted):
        cells = rows[best].cells
        missing = next(n for n in required if _header_key(n) not in map(_header_key, cells))
        raise ValueError(
            f"{path}, line {rows[best].line}: no column called {missing!r} among {cells[:8]}; "
            f"the header must name {' and '.join(required)}"
        )
    return best


def _header_above_images(path: str | os.PathLike[str], rows: list[Row]) -> int:
    first = next((n for n, row in enumerate(rows) if is_image_name(row.cells[0])), 1)
    if first == 0:
        raise ValueError(f"{path}, line {rows[0].line}: there is no header above the first image")
    return first - 1
