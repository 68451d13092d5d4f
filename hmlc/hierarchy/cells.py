"""The label cells of a table, as a hierarchy and each row's labels in it."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import chain

from pcanet_torch._core.progress import first_few

from .graphs import number_paths
from .hierarchy import Hierarchy
from .labels import MatrixLike
from .paths import Chain, clean, level_rows, separator_of, split_path

Label = str | Chain  # a name or path as it is written, or split into its levels
Where = Callable[[int], str]


def labels_from_paths(
    rows: Sequence[Sequence[Label]],
    hierarchy: Hierarchy | None = None,
    *,
    split_by_user: bool = False,
    where: Where = "row {}".format,
) -> tuple[Hierarchy, list[list[str]]]:
    """Return a hierarchy, and each row's labels by their `names` in it.

    Args:
        rows: Each row's labels, already split from one another.
        hierarchy: Where to look them up, in any letter case that leaves no doubt. By default the paths make
            a tree, or plain names a flat hierarchy, in sorted order.
        split_by_user: Whether the user said what separates a cell's labels, so that a bar cannot.
        where: Gives the start of a message about the row of this index.
    """
    labels = list(dict.fromkeys(chain.from_iterable(rows)))

    def place(label: Label) -> str:
        return where(next(number for number, row in enumerate(rows) if label in row))

    if hierarchy is None:
        hierarchy, names = _grown(labels, split_by_user, place)
    else:
        names = _looked_up(labels, hierarchy, place)
    return hierarchy, [[names[label] for label in row] for row in rows]


def labels_from_levels(
    levels: MatrixLike, hierarchy: Hierarchy | None = None, *, where: Where = "row {}".format
) -> tuple[Hierarchy, list[list[str]]]:
    """Do as `labels_from_paths` for anything that `Hierarchy.from_levels` takes."""
    return labels_from_paths(level_rows(levels), hierarchy, where=where)


def _grown(
    labels: list[Label], split_by_user: bool, place: Callable[[Label], str]
) -> tuple[Hierarchy, dict[Label, str]]:
    """Return the hierarchy that these labels make, and each one's name in it."""
    if not labels:
        raise ValueError("no row has a label")
    separator = separator_of(label for label in labels if isinstance(label, str))
    chains = {own: split_path(own, separator) if isinstance(own, str) else own for own in labels}
    if separator == "|" and not split_by_user and (listed := _barred_list(chains)):
        raise ValueError(
            f"{place(listed)}: {listed!r} may be one path or several labels; "
            "pass --separator '|' for several labels, or --separator '@' for a path"
        )
    for label, path in chains.items():
        if not all(path):
            raise ValueError(f"{place(label)}: the path {label!r} has an empty part")
    graph = number_paths(sorted(set(chains.values())))
    names = {label: "/".join(path) for label, path in chains.items()}
    return Hierarchy(graph.names, graph.parents, paths=any(graph.parents)), names


def _barred_list(chains: dict[Label, Chain]) -> Label | None:
    """Return a cell whose bars may separate labels: what follows them also comes first, or is a path."""
    barred = {text: path for text, path in chains.items() if len(path) > 1}
    tops = {path[0] for path in chains.values()}
    again = {name for path in barred.values() for name in path[1:] if name in tops and name != path[0]}
    suspects = [text for text, path in barred.items() if all(separator_of([name]) for name in path)]
    if 2 * len(again) >= len(tops):
        suspects += [text for text, path in barred.items() if again.intersection(path[1:])]
    return next(iter(suspects), None)


def _looked_up(labels: list[Label], hierarchy: Hierarchy, place: Callable[[Label], str]) -> dict[Label, str]:
    """Return the hierarchy's own name for each label."""
    texts = {own: _spelt(own, hierarchy) if isinstance(own, tuple) else clean(own) for own in labels}
    spellings: dict[str, set[str]] = defaultdict(set)
    if unknown := [label for label, text in texts.items() if text not in hierarchy]:
        for known in (*hierarchy.names, *hierarchy._namesakes):
            spellings[known.casefold()].add(known)
    for label in unknown:
        alike = spellings["/".join(split_path(texts[label], separator_of([texts[label]]))).casefold()]
        if len(alike) == 1:
            texts[label] = min(alike)
    try:
        return {label: hierarchy.names[hierarchy.index(text)] for label, text in texts.items()}
    except ValueError as error:
        first, *others = (label for label in unknown if texts[label] not in hierarchy)
        rest = f"; nor are these known: {first_few([repr(texts[c]) for c in others])}" if others else ""
        raise ValueError(f"{place(first)}: {error}{rest}") from None


def _spelt(path: Chain, hierarchy: Hierarchy) -> str:
    """Return the name of the label that levels lead to, or else their path, for a looser search."""
    label = hierarchy._at_levels(path)
    return "/".join(path) if label is None else hierarchy.names[label]
