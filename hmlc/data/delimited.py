"""CSV, TSV and Parquet files as sheets, and the parsing of separated values that ARFF shares.

pyarrow parses every file. It takes only rows that are even, so a file with rows of other lengths, blank
rows or quotes out of place is first written again in memory, which also finds the line of any fault.
"""

import io
from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import csv

from pcanet_torch._io import tables
from pcanet_torch._io.files import PathLike

from .columns import Column, Sheet, from_arrow
from .values import NOT_NUMBERS, WHOLE_FLOAT32, has_decimal_comma, needs_float64, read_number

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
    """Rows of separated values: those from the byte `start` of a file or buffer."""

    source: PathLike | bytes
    start: int
    separator: str
    quote: str = ""
    point: str = "."


def read_parquet(path: PathLike, wanted: Wanted) -> Sheet:
    table = tables.read_parquet(path)
    names, height, arrays = _names(table.column_names), table.num_rows, table.columns
    del table
    if not height:
        raise ValueError(f"{path}: the file has no rows")
    for place, name in enumerate(names):
        if pa.types.is_integer(arrays[place].type) and wanted.as_text(name):
            arrays[place] = arrays[place].cast(pa.string())
    return Sheet(path, _stripped(from_arrow(names, arrays)), height, lambda row: f"{path}, row {row + 1}")


def read_csv(path: PathLike, source: PathLike | bytes, wanted: Wanted) -> Sheet:
    """Read the file `path`, whose contents are at `source`, or are `source`."""

    def opened() -> Any:
        return io.BytesIO(source) if isinstance(source, bytes) else open(source, "rb")

    with opened() as file:
        head, size = tables.read_head(file), file.seek(0, io.SEEK_END)
    text = tables.decode(path, head)
    separator = tables.find_separator(text)
    rows = list(islice(tables.split_rows(path, text, separator), 1000))
    top = tables.find_header(path, rows, wanted.names)
    header = list(map(tables.clean_name, rows[top].cells))
    sample = list(islice(tables.even_rows(path, header, rows[top + 1 :]), 3 + _SAMPLED_CELLS // len(header)))
    if not sample:
        raise ValueError(f"{path}, line {rows[top].line}: there are no rows below the header")
    names, first = _names(header), sample[0].line
    comma = separator != "," and any(has_decimal_comma(cell) for row in sample for cell in row.cells)
    point = "," if comma else "."
    numbers = [
        None if wanted.as_text(name) else _sampled_numbers(cells, point)
        for name, *cells in zip(names, *(row.cells for row in sample), strict=True)
    ]
    numeric = [values is not None for values in numbers]
    narrow = size > _FLOAT64_BYTES and not wanted.float64
    narrow = narrow and not any(needs_float64(values) for values in numbers if values is not None)

    start = sum(map(len, head.splitlines(keepends=True)[: first - 1]))
    columns = parse_plain(Body(source, start, separator, '"', point), names, numeric, narrow)
    lines: list[int] = []
    if columns is None:
        with opened() as file:
            every = tables.split_rows(path, tables.decode(path, file.read()), separator)
        evened = []
        for row in tables.even_rows(path, header, islice(every, top + 1, None)):
            lines.append(row.line)
            evened.append("\0".join(row.cells).replace(_UNIT, " ").replace("\n", " ").replace("\0", _UNIT))
        columns = parse_even(path, Body(join_lines(evened), 0, _UNIT, "", point), names, numeric, narrow)

    def where(row: int) -> str:
        if lines:
            return f"{path}, line {lines[row]}"
        with io.TextIOWrapper(opened(), "utf-8", "replace") as file:
            return f"{path}, line {line_of(file, first, row)}"

    return Sheet(path, columns, len(columns[0].values), where, decimal_comma=comma)


def join_lines(lines: Iterable[str]) -> bytes:
    return "\n".join(lines).encode()


def line_of(lines: Iterable[str], first: int, row: int) -> int:
    """Return the number of a row's line, where each line from `first` on is a row unless it is empty."""
    numbers = (number for number, line in enumerate(lines, 1) if number >= first and line.strip("\n"))
    return next(islice(numbers, row, None))


def parse_plain(
    body: Body, names: Sequence[str], numeric: Sequence[bool], narrow: bool
) -> list[Column] | None:
    """Parse rows as they stand in the file, or return None if they have to be evened first."""
    try:
        columns = _parse(body, names, numeric, narrow)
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
    repeats_header = names[0] in map(str.strip, columns[0].words or ())
    return None if blank.any() or repeats_header or not len(blank) else _stripped(columns)


def parse_even(
    path: PathLike, body: Body, names: Sequence[str], numeric: Sequence[bool], narrow: bool
) -> list[Column]:
    """Parse rows that each have a cell for every name."""
    try:
        return _stripped(_parse(body, names, numeric, narrow))
    except pa.ArrowInvalid as error:
        raise ValueError(f"{path}: {error}") from None


def _parse(body: Body, names: Sequence[str], numeric: Sequence[bool], narrow: bool) -> list[Column]:
    """Parse the `numeric` columns as numbers, float32 if `narrow` and they fit. One with a word is text."""

    def read(number: pa.DataType | None) -> list[Column]:
        keys = list(map(str, range(len(names))))
        types = {key: number if flag else _WORDS for key, flag in zip(keys, numeric, strict=True)}
        source = body.source
        with pa.BufferReader(source) if isinstance(source, bytes) else pa.OSFile(str(source)) as file:
            file.seek(body.start)
            arrays = csv.read_csv(
                file,
                csv.ReadOptions(column_names=keys, block_size=max(1 << 21, 256 * len(names))),
                csv.ParseOptions(delimiter=body.separator, quote_char=body.quote or False),
                csv.ConvertOptions(
                    column_types={key: kind for key, kind in types.items() if kind is not None},
                    null_values=[*NOT_NUMBERS, " ?", " "],
                    true_values=[],
                    false_values=[],
                    decimal_point=body.point,
                ),
            ).columns
        return from_arrow(names, arrays)

    try:
        if narrow:
            columns = read(pa.float32())
            if not any((np.abs(c.values) >= WHOLE_FLOAT32).any() for c in columns if c.words is None):
                return columns
            del columns
        return read(pa.float64())
    except pa.ArrowInvalid as error:
        if "conversion error" not in str(error):
            raise
    return read(None)


def _sampled_numbers(cells: Sequence[str], point: str) -> Any:
    """Return the numbers in a column's first cells, or None unless there are some and nothing else."""
    numbers = [read_number(cell, point) for cell in dict.fromkeys(cells) if cell not in NOT_NUMBERS]
    return None if not numbers or None in numbers else np.array(numbers)


def _stripped(columns: list[Column]) -> list[Column]:
    for column in columns:
        column.words = None if column.words is None else list(map(str.strip, column.words))
    return columns


def _names(header: Sequence[str]) -> list[str]:
    """Return the columns' names. One that has none is called as pandas would call it."""
    return [tables.clean_name(name) or f"Unnamed: {place}" for place, name in enumerate(header)]
