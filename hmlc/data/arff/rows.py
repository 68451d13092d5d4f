"""From the text below `@data` to a sheet.

Plain dense rows go straight to pyarrow. Others first lose their comments, quotes and weights, line by line.
"""

import io
import re
from dataclasses import replace
from itertools import count, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pcanet_torch._io.files import PathLike
from pcanet_torch._io.tables import clean_name, decode, suggestion

from ..columns import MISSING, Column, Sheet
from ..delimited import Body, join_lines, line_of, parse_even, parse_plain
from ..values import has_decimal_comma, needs_float64, read_number, read_numbers
from .header import QUOTED, Attribute, Header, read_header, unquote

_FIRST_ROW = re.compile(rb"[\r\n][ \t,;]*+[^\s%,;][^\r\n]*")
_ENTRY = re.compile(r"\s*+(\d++)[ \t:]\s*+(.*)")
_SPARSE_FORM = "a sparse row must read {index value, index value}"
# What was in quotes is hidden behind control characters until the cells are split.
_SPECIAL, _MASKS = ",;\t{}\n\r ", "\x01\x02\x03\x04\x05\x06\x07\x08"
_HIDE, _SHOW = str.maketrans(_SPECIAL, _MASKS), str.maketrans(_MASKS, _SPECIAL)


def read_sheet(path: PathLike, contents: bytes) -> Sheet:
    """Read an ARFF file. A nominal column's words are its declared values, and last "?"."""
    header = read_header(path, contents)
    separator = _separator(contents, header)
    sheet = _plain_sheet(path, contents, header, separator)
    if sheet is not None:
        return _declared(sheet, header)
    return _untidy_sheet(path, decode(path, contents), header, separator)


def _separator(contents: bytes, header: Header) -> str:
    """Return comma, semicolon or tab: whichever gives the first row a value for each attribute."""
    first = _FIRST_ROW.search(contents, header.end)
    row = re.sub(QUOTED, "", first[0][1:].decode(errors="replace")).partition(" %")[0] if first else ""
    if row.lstrip().startswith("{"):
        return ";" if ";" in row.partition("}")[0] else ","
    fitting = (candidate for candidate in ";,\t" if 0 < row.count(candidate) == len(header.attributes) - 1)
    return next(fitting, max(",;\t", key=row.count))


def _layout(header: Header) -> tuple[list[str], list[bool], bool]:
    """Return the arguments of `parse_plain` and `parse_even` that follow the body."""
    return (
        [own.name for own in header.attributes],
        [own.kind == "numeric" for own in header.attributes],
        False,
    )


def _plain_sheet(path: PathLike, contents: bytes, header: Header, separator: str) -> Sheet | None:
    marks = [mark for mark in "'\"{%\\" if contents.find(mark.encode(), header.end) >= 0]
    if marks not in ([], ["'"], ['"']):
        return None
    columns = parse_plain(Body(contents, header.end, separator, "".join(marks)), *_layout(header))
    if columns is None:
        return None

    def where(row: int) -> str:
        lines = io.StringIO(decode(path, contents))
        return f"{path}, line {line_of(lines, header.lines + 1, row)}"

    return Sheet(path, columns, len(columns[0].values), where, relation=header.relation)


def _untidy_sheet(path: PathLike, text: str, header: Header, separator: str) -> Sheet:
    width, rows, numbers, weights = len(header.attributes), [], [], []
    quoted = re.compile(rf"((?:^|[{separator}@{{]) *+(?:\d++[ \t:]\s*+)?+)({QUOTED})|(?<!\S)%.*")
    for number, line in enumerate(text.split("\n")[header.lines :], header.lines + 1):
        try:
            if "'" in line or '"' in line or "%" in line:
                line = quoted.sub(_unquoted, line.strip(" "))
            if line.strip(" \t" + separator):
                row, weight = _row_and_weight(line, separator, width)
                rows.append(row)
                weights.append(weight)
                numbers.append(number)
        except ValueError as error:
            raise ValueError(f"{path}, line {number}: {error}") from None
    sheet = Sheet(path, [], len(rows), lambda row: f"{path}, line {numbers[row]}", relation=header.relation)
    sheet.weights = None if set(weights) <= {1} else np.array(weights, np.float32)
    if not rows or any(row[0] == "{" for row in rows):
        return _sparse_sheet(sheet, rows, header, separator)
    sheet.columns = parse_even(path, Body(join_lines(rows), 0, separator), *_layout(header))
    for column in sheet.columns:
        column.words = column.words and [word.translate(_SHOW) for word in column.words]
    return _declared(sheet, header)


