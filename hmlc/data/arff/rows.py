"""From the text below `@data` to a sheet.

Plain dense rows go straight to pyarrow. Others first lose their comments, quotes and weights, line by line.
"""

import re
from dataclasses import replace
from itertools import count, pairwise

import numpy as np
from numpy.typing import NDArray

from pcanet_torch._io.files import PathLike
from pcanet_torch._io.tables import clean_name, decode, suggestion

from ..columns import MISSING, Column, Sheet
from ..delimited import Body, parse_even, parse_plain
from ..values import decimal_mark, needs_float64, read_number, read_numbers, usual_mark
from .header import QUOTED, Header, read_header, unquote

Ints = NDArray[np.int64]

_FIRST_ROW = re.compile(rb"[\r\n][ \t,;]*+[^\s%,;][^\r\n]*")
_ENTRY = re.compile(r"\s*+(\d++)[ \t:]\s*+(.*)")
_SPARSE_FORM = "a sparse row must read {index value, index value}"
# What was in quotes is hidden behind control characters until the cells are split.
_SPECIAL, _MASKS = ",;\t{}\n\r ", "\x01\x02\x03\x04\x05\x06\x07\x08"
_HIDE, _SHOW = str.maketrans(_SPECIAL, _MASKS), str.maketrans(_MASKS, _SPECIAL)


def read_sheet(path: PathLike, contents: bytes) -> Sheet:
    """Read an ARFF file. A nominal column's words are its declared values, and last "?"."""
    header = read_header(path, contents)
    names, numeric = [c.name for c in header.attributes], [c.kind == "numeric" for c in header.attributes]
    marks = "".join(mark for mark in "'\"{%\\" if contents.find(mark.encode(), header.end) >= 0)
    body = Body(path, contents, header.end, names, numeric, _separator(contents, header), marks)
    if marks in ("", "'", '"') and (sheet := parse_plain(body)):
        return _declared(sheet, header)
    lines, weights = _tidied(body, decode(path, contents), header.lines)
    body, rows = body.rewritten(lines, body.separator), list(filter(None, lines))
    if not rows or any(row[0] == "{" for row in rows):
        sheet = _sparse_sheet(body, rows, header)
    else:
        sheet = parse_even(body)
        for column in sheet.columns:
            column.words = column.words and [word.translate(_SHOW) for word in column.words]
        sheet = _declared(sheet, header)
    return replace(sheet, weights=None if set(weights) <= {1} else np.array(weights, np.float32))


def _separator(contents: bytes, header: Header) -> str:
    """Return comma, semicolon or tab: whichever gives the first row a value for each attribute."""
    first = _FIRST_ROW.search(contents, header.end)
    row = re.sub(QUOTED, "", first[0][1:].decode(errors="replace")).partition(" %")[0] if first else ""
    if row.lstrip().startswith("{"):
        return ";" if ";" in row.partition("}")[0] else ","
    fitting = (candidate for candidate in ";,\t" if 0 < row.count(candidate) == len(header.attributes) - 1)
    return next(fitting, max(",;\t", key=row.count))


def _tidied(body: Body, text: str, above: int) -> tuple[list[str], list[float]]:
    """Return the lines without comments, quotes and weights, "" where one is no row, and the weights."""
    lines, weights, separator = [""] * above, [], body.separator
    quoted = re.compile(rf"((?:^|[{separator}@{{]) *+(?:\d++[ \t:]\s*+)?+)({QUOTED})|(?<!\S)%.*")
    for line in text.split("\n")[above:]:
        try:
            if "'" in line or '"' in line or "%" in line:
                line = quoted.sub(_unquoted, line.strip(" "))
            if row := line.strip(" \t" + separator):
                row, weight = _row_and_weight(line, separator, len(body.names))
                weights.append(weight)
        except ValueError as error:
            raise ValueError(f"{body.path}, line {len(lines) + 1}: {error}") from None
        lines.append(row)
    return lines, weights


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


