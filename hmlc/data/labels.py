"""From the columns that hold labels to a hierarchy and a matrix of indicators."""

import re
import warnings
from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pcanet_torch._core.progress import first_few
from pcanet_torch._io.tags import flag, split_tags

from ..hierarchy.cells import labels_from_levels, labels_from_paths
from ..hierarchy.hierarchy import Hierarchy
from ..hierarchy.labels import indicators
from ..hierarchy.paths import separator_of, split_path
from .arff import targets
from .columns import Column, Sheet, Target
from .features import fold

Label = Any  # a name or path as it is written, or a tuple of levels


class Labels(NamedTuple):
    """(N, L) indicators, what their columns are, and (N,) whether a row's labels are known."""

    Y: NDArray[np.bool_]
    hierarchy: Hierarchy
    labelled: NDArray[np.bool_]


class _Cells(NamedTuple):
    """A column of labels: each row's place among the distinct cells, and the labels in each of those."""

    sheet: Sheet
    first_row: int
    column: Column
    codes: NDArray[Any]
    labels: Sequence[Sequence[Label]]

    def distinct(self) -> dict[Label, None]:
        return dict.fromkeys(chain.from_iterable(self.labels))

    def where(self, label: Label) -> str:
        holds = np.array([label in labels for labels in self.labels])
        return self.sheet.where(int(holds[self.codes].argmax()))


def are_flags(sheet: Sheet, names: Sequence[str]) -> bool:
    """Tell whether columns say yes or no to their own names. A lone one must do so by 0 and 1."""
    columns = [column for column in sheet.columns if column.name in names]
    words = [set(column.as_text(sheet.height)[1]) - {"?"} for column in columns]
    if len(columns) == 1:
        return words[0] <= {"", "0", "1", "0.0", "1.0"}
    return any(own != {""} and None not in map(flag, own) for own in words)


def read_labels(
    sheets: Sequence[Sheet],
    own_targets: Sequence[Target | None],
    hierarchy: Hierarchy | None,
    separator: str | None,
    lenient: bool,
) -> Labels:
    """Read the labels of several files, one below the other.

    Args:
        own_targets: Each file's label columns, or None if it has none.
        hierarchy: Where to look the labels up. By default the files declare or imply one.
        separator: What stands between the labels of one cell.
        lenient: Whether a table's few labels that the hierarchy lacks give a warning instead of an error.
    """
    parts: list[_Cells] = []
    labelled: list[NDArray[np.bool_]] = []
    for sheet, target in zip(sheets, own_targets, strict=True):
        known = np.full(sheet.height, target is not None)
        for column, codes, labels in _columns(sheet, target, separator, hierarchy) if target else ():
            unknown = np.array([own is None for own in labels], bool)
            known &= ~unknown[codes]
            used = np.bincount(codes, minlength=len(labels)).tolist()
            labels = [own if own and count else () for own, count in zip(labels, used, strict=True)]
            parts.append(_Cells(sheet, sum(map(len, labelled)), column, codes, labels))
        labelled.append(known)
    first = own_targets[0]
    given, hierarchy = hierarchy, hierarchy or _own_hierarchy(parts, first, separator)
    keys = [np.empty(0, np.int64)]
    for part in parts:
        own = _declared_hierarchy([part]) if given and part.column.kind == "labels" else None
        places = _places(part, hierarchy, own, lenient and part.sheet.relation is None)
        keys.append(_keys(part, places, len(hierarchy)))
    known = np.concatenate(labelled)
    Y = indicators(hierarchy, np.concatenate(keys), len(known))
    Y[~known] = False
    return Labels(Y, hierarchy, known)


