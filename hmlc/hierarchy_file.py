"""Hierarchy files: one path a line, or `parent,child` rows."""

import re
from collections.abc import Callable, Iterator
from typing import Any

from pcanet_torch.files import PathLike
from pcanet_torch.tables import Row, read_rows

from .hierarchy import Hierarchy

_EDGE_HEADERS = (("parent", "child"), ("parents", "children"), ("from", "to"), ("source", "target"))
_PATH_HEADERS = ("path", "paths", "label", "labels", "hierarchy")
_HEADER_ENDING = re.compile("[ _-]?(id|name|label|class)$")
_TITLE_ROWS = 20


def read_hierarchy(path: PathLike) -> Hierarchy:
    """See `Hierarchy.read`."""
    rows = [row for row in read_rows(path) if not row.cells[0].startswith(("# ", "```", "sep="))]
    for position, row in enumerate(rows[:_TITLE_ROWS]):
        names = [_HEADER_ENDING.sub("", cell.casefold()) for cell in row.cells]
        for header in _EDGE_HEADERS:
            if set(header) <= set(names):
                edges = [row for row in rows[position + 1 :] if row.cells != rows[position].cells]
                return _build(path, Hierarchy.from_edges, edges, _edge_at(*map(names.index, header)))
    below = _below_path_header(rows)
    if len(below) == len(rows):
        _refuse_title(path, rows)
    rows = below
    if all(len(row.cells) == 1 for row in rows):
        return _build(path, Hierarchy.from_paths, rows, lambda cells: cells[0].replace("\\", "/"))
    has_paths = any("/" in cell for row in rows for cell in row.cells)
    indented = not any(len(row.cells) == 2 and row.cells[0] for row in rows)
    for row in rows:
        if len(row.cells) > 2 or (len(row.cells) == 2 and (has_paths or indented)):
            raise ValueError(
                f"{path}, line {row.line}: {row.cells!r:.80} is not clearly a path or an edge; write one "
                "path a line (in quotes if it holds a comma), or rows under the header parent,child"
            )
    return _build(path, Hierarchy.from_edges, rows, _edge_at(0, 1))


def _below_path_header(rows: list[Row]) -> list[Row]:
    """Drop a header and all above it. It stands just above the first path, or first in a flat list."""
    first = next((n for n, row in enumerate(rows) if {"/", "\\"} & set(row.cells[0])), min(len(rows), 1))
    tops = _tops(rows[first:])
    while first and rows[first - 1].cells[0] in tops:
        first -= 1
    if first and len(rows[first - 1].cells) == 1 and rows[first - 1].cells[0].casefold() in _PATH_HEADERS:
        return rows[first:]
    return rows


def _refuse_title(path: PathLike, rows: list[Row]) -> None:
    """Phrases above the first empty line, used nowhere else, may be a title or childless labels."""
    end = next((n for n in range(1, len(rows[:_TITLE_ROWS])) if rows[n].line > rows[n - 1].line + 1), 0)
    phrases = [row.cells[0] for row in rows[:end] if len(row.cells) == 1 and " " in row.cells[0]]
    if end and len(phrases) == end and "/" not in phrases[0] and _tops(rows[end:]).isdisjoint(phrases):
        raise ValueError(
            f"{path}, line {rows[0].line}: {phrases[0]!r:.80} may be a title or a label; "
            "start a title's lines with '# ', or remove the empty line below a label"
        )


def _tops(rows: list[Row]) -> set[str]:
    return {cell.replace("\\", "/").partition("/")[0].strip() for row in rows for cell in row.cells}


def _edge_at(parent: int, child: int) -> Callable[[list[str]], tuple[str, str]]:
    def edge(cells: list[str]) -> tuple[str, str]:
        above, below = (cells[column] if column < len(cells) else "" for column in (parent, child))
        return (above, below) if below else ("", above)

    return edge


def _build(
    path: PathLike, make: Callable[[Any], Hierarchy], rows: list[Row], entry: Callable[[list[str]], Any]
) -> Hierarchy:
    """Feed the rows to `make`, naming in any error the line that it had reached."""
    where = f"{path}"

    def entries() -> Iterator[Any]:
        nonlocal where
        for row in rows:
            where = f"{path}, line {row.line}"
            yield entry(row.cells)
        where = f"{path}"

    try:
        hierarchy = make(entries())
    except ValueError as error:
        raise ValueError(f"{where}: {error}") from None
    if twins := _differing_in_case(hierarchy):
        line = next((row.line for row in rows if twins[1] in "/".join(row.cells)), rows[0].line)
        raise ValueError(f"{path}, line {line}: {twins[1]!r} is also written {twins[0]!r}; spell it one way")
    return hierarchy


def _differing_in_case(hierarchy: Hierarchy) -> tuple[str, str] | None:
    """A slip in a parent's name would cut a branch in two. Short codes may differ in case on purpose."""
    leaves, first = set(hierarchy.leaves), dict[str, int]()
    for label, name in enumerate(hierarchy.names):
        other = first.setdefault(name.casefold(), label)
        if other != label and not {other, label} <= leaves and len(name.rpartition("/")[2]) > 2:
            return hierarchy.names[other], name
    return None
