"""Labels that a file lists one by one, each with an id and the ids of its parents."""

import warnings
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from pcanet_torch._core.progress import first_few
from pcanet_torch._io.files import PathLike

from ..graphs import Edge, Graph, check_size, number_edges
from ..paths import clean

NO_PARENT = ("", "0", "-1", "null", "none", "na", "n/a", "nan", "\\n", "-", "root")


def number_records(
    path: PathLike,
    parents: Mapping[str, Sequence[str]],
    names: Mapping[str, str] | None = None,
    aliases: Iterable[tuple[str, str]] = (),
) -> Graph:
    """Return the graph of the ids in `parents`. A parent that is not among them is no label.

    Args:
        path: The file, for the warning about such parents.
        parents: Each id's parents. One that is its own parent is at the top.
        names: What to call the labels, where not by their ids. Namesakes get their ids in brackets.
        aliases: Pairs of another name and the id that it means.
    """
    check_size(len(parents))
    bare = {key: clean((names or {}).get(key) or key) for key in parents}
    uses = Counter(bare.values())
    called = {key: name if uses[name] == 1 else f"{name} ({key})" for key, name in bare.items()}
    edges: list[Edge] = []
    for key, above in parents.items():
        listed = [called[parent] for parent in above if parent in parents and parent != key]
        edges += [(parent, called[key]) for parent in listed] or [(None, called[key])]
    named = dict.fromkeys(parent for above in parents.values() for parent in above)
    if absent := [parent for parent in named if parent not in parents and parent.lower() not in NO_PARENT]:
        message = f"{path}: these parents have no entry of their own, so they are not labels"
        warnings.warn(f"{message}: {first_few(absent)}", stacklevel=2)
    others = [*aliases, *zip(parents, parents, strict=True), *((name, key) for key, name in bare.items())]
    return number_edges(edges, [(clean(o), called[k]) for o, k in others if k in called and o != called[k]])
