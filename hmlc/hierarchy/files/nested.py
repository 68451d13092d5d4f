"""Hierarchies in JSON, and in the XML that names the labels of a Mulan data set."""

import json
from collections.abc import Iterator
from typing import Any
from xml.etree import ElementTree

from pcanet_torch._core.progress import notice
from pcanet_torch._io.files import PathLike
from pcanet_torch._io.tables import Row, cell_text, header_key

from ..graphs import Edge, Graph, check_depth, number_edges, number_nested, number_paths, saved_graph
from ..paths import Chain, as_name
from .columns import path_chains, read_columns
from .records import number_records

_IDS = ("id", "labelname", "wnid", "code")
_NAMES = ("name", "label", "title", "text")
_CHILDREN = ("children", "childids", "subcategory", "subcategories", "subclasses", "nodes", "items")

Node = dict[str, Any]


def read_json(path: PathLike, text: str) -> Graph:
    """Return the labels of nested names, of nodes with a name and children, of records, or of paths."""
    try:
        tree = json.loads(text, object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        raise ValueError(f"line {error.lineno}: not valid JSON: {error.msg}") from None
    except RecursionError:
        raise ValueError("the JSON is nested too deeply") from None
    if graph := saved_graph(tree):
        return graph
    if isinstance(tree, dict) and not _is_node(tree):
        lists = [key for key, value in tree.items() if _are_nodes(value)]
        if "categories" in lists or (lists and len(tree) == 1):  # such as COCO's
            tree = tree["categories" if "categories" in lists else lists[0]]
    nodes = [tree] if _is_node(tree) else tree
    if _are_nodes(nodes):
        if any(header_key(key) in _CHILDREN for node in nodes for key in node):
            return _read_nodes(path, nodes)
        header = list(dict.fromkeys(key for node in nodes for key in node))
        rows = [Row(n, [_cell(node.get(key)) for key in header]) for n, node in enumerate(nodes, 1)]
        return read_columns(path, header, rows)
    if isinstance(tree, list) and all(isinstance(item, str) for item in tree):
        return number_paths(path_chains(list(enumerate(tree, 1))))
    _check_nested(tree, "the file", 0)
    return number_nested(tree)


def read_xml(text: str) -> Graph:
    """Return the labels of nested `<label name="…">` elements."""
    try:
        root = ElementTree.fromstring(text.lstrip())
    except ElementTree.ParseError as error:
        raise ValueError(f"not valid XML: {error}") from None
    edges: list[Edge] = [
        (parent.get("name") if parent is not root else None, child.get("name", ""))
        for parent in root.iter()
        for child in parent
    ]
    if root.tag.rpartition("}")[2] != "labels" or not all(child for _, child in edges):
        raise ValueError(
            'XML must be Mulan\'s <labels> of <label name="…">; for an ontology, use its OBO file'
        )
    return number_edges(edges)


def _without_repeats(pairs: list[tuple[str, Any]]) -> Node:
    node: Node = {}
    for key, value in pairs:
        if node.setdefault(key, value) != value:
            raise ValueError(f"the key {key!r} stands twice in one object; merge the two")
    return node


def _field(node: Node, keys: tuple[str, ...]) -> str:
    """Return the first of these fields that holds a name or a number, or ""."""
    values = {header_key(key): value for key, value in node.items() if isinstance(value, str | int)}
    return next((as_name(values[key]) for key in keys if key in values), "")


def _is_node(value: object) -> bool:
    return isinstance(value, dict) and bool(_field(value, (*_IDS, *_NAMES, "child")))


def _are_nodes(value: object) -> bool:
    return isinstance(value, list) and bool(value) and all(map(_is_node, value))


def _cell(value: object) -> str:
    return "|".join(map(cell_text, value)) if isinstance(value, list) else cell_text(value)


def _walk(nodes: Any, above: tuple[Node, ...]) -> Iterator[tuple[Node, ...]]:
    """Yield the nodes from the top down to each one. A part does not imply its whole, so it starts anew."""
    check_depth(len(above))
    for node in nodes if isinstance(nodes, list) else [nodes]:
        node = {"mention": node} if isinstance(node, str | int) else node
        if not isinstance(node, dict) or not _field(node, (*_IDS, *_NAMES, "mention")):
            raise ValueError(f"a node needs a name or an id, got {node!r:.80}")
        yield (*above, node)
        for key, below in node.items():
            if header_key(key) in _CHILDREN:
                yield from _walk(below or [], (*above, node))
            elif header_key(key) == "part":
                yield from _walk(below, ())


def _read_nodes(path: PathLike, nodes: list[Node]) -> Graph:
    """Return a graph if the nodes have ids, which may come twice. Otherwise namesakes are two labels."""
    routes = list(_walk(nodes, ()))
    fields = {key for route in routes for key in route[-1]}
    if unused := sorted(k for k in fields if header_key(k) not in (*_IDS, *_NAMES, *_CHILDREN, "mention")):
        notice(f"{path}: took no parents or children from the fields {', '.join(unused)}")
    if not all(_field(route[-1], (*_IDS, "mention")) for route in routes):
        return number_paths(_chain(route, (*_NAMES, *_IDS, "mention")) for route in routes)
    parents: dict[str, list[str]] = {}
    names = {}
    for route in routes:
        *above, key = _chain(route[-2:], (*_IDS, "mention"))
        parents.setdefault(key, []).extend(above)
        if name := _field(route[-1], _NAMES):
            names[key] = name
    return number_records(path, parents, names)


def _chain(route: tuple[Node, ...], keys: tuple[str, ...]) -> Chain:
    return tuple(_field(node, keys) for node in route)


def _check_nested(node: object, name: str, nesting: int) -> None:
    """Raise unless every key holds an object, a list or null. A lone value may as well be its parent."""
    check_depth(nesting // 2)
    if isinstance(node, dict):
        for key, below in node.items():
            _check_nested(below, repr(key), nesting + 1)
    elif isinstance(node, list) and not any(isinstance(item, list) for item in node):
        for item in node:
            if isinstance(item, dict):
                _check_nested(item, name, nesting + 1)
    elif node not in (None, ""):
        raise ValueError(
            f'{name} holds {node!r:.60}, not its children: write {{"parent": ["child"]}}, nested objects, '
            'or nodes with "name" and "children"'
        )
