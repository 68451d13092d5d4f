"""Hierarchy files. The format follows from the extension, the first bytes or the header's names.

The readers' errors start with "line n: " where they can, and `Hierarchy.read` adds the file's name.
"""

import re
import warnings
from pathlib import Path

from pcanet_torch._io.files import PathLike
from pcanet_torch._io.tables import Row, is_parquet, read_rows, read_text

from ..graphs import Graph
from .columns import read_columns
from .nested import read_json, read_xml
from .obo import read_obo
from .text import read_lines


def read_graph(path: PathLike) -> Graph:
    """Return the labels of a file in any of the formats of `Hierarchy.read`."""
    graph = _read(path)
    if graph.names and not any(graph.parents):
        warnings.warn(
            f"{path}: no label has a parent, so the hierarchy is flat; to nest labels, write paths such as "
            "animal/bird, indent them, or write rows under the header parent,child",
            stacklevel=3,
        )
    return graph


def _read(path: PathLike) -> Graph:
    if is_parquet(path):
        header, *rows = read_rows(path)
        return read_columns(path, header.cells, rows)
    text, suffix = read_text(path), Path(path).suffix.lower()
    if suffix == ".obo" or re.match(r"\s*(format-version:|\[Term\]\s*\nid:)", text):
        return read_obo(path, text)
    if suffix == ".json" or re.match(r'\s*(\{\s*"|\[\s*["{[])', text):
        return read_json(path, text)
    if suffix in (".xml", ".owl", ".rdf") or re.match(r"\s*<(\?xml|labels\b)", text):
        return read_xml(text)
    if suffix in (".yaml", ".yml"):
        raise ValueError("YAML is not read: save the hierarchy as JSON, or as an indented outline in .txt")
    if re.match(r"\d+\t\|\t\d+\t\|", text):  # NCBI's nodes.dmp is a table that lacks its header
        return read_columns(path, ["id", "parent"], (Row(n, c[:2]) for n, c in read_rows(path, "|")))
    return read_lines(path, text)