def _unquoted(found: re.Match[str]) -> str:
    before, value = found.groups("")
    if value and (len(value) < 2 or value[0] != value[-1]):
        raise ValueError("a quote is not closed")
    return before + (unquote(value).strip().translate(_HIDE) or " ")


def _row_and_weight(line: str, separator: str, width: int) -> tuple[str, float]:
    """Return a dense row with exactly `width` cells, or a sparse one without its closing brace."""
    blanks, weight = " \t" + separator, None
    bare = line.strip(blanks)
    if bare[-1] == "}" and (at := bare.rfind("{")) > 0 and bare[:at].rstrip(" ")[-1] in "}" + separator:
        line, weight = line[: line.rfind("{")], read_number(bare[at + 1 : -1], ".")
        if weight is None or not 0 <= weight < 1e38:
            raise ValueError("a row's weight must be a number of 0 or more in braces")
    if bare[0] == "{":
        if not (line := line.strip(blanks)).endswith("}"):
            raise ValueError(_SPARSE_FORM)
        line = line[:-1]
    elif (extra := line.count(separator) + 1 - width) < 0:
        raise ValueError(f"the row has fewer values than the {width} attributes")
    elif extra:
        line, *beyond = line.rsplit(separator, extra)
        if "".join(beyond).strip():
            raise ValueError(f"the row has more values than the {width} attributes; quote one with a comma")
    return line or " ", 1 if weight is None else weight


def _sparse_sheet(sheet: Sheet, rows: list[str], header: Header, separator: str) -> Sheet:
    """Give the sheet a sparse column for each attribute.

    Weka counts columns from 0 and Clus from 1, and neither says so. The right count makes every cell
    valid, and finds Clus's labels in every row.
    """
    indices, codes, words, owners = _entries(sheet, rows, separator)
    sparse = np.array([row[0] == "{" for row in rows], bool)[owners]
    clus = any(own.kind in ("labels", "key") for own in header.attributes)
    valid, faults = [], []
    for base in (1, 0) if len(header.attributes) in indices and 0 not in indices else (0, 1):
        try:
            valid.append(_from_entries(sheet, header, owners, indices - base * sparse, codes, words))
        except ValueError as error:
            faults.append(error)
        if valid and not (clus and sparse.any()):
            break
    if len(valid) > 1:
        valid = [
            own
            for own in valid
            if any(c.kind == "labels" and len(c.values) == len(rows) for c in own.columns)
        ]
        if len(valid) != 1:
            raise ValueError(
                f"{sheet.where(0)}: the sparse rows may count columns from 0 (Weka) or from 1 (Clus); "
                f"give one row an entry with the index 0 or {len(header.attributes)} to settle it"
            )
    if not valid:
        raise faults[0]
    return valid[0]


def _entries(sheet: Sheet, rows: list[str], separator: str) -> tuple[Any, Any, list[str], Any]:
    """Return each entry's index and its place among the distinct words, those words, and each entry's row."""
    lines = [
        row[1:].strip(" \t" + separator)
        if row[0] == "{"
        else separator.join(f"{index} {cell}" for index, cell in enumerate(row.split(separator)))
        for row in rows
    ]
    owners = np.arange(len(rows)).repeat([line.count(separator) + 1 if line else 0 for line in lines])
    text = "\n".join(filter(None, lines)).replace(separator, "\n").replace("\n ", "\n")
    if not text:
        return owners, owners, [], owners
    layout = ["index", "value"], [True, False], False
    columns = parse_plain(Body(text.encode(), 0, " "), *layout)
    if columns is None or columns[0].words is not None or len(columns[0].values) != len(owners):
        entries = [_ENTRY.fullmatch(entry) for entry in text.split("\n")]
        if None in entries:
            raise ValueError(f"{sheet.where(owners[entries.index(None)])}: {_SPARSE_FORM}")
        evened = (f"{entry[1]}{separator}{entry[2]}" for entry in entries if entry)
        columns = parse_even(sheet.path, Body(join_lines(evened), 0, separator), *layout)
    indices, values = columns
    if (wrong := ~(np.abs(indices.values) < 2**62) | (indices.values != indices.values.round())).any():
        raise ValueError(f"{sheet.where(owners[wrong.argmax()])}: {_SPARSE_FORM}")
    words = [word.translate(_SHOW) for word in values.words or ()]
    return indices.values.astype(np.int64), values.values, words, owners


