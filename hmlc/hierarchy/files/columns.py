"""Tables whose header says what they hold: edges, each label's parent, a column for each level, or paths."""

import re
from collections.abc import Iterable, Sequence
from itertools import chain, product

from pcanet_torch._core.progress import first_few, notice
from pcanet_torch._io.files import PathLike
from pcanet_torch._io.tables import Row, even_rows, header_key

from ..graphs import Edge, Graph, number_edges, number_paths
from ..paths import Chain, clean, separator_of, split_path
from .records import NO_PARENT, Record, number_records

# Patterns for the names of columns, less their case, spaces, hyphens and underscores.
_THING = "tax|taxon|node|term|class|label|category|concept|tag"
_EDGES = {"parent": "child", "parents": "children", "from": "to", "source": "target", "broader": "narrower"}
_PARENT = "ancestry|pid|parent.*|.*parent(id|name)?"
_ID = f"({_THING}|child)?(id|code|key)|wnid|mid"
_NAME = f"({_THING}|child|scientific|canonical|display)?name|label|title|text|term|tag|keyword"
_PATH = f"({_THING}|full)?paths?|hierarchy"
_NUMBERED = r"(?:l|lvl|.*level|tier|rank|depth|cat|category|class|label)(\d{1,2})(?:name|label)?"
_RANKS = "domain|realm|kingdom|phylum|division|class|order|family|tribe|genus|species|variety"  # top down
_GROUPS = (  # levels that have no fixed order
    "domain|division|department|segment|category|group|family|topic|class|type|coarse|fine|"
    "continent|country|region|state|province|city"
)
_PREFIXES = {"super": -1, "main": 0, "": 0, "sub": 1, "infra": 2, "subsub": 2}


def is_header(cells: Sequence[str]) -> bool:
    """Return whether these are the names of two or more columns that `read_columns` can read."""
    keys = _keys(cells)
    layouts = _edge_columns, _record_columns, _path_columns, _level_columns
    return len(keys) > 1 and any(columns(keys) for columns in layouts)


def read_columns(path: PathLike, header: list[str], rows: Iterable[Row]) -> Graph:
    """Return the labels of a table, and say which of its columns play no part."""
    keys = _keys(header)
    if keys == ["parent", "children"]:
        return number_edges(children_edges(row for row in rows if row.cells != header))
    rows = list(even_rows(path, header, rows))
    if used := _edge_columns(keys):
        graph = number_edges(row_edge(row, *used) for row in rows)
    elif _record_columns(keys):
        graph, used = _read_records(path, keys, rows)
    elif used := _path_columns(keys):
        graph, used = _read_chains(keys, rows, used, path_chains([(r.line, r.cells[used[0]]) for r in rows]))
    elif used := _level_columns(keys, rows):
        graph, used = _read_chains(keys, rows, used, [_levels(row, used) for row in rows])
    else:
        raise ValueError(
            f"the columns {first_few(header)} make no hierarchy: it needs parent and child, parent and id or "
            "name, path, or one for each level (level1, level2 or family, genus)"
        )
    if twice := [header[at] for at in used if keys.count(keys[at]) > 1]:
        raise ValueError(f"two columns are called {twice[0]!r}; rename one")
    if unused := [repr(name) for at, name in enumerate(header) if name and at not in used]:
        notice(f"{path}: left out the columns {first_few(unused)}")
    return graph


def path_chains(lines: Sequence[tuple[int, str]]) -> list[Chain]:
    """Return the names along the path on each of these numbered lines. A backslash stands for a slash."""
    texts = [text.replace("\\", "/").removeprefix("./") for _, text in lines]
    separator = separator_of(texts) or "/"
    chains = [split_path(text, separator) for text in (texts if separator == "/" else (t for _, t in lines))]
    for (number, text), names in zip(lines, chains, strict=True):
        if not all(names):
            raise ValueError(f"line {number}: the path {text!r:.80} has an empty part")
    return chains


def children_edges(rows: Iterable[Row]) -> list[Edge]:
    """Return the edges of rows that hold a parent and then its children, in cells or listed in one."""
    edges: list[Edge] = []
    for _, (parent, *cells) in rows:
        children = re.split("[,;|]", cells[0]) if len(cells) == 1 else cells
        edges += [(parent, child) for child in children if child.strip()] or [(None, parent)]
    return edges


def row_edge(row: Row, parent: int = 0, child: int = 1) -> Edge:
    """Return a row's edge. A row with one name is a label at the top."""
    above, below = (row.cells[at] if at < len(row.cells) else "" for at in (parent, child))
    if not above and not below:
        raise ValueError(f"line {row.line}: the row names no label")
    return (above, below) if below else (None, above)


def _keys(header: Sequence[str]) -> list[str]:
    return [header_key(name).lstrip("#") for name in header]


def _matching(keys: list[str], pattern: str) -> list[int]:
    return [at for at, key in enumerate(keys) if re.fullmatch(pattern, key)]


def _edge_columns(keys: list[str]) -> list[int]:
    """Return the columns of parents and of children, unless they hold ids that another column names."""
    if {"parentid", "childid", "childname"} <= set(keys):
        return []
    for above, below in _EDGES.items():
        ends = [_matching(keys, f"{word}({_THING})?(id|code|name)?") for word in (above, below)]
        alike = [[p, c] for p, c in product(*ends) if keys[p].replace(above, below) == keys[c]]
        if all(ends):
            return alike[0] if alike else [ends[0][0], ends[1][0]]
    return []


