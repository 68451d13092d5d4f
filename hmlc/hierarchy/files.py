"""Hierarchy files: one path a line, or `parent,child` rows."""

import re
import unicodedata
from collections.abc import Callable, Iterator
from typing import Any

from pcanet_torch._io.files import PathLike
from pcanet_torch._io.tables import Row, read_rows

from .hierarchy import Hierarchy

_EDGE_HEADERS = (("parent", "child"), ("parents", "children"), ("from", "to"), ("source", "target"))
_PATH_HEADERS = ("path", "paths", "label", "labels", "hierarchy")
_HEADER_ENDING = re.compile("[ _-]?(id|name|label|class)$")
_TITLE_ROWS = 20
_RULE = re.compile("[-=_~# ]{4,}")  # not stars or plus signs, which may be grades
# A phrase with a capital that is no path, and ends in a colon or says what the file is.
_TITLE = re.compile(
    r"(?=[A-Z]\S* )(?!.*/\D).*"
    r"(:$|\b(?i:hierarchy|taxonomy|ontology|vocabulary|categories|concepts|keywords|labels|exported)\b)"
)


def read_hierarchy(path: PathLike) -> Hierarchy:
    """See `Hierarchy.read`."""
    rows = [row for row in read_rows(path) if not _is_remark(row.cells)]
    for position, row in enumerate(rows[:_TITLE_ROWS]):
        names = [_HEADER_ENDING.sub("", cell.casefold()) for cell in row.cells]
        for header in _EDGE_HEADERS:
            if set(header) <= set(names):
                edges = [row for row in rows[position + 1 :] if row.cells != rows[position].cells]
                return _build(path, Hierarchy.from_edges, edges, _edge_at(*map(names.index, header)))
    if header_rows := _path_header_rows(rows):
        rows = rows[header_rows:]
    else:
        _refuse_title(path, rows)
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


def _is_remark(cells: list[str]) -> bool:
    return cells[0].startswith(("# ", "```", "sep=")) or _RULE.fullmatch("".join(cells)) is not None


def _path_header_rows(rows: list[Row]) -> int:
    """The rows down to a header, if there is one. It is the first, or stands just above the first path."""
    named = [n for n, row in enumerate(rows[:_TITLE_ROWS]) if " ".join(row.cells).casefold() in _PATH_HEADERS]
    for n in reversed(named):
        first = next((m for m in range(n + 1, len(rows)) if {"/", "\\"} & set(rows[m].cells[0])), len(rows))
        tops = _tops(rows[first:])
        leads = first < len(rows) and _tops(rows[n + 1 : first]) <= tops
        if rows[n].cells[0] not in tops and (n == 0 or (leads and not _has_paths(rows[:n], tops))):
            return n + 1
    return 0


def _has_paths(rows: list[Row], tops: set[str]) -> bool:
    """Whether any row is a path, rather than a title with a slash in it."""
    paths = [row for row in rows if {"/", "\\"} & set(row.cells[0])]
    return any(" " not in row.cells[0] for row in paths) or not tops.isdisjoint(_tops(paths))


def _refuse_title(path: PathLike, rows: list[Row]) -> None:
    """Phrases above the first empty line, or one worded as a title, may be a title or childless labels."""
    end = next((n for n in range(1, len(rows[:_TITLE_ROWS])) if rows[n].line > rows[n - 1].line + 1), 0)
    phrases = end and all(len(row.cells) == 1 and " " in row.cells[0] for row in rows[:end])
    if not phrases or "/" in rows[0].cells[0]:
        end = int(len(rows) > 1 and _TITLE.match(rows[0].cells[0]) is not None)
    if end and _tops(rows[:end]).isdisjoint(_tops(rows[end:])):
        raise ValueError(
            f"{path}, line {rows[0].line}: {rows[0].cells[0]!r:.80} may be a title or a label; start a "
            "title's lines with '# ', or put a header above the labels: the line path, or parent,child"
        )


def _tops(rows: list[Row]) -> set[str]:
    return {cell.replace("\\", "/").partition("/")[0].strip() for row in rows for cell in row.cells}


def _edge_at(parent: int, child: int) -> Callable[[list[str]], tuple[str, str]]:
    def edge(cells: list[str]) -> tuple[str, str]:
        above, below = (cells[column] if column < len(cells) else "" for column in (parent, child))
        if not above and not below:
            raise ValueError("the row names no label")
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
    if twins := _spelt_twice(hierarchy):
        line = next((row.line for row in rows if twins[1] in "/".join(row.cells)), rows[0].line)
        raise ValueError(f"{path}, line {line}: {twins[1]!r} is also written {twins[0]!r}; spell it one way")
    return hierarchy


def _spelt_twice(hierarchy: Hierarchy) -> tuple[str, str] | None:
    """A slip in a parent's name would cut a branch in two. Short codes may differ in case on purpose.

    So may a full stop or the form of a character, where each label has a place of its own.
    """
    names, parents, leaves = hierarchy.names, hierarchy.parents, set(hierarchy.leaves)
    first: dict[str, int] = {}
    for label, name in enumerate(names):
        other = first.setdefault(unicodedata.normalize("NFKC", name).casefold().removesuffix("."), label)
        if other != label and not {other, label} <= leaves and len(name.rpartition("/")[2]) > 2:
            placed = parents[label] and parents[other] and parents[label] != parents[other]
            if not placed or name.casefold() == names[other].casefold():
                return names[other], name
    return None
