"""Hierarchies in JSON, and in the XML that names the labels of a Mulan data set."""

import json
from collections.abc import Iterator
from typing import Any
from xml.etree import ElementTree

from pcanet_torch._core.progress import first_few, notice
from pcanet_torch._io.files import PathLike
from pcanet_torch._io.tables import Row, cell_text, header_key

from ..graphs import Edge, Graph, check_depth, number_edges, number_nested, number_paths, saved_graph
from ..paths import as_name
from .columns import path_chains, read_columns
from .records import Record, number_records

_IDS = ("id", "labelname", "wnid", "code")
_NAMES = ("name", "label", "title", "text")
_CHILDREN = ("children", "childids", "subcategory", "subcategories", "subclasses", "nodes", "items")

Node = dict[str, Any]


def read_json(path: PathLike, text: str) -> Graph:
    """Return the labels of nested names, of nodes with a name and children, of records, or of paths."""
    objects: list[Node] = []

    def collect(pairs: list[tuple[str, Any]]) -> Node:
        objects.append(node := dict(pairs))
        if twice := [key for key, value in pairs if node[key] is not value and node[key] != value]:
            raise ValueError(f"the key {twice[0]!r} stands twice in one object; merge the two")
        return node

    try:
        tree = json.loads(text, object_pairs_hook=collect)
    except json.JSONDecodeError as error:
        raise ValueError(f"line {error.lineno}: not valid JSON: {error.msg}") from None
    except RecursionError:
        raise ValueError("the JSON is nested too deeply") from None
    if graph := saved_graph(tree):
        return graph
    if isinstance(tree, list) and all(isinstance(item, str) for item in tree):
        return number_paths(path_chains(list(enumerate(tree, 1))))
    nodes = [tree] if _is_node(tree) else tree
    if isinstance(nodes, dict):  # a wrapper such as COCO's
        nodes = next(iter(nodes.values())) if len(nodes) == 1 else nodes.get("categories")
    if not (isinstance(nodes, list) and nodes and all(map(_is_node, nodes))):
        _check_nested([{"the file": tree}, *objects])
        return number_nested(tree)
    if any(header_key(key) in _CHILDREN and below for node in nodes for key, below in node.items()):
        fields = {key for node in objects for key in node if header_key(key) not in _IDS + _NAMES + _CHILDREN}
        if fields:
            notice(f"{path}: took no parents or children from the fields {first_few(sorted(fields))}")
        return _read_nodes(path, nodes)
    header = list(dict.fromkeys(key for node in nodes for key in node))
    rows = [Row(n, [_cell(node.get(key)) for key in header]) for n, node in enumerate(nodes, 1)]
    return read_columns(path, header, rows)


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


def _field(node: Node, keys: tuple[str, ...]) -> str:
    """Return the first of these fields that holds a name or a number, or ""."""
    values = {header_key(key): value for key, value in node.items() if isinstance(value, str | int | float)}
    return next((as_name(values[key]) for key in keys if key in values), "")


def _is_node(value: object) -> bool:
    return isinstance(value, dict) and bool(_field(value, (*_IDS, *_NAMES, "child")))


def _cell(value: object) -> str:
    return "|".join(map(cell_text, value)) if isinstance(value, list) else cell_text(value)


def _walk(nodes: Any, above: tuple[Node, ...]) -> Iterator[tuple[Node, ...]]:
    """Yield the nodes from the top down to each one. A part does not imply its whole, so it starts anew."""
    check_depth(len(above))
    for node in nodes if isinstance(nodes, list) else [nodes]:
        node = {"id": node} if isinstance(node, str | int | float) else node
        if not _is_node(node):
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
    if not all(_field(route[-1], _IDS) for route in routes):
        return number_paths(tuple(_field(node, _NAMES + _IDS) for node in route) for route in routes)
    records = (
        Record(_field(node, _IDS), [_field(parent, _IDS) for parent in above[-1:]], _field(node, _NAMES))
        for *above, node in routes
    )
    return number_records(path, records)


def _check_nested(objects: list[Node]) -> None:
    """Raise unless every key is a label that holds its children. A lone value may as well be its parent."""
    wrappers = sum(list(node) == ["children"] for node in objects) > 1
    for key, below in (pair for node in objects for pair in node.items()):
        listed = isinstance(below, list) and not any(isinstance(item, list) for item in below)
        if not (listed or isinstance(below, dict) or below in (None, "")) or (wrappers and key == "children"):
            raise ValueError(
                f'{key!r} holds {below!r:.60}, not its children: write {{"parent": ["child"]}}, nested '
                'objects, or nodes with "name" and "children"'
            )
