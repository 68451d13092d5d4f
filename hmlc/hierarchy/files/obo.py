"""OBO ontologies, such as the Gene Ontology. Labels are named by their ids."""

import re
from collections import defaultdict

from pcanet_torch._core.progress import notice
from pcanet_torch._io.files import PathLike

from ..graphs import Graph
from .records import Record, number_records

_TAGS = "id|name|alt_id|is_a|is_obsolete|replaced_by|relationship: *(?:part_of|BFO:0000050)"
_TAG_AND_VALUE = re.compile(rf"(?m)^[ \t]*({_TAGS})[: ][ \t]*(.*?)(?:[ \t]+[!{{].*)?[ \t]*$")


def read_obo(path: PathLike, text: str) -> Graph:
    """Return the terms, linked by `is_a` and `part_of`.

    Names and alternative ids are aliases, and so is the id of an obsolete term that one other replaces.
    """
    parents: dict[str, list[str]] = {}
    aliases, obsolete = [], 0
    stanzas = re.split(r"(?m)^[ \t]*\[(\w+)\][ \t]*$", text)
    for kind, stanza in zip(stanzas[1::2], stanzas[2::2], strict=True):
        if kind != "Term":
            continue
        tags = defaultdict(list)
        for tag, value in _TAG_AND_VALUE.findall(stanza):
            tags["is_a" if tag.startswith("relationship") else tag].append(value)
        if len(tags["id"]) != 1:
            raise ValueError(f"a [Term] needs one id, but this has {len(tags['id'])}: {stanza.strip()!r:.80}")
        if tags["is_obsolete"] == ["true"]:
            obsolete += 1
            if len(tags["replaced_by"]) == 1:
                aliases += [(old, tags["replaced_by"][0]) for old in tags["id"] + tags["alt_id"]]
        else:
            parents.setdefault(tags["id"][0], []).extend(tags["is_a"])
            aliases += [(other, tags["id"][0]) for other in tags["name"] + tags["alt_id"]]
    if obsolete:
        notice(f"{path}: left out {obsolete:,} obsolete terms")
    current = {old: new for old, new in aliases if old not in parents}
    records = (Record(term, [current.get(p, p) for p in above]) for term, above in parents.items())
    return number_records(path, records, aliases)