def _columns(
    sheet: Sheet, target: Target, separator: str | None, hierarchy: Hierarchy | None
) -> list[tuple[Column, NDArray[Any], list[Any]]]:
    """Return each label column, its rows' places among its cells, and each cell's labels or None for "?"."""
    by_name = {column.name: column for column in sheet.columns}
    columns = [by_name[name] for name in target.columns]
    if target.form == "levels":
        return [(columns[0], *_levels(sheet, columns))]
    found = []
    for column in columns:
        codes, words = column.as_text(sheet.height)
        labels: list[Any]
        if target.form == "flags":
            wrong = {n: word for n, word in enumerate(words) if flag(word) is None and word != "?"}
            faults = {
                n: f"{word[:60]!r} is not 0 or 1, as a label's own column must be"
                for n, word in wrong.items()
            }
            sheet.check(Column(column.name, codes), faults)
            labels = [[column.name] if flag(word) else [] for word in words]
        elif len(columns) > 1 and (column.kind == "nominal" or all(map(str.isdigit, filter(None, words)))):
            labels = [[f"{column.name}={word}"] if word else [] for word in words]
        elif sheet.relation is None:
            source = f"{sheet.path}, column {column.name!r}"
            labels = split_tags(words, separator, source, hierarchy or ())
        else:
            text = _as_paths(column, hierarchy)
            labels = [
                list(filter(None, map(str.strip, text(word).split(separator or "@")))) for word in words
            ]
        # Where each row has one class, a row without one is not known to have none.
        classes = target.form == "names" and len(columns) == 1 and max(map(len, labels), default=0) == 1
        classes = classes and sheet.relation is None and len(set(words) - {"", "?"}) > 1
        blank = "" if classes or column.kind == "numeric" else "?"
        labels = [None if word in ("?", blank) else own for word, own in zip(words, labels, strict=True)]
        found.append((column, codes, labels))
    return found


def _as_paths(column: Column, hierarchy: Hierarchy | None) -> Callable[[str], str]:
    """Return what turns an ARFF attribute's dots into slashes, unless they are parts of names."""
    dotted = targets.has_dotted_paths(column) and not (hierarchy and "." in "".join(hierarchy.names))
    return targets.undotted if dotted else str


def _levels(sheet: Sheet, columns: Sequence[Column]) -> tuple[NDArray[Any], list[Any]]:
    texts = [column.as_text(sheet.height) for column in columns]
    combined = np.zeros(sheet.height, np.int64)
    for codes, words in texts:
        _, rows, combined = np.unique(combined * len(words) + codes, return_index=True, return_inverse=True)
    labels: list[Any] = []
    for row in rows.tolist():
        cells = [words[codes[row]] for codes, words in texts]
        path = tuple(cell for cell in cells if cell not in ("", "?"))
        if path and path[0] != cells[0]:
            raise ValueError(
                f"{sheet.where(row)}: the top level, {columns[0].name!r}, is missing; fill it in"
            )
        labels.append([path] if path else None)
    return combined, labels


def _own_hierarchy(parts: Sequence[_Cells], target: Target | None, separator: str | None) -> Hierarchy:
    """Return the hierarchy that the files declare, or that their labels imply."""
    assert target is not None
    if target.hierarchy is not None:
        return target.hierarchy
    sheet = parts[0].sheet
    if target.form == "flags":
        nested = sheet.relation is None and separator_of(target.columns)
        return Hierarchy.from_paths(target.columns) if nested else Hierarchy.flat(target.columns)
    if target.form == "names" and len(target.columns) == 1 and sheet.relation is not None:
        return _declared_hierarchy(parts)
    owners = {label: part for part in reversed(parts) for label in part.distinct()}
    if not (labels := list(owners)):
        raise ValueError(f"{sheet.path}: no row has a label, so there is nothing to learn")

    def where(place: int) -> str:
        return owners[labels[place]].where(labels[place])

    if target.form == "levels":
        hierarchy = labels_from_levels([[label] for label in labels], where=where)[0]
    elif len(labels) > 20 and 2 * sum(bool(re.fullmatch(r"-?\d*\.\d+", n)) for n in labels) > sheet.height:
        raise ValueError(f"{sheet.path}: {target.columns[0]!r} holds measurements, not labels; see --labels")
    else:
        rows = [[label] for label in labels]
        hierarchy = labels_from_paths(rows, split_by_user=separator is not None, where=where)[0]
    spellings: dict[str, str] = {}
    for name, short in zip(hierarchy.names, hierarchy.short_names, strict=True):
        if (other := spellings.setdefault(fold(name), name)) != name and len(short.rpartition("/")[2]) > 1:
            raise ValueError(
                f"{sheet.path}: the label {name!r} is also written {other!r}; "
                "spell it one way, or list both in a file for --hierarchy"
            )
    return hierarchy


