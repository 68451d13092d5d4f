"""What an ARFF file declares above its rows."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pcanet_torch._io.files import PathLike
from pcanet_torch._io.tables import clean_name, decode

from ..columns import Column, Kind

# An open quote runs to the end of the line. Were it no match, each later quote would search that far again.
QUOTED = r"""'(?:[^'\\\n]|\\.)*+'?+|"(?:[^"\\\n]|\\.)*+"?+"""

_DATA = re.compile(rb"[\r\n][ \t]*+@(?i:data)\b[^\r\n]*+")
_RELATION = re.compile(r"^[ \t]*+@relation(.*)", re.IGNORECASE | re.MULTILINE)
_ATTRIBUTE = re.compile(rf"@attribute\s++({QUOTED}|[^\s{{]++)\s*+(\w*+)\s*+(.*)", re.IGNORECASE)
_COMMENT = re.compile(rf"(?<![^\s,{{])({QUOTED})|(?<![^\s}}])%.*")
_ESCAPE = re.compile(r"""\\([\\'"%nrt])""")
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}

_KINDS: dict[str, Kind] = {
    "numeric": "numeric",
    "real": "numeric",
    "integer": "numeric",
    "hierarchical": "labels",
    "key": "key",
    "string": "text",
    "date": "text",
}


class Header(NamedTuple):
    """A file's relation and columns, still empty. Its `@data` line, number `lines`, ends at byte `end`."""

    relation: str
    attributes: list[Column]
    end: int
    lines: int


def read_header(path: PathLike, contents: bytes) -> Header:
    data = _DATA.search(contents)
    text = decode(path, contents if data is None else contents[: data.end()])
    if data is None:
        raise ValueError(f"{path}: there is no @data line, so this is not an ARFF file, or it is cut short")
    attributes = []
    for line, statement in _statements(text.rpartition("\n")[0]):
        try:
            attributes.append(_attribute(statement, line))
        except ValueError as error:
            raise ValueError(f"{path}, line {line}: {error}") from None
    if not attributes:
        raise ValueError(f"{path}: there is no @attribute line above @data")
    if len(declared := [column for column in attributes if column.kind == "labels"]) > 1:
        raise ValueError(f"{path}, line {declared[1].line}: a second hierarchical attribute; keep only one")
    relation = _RELATION.search(text)
    return Header(relation[1] if relation else "", attributes, data.end(), text.count("\n") + 1)


def unquote(text: str) -> str:
    """Return a name or value without its quotes and backslash escapes."""
    text = text.strip()
    if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"":
        text = text[1:-1]
        return _ESCAPE.sub(lambda escape: _ESCAPES.get(escape[1], escape[1]), text) if "\\" in text else text
    return text


def _statements(header: str) -> Iterator[tuple[int, str]]:
    """Yield the attribute lines, with lists that run over several lines joined. A title is passed over."""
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


def _attribute(statement: str, line: int) -> Column:
    parts = _ATTRIBUTE.fullmatch(statement.rstrip(",; \t"))
    if parts is None:
        raise ValueError(f"expected '@attribute NAME TYPE' or '@data', got {statement[:60]!r}")
    name, declared, rest = clean_name(unquote(parts[1])), parts[2].lower(), parts[3]
    if not declared and rest.startswith("{"):
        return Column(name, np.empty(0), kind="nominal", declared=_values(rest), line=line)
    if declared not in _KINDS:
        raise ValueError(
            f"the attribute {name[:60]!r} has the type {(parts[2] or rest)[:60]!r}; use {', '.join(_KINDS)} "
            "or {a list}, and put quotes round a name that holds spaces"
        )
    values = _values(rest) if declared == "hierarchical" else ()
    return Column(name, np.empty(0), kind=_KINDS[declared], declared=values, line=line)


def _values(text: str) -> tuple[str, ...]:
    if text.startswith("{"):
        if not text.endswith("}"):
            raise ValueError("the list of values does not end with '}'")
        text = text[1:-1]
    bare = re.sub(QUOTED, "", text)
    separator = next((candidate for candidate in ",;\t" if candidate in bare), ",")
    items = re.findall(rf"(\s*+(?:{QUOTED})(?=\s*+(?:{separator}|$))|[^{separator}]++)", text)
    return tuple(dict.fromkeys(clean_name(unquote(item)) for item in items if item.strip()))
