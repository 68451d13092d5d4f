"""Outlines: indented, in Markdown, drawn by `tree`, or the keyword lists of Lightroom and its like."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from ..graphs import Graph, check_depth, number_paths
from ..paths import Chain, clean, separator_of, split_path

# Spaces, then a bullet or the lines that draw a tree.
_MARGIN = re.compile(r"[\s│├└─]*(?:(?:[|`+\s]*-+|[*+•◦–]+)\s+(?=\S)|[|\s]*[+\\]---)?")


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


def is_indented(outline: Sequence[Entry]) -> bool:
    return any(entry.indent != outline[0].indent for entry in outline)


def are_paths(outline: Sequence[Entry]) -> bool:
    """Return whether indented lines are whole paths all the same, and not names such as "AC/DC"."""
    texts = [entry.name.replace("\\", "/") for entry in outline]
    separator, least = separator_of(texts), min(entry.indent for entry in outline)
    chains = [
        (split_path(text, separator), e.indent == least) for text, e in zip(texts, outline, strict=True)
    ]
    starts = Counter(chain[0] for chain, at_margin in chains if at_margin)
    paths = [(chain[0], at_margin) for chain, at_margin in chains if len(chain) > 1]
    branching = sum(starts[top] > at_margin for top, at_margin in paths)  # from another line at the margin
    return 2 * branching > len(paths) or (
        2 * len(paths) > len(chains) and any(at_margin for _, at_margin in paths)
    )


def headings_as_levels(text: str) -> str:
    """Return Markdown with its headings as an outline's top levels, but for a title. Other text is kept."""
    marks = "".join(line.lstrip()[:1] for line in text.split("\n"))
    if not re.fullmatch(r"#+([-*+]+#[-*+#]*)?", marks):
        return text
    text = re.sub(r"(?m)^(?=[ \t]*[-*+])", " " * 16, text).expandtabs(4)
    highest = 2 if len(re.findall("(?m)^# ", text)) == 1 else 1
    return re.sub(rf"(?m)^(#{{{highest},}}) +", lambda heading: "  " * len(heading[1]), text)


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
        open_entries = [*above, entry._replace(name=name.rstrip(":/"))]
        check_depth(len(open_entries))
        chains.append(tuple(other.name for other in open_entries))
    return number_paths(chains, synonyms)