def _declared_hierarchy(parts: Sequence[_Cells]) -> Hierarchy:
    """Return the union of what ARFF attributes list."""
    used = dict.fromkeys(chain.from_iterable(part.distinct() for part in parts))
    entries = []
    for part in parts:
        dotted = any(targets.undotted(entry) != entry and entry in used for entry in part.column.declared)
        listed = map(str if dotted else _as_paths(part.column, None), part.column.declared)
        entries += [entry.strip() for value in listed for entry in value.split("@")]
    try:
        return targets.declared_hierarchy(entries, used)
    except ValueError as error:
        raise ValueError(f"{parts[0].sheet.declaration(parts[0].column)}: {error}") from None


def _places(part: _Cells, hierarchy: Hierarchy, own: Hierarchy | None, lenient: bool) -> dict[Label, int]:
    """Return the column of each of a part's labels, or -1 if it means none. Its file declares `own`."""
    places = dict.fromkeys(part.distinct(), -1)
    meant = {label: label for label in places}
    if part.sheet.relation is not None:
        meant = {n: n for n in places if n not in targets.NO_LABELS or n in (own or hierarchy)}
    if own is not None and (differs := own != hierarchy):
        meant = dict(zip(meant, _looked_up(part, meant, own), strict=True))
    if lenient:
        meant = _known_beginnings(part, meant, hierarchy)
    # Between two trees a whole path must be the same path, and not the end of another.
    whole_paths = own is not None and differs and own.paths and own.edges and hierarchy.paths
    for (label, whole), name in zip(meant.items(), _looked_up(part, meant, hierarchy), strict=True):
        if whole_paths and name.endswith(f"/{whole}"):
            raise ValueError(f"{part.where(label)}: the label {whole!r} is not known, only {name!r}")
        places[label] = hierarchy.index(name)
    return places


def _looked_up(part: _Cells, meant: dict[Label, Label], hierarchy: Hierarchy) -> list[str]:
    """Return the hierarchy's own name for each of the values of `meant`, whose keys the file has."""
    written, rows = list(meant), [[label] for label in meant.values()]
    look_up: Any = labels_from_levels if rows and isinstance(rows[0][0], tuple) else labels_from_paths
    return [names[0] for names in look_up(rows, hierarchy, where=lambda n: part.where(written[n]))[1]]


def _known_beginnings(part: _Cells, meant: dict[Label, Label], hierarchy: Hierarchy) -> dict[Label, Label]:
    """Shorten the paths of labels that training never saw, as long as they are the lesser part."""
    known = {name.casefold() for name in (*hierarchy.names, *hierarchy.short_names)}
    separator = separator_of(label for label in meant if isinstance(label, str))
    kept, unseen = {}, []
    for label in meant:
        path = label if isinstance(label, tuple) else split_path(label, separator)
        texts = ["/".join(path[:depth]) for depth in range(len(path), 0, -1)]
        if label in hierarchy or texts[0] in hierarchy or texts[0].casefold() in known:
            kept[label] = label
            continue
        unseen.append(repr(texts[0]))
        if above := next((text for text in texts if text in hierarchy), None):
            kept[label] = (above,) if isinstance(label, tuple) else above
    if not unseen or 2 * len(unseen) > len(meant):
        return meant
    message = f"{part.sheet.path}: labels that the training data lacks are not scored: {first_few(unseen)}"
    warnings.warn(message, stacklevel=2)
    return kept


def _keys(part: _Cells, places: dict[Label, int], width: int) -> NDArray[np.int64]:
    """Return row·width + column for each label in each row."""
    columns = np.fromiter(map(places.__getitem__, chain.from_iterable(part.labels)), np.int64)
    lengths = np.fromiter(map(len, part.labels), np.int64)
    rows = np.flatnonzero(lengths[part.codes])
    ends, counts = lengths.cumsum()[part.codes[rows]], lengths[part.codes[rows]]
    columns = columns[np.arange(counts.sum()) + (ends - counts.cumsum()).repeat(counts)]
    return ((part.first_row + rows.repeat(counts)) * width + columns)[columns >= 0]
