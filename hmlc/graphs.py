"""From paths or edges to numbered labels, with parents before their children."""

from collections.abc import Iterable
from itertools import chain, count, filterfalse

from pcanet_torch.tables import clean_name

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
    """The names, their parents, and the labels that hang from the root as well as from a parent."""
    pairs = list(edges)
    if set(map(len, pairs)) - {2} or str in set(map(type, pairs)):
        wrong = next(edge for edge in pairs if isinstance(edge, str) or len(edge) != 2)
        raise ValueError(f"edges must be (parent, child) pairs, got {wrong!r}")
    written = dict.fromkeys(chain.from_iterable(pairs))
    cleaned = clean_all(["" if name is None else name for name in written])
    nodes = dict(zip(dict.fromkeys(cleaned), count()))
    check_size(len(nodes) - 2)
    node = dict(zip(written, map(nodes.__getitem__, cleaned), strict=True))
    above: list[list[int]] = [[] for _ in nodes]
    for parent, child in pairs:
        above[node[child]].append(node[parent])
    if "" in nodes and above[nodes[""]]:
        raise ValueError(
            f"the edge {next(edge for edge in pairs if node[edge[1]] == nodes[''])!r} has no child"
        )

    names = list(nodes)
    roots = {n for n, parents in enumerate(above) if not parents and names[n].lower() in ("", "root")}
    order = _parents_first(above, names)
    order = [n for n in order if n not in roots]
    column: list[tuple[int, ...]] = [()] * len(names)
    for label, n in enumerate(order):
        column[n] = (label,)
    parents = tuple(
        [
            column[own[0]] if len(own) == 1 else tuple(sorted({label for n in own for label in column[n]}))
            for own in map(above.__getitem__, order)
        ]
    )
    also_top = [i for i, n in enumerate(order) if len(above[n]) > 1 and parents[i] and roots & {*above[n]}]
    return [names[n] for n in order], parents, tuple(also_top)


def _parents_first(above: list[list[int]], names: list[str]) -> Iterable[int]:
    """The nodes in their own order, except that parents precede their children."""
    placed: dict[int, None] = {}
    for start, parents in enumerate(above):
        if not parents or (parents[0] if len(parents) == 1 else max(parents)) < start:
            placed[start] = None
        trail = None if start in placed else {start: iter(parents)}
        while trail:
            node = next(reversed(trail))
            parent = next(filterfalse(placed.__contains__, trail[node]), None)
            if parent is None:
                placed[trail.popitem()[0]] = None
            elif parent in trail:
                upward = list(trail)
                cycle = [names[n] for n in (parent, *reversed(upward[upward.index(parent) :]))]
                raise ValueError(f"the hierarchy has a cycle: {' > '.join(map(repr, cycle[:12]))}")
            else:
                trail[parent] = iter(above[parent])
    return placed


def clean(name: object) -> str:
    if not isinstance(name, str):
        raise TypeError(f"label names must be text, got {name!r}")
    return clean_name(name)


def clean_all(names: list[str]) -> list[str]:
    """`clean` for each name. One look at them all tells the usual case, in which none changes."""
    if set(map(type, names)) == {str} and clean_name(joined := " ".join(filter(None, names))) == joined:
        return names
    return list(map(clean, names))


def check_size(labels: int) -> None:
    if labels > MAX_LABELS:
        raise ValueError(f"the hierarchy has more labels than the limit of {MAX_LABELS:,}")


def check_depth(depth: int) -> None:
    if depth > MAX_DEPTH:
        raise ValueError(f"the hierarchy is deeper than the limit of {MAX_DEPTH} levels")
