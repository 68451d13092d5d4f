"""From the columns that hold labels to a hierarchy and a matrix of indicators."""

import re
import warnings
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pcanet_torch._core.progress import first_few
from pcanet_torch._io.tables import clean_name
from pcanet_torch._io.tags import NOT_AVAILABLE, flag, split_tags

from ..hierarchy.cells import Label, labels_from_paths
from ..hierarchy.hierarchy import Hierarchy
from ..hierarchy.labels import indicators, spans
from ..hierarchy.paths import separator_of, split_path
from .arff import targets
from .columns import MISSING, Column, Sheet, Target
from .features import fold

_Found = tuple[Column, NDArray[Any], list[Any]]

_NO_FLAG = (*MISSING, "NA", "NaN", "nan")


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
    words = [set(c.as_text(sheet.height)[1]).difference(_NO_FLAG) for c in sheet.columns if c.name in names]
    if len(words) == 1:
        return words[0] <= {"0", "1", "0.0", "1.0"}
    # Two words that fill several columns are a yes and a no, even if `flag` knows neither.
    two = len(set().union(*words)) == 2 == min(map(len, words))
    return two or any(own and None not in map(flag, own) for own in words)


def read_labels(
    sheets: Sequence[Sheet],
    own_targets: Sequence[Target | None],
    hierarchy: Hierarchy | None,
    separator: str | None,
    lenient: bool,
) -> tuple[NDArray[np.bool_], Hierarchy, NDArray[np.bool_]]:
    """Return the (N, L) indicators of several files, their hierarchy, and whether each row's are known.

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
    given, hierarchy = hierarchy, hierarchy or _own_hierarchy(parts, own_targets[0], separator)
    keys = [np.empty(0, np.int64)]
    for part in parts:
        own = _declared_hierarchy([part]) if given and part.column.kind == "labels" else None
        places = _places(part, hierarchy, own, lenient and part.sheet.relation is None)
        keys.append(_keys(part, places, len(hierarchy)))
    known = np.concatenate(labelled)
    Y = indicators(hierarchy, np.concatenate(keys), len(known))
    Y[~known] = False
    return Y, hierarchy, known


def _columns(
    sheet: Sheet, target: Target, separator: str | None, hierarchy: Hierarchy | None
) -> list[_Found]:
    """Return each label column, its rows' places among its cells, and each cell's labels or None for "?"."""
    by_name = {column.name: column for column in sheet.columns}
    columns = [by_name[name] for name in target.columns]
    is_label = hierarchy and any(name.endswith(NOT_AVAILABLE) for name in hierarchy.names)
    if sheet.relation is None and not is_label:
        columns = [_with_gaps(column) for column in columns]
    if target.form == "levels":
        return [(columns[0], *_levels(sheet, columns))]
    if target.form == "flags":
        return _flags(sheet, columns)
    found, apart = [], len(columns) > 1 and _are_targets(sheet, columns, hierarchy)
    for column in columns:
        if not (hierarchy and "." in "".join(hierarchy.names)):
            column = targets.with_slashes(column)
        codes, words = column.as_text(sheet.height)
        if apart:
            labels = [[f"{column.name}={word}"] if word else [] for word in words]
        elif sheet.relation is None:
            labels = split_tags(words, separator, f"{sheet.path}, column {column.name!r}", hierarchy or ())
        else:
            labels = [list(filter(None, map(str.strip, word.split(separator or "@")))) for word in words]
        # Where each row has one class, a row without one is not known to have none.
        classes = sheet.relation is None and len(columns) == 1 == max(map(len, labels))
        blank = column.kind == "numeric" or (classes and len(set(words) - set(MISSING)) > 1)
        unknown = MISSING if blank else ("?",)
        cells = [None if word in unknown else own for word, own in zip(words, labels, strict=True)]
        found.append((column, codes, cells))
    return found


def _with_gaps(column: Column) -> Column:
    """Return a column with "?" for N/A, which would otherwise be the label A below N."""
    return replace(column, words=column.words and ["?" if w in NOT_AVAILABLE else w for w in column.words])


def _are_targets(sheet: Sheet, columns: Sequence[Column], hierarchy: Hierarchy | None) -> bool:
    """Tell whether a value means something else in each of these columns, as "2" or "low" does."""
    if hierarchy is not None:
        return any(name.startswith(f"{columns[0].name}=") for name in hierarchy.names)
    texts = [column.as_text(sheet.height) for column in columns]
    first, second = (np.array(words, object)[codes] for codes, words in texts[:2])
    agree = 20 * ((first == second) & ~np.isin(first, MISSING)).sum() > sheet.height
    numbered = any("".join(words).replace("?", "").replace(".0", "").isdigit() for _, words in texts)
    return agree or numbered or any(column.kind == "nominal" for column in columns)


def _flags(sheet: Sheet, columns: Sequence[Column]) -> list[_Found]:
    """Do as `_columns` for a column per label. Where 0 is written, a row of empty cells is unknown."""
    found, empty, zeros = [], np.ones(sheet.height, bool), False
    for column in columns:
        codes, words = column.as_text(sheet.height)
        says = [None if column.kind == "numeric" and not word else flag(word) for word in words]
        wrong = {n: word for n, word in enumerate(words) if says[n] is None and word not in _NO_FLAG}
        cause = "is not 0 or 1, as a label's own column must be"
        sheet.check(Column(column.name, codes), {n: f"{word[:60]!r} {cause}" for n, word in wrong.items()})
        empty &= np.array([not word for word in words], bool)[codes]
        zeros = zeros or any(word and flag(word) is False for word in words)
        found.append((column, codes, [None if yes is None else [column.name] * yes for yes in says]))
    return [*found, (columns[0], (empty & zeros).astype(int), [[], None])]


def _levels(sheet: Sheet, columns: Sequence[Column]) -> tuple[NDArray[Any], list[Any]]:
    texts = [column.as_text(sheet.height) for column in columns]
    combined = np.zeros(sheet.height, np.int64)
    for codes, words in texts:
        _, rows, combined = np.unique(combined * len(words) + codes, return_index=True, return_inverse=True)
    distinct = {row: tuple(words[codes[row]] for codes, words in texts) for row in rows.tolist()}
    # NA is a name where it has one place in the tree, and otherwise R's missing value.
    places = {cells[:n] for cells in distinct.values() for n, cell in enumerate(cells) if cell == "NA"}
    gaps = (*MISSING, "NA") if len(places) > 1 else MISSING
    labels: list[Any] = []
    for row, cells in distinct.items():
        path = tuple(clean_name(cell) for cell in cells if cell not in gaps)
        if path and cells[0] in gaps:
            raise ValueError(f"{sheet.where(row)}: fill in the top level, {columns[0].name!r}")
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

    decimals = sum(isinstance(label, str) and bool(re.fullmatch(r"-?\d*[.,]\d+", label)) for label in labels)
    if len(labels) > 20 and 2 * decimals > sheet.height:
        raise ValueError(f"{sheet.path}: {target.columns[0]!r} holds measurements, not labels; see --labels")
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
    used = dict.fromkeys(str(label) for part in parts for label in part.distinct())
    listed = "@".join(value for part in parts for value in part.column.declared)
    try:
        return targets.declared_hierarchy([n.strip() for n in listed.split("@") if listed], used)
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
    _, found = labels_from_paths(rows, hierarchy, where=lambda n: part.where(written[n]))
    return [name for [name] in found]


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
    cells = part.codes[rows]
    columns = columns[spans((lengths.cumsum() - lengths)[cells], lengths[cells])]
    return ((part.first_row + rows.repeat(lengths[cells])) * width + columns)[columns >= 0]
