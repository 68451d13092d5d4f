"""Labels that a file lists one by one, each with an id and the ids of its parents."""

import warnings
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from pcanet_torch._core.progress import first_few
from pcanet_torch._io.files import PathLike

from ..graphs import Edge, Graph, check_size, number_edges
from ..paths import clean

NO_PARENT = ("", "0", "-1", "null", "none", "na", "n/a", "nan", "\\n", "-", "#", "root")


class Record(NamedTuple):
    """A label's id, some of its parents' ids, and what to call it, where not by its id."""

    key: str
    parents: Sequence[str] = ()
    name: str = ""


def number_records(
    path: PathLike, records: Iterable[Record], aliases: Iterable[tuple[str, str]] = ()
) -> Graph:
    """Return the graph of the records. A parent that has none is no label, and namesakes get their ids.

    Each of `aliases` is another name and the id that it means.
    """
    parents: dict[str, list[str]] = {}
    names: dict[str, str] = {}
    for key, above, name in records:
        parents.setdefault(key, []).extend(parent for parent in above if parent != key)
        check_size(len(parents))
        if name and names.setdefault(key, name) != name:
            raise ValueError(f"{key!r} is the id of both {names[key]!r} and {name!r}; give each its own")
    bare = {key: clean(names.get(key, key)) for key in parents}
    uses = Counter(bare.values())
    called = {key: name if uses[name] == 1 else f"{name} ({key})" for key, name in bare.items()}
    edges: list[Edge] = []
    for key, above in parents.items():
        edges += [(called[p], called[key]) for p in above if p in parents] or [(None, called[key])]
    named = dict.fromkeys(parent for above in parents.values() for parent in above)
    if absent := [parent for parent in named if parent not in parents and parent.lower() not in NO_PARENT]:
        message = f"{path}: these parents have no entry of their own, so they are not labels"
        warnings.warn(f"{message}: {first_few(absent)}", stacklevel=2)
    others = [*aliases, *zip(parents, parents, strict=True), *((name, key) for key, name in bare.items())]
    return number_edges(edges, [(clean(o), called[k]) for o, k in others if k in called and o != called[k]])
