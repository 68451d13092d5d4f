"""Which attributes of an ARFF file are its labels, and the hierarchy that they declare."""

import re
import warnings
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from xml.etree import ElementTree

from pcanet_torch._core.progress import first_few
from pcanet_torch._io.tables import clean_name

from ...hierarchy.hierarchy import Hierarchy
from ..columns import Column, Sheet, Target

NO_LABELS = ("n", "none", "root")  # Clus writes the empty set as "n"
_DOT = re.compile(r"(?<=\S)\.(?=\S)")
_WAY_OUT = "name the labels with --labels, or put Mulan's XML file beside it"


def own_target(sheet: Sheet) -> Target | None:
    """Return the labels as Clus, Mulan, MEKA or Weka would take them, tried in that order."""
    for column in sheet.columns:
        if column.kind == "labels":
            return Target("names", [column.name])
    return _mulan_target(sheet) or _meka_target(sheet) or _weka_target(sheet)


def _mulan_target(sheet: Sheet) -> Target | None:
    """Return the labels of the XML file in the same folder that lists some of these attributes."""
    path, header = Path(sheet.path), set(sheet.header)
    fitting = []
    # Training and test files share one XML file, whose name starts theirs.
    for xml in sorted(path.parent.glob("*.[xX][mM][lL]"), key=lambda xml: (-len(xml.stem), xml)):
        namesake = path.stem.lower().startswith(xml.stem.lower())
        edges = _mulan_edges(xml, namesake)
        names = {name for _, name in edges}
        if namesake and names & header and (absent := sorted(names - header)):
            raise ValueError(f"{path}: {xml.name} lists labels that are no attributes: {first_few(absent)}")
        if names and names <= header:
            fitting.append((not namesake, edges))
    if not fitting:
        return None
    stranger, edges = min(fitting, key=lambda found: found[0])
    if stranger and any(set(other) != set(edges) for _, other in fitting):
        raise ValueError(f"{path}: several XML files list its attributes; call the right one {path.stem}.xml")
    names = {name for _, name in edges}
    columns = [name for name in sheet.header if name in names]
    among = sheet.columns[sheet.header.index(columns[0]) : sheet.header.index(columns[-1])]
    if (
        0
        < 10 * len(unlisted := [c.name for c in among if c.name not in names and _is_binary(c)])
        < len(names)
    ):
        message = f"{path}: these stand among the labels, but are features as the XML file does not list them"
        warnings.warn(f"{message}: {first_few(unlisted)}; see --drop", stacklevel=2)
    if not any(parent for parent, _ in edges):
        return Target("flags", columns)
    if all(name.rpartition("/")[0] == (parent or "") for parent, name in edges):
        return Target("flags", columns, Hierarchy.from_paths([name for _, name in edges], "/"))
    return Target("flags", columns, Hierarchy.from_edges(edges))


def _mulan_edges(xml: Path, namesake: bool) -> list[tuple[str | None, str]]:
    def below(element: ElementTree.Element, parent: str | None) -> Iterator[tuple[str | None, str]]:
        for label in element.findall("{*}label"):
            yield parent, (name := clean_name(label.get("name", "")))
            yield from below(label, name)

    if not xml.is_file():
        return []
    with xml.open("rb") as file:
        if not re.search(rb"<(\w+:)?labels\b", file.read(4096).replace(b"\0", b"")):
            return []
    try:
        return list(below(ElementTree.parse(xml).getroot(), None))
    except (ElementTree.ParseError, RecursionError) as error:
        if namesake:
            raise ValueError(f"{xml}: {error}") from None
        return []


def _meka_target(sheet: Sheet) -> Target | None:
    """Return the attributes that `-C n` in the relation names: the first n, or if it is negative the last."""
    options, _, filters = (sheet.relation or "").partition("-weka.filters")
    if not (option := re.search(r"[\s:]-[Cc]\s+(-?[1-9]\d{0,8})\b", options)):
        return None
    number = int(option[1])
    chosen, opposite = (sheet.columns[:n] if n > 0 else sheet.columns[n:] for n in (number, -number))
    if abs(number) > len(sheet.columns):
        raise ValueError(f"{sheet.path}: the relation says -C {number}, which is more than its attributes")
    if re.search(r"attribute\.(Remove|Reorder)-R", filters) and all(map(_is_binary, opposite)):
        raise ValueError(f"{sheet.path}: Weka's filters have moved the attributes of -C {number}; {_WAY_OUT}")
    flags = all(_is_binary(column) or column.kind == "numeric" for column in chosen)
    return Target("flags" if flags else "names", [column.name for column in chosen])


def _weka_target(sheet: Sheet) -> Target | None:
    """Return the attribute called "class", or else the last if it is nominal."""
    last = sheet.columns[-1]
    named = (c for c in sheet.columns if c.name.casefold() == "class" and c.kind in ("nominal", "text"))
    chosen = next(named, last)
    if chosen is last and chosen.name.casefold() == "class" and chosen.kind != "numeric":
        return Target("names", [chosen.name])
    if _is_binary(chosen) and len(sheet.columns) > 1 and all(map(_is_binary, sheet.columns[-2:])):
        raise ValueError(f"{sheet.path}: any number of the last attributes may be labels; {_WAY_OUT}")
    return Target("names", [chosen.name]) if chosen is not last or last.kind == "nominal" else None


def _is_binary(column: Column) -> bool:
    return sorted(column.declared) == ["0", "1"]


def has_dotted_paths(column: Column) -> bool:
    """Tell whether a hierarchical attribute has Clus's default separator, the dot, between its levels."""
    text = "\n".join(column.declared or column.words or ())
    return column.kind == "labels" and "/" not in text and bool(_DOT.search(text))


def undotted(name: str) -> str:
    return _DOT.sub("/", name)


def declared_hierarchy(entries: Sequence[str], used: Collection[str]) -> Hierarchy:
    """Return the hierarchy that an attribute lists. Where it lists nothing, the `used` labels are paths."""
    if not entries:
        return Hierarchy.from_paths([name for name in used if name != "none"], "/")
    if all(entry.count("/") < 2 for entry in entries):
        pairs = [entry.rpartition("/")[::2] for entry in entries]
        if _are_edges(pairs, used):
            return Hierarchy.from_edges(pairs)
    return Hierarchy.from_paths(entries, "/")


def _are_edges(pairs: list[tuple[str, str]], used: Collection[str]) -> bool:
    """Tell whether "a/b" is an edge from a to b rather than a path. The file does not say."""
    paths = [name for name in used if "/" in name]
    if any(parent.strip().lower() == "root" for parent, _ in pairs):
        return not any(name.lower().startswith("root/") for name in paths)
    if paths:
        return False
    parents = {parent.strip() for parent, _ in pairs if parent}
    children = {child.strip() for parent, child in pairs if parent}
    # A tree lists its top level; its rows give any lower class as a path.
    tops = {child for parent, child in pairs if not parent}
    return not parents <= tops and not (children - tops).isdisjoint(used)
