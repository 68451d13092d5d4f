"""CSV, TSV and Parquet files as sheets, and the parsing of separated values that ARFF shares.

pyarrow parses every file. It takes only rows that are even, so a file with rows of other lengths, blank
rows or quotes out of place is first written again in memory, which also finds the line of any fault.
"""

import io
import re
from collections.abc import Callable, Sequence
from itertools import islice
from typing import BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import csv

from pcanet_torch._io import tables
from pcanet_torch._io.files import PathLike

from .columns import Column, Sheet, from_arrow
from .values import NOT_NUMBERS, WHOLE_FLOAT32, decimal_mark, needs_float64, read_numbers, usual_mark

_WORDS = pa.dictionary(pa.int32(), pa.string())
_SAMPLED_CELLS = 20_000
_FLOAT64_BYTES = 1 << 24  # up to this size, saving memory is not worth a second reading
_UNIT = "\x1f"  # between the cells of evened rows


class Wanted(NamedTuple):
    """What the caller knows of a file's columns before it is read.

    Attributes:
        names: Those that the header is likely to hold.
        as_text: Tells by its name whether a column must stay text, so that "01" does not become 1.
        float64: Whether numbers must keep all their digits, whatever they look like.
    """

    names: Sequence[str]
    as_text: Callable[[str], bool]
    float64: bool


class Body(NamedTuple):
    """The rows of the file `path`: separated values from the byte `start` of a file or buffer.

    The `numeric` columns are parsed as numbers, in float32 if `narrow` and they fit. One with a word is text.
    """

    path: PathLike
    source: PathLike | bytes
    start: int
    names: Sequence[str]
    numeric: Sequence[bool]
    separator: str
    quote: str = ""
    point: str = "."
    narrow: bool = False

    def rewritten(self, lines: Sequence[str], separator: str) -> "Body":
        """Return the body with these lines for the file's. They have no quotes, and "" is no row."""
        return self._replace(source="\n".join(lines).encode(), start=0, separator=separator, quote="")

    def where(self, row: int) -> str:
        with io.TextIOWrapper(_open(self.source), "latin-1") as file:
            first = 1 + len(re.findall(rb"\r\n?|\n", file.buffer.read(self.start)))
            numbers = (number for number, line in enumerate(file, first) if line != "\n")
            return f"{self.path}, line {next(islice(numbers, row, None))}"


def read_parquet(path: PathLike, wanted: Wanted) -> Sheet:
    table = tables.read_parquet(path)
    names, height, arrays = _names(table.column_names), table.num_rows, table.columns
    del table
    if not height:
        raise ValueError(f"{path}: the file has no rows")
    for place, name in enumerate(names):
        if pa.types.is_integer(arrays[place].type) and wanted.as_text(name):
            arrays[place] = arrays[place].cast(pa.string())
    columns = _stripped(from_arrow(names, arrays))
    point = usual_mark([word for column in columns for word in column.words or ()])
    return Sheet(path, columns, height, lambda row: f"{path}, row {row + 1}", point=point)


