"""Tables of tagged photos: which columns hold the tags, and what each row's are."""

import re
import shlex
import warnings
from collections.abc import Container, Sequence
from functools import cache
from itertools import chain, compress, product
from pathlib import Path
from typing import NamedTuple

from pcanet_torch._core.progress import first_few
from pcanet_torch._io.files import PathLike
from pcanet_torch._io.images import is_image_name
from pcanet_torch._io.labelled import Summary
from pcanet_torch._io.photo_tables import (
    OBSERVATION_COLUMNS,
    find_photos,
    image_column,
    is_index,
    open_photo_table,
    with_header,
)
from pcanet_torch._io.tables import Table, clean_name, first_rows, header_key
from pcanet_torch._io.tags import NOT_AVAILABLE, flag, split_tags

from ..data.options import Columns
from ..hierarchy.paths import Chain

_OUR_COLUMNS = ("labels", "label", "tags", "keywords")
_OTHER_COLUMNS = ("hierarchical_subject", "subject", "tag", "keyword", "label_name", "classes", "class")
_TAG_COLUMNS = (*_OUR_COLUMNS, *_OTHER_COLUMNS, "categories", "category", "choices", "choice", "taxonomy")
_CONFIDENCE_COLUMNS = ("confidence", "conf", "probability", "score", "present", "is_present")
_GROUP_COLUMNS = ("occasion_id", "event_id", "sequence_id", "seq_id", *OBSERVATION_COLUMNS.split())
_UNTAGGED = "?"

Tags = Sequence[str | Chain]  # as text, or split into their levels


class Entry(NamedTuple):
    """A photo's tags, and where they were found. Without a photo, it only declares labels."""

    where: str
    photo: Path | None
    tags: Tags
    group: str = ""


def is_photo_table(path: PathLike, root: PathLike | None = None, ignore: Sequence[str] = ()) -> bool:
    """Tell from its first rows whether a table lists photos, and not features.

    It does if a column outside `ignore` names files that are there. If they are not, it must name images,
    and have no two columns of numbers beside it.
    """
    with warnings.catch_warnings(action="ignore"):  # whoever reads the table warns of its title
        try:
            table = with_header(path, first_rows(path), _TAG_COLUMNS)
        except ValueError:
            return any(is_image_name(row.cells[0]) for row in first_rows(path, 2))
    ignored = {n for n, name in enumerate(table.header) if header_key(name) in map(header_key, ignore)}
    if len(ignored) == len(table.header):
        return False
    image, there = image_column(table, root, ignored)
    cells = [[row.cells[n] for row in table.rows] for n in range(len(table.header))]
    named = any(map(is_image_name, cells[image]))
    if root is not None or (there and named):
        return True
    numbers = [
        n
        for n, column in enumerate(cells)
        if n not in {image, *ignored}
        and not is_index(table, n)
        and any(flag(cell) is None and re.fullmatch(r"[-+.,\de]+", cell) for cell in column)
    ]
    return len(numbers) < 2 and (
        there or named or bool(re.match("im(a)?g|photo", header_key(table.header[image])))
    )


def listed_photos(path: PathLike, root: PathLike | None = None) -> list[Path]:
    """Return the photo of each row of a table, whatever its other columns hold."""
    return find_photos(*open_photo_table(path, _TAG_COLUMNS, root), root)


def read_tag_table(path: PathLike, options: Columns, known: Container[str], summary: Summary) -> list[Entry]:
    """Return a table's tagged rows, and note in `summary` what was used. `known` names are not split."""
    table, image = open_photo_table(
        path, [*_TAG_COLUMNS, *options.labels, *options.levels], options.root, options.drop
    )
    group = table.require(options.group, "--group") if options.group else None
    if group == image:
        raise ValueError(
            f"{path}: --group names the column that was taken for the photos; head theirs 'image'"
        )
    dropped = {image, group, *(table.require(name, "--drop") for name in options.drop)}
    others = [n for n in range(len(table.header)) if n not in dropped and not is_index(table, n)]
    if options.group is None:
        group = _group_column(table, others, options)
        others = [n for n in others if n != group]
    gaps = {word for word in NOT_AVAILABLE if word not in known}
    for row, column in product(table.rows, others):
        if row.cells[column] in gaps:
            row.cells[column] = _UNTAGGED
    photos = find_photos(table, image, options.root)
    entries: list[Entry] = []
    rows: Sequence[Tags]
    if options.levels:
        used = [table.require(name, "--levels") for name in options.levels]
        rows = _levels(table, used)
    else:
        used = [table.require(name, "--labels") for name in options.labels] or _tag_columns(table, others)
        if _are_flags(table, used):
            rows = _flagged(table, used)
            entries = [Entry(f"{path}, column {n + 1}", None, [table.header[n]]) for n in used]
        else:
            rows = _named(table, used, options.separator, known)
            if (sure := _confidence(table, photos, [n for n in others if n not in used])) is not None:
                rows = [tags if flag(r.cells[sure]) else [] for tags, r in zip(rows, table.rows, strict=True)]
                used = [*used, sure]
    groups = [""] * len(photos) if group is None else _group_names(table, group)
    for row, photo, tags, name in zip(table.rows, photos, rows, groups, strict=True):
        if not any(tag in (_UNTAGGED, (_UNTAGGED,)) for tag in tags):
            entries.append(Entry(table.where(row), photo, tags, name))
        elif len(set(tags)) > 1:
            raise ValueError(
                f"{table.where(row)}: '?' stands for a photo with no tags at all, but it has some"
            )
    summary.unlabelled += len(set(photos) - {entry.photo for entry in entries})
    summary.origins += [f"column {table.header[n]!r}" for n in used]
    summary.groups += [] if group is None else [table.header[group]]
    summary.columns += [name for n, name in enumerate(table.header) if n not in {image, group, *used}]
    return entries


