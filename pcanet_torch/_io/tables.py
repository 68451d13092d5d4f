"""Tables as people and spreadsheets save them: their separator, their header, and their cells as text.

Typed lists have rows of any length, and messages need each row's line. pyarrow offers neither, so text
is split by the `csv` module. pyarrow reads Parquet, and the typed columns of hmlc.data.
"""

import csv
import difflib
import json
import re
import statistics
import unicodedata
import warnings
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, Self

from .._core.progress import first_few
from .files import PathLike

PARQUET_SUFFIXES = (".parquet", ".pq")
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", *PARQUET_SUFFIXES)
SEPARATORS = "\t;,|"
_SAMPLE = 200_000  # characters from which the separator is chosen
_LONGEST_TITLE = 30  # rows


class Row(NamedTuple):
    """A row's first line in its file, counted from 1, and its cells without outer spaces."""

    line: int
    cells: list[str]


def clean_name(text: str) -> str:
    """Return a name with single spaces and composed accents, so that what looks equal is equal."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def spelling_key(name: str) -> str:
    """Return what is left of a name without its letter case, the width of its letters, or a final stop."""
    return clean_name(unicodedata.normalize("NFKC", name)).casefold().removesuffix(".")


def header_key(name: str) -> str:
    """Return what is left of a column's name without its case, spaces, hyphens and underscores."""
    return "".join(unicodedata.normalize("NFKC", name).casefold().split()).replace("_", "").replace("-", "")


def suggestion(name: str, known: Iterable[str]) -> str:
    """Return the end of a message about an unknown name: " (did you mean 'x'?)", or nothing."""
    folded = {other.casefold(): other for other in known}
    close = difflib.get_close_matches(name.casefold(), folded, n=1)
    return f" (did you mean {folded[close[0]]!r}?)" if close else ""


def decode(path: PathLike, data: bytes) -> str:
    """Return the start of a UTF-8 file as text, without a byte-order mark and with "\\n" for line ends."""
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")):
        raise ValueError(f"{path}: this is a workbook or archive, not UTF-8 text; save or unpack it as CSV")
    fault = data.find(0)
    try:
        text = data.decode()
    except UnicodeDecodeError as error:
        fault = fault if 0 <= fault < error.start else error.start
    if fault >= 0:
        line = len(data[: fault + 1].splitlines())
        raise ValueError(f"{path}, line {line}: not UTF-8 text; save the file as UTF-8")
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def read_text(path: PathLike) -> str:
    """Return a whole file as `decode` does."""
    return decode(path, Path(path).read_bytes())


def is_parquet(path: PathLike) -> bool:
    return Path(path).suffix.lower() in PARQUET_SUFFIXES


def read_parquet(path: PathLike, rows: int | None = None) -> Any:
    """Return a Parquet file, or its first `rows`, as a pyarrow table."""
    import pyarrow.parquet

    with open(path, "rb") as file:
        try:
            parquet = pyarrow.parquet.ParquetFile(file)
            return next(parquet.iter_batches(rows)) if rows and parquet.metadata.num_rows else parquet.read()
        except (pyarrow.ArrowException, OSError) as error:
            raise ValueError(f"{path}: not a readable Parquet file: {error}") from None


def cell_text(value: object) -> str:
    """Return a value of a Parquet file as a CSV file would hold it."""
    if isinstance(value, list | dict):
        return json.dumps(value, default=str)
    if isinstance(value, float):
        return "" if value != value else repr(value).removesuffix(".0")
    return "" if value is None else str(value).strip()


def find_separator(text: str, separators: str = SEPARATORS) -> str:
    """Return the separator that an Excel `sep=` line names, or else that splits the most lines evenly."""
    if hint := re.match(r'"?sep=(.)"?\n', text):
        return hint[1]
    lines = [line.strip() for line in re.sub('"[^"]*"', "", text[:_SAMPLE]).split("\n")]

    def evenness(separator: str) -> int:
        widths = Counter(line.count(separator) for line in lines)
        del widths[0]
        return max(widths.values(), default=0)

    return max(separators, key=evenness)


def split_rows(path: PathLike, text: str, separator: str) -> Iterator[Row]:
    """Yield the rows of a file's text that hold anything, without the empty cells at their ends."""
    if '" ' in text:
        text = re.sub(f'" +(?=[{re.escape(separator)}\n]|$)', '"', text)
    lines = (line[0] for line in re.finditer(r".*\n|.+", text))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    line = 1
    try:
        for record in reader:
            cells = [cell.strip() for cell in record]
            while cells and not cells[-1]:
                cells.pop()
            if cells and (line > 1 or cells not in (["sep="], [f"sep={separator}"])):
                yield Row(line, cells)
            line = reader.line_num + 1
    except csv.Error as error:
        cause = "a quote is not closed properly"
        if "limit" in str(error):
            cause = f"a cell passes the limit of {csv.field_size_limit():,} characters, or its quote is open"
        raise ValueError(f"{path}, line {line}: {cause}") from None


