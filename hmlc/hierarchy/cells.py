"""The label cells of a table, as a hierarchy and each row's labels in it."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import chain
from typing import TypeVar

from pcanet_torch._core.progress import first_few

from .graphs import number_paths
from .hierarchy import Hierarchy
from .labels import MatrixLike
from .paths import Chain, clean, level_rows, separator_of, split_path

T = TypeVar("T", bound=Hashable)
Where = Callable[[int], str]


def labels_from_paths(
    rows: Sequence[Sequence[str]],
    hierarchy: Hierarchy | None = None,
    *,
    split_by_user: bool = False,
    where: Where = "row {}".format,
) -> tuple[Hierarchy, list[list[str]]]:
    """Return a hierarchy, and each row's labels by their `names` in it.

    Args:
        rows: Each row's names or paths, already split from one another.
        hierarchy: Where to look them up, in any letter case that leaves no doubt. By default the paths make
            a tree, or plain names a flat hierarchy, in sorted order.
        split_by_user: Whether the user said what separates a cell's labels, so that a bar cannot.
        where: Gives the start of a message about the row of this index.
    """
    texts = list(dict.fromkeys(chain.from_iterable(rows)))
    if hierarchy is not None:
        return hierarchy, _looked_up(rows, {text: clean(text) for text in texts}, hierarchy, where)
    separator = separator_of(texts)
    chains = {text: split_path(text, separator) for text in texts}
    if separator == "|" and not split_by_user:
        _refuse_lists(rows, chains, where)
    return _grown(rows, chains, where)


def labels_from_levels(
    levels: MatrixLike, hierarchy: Hierarchy | None = None, *, where: Where = "row {}".format
) -> tuple[Hierarchy, list[list[str]]]:
    """Do as `labels_from_paths` for anything that `Hierarchy.from_levels` takes."""
    rows = level_rows(levels)
    chains = {path: path for path in chain.from_iterable(rows)}
    if hierarchy is None:
        return _grown(rows, chains, where)
    spelt = {path: _spelt(path, hierarchy) for path in chains}
    return hierarchy, _looked_up(rows, spelt, hierarchy, where)


def _spelt(path: Chain, hierarchy: Hierarchy) -> str:
    """Return the name of the label that levels lead to, or else their path, for a looser search."""
    label = hierarchy._at_levels(path)
    return "/".join(path) if label is None else hierarchy.names[label]


def _grown(
    rows: Sequence[Sequence[T]], chains: dict[T, Chain], where: Where
) -> tuple[Hierarchy, list[list[str]]]:
    """Return the hierarchy that these paths make, and the rows in its names."""
    if not chains:
        raise ValueError("no row has a label")
    for cell, path in chains.items():
        if not all(path):
            raise ValueError(f"{where(_first_row(rows, cell))}: the path {cell!r} has an empty part")
    graph = number_paths(sorted(set(chains.values())))
    names = {cell: "/".join(path) for cell, path in chains.items()}
    hierarchy = Hierarchy(graph.names, graph.parents, paths=any(graph.parents))
    return hierarchy, [[names[cell] for cell in row] for row in rows]


def _looked_up(
    rows: Sequence[Sequence[T]], texts: dict[T, str], hierarchy: Hierarchy, where: Where
) -> list[list[str]]:
    spellings: dict[str, set[str]] = defaultdict(set)
    if unknown := [cell for cell, text in texts.items() if text not in hierarchy]:
        for known in (*hierarchy.names, *hierarchy._namesakes):
            spellings[known.casefold()].add(known)
    for cell in unknown:
        alike = spellings["/".join(split_path(texts[cell], separator_of([texts[cell]]))).casefold()]
        if len(alike) == 1:
            texts[cell] = min(alike)
    try:
        names = {cell: hierarchy.names[hierarchy.index(text)] for cell, text in texts.items()}
    except ValueError as error:
        first, *others = (cell for cell in unknown if texts[cell] not in hierarchy)
        rest = f"; nor are these known: {first_few([repr(texts[c]) for c in others])}" if others else ""
        raise ValueError(f"{where(_first_row(rows, first))}: {error}{rest}") from None
    return [[names[cell] for cell in row] for row in rows]


def _refuse_lists(rows: Sequence[Sequence[str]], chains: dict[str, Chain], where: Where) -> None:
    """Raise if bars may separate labels: what follows them also comes first, or is a path itself."""
    barred = {text: path for text, path in chains.items() if len(path) > 1}
    tops = {path[0] for path in chains.values()}
    again = {name for path in barred.values() for name in path[1:] if name in tops and name != path[0]}
    nested = [text for text, path in barred.items() if all(separator_of([name]) for name in path)]
    if 2 * len(again) >= len(tops) or nested:
        text = nested[0] if nested else next(text for text, path in barred.items() if again & {*path[1:]})
        raise ValueError(
            f"{where(_first_row(rows, text))}: {text!r} may be one path or several labels; "
            "pass --separator '|' for several labels, or --separator '@' for a path"
        )


def _first_row(rows: Iterable[Sequence[T]], cell: T) -> int:
    return next(number for number, row in enumerate(rows) if cell in row)
