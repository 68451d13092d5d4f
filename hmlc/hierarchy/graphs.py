"""From paths or edges to numbered labels, with parents before their children."""

from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any

from pcanet_torch._io.tables import clean_name

MAX_LABELS = 1_000_000
MAX_DEPTH = 200

Parents = tuple[tuple[int, ...], ...]


def number_paths(paths: Iterable[str]) -> tuple[dict[str, int], Parents]:
    """Each path and prefix with its column, and the parents."""
    columns: dict[str, int] = {}
    parents: list[tuple[int, ...]] = []

    def add(name: str) -> int:
        above, slash, last = name.rpartition("/")
        if not last:
            raise ValueError(f"the path {path!r} has an empty part")
        parents.append((columns[above] if above in columns else add(above),) if slash else ())
        return columns.setdefault(name, len(columns))

    for path in paths:
        name = clean(path).strip("/")
        if " " in name:
            name = name.replace(" /", "/").replace("/ ", "/").strip()
        if len(name) > MAX_DEPTH:
            check_depth(name.count("/") + 1)
        if name not in columns and add(name) >= MAX_LABELS:
            check_size(len(columns))
    return columns, tuple(parents)


def number_edges(edges: Iterable[tuple[str | None, str]]) -> tuple[list[str], Parents, tuple[int, ...]]:
    """The names, their parents, and the labels that hang from the root as well as from a parent.

    Names come in order of appearance, except that parents precede their children.
    """
    above = _parent_names(list(edges))
    # What a name adds to its children's parents: its column, nothing for the root, None while it waits.
    column: dict[str, Any] = {}
    names: list[str] = []
    parents: list[tuple[int, ...]] = []
    also_top = []

    def add(name: str, depth: int) -> tuple[int, ...]:
        own = above[name]
        if not own and name.lower() in ("", "root"):
            return column.setdefault(name, ())
        if depth > MAX_DEPTH:
            check_depth(depth)
        column[name] = None
        for parent in own:
            found = column[parent] if parent in column else add(parent, depth + 1)
            if found is None:
                waiting = [other for other in column if column[other] is None]
                cycle = [parent, *reversed(waiting[waiting.index(parent) :])]
                raise ValueError(f"the hierarchy has a cycle: {' > '.join(map(repr, cycle[:12]))}")
        if len(own) != 1:
            distinct = set(map(column.__getitem__, own))
            found = tuple(sorted(chain.from_iterable(distinct)))
            if found and () in distinct:
                also_top.append(len(names))
        parents.append(found)
        column[name] = placed = (len(names),)
        names.append(name)
        return placed

    for name in above:
        if name not in column:
            add(name, 1)
    return names, tuple(parents), tuple(also_top)


def _parent_names(edges: list[Any]) -> dict[str, Sequence[str]]:
    """Each name's parents. The root, where it has no name, is ""."""
    if set(map(len, edges)) - {2} or str in set(map(type, edges)):
        wrong = next(edge for edge in edges if isinstance(edge, str) or len(edge) != 2)
        raise ValueError(f"edges must be (parent, child) pairs, got {wrong!r}")
    above: dict[Any, Sequence[str]] = dict.fromkeys(chain.from_iterable(edges), ())
    if None in above or clean_all(written := list(above)) is not written:
        return _parent_names(
            [("" if parent is None else clean(parent), clean(child)) for parent, child in edges]
        )
    check_size(len(above) - 2)
    several: dict[str, list[str]] = {}  # a list for every name would keep the garbage collector busy
    for parent, child in edges:
        if above[child]:
            several.setdefault(child, [*above[child]]).append(parent)
        else:
            above[child] = (parent,)
    above.update(several)
    if above.get(""):
        raise ValueError(f"the edge from {above[''][0]!r} has no child")
    return above


def clean(name: object) -> str:
    if not isinstance(name, str):
        raise TypeError(f"label names must be text, got {name!r}")
    return clean_name(name)


def clean_all(names: list[str]) -> list[str]:
    """`clean` for each name. If one look at them all shows that none changes, `names` is returned."""
    if set(map(type, names)) <= {str} and clean_name(joined := " ".join(filter(None, names))) == joined:
        return names
    return list(map(clean, names))


def check_size(labels: int) -> None:
    if labels > MAX_LABELS:
        raise ValueError(f"the hierarchy has more labels than the limit of {MAX_LABELS:,}")


def check_depth(depth: int) -> None:
    if depth > MAX_DEPTH:
        raise ValueError(f"the hierarchy is deeper than the limit of {MAX_DEPTH} levels")
