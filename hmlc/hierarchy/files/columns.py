"""Tables whose header says what they hold: each label's parent, a column for each level, or paths."""

import re
from collections.abc import Iterable, Sequence

from pcanet_torch._core.progress import first_few, notice
from pcanet_torch._io.files import PathLike
from pcanet_torch._io.tables import Row, even_rows, header_key

from ..graphs import Edge, Graph, number_edges, number_paths
from ..paths import Chain, clean, separator_of, split_path
from .records import NO_PARENT, number_records

# Patterns for the names of columns, less their case, spaces, hyphens and underscores.
_PARENT = "ancestry|parent.*|.*parent(id|name)?|(from|source|broader)(id|name|label|class)?"
_CHILD = "child.*|(to|target|narrower)(id|name|label|class)?"
_ID = "(tax|taxon|node|term|class|label|category|concept|tag)?(id|code|key)|wnid|mid"
_NAME = "(scientific|canonical|display|taxon|tax|class|label|category|tag)?name|label|title|term|tag|keyword"
_PATH = "(full|category|tag|label)?paths?|hierarchy"
_RANKS = (  # systems of levels, each from the top down
    "domain|realm|kingdom|phylum|division|class|order|family|tribe|genus|species|variety",
    "domain|division|department|segment|category|group|family|topic|class|type",
    "continent|country|state|city",
    "coarse|fine",
)
_PREFIXES = {"super": -1, "main": 0, "": 0, "sub": 1, "infra": 2, "subsub": 2}
_NUMBERED = re.compile(r"([^\W\d]+)(\d{1,2})(?:name|label)?")
_LEVEL_STEMS = "l|lvl|.*level|tier|rank|depth|cat|category|class|label"


def is_header(cells: Sequence[str]) -> bool:
    """Return whether these are the names of two or more columns that `read_columns` can read."""
    keys = _keys(cells)
    return len(keys) > 1 and bool(_edge_columns(keys) or _level_columns(keys) or _path_columns(keys))


def read_columns(path: PathLike, header: list[str], rows: Iterable[Row]) -> Graph:
    """Return the labels of a table, and say which of its columns play no part."""
    keys = _keys(header)
    if keys == ["parent", "children"]:
        return number_edges(children_edges(row for row in rows if row.cells != header))
    rows = list(even_rows(path, header, rows))
    if edges := _edge_columns(keys):
        graph, used = _read_edges(path, keys, rows, *edges)
    elif used := _path_columns(keys):
        graph, used = _read_chains(keys, rows, used, path_chains([(r.line, r.cells[used[0]]) for r in rows]))
    elif used := _level_columns(keys):
        graph, used = _read_chains(keys, rows, used, [_levels(row, used) for row in rows])
    else:
        raise ValueError(
            f"the columns {first_few(header)} make no hierarchy: it needs parent and child, parent and id or "
            "name, path, or one for each level (level1, level2 or family, genus)"
        )
    if unused := [repr(name) for at, name in enumerate(header) if name and at not in used]:
        notice(f"{path}: left out the columns {first_few(unused)}")
    return graph


def path_chains(lines: Sequence[tuple[int, str]]) -> list[Chain]:
    """Return the names along the path on each of these numbered lines. A backslash stands for a slash."""
    texts = [text.replace("\\", "/") for _, text in lines]
    separator = separator_of(texts) or "/"
    chains = [split_path(text, separator) for text in (texts if separator == "/" else (t for _, t in lines))]
    for (number, text), chain in zip(lines, chains, strict=True):
        if not all(chain):
            raise ValueError(f"line {number}: the path {text!r:.80} has an empty part")
    return chains


def children_edges(rows: Iterable[Row]) -> list[Edge]:
    """Return the edges of rows that hold a parent and then its children, in cells or listed in one."""
    edges: list[Edge] = []
    for _, (parent, *cells) in rows:
        children = re.split("[,;|]", cells[0]) if len(cells) == 1 else cells
        edges += [(parent, child) for child in children if child.strip()] or [(None, parent)]
    return edges


def row_edge(row: Row, parent: int, child: int) -> Edge:
    """Return a row's edge. A row with one name is a label at the top."""
    above, below = (row.cells[at] if at < len(row.cells) else "" for at in (parent, child))
    if not above and not below:
        raise ValueError(f"line {row.line}: the row names no label")
    return (above, below) if below else (None, above)


def _keys(header: Sequence[str]) -> list[str]:
    return [header_key(name).lstrip("#") for name in header]


def _matching(keys: list[str], pattern: str) -> list[int]:
    return [at for at, key in enumerate(keys) if re.fullmatch(pattern, key)]