def read_rows(path: PathLike, separators: str = SEPARATORS) -> list[Row]:
    """Return the rows of a text file, split at whichever of `separators` fits best, or of a Parquet file."""
    if is_parquet(path):
        return _parquet_rows(read_parquet(path))
    text = read_text(path)
    return list(split_rows(path, text, find_separator(text, separators)))


def read_head(file: BinaryIO) -> bytes:
    """Return a file's first whole lines, up to one that ends outside quotes."""
    lines = [file.read(_SAMPLE), *islice(file, 3)]
    quotes = sum(line.count(b'"') for line in lines)
    while quotes % 2 and (line := file.readline()):
        lines.append(line)
        quotes += line.count(b'"')
    return b"".join(lines)


def first_rows(path: PathLike, count: int = 100) -> list[Row]:
    """Return the start of `read_rows`, without reading all of a large file."""
    if is_parquet(path):
        return _parquet_rows(read_parquet(path, count - 1))
    with open(path, "rb") as file:
        text = decode(path, read_head(file))
    return list(islice(split_rows(path, text, find_separator(text)), count))


def _parquet_rows(table: Any) -> list[Row]:
    rows = [table.column_names, *zip(*(column.to_pylist() for column in table.columns), strict=True)]
    return [Row(line, list(map(cell_text, cells))) for line, cells in enumerate(rows, 1)]


def find_header(path: PathLike, rows: Sequence[Row], known: Collection[str] = ()) -> int:
    """Return the place of the header among a file's first rows, and warn of any title above it.

    The header is the row with the most of the `known` names. Failing those, a title is a comment, a row
    of one cell, or a narrow row above an empty line.
    """
    if not rows:
        raise ValueError(f"{path}: the file is empty")
    rows, keys = rows[:_LONGEST_TITLE], set(map(header_key, known))
    filled = [sum(map(bool, row.cells)) for row in rows]
    named = [len(keys.intersection(map(header_key, row.cells))) if keys else 0 for row in rows]
    gaps = [n for n in range(1, len(rows)) if rows[n].line > rows[n - 1].line + 1]
    start = named.index(max(named))
    if named[start] < 2 and not (named[start] and all(count < filled[start] for count in filled[:start])):
        width = statistics.median_high(len(row.cells) for row in rows)
        start = 0
        while start < len(rows) - 1 and not named[start]:
            cells = rows[start].cells
            narrow = len(cells) < width and (len(cells) == 1 or (gaps and start < gaps[0]))
            if not (narrow or re.match("#.*: ", cells[0])):
                break
            start += 1
    if title := [repr(" ".join(row.cells)[:60]) for row in rows[:start]]:
        message = f"{path}: the header is on line {rows[start].line}; passed over {first_few(title)}"
        warnings.warn(message, stacklevel=2)
    return start


def no_column(path: PathLike, header: Sequence[str], name: str, option: str) -> ValueError:
    """Return the error for an option that names a column which the header lacks."""
    hint = suggestion(name, header) or f" among {first_few(list(map(repr, header)))}"
    return ValueError(f"{path}: {option} names {name!r}, but there is no such column{hint}")


def even_rows(path: PathLike, header: list[str], rows: Iterable[Row]) -> Iterator[Row]:
    """Yield the rows below a header, filled out to its length. Ruled lines and its repeats are not rows."""
    for row in rows:
        if row.cells == header or re.fullmatch("[-=`]{3,}", "".join(row.cells)):
            continue
        if len(row.cells) > len(header):
            raise ValueError(
                f"{path}, line {row.line}: {len(row.cells)} cells under a header of {len(header)}; "
                "name every column, and put quotes round a value that holds the separator"
            )
        row.cells.extend([""] * (len(header) - len(row.cells)))
        yield row


@dataclass
class Table:
    """A header and the rows below it, each with as many cells as the header."""

    path: Path
    header: list[str]
    rows: list[Row]

    @classmethod
    def from_rows(cls, path: PathLike, rows: list[Row], start: int) -> Self:
        """Build the table whose header is `rows[start]`."""
        header = [clean_name(cell) for cell in rows[start].cells]
        body = list(even_rows(path, header, rows[start + 1 :]))
        table = cls(Path(path), header, body)
        if not body:
            raise ValueError(f"{table.where(rows[start])}: there are no rows below the header")
        return table

    def column(self, *names: str) -> int | None:
        """Return the place of the first of these columns that the table has, in any case or spacing."""
        keys = list(map(header_key, self.header))
        for name in names:
            if keys.count(key := header_key(name)) > 1:
                raise ValueError(f"{self.path}: two columns are called {name!r}; rename one")
            if key in keys:
                return keys.index(key)
        return None

    def require(self, name: str, option: str) -> int:
        """Return the place of the column that an option names."""
        place = self.header.index(name) if self.header.count(name) == 1 else self.column(name)
        if place is None:
            raise no_column(self.path, self.header, name, option)
        return place

    def where(self, row: Row) -> str:
        """Return the start of a message about a row: "file, line n"."""
        if is_parquet(self.path):
            return f"{self.path}, row {row.line - 1}"
        return f"{self.path}, line {row.line}"