def _cells(table: Table, column: int) -> list[str]:
    return [row.cells[column] for row in table.rows]


def _group_names(table: Table, column: int) -> list[str]:
    return ["" if cell in (_UNTAGGED, "NA", *NOT_AVAILABLE) else cell for cell in _cells(table, column)]


def _group_column(table: Table, others: list[int], options: Columns) -> int | None:
    """Return the column that is headed as one of events or observations, unless it must hold tags."""
    filled = {header_key(table.header[n]): n for n in others if any(_cells(table, n))}
    named = set(map(header_key, [*options.labels, *options.levels]))
    headed = (filled[key] for key in map(header_key, _GROUP_COLUMNS) if key in filled.keys() - named)
    return next((n for n in headed if len(filled) > 1 and not _holds_flags(table, n)), None)


def _holds_flags(table: Table, column: int) -> bool:
    return all(flag(cell) is not None for cell in set(_cells(table, column)) - {_UNTAGGED})


def _tag_columns(table: Table, others: list[int]) -> list[int]:
    """Return the column that is headed as one of tags, or else all the others if they can be labels."""
    flags = [n for n in others if _holds_flags(table, n)]
    # One of several 0/1 columns may well be called "label", and a "category" beside them is not the tags.
    varied = sum(len(set(map(flag, set(_cells(table, n))))) > 1 for n in flags)
    headed = (table.column(name) for name in (_OUR_COLUMNS if varied > 1 else _TAG_COLUMNS))
    if (listed := next((n for n in headed if n in others and n not in flags), None)) is not None:
        return [listed]
    if not others:
        raise ValueError(f"{table.path}: after the image there must be a 'labels' column, or one per label")
    if len(filled := [n for n in others if any(_cells(table, n))]) > 1 and not set(filled) & set(flags):
        names = first_few([repr(table.header[n]) for n in filled])
        raise ValueError(
            f"{table.path}: which of {names} holds the labels? Name it by --labels, or use --levels"
        )
    return others


def _are_flags(table: Table, columns: list[int]) -> bool:
    """Tell whether the columns are a label each. A lone one of 0 and 1 that is headed `label` names two."""
    lone = len(columns) == 1 and header_key(table.header[columns[0]]) in map(header_key, _TAG_COLUMNS)
    values = [frozenset(_cells(table, n)) for n in columns]
    if len(columns) > 1 and len(set(values)) == 1 and len(values[0]) == 2:  # such as Y and N, or 1 and -1
        return True
    return not lone and any(_holds_flags(table, n) and any(_cells(table, n)) for n in columns)


def _flagged(table: Table, columns: list[int]) -> list[list[str]]:
    names, says = [table.header[n] for n in columns], cache(flag)
    for place, (column, name) in enumerate(zip(columns, names, strict=True)):
        if not name or names.index(name) < place:
            raise ValueError(f"{table.path}: column {column + 1} needs a name of its own, got {name!r}")
    rows = []
    for row in table.rows:
        cells = [row.cells[n] for n in columns]
        marks = list(map(says, cells))
        if None not in marks:
            rows.append(list(compress(names, marks)))
        elif set(cells) <= {_UNTAGGED, ""}:
            rows.append([_UNTAGGED])
        else:
            wrong = marks.index(None)
            texts = [table.header[n] for n in columns if not _holds_flags(table, n)] or [names[wrong]]
            raise ValueError(
                f"{table.where(row)}: column {names[wrong]!r} holds {cells[wrong][:40]!r}, not 0 or 1; mend "
                f"it, leave it out by --drop {shlex.quote(','.join(texts[:10]))}, "
                "or name the labels' columns by --labels"
            )
    return rows


def _named(table: Table, columns: list[int], separator: str | None, known: Container[str]) -> list[list[str]]:
    parts = [
        split_tags(_cells(table, n), separator, f"{table.path}, column {table.header[n]!r}", known)
        for n in columns
    ]
    return [list(chain.from_iterable(row)) for row in zip(*parts, strict=True)]


def _levels(table: Table, columns: list[int]) -> list[list[Chain]]:
    rows: list[list[Chain]] = []
    for row in table.rows:
        names = [clean_name(row.cells[n]) for n in columns]
        if any(names) and not names[0]:
            raise ValueError(f"{table.where(row)}: the top level, {table.header[columns[0]]!r}, is empty")
        path = tuple(name for name in names if name not in ("", _UNTAGGED))
        rows.append([(_UNTAGGED,)] if names[0] == _UNTAGGED else [path] * bool(path))
    return rows


def _confidence(table: Table, photos: list[Path], others: list[int]) -> int | None:
    """Return the column that says, by 1 or 0, whether its row's label is present, if there is one.

    Any other column that might say so, by numbers from 0 to 1 that differ among a photo's rows, is refused.
    """
    column = table.column(*_CONFIDENCE_COLUMNS)
    if column in others and all(cell and flag(cell) is not None for cell in set(_cells(table, column))):
        return column
    for other in others:
        cells = _cells(table, other)
        shares = all(flag(cell) is not None or re.fullmatch(r"0?[.,]\d+", cell) for cell in set(cells))
        if any(cells) and (
            other == column or (shares and len(set(zip(photos, cells, strict=True))) > len(set(photos)))
        ):
            raise ValueError(
                f"{table.path}: column {table.header[other]!r} may say how sure each label is; keep only the "
                f"rows that count, and pass --drop {shlex.quote(table.header[other])}"
            )
    return None