def _from_entries(
    sheet: Sheet,
    header: Header,
    rows: NDArray[Any],
    columns: NDArray[Any],
    codes: NDArray[Any],
    words: list[str],
) -> Sheet:
    """Return the sheet whose cell at each of `rows` and `columns` is the word of that code."""
    width = len(header.attributes)
    if (outside := (columns < 0) | (columns >= width)).any():
        where = sheet.where(rows[outside.argmax()])
        raise ValueError(f"{where}: a sparse index lies outside the {width} attributes")
    order = np.argsort(columns.astype(np.min_scalar_type(width)), kind="stable")
    rows, columns, codes = rows[order], columns[order], codes[order]
    if (twice := (np.diff(rows) == 0) & (np.diff(columns) == 0)).any():
        raise ValueError(f"{sheet.where(rows[twice.argmax()])}: a sparse row has the same index twice")
    numbers, faults = read_numbers(words, any(map(has_decimal_comma, words)))
    if not needs_float64(numbers) and not (np.abs(numbers) > 1e38).any():
        numbers = numbers.astype(np.float32)
    values, worded = numbers[codes], set(columns[np.isin(codes, list(faults))].tolist())
    sheet = replace(sheet, columns=[])
    ends = pairwise(np.searchsorted(columns, np.arange(width + 1)).tolist())
    for place, (own, (start, stop)) in enumerate(zip(header.attributes, ends, strict=True)):
        column = Column(own.name, values[start:stop], rows=rows[start:stop])
        if own.kind != "numeric" or place in worded:
            used, inverse = np.unique(codes[start:stop], return_inverse=True)
            column.values = inverse + 1
            column.words = ["0" if own.kind == "numeric" else "", *(words[code] for code in used.tolist())]
        sheet.columns.append(column)
    return _declared(sheet, header)


def _declared(sheet: Sheet, header: Header) -> Sheet:
    """Make each column what its attribute says, or raise at the first cell that cannot be."""
    texts = [
        c.words for c, own in zip(sheet.columns, header.attributes, strict=True) if own.kind == "numeric"
    ]
    comma = any(has_decimal_comma(word) for words in texts for word in words or ())
    for column, own in zip(sheet.columns, header.attributes, strict=True):
        if own.kind == "numeric" and column.kind == "time":
            raise sheet.fault(column, ~column.missing(), "a date is not a number")
        column.kind, column.declared, column.line = own.kind, own.values, own.line
        if column.words is None or own.kind not in ("numeric", "nominal"):
            continue
        meanings, faults = read_numbers(column.words, comma) if own.kind == "numeric" else _codes(column, own)
        sheet.check(column, faults)
        column.values = meanings[column.values]
        column.words = None if own.kind == "numeric" else [*own.values, "?"]
    return sheet


def _codes(column: Column, own: Attribute) -> tuple[NDArray[np.int32], dict[int, str]]:
    """Do as `read_numbers` for the places of a nominal column's words among its declared values."""
    known = dict.fromkeys(MISSING, len(own.values)) | dict(zip(own.values, count()))
    words = column.words or []
    codes = [known[word] if word in known else known.get(clean_name(word), -1) for word in words]
    faults = {}
    if -1 in codes:
        place = int(column.values[(np.array(codes)[column.values] < 0).argmax()])
        hint = suggestion(words[place][:200], own.values)
        faults[place] = f"{words[place][:60]!r} is not among its declared values{hint}"
    return np.array(codes, np.int32), faults
