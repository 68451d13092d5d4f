"""Which attributes of an ARFF file are its labels, and the hierarchy that they declare."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from pcanet_torch._core.progress import first_few
from pcanet_torch._io.tables import read_text

from ...hierarchy.files.nested import read_xml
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
    # Training and test files share one XML file, whose name starts theirs.
    files = sorted(path.parent.glob("*.[xX][mM][lL]"), key=lambda xml: -len(xml.stem))
    fitting: list[Hierarchy] = []
    for xml in filter(Path.is_file, files):
        namesake = path.stem.lower().startswith(xml.stem.lower())
        if not (listed := _mulan_labels(xml, namesake)) or header.isdisjoint(listed.names):
            continue
        absent = [name for name in listed.names if name not in header]
        if namesake and absent:
            raise ValueError(f"{path}: {xml.name} lists labels that are no attributes: {first_few(absent)}")
        if namesake:
            fitting = [listed]
            break
        fitting += [] if absent else [listed]
    if not fitting:
        return None
    if any(other != fitting[0] for other in fitting):
        raise ValueError(f"{path}: several XML files list its attributes; call the right one {path.stem}.xml")
    names, nested = set(fitting[0].names), fitting[0] if fitting[0].edges else None
    return Target("flags", [name for name in sheet.header if name in names], nested)


def _mulan_labels(xml: Path, namesake: bool) -> Hierarchy | None:
    """Return the labels of an XML file, if it is Mulan's. Only a `namesake` of the data must be readable."""
    with xml.open("rb") as file:
        if not re.search(rb"<(\w+:)?labels\b", file.read(4096).replace(b"\0", b"")):
            return None
    try:
        return Hierarchy(*read_xml(read_text(xml)))
    except ValueError as error:
        if namesake:
            raise ValueError(f"{xml}: {error}") from None
        return None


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


def with_slashes(column: Column) -> Column:
    """Return a hierarchical attribute with "/" between its levels, if it has only Clus's default, the dot."""
    if column.kind != "labels" or any("/" in word for word in column.declared or column.words or ()):
        return column
    words = [_DOT.sub("/", word) for word in column.words or ()]
    return replace(column, words=words, declared=tuple(_DOT.sub("/", entry) for entry in column.declared))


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