def read_csv(path: PathLike, source: PathLike | bytes, wanted: Wanted) -> Sheet:
    """Read the file `path`, whose contents are at `source`, or are `source`."""
    with _open(source) as file:
        head, size = tables.read_head(file), file.seek(0, io.SEEK_END)
    text = tables.decode(path, head)
    separator = tables.find_separator(text)
    rows = list(islice(tables.split_rows(path, text, separator), 1000))
    top = tables.find_header(path, rows, wanted.names)
    sample = tables.Table.from_rows(path, rows[: top + 4 + _SAMPLED_CELLS // len(rows[top].cells)], top)
    names, start = _names(sample.header), sum(map(len, head.splitlines(True)[: sample.rows[0].line - 1]))
    cells = zip(*(row.cells for row in sample.rows), strict=True)
    words = [
        [] if wanted.as_text(name) else list(dict.fromkeys(own))
        for name, own in zip(names, cells, strict=True)
    ]
    numeric, point, fit = _sampled_numbers(words, separator)
    narrow = fit and size > _FLOAT64_BYTES and not wanted.float64
    body = Body(path, source, start, names, numeric, separator, '"', point, narrow)
    sheet = parse_plain(body) or parse_even(_evened(body, sample.header, top))
    # R quotes every name and text, and writes a missing value as a bare NA.
    if text.startswith(separator.join(f'"{name}"' for name in sample.header)) and '"NA"' not in text:
        for column in sheet.columns:
            column.words = column.words and ["?" if word == "NA" else word for word in column.words]
    return sheet


def _sampled_numbers(columns: Sequence[list[str]], separator: str) -> tuple[list[bool], str, bool]:
    """Tell by their first words which columns are numbers, their decimal mark, and whether float32 fits."""
    every = [word for words in columns for word in words]
    # Spreadsheets put semicolons between cells where 1.234 is a thousand and more.
    point = decimal_mark(every, "" if separator == ";" else usual_mark(every))
    numeric, fit = [], True
    for words in columns:
        present = [word for word in words if word not in NOT_NUMBERS]
        numbers, faults = read_numbers(present, point)
        numeric.append(bool(present) and not faults and all(word[-1].isdigit() for word in present))
        fit = fit and not (numeric[-1] and needs_float64(numbers))
    return numeric, "" if point == separator else point, fit


def _evened(body: Body, header: list[str], top: int) -> Body:
    """Return the rows below row `top` with a cell for each name of the header, each on its own line."""
    with _open(body.source) as file:
        rows = tables.split_rows(body.path, tables.decode(body.path, file.read()), body.separator)
    lines: list[str] = []
    for row in tables.even_rows(body.path, header, islice(rows, top + 1, None)):
        lines += [""] * (row.line - 1 - len(lines))
        lines.append("\0".join(row.cells).replace(_UNIT, " ").replace("\n", " ").replace("\0", _UNIT))
    return body.rewritten(lines, _UNIT)


def parse_plain(body: Body) -> Sheet | None:
    """Parse rows as they stand in the file, or return None if they have to be evened first."""
    try:
        columns = _parse(body)
    except pa.ArrowInvalid:
        return None
    blank = np.ones(len(columns[0].values), bool)
    for column in columns:
        blank = blank & column.missing() if blank.any() else blank
        # A line break may come from an open quote, and a space before a quote hides it from pyarrow.
        text = "\0".join(["", *(column.words or ())])
        if column.kind == "text" or "\n" in text or "\r" in text:
            return None
        if body.quote and body.quote in text and ("\0 " in text or "\0\t" in text):
            return None
    if blank.any() or not len(blank) or any(c.name in map(str.strip, c.words or ()) for c in columns[:2]):
        return None
    return Sheet(body.path, _stripped(columns), len(blank), body.where, point=body.point)


def parse_even(body: Body) -> Sheet:
    """Parse rows that each have a cell for every name."""
    try:
        columns = _stripped(_parse(body))
    except pa.ArrowInvalid as error:
        raise ValueError(f"{body.path}: {error}") from None
    return Sheet(body.path, columns, len(columns[0].values), body.where, point=body.point)


def _parse(body: Body) -> list[Column]:
    try:
        if body.narrow:
            columns = _read(body, pa.float32())
            if not any((np.abs(c.values) >= WHOLE_FLOAT32).any() for c in columns if c.words is None):
                return columns
            del columns
        return _read(body, pa.float64())
    except pa.ArrowInvalid as error:
        if "conversion error" not in str(error):
            raise
    return _read(body, None)


def _read(body: Body, number: pa.DataType | None) -> list[Column]:
    """Have pyarrow parse the numeric columns as this type, or as whatever type it finds."""
    keys, source = list(map(str, range(len(body.names)))), body.source
    types = {key: number if flag else _WORDS for key, flag in zip(keys, body.numeric, strict=True)}
    with pa.BufferReader(source) if isinstance(source, bytes) else pa.OSFile(str(source)) as file:
        file.seek(body.start)
        arrays = csv.read_csv(
            file,
            csv.ReadOptions(column_names=keys, block_size=max(1 << 21, 256 * len(keys))),
            csv.ParseOptions(delimiter=body.separator, quote_char=body.quote or False),
            csv.ConvertOptions(
                column_types={key: kind for key, kind in types.items() if kind is not None},
                null_values=[*NOT_NUMBERS, " ?", " "],
                true_values=[],
                false_values=[],
                decimal_point=body.point or ".",
            ),
        ).columns
    return from_arrow(body.names, arrays)


def _open(source: PathLike | bytes) -> BinaryIO:
    return io.BytesIO(source) if isinstance(source, bytes) else open(source, "rb")


def _stripped(columns: list[Column]) -> list[Column]:
    for column in columns:
        column.words = None if column.words is None else list(map(str.strip, column.words))
    return columns


def _names(header: Sequence[str]) -> list[str]:
    """Return the columns' names. One that has none is called as pandas would call it."""
    names = list(map(tables.clean_name, header))
    for place in [place for place, name in enumerate(names) if not name]:
        unnamed = f"Unnamed: {place}"
        earlier = sum(name.partition(".")[0] == unnamed for name in names)
        names[place] = f"{unnamed}.{earlier}" if earlier else unnamed
    return names
