"""The hierarchy that ARFF files declare, and the labels of their rows."""

import re
from collections.abc import Collection, Iterable, Sequence
from itertools import chain, repeat
from operator import itemgetter
from typing import Any

import numpy as np

from ...hierarchy.hierarchy import Hierarchy
from ...hierarchy.labels import Integers
from .header import ArffFile
from .rows import Piece

_NO_LABELS = ("n", "none", "root")  # Clus writes the empty set as "n"
_THREE_PARTS = re.compile("/[^/\n]*+/")
_NEW = -2


def used_names(pieces: Iterable[Piece]) -> dict[str, None]:
    """The distinct label names in the rows, in order."""
    joined = "@".join(chain.from_iterable(piece.labels for piece in pieces))
    return dict.fromkeys(map(str.strip, joined.split("@")))


def declared_hierarchy(files: Sequence[ArffFile], pieces: Sequence[Piece]) -> Hierarchy:
    """The union of what the files list. Where they list nothing, the rows' labels are the paths."""
    columns = [file.attributes[file.label_column] for file in files if file.label_column is not None]
    entries = [entry for column in columns for entry in column.values]
    try:
        if not entries:
            return Hierarchy.from_paths(name for name in used_names(pieces) if name not in ("", "none", "?"))
        if not _THREE_PARTS.search("\n".join(entries)):
            pairs = list(map(itemgetter(0, 2), map(str.rpartition, entries, repeat("/"))))
            if _are_edges(pairs, used_names(pieces)):
                return Hierarchy.from_edges(pairs)
        return Hierarchy.from_paths(entries)
    except ValueError as error:
        raise ValueError(f"{files[0].path}, line {columns[0].line}: {error}") from None


def _are_edges(pairs: list[tuple[str, str]], used: Collection[str]) -> bool:
    """Whether "a/b" is an edge from a to b rather than a path. The file does not say."""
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


def label_keys(file: ArffFile, pieces: Sequence[Piece], own: Hierarchy, target: Hierarchy) -> Integers:
    """row·L + label for each label written in the file, which declares `own`, as a column of `target`."""
    known = dict(target._columns) if own == target else {}

    def columns(words: list[str], positions: Any) -> Integers:
        """One for each name in the words: its column, or -1 if it means no label."""
        names = "@".join(words).split("@")
        labels = np.fromiter(map(known.get, names, repeat(_NEW)), np.int64, len(names))
        for at in (labels == _NEW).nonzero()[0].tolist():
            if (name := names[at]) not in known:
                try:
                    known[name] = _column(name.strip(), own, target)
                except ValueError as error:
                    word = next(n for n, word in enumerate(words) if name in word.split("@"))
                    raise ValueError(f"{file.where(positions[word])}: {error}") from None
            labels[at] = known[name]
        return labels

    omitted = "".join(column.omitted_labels for column in file.attributes)
    keys, first_row = [], 0
    for piece in pieces:
        _, rows, words = piece.mentions.T
        labels = columns(piece.labels, piece.places[:, 2])
        if len(labels) > len(piece.labels):
            counts = np.fromiter(map(str.count, piece.labels, repeat("@")), np.int64) + 1
            ends, counts = counts.cumsum()[words], counts[words]
            rows, words = (
                rows.repeat(counts),
                np.arange(counts.sum()) + (ends - counts.cumsum()).repeat(counts),
            )
        labels = labels[words]
        if piece.columns is not None and omitted:
            cell_rows, written = piece.cells(len(file.attributes))
            silent = np.setdiff1d(np.arange(len(piece)), cell_rows[written == file.label_column])
            meant = columns([omitted], [file.start])
            rows, labels = (
                np.append(rows, silent.repeat(len(meant))),
                np.append(labels, np.tile(meant, len(silent))),
            )
        keys.append(((first_row + rows) * len(target) + labels)[labels >= 0])
        first_row += len(piece)
    return np.concatenate(keys)


def _column(name: str, own: Hierarchy, target: Hierarchy) -> int:
    if not name or (name in _NO_LABELS and name not in own):
        return -1
    whole = own.names[own.index(name)]
    column = target.index(whole)
    if own.paths and target.paths and target.names[column] != whole and own.edges:
        raise ValueError(f"the label {whole!r} is not known, only {target.names[column]!r}")
    return column