def _edge_columns(keys: list[str]) -> tuple[int, list[int]] | None:
    """Return the column of parents, and the columns that their values may refer to, likeliest first."""
    if not (parents := _matching(keys, _PARENT)):
        return None
    parent = min(parents, key=lambda at: "parent" not in keys[at])
    own = _matching(keys, _CHILD)
    if not own and re.search("parent|ancestry", keys[parent]):
        ids, names = _matching(keys, _ID), _matching(keys, _NAME)
        key = re.sub("parent|ancestry", "", keys[parent])  # tax_id goes with parent_tax_id
        own = _matching(keys, re.escape(key)) if key else []
        own += ids + names if re.search("(id|code|key)$", keys[parent]) else names + ids
        if not own and keys[parent] in ("parent", "parentid") and len(keys) == 2:
            own = [1 - parent]
    return (parent, own) if own else None


def _read_edges(
    path: PathLike, keys: list[str], rows: list[Row], parent: int, candidates: list[int]
) -> tuple[Graph, list[int]]:
    for at in [parent, *candidates]:
        if keys.count(keys[at]) > 1:
            raise ValueError(f"two columns are called {keys[at]!r}; rename one")
    if re.fullmatch(_CHILD, keys[candidates[0]]) and keys[candidates[0]] != "children":
        return number_edges(row_edge(row, parent, candidates[0]) for row in rows), [parent, candidates[0]]
    several = keys[parent] in ("parents", "parentids") and keys[candidates[0]] != "children"
    above = [re.split(" *[,;|] *", row.cells[parent]) if several else [row.cells[parent]] for row in rows]
    if keys[parent] == "ancestry":  # iNaturalist's ids from the top down to the parent
        above = [[cell.rpartition("/")[2]] for (cell,) in above]
    # A spreadsheet or pandas writes whole numbers as 1.0 in a column that has empty cells.
    above = [[re.sub(r"^(-?\d+)\.0$", r"\1", cell) for cell in cells] for cells in above]
    wanted = {cell for cells in above for cell in cells}
    own = max(candidates, key=lambda at: len(wanted.intersection(row.cells[at] for row in rows)))
    ids = [re.sub(r"^(-?\d+)\.0$", r"\1", row.cells[own]) for row in rows]
    parents: dict[str, list[str]] = {}
    for row, key, cells in zip(rows, ids, above, strict=True):
        if not key:
            raise ValueError(f"line {row.line}: the label's {keys[own]} is empty")
        parents.setdefault(key, []).extend(cells)
    if not re.fullmatch(_NAME, keys[own]) and (named := _matching(keys, _NAME)):
        names: dict[str, str] = {}
        for row, key in zip(rows, ids, strict=True):
            if names.setdefault(key, row.cells[named[0]]) != row.cells[named[0]]:
                raise ValueError(f"line {row.line}: {key!r} is already the id of {names[key]!r}")
        return number_records(path, parents, names), [parent, own, named[0]]
    parents |= {name: [] for name in sorted(wanted) if name not in parents and name.lower() not in NO_PARENT}
    others = [at for at in _matching(keys, _ID)[:1] if at != own]
    aliases = [(row.cells[at], key) for at in others for row, key in zip(rows, ids, strict=True)]
    return number_records(path, parents, aliases=aliases), [parent, own, *others]


def _path_columns(keys: list[str]) -> list[int]:
    found = _matching(keys, _PATH)[:1]
    return found if len(keys) == 1 or _matching(keys, f"{_ID}|{_NAME}|description|count") else []


def _level_columns(keys: list[str]) -> list[int]:
    """Return the columns of two levels or more, from the top down."""
    numbered = {at: match for at, key in enumerate(keys) if (match := _NUMBERED.fullmatch(key))}
    places = {at: (int(m[2]), 0) for at, m in numbered.items() if re.fullmatch(_LEVEL_STEMS, m[1])}
    if len(places) < 2 or len(set(places.values())) < len(places):
        places = max((_rank_places(keys, ranks) for ranks in _RANKS), key=len)
    levels = sorted(places, key=places.__getitem__)
    if levels and not _matching(keys, "species(name)?"):  # the label's own name is the last level
        levels += [at for at in _matching(keys, _NAME) if at not in levels][:1]
    return levels if len(levels) > 1 else []


def _rank_places(keys: list[str], ranks: str) -> dict[int, tuple[int, int]]:
    pattern = re.compile(f"({'|'.join(_PREFIXES)})({ranks})(?:name|label)?")
    found = {at: match for at, key in enumerate(keys) if (match := pattern.fullmatch(key))}
    return {at: (ranks.split("|").index(match[2]), _PREFIXES[match[1]]) for at, match in found.items()}


def _levels(row: Row, columns: list[int]) -> Chain:
    names = [clean(row.cells[at]) for at in columns]
    if not names[0]:
        raise ValueError(f"line {row.line}: the top level is empty; fill it in on every row")
    names = [name for name in names if name and name not in ("NA", "NULL")]
    return tuple(name for at, name in enumerate(names) if at < len(names) - 1 or name not in names[-2:-1])


def _read_chains(
    keys: list[str], rows: list[Row], used: list[int], chains: list[Chain]
) -> tuple[Graph, list[int]]:
    ids = _matching(keys, _ID)[:1]
    aliases = [(row.cells[at], chain) for at in ids for row, chain in zip(rows, chains, strict=True)]
    return number_paths(chains, [alias for alias in aliases if alias[0]]), used + ids