def _sparse_sheet(body: Body, rows: list[str], header: Header) -> Sheet:
    """Return a sheet with a sparse column for each attribute.

    Weka counts columns from 0 and Clus from 1, and neither says so. The right count makes every cell
    valid, and finds Clus's labels in every row.
    """
    sheet = Sheet(body.path, [], len(rows), body.where)
    indices, codes, words, owners = _entries(body, rows)
    sparse = np.array([row[0] == "{" for row in rows], bool)[owners]
    clus = sparse.any() and any(own.kind in ("labels", "key") for own in header.attributes)
    valid, faults = [], []
    for base in (1, 0) if len(body.names) in indices and 0 not in indices else (0, 1):
        try:
            valid.append(_from_entries(sheet, header, owners, indices - base * sparse, codes, words))
        except ValueError as error:
            faults.append(error)
        if valid and not clus:
            break
    if not valid:
        raise faults[0]
    full = [own for own in valid for c in own.columns if c.kind == "labels" and len(c.values) == len(rows)]
    if len(valid) > 1 and len(valid := full) != 1:
        raise ValueError(
            f"{sheet.where(0)}: the sparse rows may count columns from 0 (Weka) or from 1 (Clus); "
            f"give one row an entry with the index 0 or {len(body.names)} to settle it"
        )
    return valid[0]


def _entries(body: Body, rows: list[str]) -> tuple[Ints, Ints, list[str], Ints]:
    """Return each entry's index and its place among the distinct words, those words, and each entry's row."""
    separator = body.separator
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
    pairs = Body(body.path, text.encode(), 0, ["index", "value"], [True, False], " ")
    sheet = parse_plain(pairs)
    if sheet is None or sheet.columns[0].words is not None or sheet.height != len(owners):
        entries = [_ENTRY.fullmatch(entry) for entry in text.split("\n")]
        if None in entries:
            raise ValueError(f"{body.where(owners[entries.index(None)])}: {_SPARSE_FORM}")
        sheet = parse_even(pairs.rewritten([separator.join(e.groups()) for e in entries if e], separator))
    indices, values = sheet.columns
    if (wrong := ~(np.abs(indices.values) < 2**62) | (indices.values != indices.values.round())).any():
        raise ValueError(f"{body.where(owners[wrong.argmax()])}: {_SPARSE_FORM}")
    words = [word.translate(_SHOW) for word in values.words or ()]
    return indices.values.astype(np.int64), values.values, words, owners


def _from_entries(
    sheet: Sheet, header: Header, rows: Ints, columns: Ints, codes: Ints, words: list[str]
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
    numbers, faults = read_numbers(words, decimal_mark(words, usual_mark(words)))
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
    pairs = list(zip(sheet.columns, header.attributes, strict=True))
    words = [word for column, own in pairs if own.kind == "numeric" for word in column.words or ()]
    point, sheet.relation = decimal_mark(words, usual_mark(words)), header.relation
    for column, own in pairs:
        if own.kind == "numeric" and column.kind == "time":
            raise sheet.fault(column, ~column.missing(), "a date is not a number")
        column.kind, column.declared, column.line = own.kind, own.declared, own.line
        if column.words is None or own.kind not in ("numeric", "nominal"):
            continue
        meanings, faults = _codes(column) if own.kind == "nominal" else read_numbers(column.words, point)
        sheet.check(column, faults)
        column.values = meanings[column.values]
        column.words = None if own.kind == "numeric" else [*own.declared, "?"]
    return sheet


def _codes(column: Column) -> tuple[NDArray[np.int32], dict[int, str]]:
    """Do as `read_numbers` for the places of a nominal column's words among its declared values."""
    known = dict.fromkeys(MISSING, len(column.declared)) | dict(zip(column.declared, count()))
    words = column.words or []
    codes = [known[word] if word in known else known.get(clean_name(word), -1) for word in words]
    faults = {}
    if -1 in codes:
        place = int(column.values[(np.array(codes)[column.values] < 0).argmax()])
        hint = suggestion(words[place][:200], column.declared)
        faults[place] = f"{words[place][:60]!r} is not among its declared values{hint}"
    return np.array(codes, np.int32), faults