def _record_columns(keys: list[str]) -> list[tuple[int, int]]:
    """Return each column of parents with each that its values may refer to, likeliest first."""
    ids, names, pairs = _matching(keys, _ID), _matching(keys, _NAME), []
    for parent in sorted(_matching(keys, _PARENT), key=lambda at: not keys[at].endswith("id")):
        twin = keys[parent].replace("parent", "")  # tax_id goes with parent_tax_id
        own = _matching(keys, re.escape(twin)) if twin else []
        own += ids + names if twin.endswith(("id", "code", "key")) else names + ids
        own += [0, 1] if len(keys) == 2 and twin in ("", "id") else []
        pairs += [(parent, at) for at in own if at != parent]
    return pairs


def _read_records(path: PathLike, keys: list[str], rows: list[Row]) -> tuple[Graph, list[int]]:
    """Return the labels of a table with a row for each, and the columns that were used."""
    pairs = _record_columns(keys)
    # A spreadsheet or pandas writes whole numbers as 1.0 in a column that has empty cells.
    whole = re.compile(r"^(-?\d+)\.0$")
    cells = {at: [whole.sub(r"\1", clean(row.cells[at])) for row in rows] for at in set(chain(*pairs))}
    for at in _matching(keys, "ancestry"):  # iNaturalist's ids from the top down to the parent
        cells[at] = [row.cells[at].rpartition("/")[2] for row in rows]
    parent, own = max(pairs, key=lambda pair: len(set(cells[pair[0]]).intersection(cells[pair[1]])))
    ids, several = cells[own], keys[parent] in ("parents", "parentids")
    if "" in ids:
        raise ValueError(f"line {rows[ids.index('')].line}: the label's {keys[own]} is empty")
    above = [re.split(" *[,;|] *", cell) if several else [cell] for cell in cells[parent]]
    if re.fullmatch(_NAME, keys[own]) or not (named := _matching(keys, _NAME)[:1]):
        tops = {name for name in chain(*above) if name.lower() not in NO_PARENT}
        others = [at for at in _matching(keys, _ID)[:1] if at != own]
        aliases = [(row.cells[at], key) for at in others for row, key in zip(rows, ids, strict=True)]
        records = [*map(Record, ids, above), *map(Record, sorted(tops))]
        return number_records(path, records, aliases), [parent, own, *others]
    records = list(map(Record, ids, above, (row.cells[named[0]] for row in rows)))
    if keys[parent] == "parentid" and "parentname" in keys:  # a parent then needs no row of its own
        named.append(keys.index("parentname"))
        called = zip(cells[parent], (row.cells[named[1]] for row in rows), strict=True)
        records += [Record(key, (), name) for key, name in called if key.lower() not in NO_PARENT]
    return number_records(path, records), [parent, own, *named]


def _path_columns(keys: list[str]) -> list[int]:
    """Return the column of paths. In a table of just ids and names, it is that of names."""
    listing = len(keys) == 2 and _matching(keys, _ID)
    found = _matching(keys, f"{_PATH}|{_NAME}" if listing else _PATH)[:1]
    return found if len(keys) == 1 or _matching(keys, f"{_ID}|{_NAME}|description|count") else []


def _level_columns(keys: list[str], rows: Sequence[Row] = ()) -> list[int]:
    """Return the columns of two levels or more, from the top down."""
    places = {at: (int(m[1]), 0) for at, key in enumerate(keys) if (m := re.fullmatch(_NUMBERED, key))}
    if len(places) < 2 or len(set(places.values())) < len(places):
        places = _named_levels(keys, rows)
    levels = sorted(places, key=places.__getitem__)
    if levels and not _matching(keys, "species(name)?"):  # the label's own name is the last level
        levels += [at for at in _matching(keys, _NAME) if at not in levels][:1]
    return levels if len(levels) > 1 else []


def _named_levels(keys: list[str], rows: Sequence[Row]) -> dict[int, tuple[int, int]]:
    """Return what to sort each level's column by.

    Biology's ranks have an order. Other levels run from left to right, unless the first divides the last.
    """
    patterns = (f"({'|'.join(_PREFIXES)})({words})(?:name|label)?" for words in (_GROUPS, _RANKS))
    groups, ranks = ({at: m for at, key in enumerate(keys) if (m := re.fullmatch(p, key))} for p in patterns)
    if len(ranks) > len(groups) or not groups:
        return {at: (_RANKS.split("|").index(m[2]), _PREFIXES[m[1]]) for at, m in ranks.items()}
    words = list(dict.fromkeys(match[2] for match in groups.values()))
    ends = {(row.cells[min(groups)], row.cells[max(groups)]) for row in rows}
    firsts, lasts = {first for first, _ in ends}, {last for _, last in ends}
    if len(ends) == len(firsts) > len(lasts) and "" not in lasts:
        words.reverse()
    return {at: (words.index(m[2]), _PREFIXES[m[1]]) for at, m in groups.items()}


def _levels(row: Row, columns: list[int]) -> Chain:
    top, *below = (clean(row.cells[at]) for at in columns)
    if not top:
        raise ValueError(f"line {row.line}: the top level is empty; fill it in on every row")
    names = [top, *(name for name in below if name not in ("", "NA", "NULL"))]
    return tuple(names[:-1] if names[-2:-1] == names[-1:] else names)


def _read_chains(
    keys: list[str], rows: list[Row], used: list[int], chains: list[Chain]
) -> tuple[Graph, list[int]]:
    ids = _matching(keys, _ID)[:1]
    aliases = [(row.cells[at], names) for at in ids for row, names in zip(rows, chains, strict=True)]
    return number_paths(chains, [alias for alias in aliases if alias[0]]), used + ids
