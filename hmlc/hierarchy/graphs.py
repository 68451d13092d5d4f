"""From paths or edges to numbered labels, with parents before their children."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from .paths import Chain, as_name

MAX_LABELS = 1_000_000
MAX_DEPTH = 200

Parents = tuple[tuple[int, ...], ...]
Aliases = tuple[tuple[str, int], ...]
Edge = tuple[str | None, str]

_ROOTS = ("", "root", "<root>")


class Graph(NamedTuple):
    """The fields of a `Hierarchy`."""

    names: tuple[str, ...]
    parents: Parents
    paths: bool = False
    also_top: tuple[int, ...] = ()
    aliases: Aliases = ()


def number_paths(chains: Iterable[Chain], synonyms: Iterable[tuple[str, Chain]] = ()) -> Graph:
    """Return the tree of these paths and their beginnings, in order of appearance."""
    columns: dict[Chain, int] = {}
    parents: list[tuple[int, ...]] = []

    def add(chain: Chain) -> int:
        if chain not in columns:
            parents.append((add(chain[:-1]),) if len(chain) > 1 else ())
            columns[chain] = len(columns)
        return columns[chain]

    for chain in chains:
        check_depth(len(chain))
        if not all(chain):
            raise ValueError(f"the path {'/'.join(chain)!r} has an empty part")
        check_size(add(chain) + 1)
    aliases = tuple((synonym, columns[chain]) for synonym, chain in synonyms)
    return Graph(tuple(map("/".join, columns)), tuple(parents), True, (), aliases)


def number_edges(edges: Iterable[Edge], synonyms: Iterable[tuple[str, str]] = ()) -> Graph:
    """Return the graph of (parent, child) pairs, in order of appearance but with parents first.

    Each of `synonyms` is another name and the label's own.
    """
    above: dict[str, dict[str, None]] = {}
    for edge in edges:
        if isinstance(edge, str) or len(edge) != 2:
            raise ValueError(f"edges must be (parent, child) pairs, got {edge!r}")
        parent, child = map(as_name, edge)
        if not child:
            raise ValueError(f"the edge from {parent!r} has no child")
        above.setdefault(parent, {})
        above.setdefault(child, {})[parent] = None
        check_size(len(above) - 2)
    roots = {name for name, own in above.items() if not own and name.lower() in _ROOTS}
    columns: dict[str, int] = {}

    def add(name: str, below: tuple[str, ...]) -> None:
        if name in below:
            cycle = [name, *reversed(below[below.index(name) :])]
            raise ValueError(f"the hierarchy has a cycle: {' > '.join(map(repr, cycle[:12]))}")
        if name not in columns and name not in roots:
            check_depth(len(below) + 1)
            for parent in above[name]:
                add(parent, (*below, name))
            columns[name] = len(columns)

    for name in above:
        add(name, ())
    parents = tuple(tuple(sorted(columns[p] for p in above[name] if p not in roots)) for name in columns)
    also_top = tuple(at for name, at in columns.items() if 0 < len(parents[at]) < len(above[name]))
    aliases = tuple((other, columns[own]) for other, own in dict.fromkeys(synonyms) if own in columns)
    return Graph(tuple(columns), parents, False, also_top, aliases)


def saved_graph(saved: object) -> Graph | None:
    """Return the fields in a result of `Hierarchy.to_dict`, unchecked, or None for anything else."""
    match saved:
        case {"names": [*names], "parents": [*parents], "paths": bool(paths), "also_top": [*top], **rest}:
            aliases = rest.get("aliases", [])
            if isinstance(aliases, list) and all(isinstance(e, list | tuple) for e in parents + aliases):
                return Graph(
                    tuple(names), tuple(map(tuple, parents)), paths, tuple(top), tuple(map(tuple, aliases))
                )
    return None


def child_edges(children: Mapping[Any, Any]) -> Iterator[Edge]:
    """Yield the edges of a dict from each parent to its children."""
    listed: dict[str, list[str]] = {}
    for parent, below in children.items():
        if isinstance(below, str | int) or (isinstance(below, Mapping) and any(below.values())):
            raise ValueError(
                f"{parent!r} must hold a list of its children, got {below!r:.60}; for each child's parent "
                "pass (parent, child) pairs, and for nested dicts use Hierarchy.from_nested"
            )
        names = _in_order(() if below is None else below)
        listed.setdefault(as_name(parent), []).extend(map(as_name, names))
    placed = {child for below in listed.values() for child in below}
    for parent, below in listed.items():
        yield from ((parent, child) for child in below)
        if not below and parent not in placed:
            yield None, parent


def number_nested(tree: Any) -> Graph:
    """Return the tree of nested dicts and lists, or the graph of a dict that lists keys as children."""
    listed = tree if isinstance(tree, Mapping) and is_child_lists(tree) else {}
    if any(child in listed and child != key for key, below in listed.items() for child in below or ()):
        return number_edges(child_edges(listed))
    return number_paths(_nested_paths(tree, (), 0))


def is_child_lists(tree: Mapping[Any, Any]) -> bool:
    """Return whether every value is a plain list of names."""
    return all(
        not below or (isinstance(below, list | tuple | set) and all(isinstance(c, str | int) for c in below))
        for below in tree.values()
    )


def _nested_paths(node: Any, above: Chain, nesting: int) -> Iterator[Chain]:
    check_depth(nesting // 2)
    if isinstance(node, Mapping):
        if isinstance(node.get("name"), str) and "children" in node:
            raise ValueError('for nodes with "name" and "children", save them as JSON and use Hierarchy.read')
        for name, below in node.items():
            yield (chain := (*above, as_name(name)))
            yield from _nested_paths(below, chain, nesting + 1)
    elif isinstance(node, list | tuple | set | frozenset):
        for item in _in_order(node):
            yield from _nested_paths(item, above, nesting + 1)
    elif node is not None:
        yield (*above, as_name(node))


def _in_order(items: Iterable[Any]) -> Sequence[Any]:
    return sorted(items) if isinstance(items, set | frozenset) else list(items)


def check_size(labels: int) -> None:
    if labels > MAX_LABELS:
        raise ValueError(f"the hierarchy has more labels than the limit of {MAX_LABELS:,}")


def check_depth(depth: int) -> None:
    if depth > MAX_DEPTH:
        raise ValueError(f"the hierarchy is deeper than the limit of {MAX_DEPTH} levels")
