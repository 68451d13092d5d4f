"""What an ARFF file declares above its rows."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from pcanet_torch._io.files import PathLike
from pcanet_torch._io.tables import clean_name, read_text

# An open quote runs to the end of the line. Were it no match, each later quote would search that far again.
QUOTED = r"""'(?:[^'\\\n]|\\.)*+'?+|"(?:[^"\\\n]|\\.)*+"?+"""

_DATA = re.compile(rb"@(?i:data)\b")
_ATTRIBUTE = re.compile(rf"@attribute\s++({QUOTED}|[^\s{{]++)\s*+(\w*+)\s*+(.*)", re.IGNORECASE)
_COMMENT = re.compile(rf"(?<![^\s,{{])({QUOTED})|(?<![^\s}}])%.*")
_ESCAPE = re.compile(r"""\\([\\'"%nrt])""")
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}

Kind = Literal["numeric", "nominal", "labels", "key", "text"]
_KINDS: dict[str, Kind] = {
    "numeric": "numeric",
    "real": "numeric",
    "integer": "numeric",
    "hierarchical": "labels",
    "key": "key",
    "string": "text",
    "date": "text",
}


class Attribute(NamedTuple):
    """One column. `values` are a nominal column's values, or the paths or edges of the labels."""

    name: str
    kind: Kind
    values: tuple[str, ...]
    line: int
    omitted_labels: str = ""  # what a sparse row means by silence


@dataclass(frozen=True)
class ArffFile:
    """A file's columns, and its bytes. The rows follow `start`, and only their words are ever decoded."""

    path: PathLike
    attributes: list[Attribute]
    text: memoryview
    start: int

    @cached_property
    def label_column(self) -> int | None:
        return next((n for n, column in enumerate(self.attributes) if column.kind == "labels"), None)

    @cached_property
    def features(self) -> list[int]:
        return [n for n, column in enumerate(self.attributes) if column.kind in ("numeric", "nominal")]

    def where(self, position: int) -> str:
        """The start of a message about a byte of the text."""
        line = len((bytes(self.text[:position]) + b".").splitlines())
        return f"{self.path}, line {line}"


def open_arff(path: PathLike) -> ArffFile:
    """Read a file and parse its header."""
    # NumPy's buffer has huge pages, which makes it five times as fast as bytes. It cannot read a pipe.
    text = np.fromfile(path, np.uint8).data if os.path.isfile(path) else memoryview(read_text(path).encode())
    data = next((found for found in _DATA.finditer(text) if _opens_line(text, found.start())), None)
    header = decoded(path, text[: len(text) if data is None else data.start()]).removeprefix("\ufeff")
    if data is None:
        raise ValueError(f"{path}: there is no @data line, so this is not an ARFF file, or it is cut short")
    attributes = []
    for line, statement in _statements(header.replace("\r\n", "\n").replace("\r", "\n")):
        try:
            attributes.append(_attribute(statement, line))
        except ValueError as error:
            raise ValueError(f"{path}, line {line}: {error}") from None
    return ArffFile(path, _with_labels(path, attributes), text, data.end())


def decoded(path: PathLike, part: memoryview) -> str:
    """Some of a file's bytes as text."""
    text = str(part, "utf-8", "replace")
    if "\0" in text or "\ufffd" in text:
        read_text(path)  # for its error, which names the line
    return text


def unquote(text: str) -> str:
    """A name or value without its quotes and backslash escapes."""
    text = text.strip()
    if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"":
        text = text[1:-1]
        return _ESCAPE.sub(lambda escape: _ESCAPES.get(escape[1], escape[1]), text) if "\\" in text else text
    return text


def _opens_line(text: memoryview, position: int) -> bool:
    while position and text[position - 1] in b" \t":
        position -= 1
    return not position or text[position - 1] in b"\r\n"


def _statements(header: str) -> Iterator[tuple[int, str]]:
    """The attribute lines, with lists that run over several lines joined. A title is passed over."""
    start, parts = 0, list[str]()
    for line, text in enumerate(header.split("\n"), 1):
        text = (_COMMENT.sub(r"\1", text) if "%" in text else text).strip()
        if not text.strip(",; \t") or (not parts and not text.lower().startswith("@attr")):
            continue
        if text[0] != "@" and parts and (parts[-1][-1] in ",{" or text[0] in ",}"):
            parts.append(text)
            continue
        if parts:
            yield start, " ".join(parts)
        start, parts = line, [text]
    if parts:
        yield start, " ".join(parts)


def _attribute(statement: str, line: int) -> Attribute:
    parts = _ATTRIBUTE.fullmatch(statement.rstrip(",; \t"))
    if parts is None:
        raise ValueError(f"expected '@attribute NAME TYPE' or '@data', got {statement[:60]!r}")
    name, declared, rest = clean_name(unquote(parts[1])), parts[2].lower(), parts[3]
    if not declared and rest.startswith("{"):
        return Attribute(name, "nominal", _values(rest), line)
    if declared not in _KINDS:
        raise ValueError(
            f"the attribute {name[:60]!r} has the type {(parts[2] or rest)[:60]!r}; use {', '.join(_KINDS)} "
            "or {a list}, and put quotes round a name that holds spaces"
        )
    return Attribute(name, _KINDS[declared], _values(rest) if declared == "hierarchical" else (), line)


def _values(text: str) -> tuple[str, ...]:
    if text.startswith("{"):
        if not text.endswith("}"):
            raise ValueError("the list of values does not end with '}'")
        text = text[1:-1]
    bare = re.sub(QUOTED, "", text) if "'" in text or '"' in text else text
    separator = next((candidate for candidate in ",;\t" if candidate in bare), ",")
    if bare == text:
        items = clean_name(text.replace(separator, "\0")).split("\0")
        return tuple(dict.fromkeys(filter(None, map(str.strip, items))))
    items = re.findall(rf"(\s*+(?:{QUOTED})(?=\s*+(?:{separator}|$))|[^{separator}]++)", text)
    return tuple(dict.fromkeys(clean_name(unquote(item)) for item in items if item.strip()))


def _with_labels(path: PathLike, attributes: list[Attribute]) -> list[Attribute]:
    """Weka has no hierarchical type, so failing one, a column called "class" holds the labels."""
    if not attributes:
        raise ValueError(f"{path}: there is no @attribute line above @data")
    declared = [column for column in attributes if column.kind == "labels"]
    if len(declared) > 1:
        raise ValueError(f"{path}, line {declared[1].line}: a second hierarchical attribute; keep only one")
    for n, column in enumerate([] if declared else attributes):
        if column.name.casefold() == "class" and column.kind in ("nominal", "text"):
            paths = (path.strip() for value in column.values for path in value.split("@"))
            first = column.values[0] if column.values else ""
            attributes[n] = Attribute(column.name, "labels", tuple(dict.fromkeys(paths)), column.line, first)
            break
    return attributes
