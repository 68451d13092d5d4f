"""Indented outlines, and the keyword lists that Lightroom, Bridge and darktable export."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from ..graphs import Graph, check_depth, number_paths
from ..paths import Chain, clean

# Spaces, then a bullet or the lines that draw a tree.
_MARGIN = re.compile(r"[\s│├└─]*(?:(?:[|`+\s]*-+|[*+•◦–]+)\s+(?=\S))?")


class Entry(NamedTuple):
    """A line of an outline."""

    line: int
    indent: int
    name: str


def entries(lines: Sequence[tuple[int, str]]) -> list[Entry]:
    """Return numbered lines without their margins. Where tabs indent, stray spaces do not count."""
    margins = [match[0] if (match := _MARGIN.match(text)) else "" for _, text in lines]
    tabbed = any("\t" in margin for margin in margins)
    found = []
    for (number, text), margin in zip(lines, margins, strict=True):
        indent = 4 * margin.count("\t") + len(margin.lstrip()) if tabbed else len(margin)
        found.append(
            Entry(number, -1 if tabbed and margin.startswith("   ") else indent, text[len(margin) :])
        )
    return found


def read_outline(outline: Sequence[Entry]) -> Graph:
    """Return the tree in which each line lies below the last one that is indented less.

    `[x]` is the category x, and `{x}` is a synonym of the label above it.
    """
    chains: list[Chain] = []
    synonyms = []
    open_entries: list[Entry] = []
    for entry in outline:
        where, name = f"line {entry.line}: {entry.name!r:.80}", clean(entry.name)
        if entry.indent < 0:
            raise ValueError(f"{where} is indented by spaces, and other lines by tabs; use one or the other")
        closed = [other for other in open_entries if other.indent >= entry.indent]
        above = open_entries[: len(open_entries) - len(closed)]
        if name.startswith("{") and name.endswith("}") and open_entries:
            synonyms.append((name[1:-1].strip(), tuple(other.name for other in above or closed)))
            continue
        if closed and closed[0].indent != entry.indent:
            raise ValueError(f"{where} is not indented as far as any label above it; line it up with one")
        name = name[1:-1].strip() if name.startswith("[") and name.endswith("]") else name
        open_entries = [*above, entry._replace(name=name.removesuffix(":"))]
        check_depth(len(open_entries))
        chains.append(tuple(other.name for other in open_entries))
    return number_paths(chains, synonyms)
