"""Tagged photos from tables and folders, as paths and a matrix of labels."""

import os
import warnings
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor

from pcanet_torch._core import ranks
from pcanet_torch._core.progress import first_few
from pcanet_torch._io.files import PathLike
from pcanet_torch._io.images import is_image_name
from pcanet_torch._io.labelled import Summary
from pcanet_torch._io.tables import spelling_key

from ..data.options import Columns, name_list
from ..forest.validation import group_codes
from ..hierarchy.cells import labels_from_levels, labels_from_paths
from ..hierarchy.hierarchy import Hierarchy
from ..hierarchy.paths import Chain, separator_of, split_path
from .archive import read_archive
from .fusion import most_specific
from .table import Entry, read_tag_table
from .weights import testable_labels


class _Labelled(NamedTuple):  # what a `TaggedPhotos` unpacks to
    paths: list[Path]
    Y: Tensor
    hierarchy: Hierarchy


class TaggedPhotos(_Labelled):
    """Photos and their labels, as `read_photos` returns them.

    Attributes:
        paths: The N photos.
        Y: (N, L) bool in the order of `hierarchy.names`, with ancestors set.
        hierarchy: The labels.
        summary: What was read and what was left out. `summary.lines()` spells it out.
        groups: Each photo's group, for `ImageAnnotator.fit`, or None if nothing names groups.
    """

    summary: Summary
    groups: list[str] | None = None


def read_photos(
    files: PathLike | Sequence[PathLike],
    hierarchy: Hierarchy | None = None,
    *,
    labels: str | Sequence[str] | None = None,
    levels: str | Sequence[str] | None = None,
    drop: str | Sequence[str] | None = (),
    group: str | None = None,
    separator: str | None = None,
    root: PathLike | None = None,
    skip_unknown: bool = False,
) -> TaggedPhotos:
    """Read the list of tagged photos in tables, or in folders. No photo is decoded.

    A table has a column of photos, and a column of tags or a 0/1 column for each tag. A photo that is listed
    twice gets the tags of both rows. A folder's photos are tagged by their XMP and IPTC keywords. A photo
    with no keywords, or with "?" in a table, is untagged: it is left out and counted.

    Args:
        files: CSV or Parquet tables, or folders.
        hierarchy: The labels to match tags with. By default the tags make one, in which paths imply their
            parents.
        labels: The columns that hold the tags, where their headers leave doubt. For a folder, "folders"
            tags each photo with the path of its subfolder.
        levels: In place of `labels`, a column for each level, from the top down.
        drop: Columns to leave out.
        group: The column that tells which photos belong together, or "folders" for those of one folder.
            By default it is one headed `observation`, `event_id` or the like. "" takes none.
        separator: What stands between the tags of a cell. By default "@", ";" or ",", as the cells show.
        root: The folder in which a table's paths start, by default its own.
        skip_unknown: Pass over tags that `hierarchy` lacks, with a warning, and do not refuse them.

    Returns:
        The photos' `paths`, their labels `Y`, the `hierarchy`, and a `summary`.

    Raises:
        ValueError: If a table may mean two things. The message names the option that settles it.

    Example:
        >>> from pathlib import Path
        >>> _ = Path("tags.csv").write_text("image,tags\\n1.jpg,tree/oak@bark\\n2.jpg,?\\n3.jpg,bark")
        >>> photos = read_photos("tags.csv")
        >>> photos.hierarchy.decode(photos.Y)
        [['bark', 'tree', 'tree/oak'], ['bark']]
    """
    paths = [Path(file) for file in ([files] if isinstance(files, str | os.PathLike) else files)]
    options = Columns(name_list(labels), name_list(levels), name_list(drop), separator=separator, root=root)
    options = options._replace(group="" if group == "folders" else group)
    summary = Summary()
    if options.labels and options.levels:
        raise ValueError("give --labels or --levels, not both")
    if folders := any(path.is_dir() for path in paths):
        entries = read_archive(paths, _by_folders(paths, options), hierarchy is None, summary)
    elif image := next((path for path in paths if is_image_name(path.name)), None):
        raise ValueError(f"{image}: photos need labels; give their folder, or a CSV file of image,labels")
    else:
        entries = [
            entry for path in paths for entry in read_tag_table(path, options, hierarchy or (), summary)
        ]
    if all(entry.photo is None for entry in entries) or not (hierarchy or any(e.tags for e in entries)):
        raise ValueError(f"no photo in {first_few(paths)} has a label")
    if hierarchy and skip_unknown:
        rows = _known_labels(entries, hierarchy)
    else:
        hierarchy, rows = _labels(entries, hierarchy, folders or bool(options.levels), separator)

    photos: dict[str, tuple[Path, list[str]]] = {}
    for entry, names in zip(entries, rows, strict=True):
        if entry.photo is not None:
            photos.setdefault(os.path.abspath(entry.photo), (entry.photo, []))[1].extend(names)
    summary.rows, summary.labels, summary.depth = len(photos), list(hierarchy.names), max(hierarchy.depths)
    Y = hierarchy.encode([names for _, names in photos.values()])
    tagged = TaggedPhotos([path for path, _ in photos.values()], Y, hierarchy)
    tagged.summary = summary
    if group == "folders":
        tagged.groups = [os.path.dirname(path) for path in photos]
    elif group:
        tagged.groups = _groups(entries)
    elif summary.groups:
        with suppress(ValueError):  # a photo of several observations, such as one for each animal in it
            names = _groups(entries)
            tagged.groups = names if _can_be_held_out(names, most_specific(Y, hierarchy)) else None
        if tagged.groups is None:
            summary.columns, summary.groups = summary.columns + summary.groups, []
    return tagged


