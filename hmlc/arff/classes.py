"""The hierarchy that ARFF files declare, and the labels of their rows."""

from collections.abc import Collection, Iterable, Sequence
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from ..hierarchy import Hierarchy
from ..labels import spans
from .header import ArffFile
from .rows import Rows, Word
from .scan import LABELS

_NO_LABELS = ("", "n", "none")  # Clus writes the empty set as "n"


def used_names(words: Iterable[Word]) -> list[str]:
    """The label names in the rows."""
    return [name.strip() for word in words if word.domain == LABELS for name in word.text.split("@")]


def declared_hierarchy(files: Sequence[ArffFile], used: Collection[str]) -> Hierarchy:
    """The union of what the files list. Where they list nothing, the rows' labels are the paths."""
    columns = [file.attributes[file.label_column] for file in files if file.label_column is not None]
    entries = list(dict.fromkeys(entry for column in columns for entry in column.values))
    try:
        if not entries:
            return Hierarchy.from_paths(name for name in used if name not in ("", "none", "?"))
        parts = [entry.replace(" /", "/").replace("/ ", "/").split("/") for entry in entries]
        if _are_edges(parts, used):
            return Hierarchy.from_edges((None, p[0]) if len(p) == 1 else (p[0], p[1]) for p in parts)
        return Hierarchy.from_paths(entries)
    except ValueError as error:
        raise ValueError(f"{files[0].path}, line {columns[0].line}: {error}") from None


def _are_edges(entries: list[list[str]], used: Collection[str]) -> bool:
    """Whether "a/b" is an edge from a to b rather than a path. The file does not say."""
    if any(len(parts) > 2 for parts in entries):
        return False
    pairs = [parts for parts in entries if len(parts) == 2]
    if any(parent.lower() == "root" for parent, _ in pairs):
        return not any(name.lower().startswith("root/") for name in used)
    if any("/" in name for name in used):
        return False
    parents, children = {parent for parent, _ in pairs}, {child for _, child in pairs}
    # A tree lists its top level; its rows give any lower class as a path.
    tops = {parts[0] for parts in entries if len(parts) == 1}
    return not parents <= tops and not (children - tops).isdisjoint(used)


def label_keys(file: ArffFile, body: Rows, own: Hierarchy, target: Hierarchy) -> NDArray[np.int64]:
    """row·L + label for each label written in the file, which declares `own`, as a column of `target`."""

    def columns(text: str, position: int) -> list[int]:
        try:
            return _columns(text, own, target)
        except ValueError as error:
            raise ValueError(f"{file.where(position)}: {error}") from None

    meanings = [columns(text, at) if domain == LABELS else [] for domain, text, at in body.words]
    bounds = np.cumsum([0, *map(len, meanings)])
    labels = np.fromiter(chain.from_iterable(meanings), np.int64)
    omitted = "".join(column.omitted_labels for column in file.attributes)
    keys, first_row = [], 0
    for piece in body.pieces:
        _, rows, words = piece.mentions.T
        places, counts = spans(bounds[words], bounds[words + 1])
        keys.append(np.repeat(first_row + rows, counts) * len(target) + labels[places])
        if piece.columns is not None and omitted:
            rows, written = piece.cells(len(file.attributes))
            silent = np.setdiff1d(np.arange(len(piece)), rows[written == file.label_column])
            keys.append(
                np.add.outer(
                    (first_row + silent) * len(target), np.array(columns(omitted, file.start), int)
                ).ravel()
            )
        first_row += len(piece)
    return np.concatenate(keys)


def _columns(text: str, own: Hierarchy, target: Hierarchy) -> list[int]:
    columns = []
    for name in map(str.strip, text.split("@")):
        if name not in (*_NO_LABELS, "root") or name in own:
            whole = own.names[own.index(name)]
            columns.append(target.index(whole))
            if own.edges and own.paths and target.paths and target.names[columns[-1]] != whole:
                raise ValueError(f"the label {whole!r} is not known, only {target.names[columns[-1]]!r}")
    return columns