def _groups(entries: list[Entry]) -> list[str]:
    """Return the group of each photo, in the order in which they first appear."""
    groups: dict[str, str] = {}
    for where, photo, _, group in entries:
        if photo is not None:
            path = os.path.abspath(photo)
            first = groups[path] = groups.get(path) or group
            if group not in ("", first):
                raise ValueError(
                    f"{where}: this photo's group is {group!r} here, but {first!r} in an earlier row"
                )
    return list(groups.values())


def _can_be_held_out(groups: list[str], tags: Tensor) -> bool:
    """Tell whether the largest group has from two to half of the photos, and most `tags` stay testable."""
    with ranks.alone():  # every rank reads all the photos
        codes = group_codes(groups, len(groups), tags.device)
    assert codes is not None
    testable = tags[:, testable_labels(tags, codes)].count_nonzero()
    return bool(1 < codes.bincount().max() <= len(codes) / 2 and 2 * testable >= tags.count_nonzero())


def _by_folders(paths: list[Path], options: Columns) -> bool:
    """Return whether folders' photos are tagged by their subfolders, and refuse what is meant for tables."""
    if other := next((path for path in paths if not path.is_dir()), None):
        raise ValueError(f"{other} is not a folder: give folders or tables, not both")
    if list(options.labels) not in ([], ["folders"], ["keywords"]) or any(options[1:]):
        raise ValueError(
            f"{paths[0]} is a folder, for which --labels is 'keywords' or 'folders'; "
            "--group can only be 'folders', and --levels, --drop, --separator and --root are for tables"
        )
    return "folders" in options.labels


def _labels(
    entries: list[Entry], hierarchy: Hierarchy | None, in_levels: bool, separator: str | None
) -> tuple[Hierarchy, list[list[str]]]:
    """Return the hierarchy, given or grown from the tags, and each entry's names in it."""

    def where(row: int) -> str:
        return entries[row].where

    tags: list[Any] = [entry.tags for entry in entries]
    if in_levels:
        found, rows = labels_from_levels(tags, hierarchy, where=where)
    else:
        found, rows = labels_from_paths(tags, hierarchy, split_by_user=separator is not None, where=where)
    # With no list of names to check against, a slip would silently become a label of its own.
    spellings: dict[str, tuple[str, int]] = {}
    key = cache(spelling_key)
    for row, names in enumerate(rows if hierarchy is None else ()):
        for name in names:
            other, first = spellings.setdefault(key(name), (name, row))
            if other != name:
                raise ValueError(
                    f"{where(row)}: the label {name!r} is also written {other!r} ({where(first)}); "
                    "spell it one way, or list both in a hierarchy file"
                )
    return found, rows


def _known_labels(entries: list[Entry], hierarchy: Hierarchy) -> list[list[str]]:
    """Return each entry's names, with each tag cut down to the start of its path that the hierarchy has."""
    unknown: dict[str, None] = {}

    @cache
    def names(tag: str | Chain) -> list[str]:
        whole, path = ((tag,), split_path(tag, separator_of([tag]))) if isinstance(tag, str) else (tag, tag)
        for start in whole, *(path[:end] for end in range(len(path) - 1, 0, -1)):
            with suppress(ValueError):
                return labels_from_levels([start], hierarchy)[1][0]
            unknown["/".join(path)] = None
        return []

    rows = [[name for tag in entry.tags for name in names(tag)] for entry in entries]
    if unknown:
        warnings.warn(f"passing over tags that the hierarchy lacks: {first_few(list(unknown))}", stacklevel=4)
    return rows
