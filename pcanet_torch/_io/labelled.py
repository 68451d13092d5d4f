"""What both packages do with labelled photos: say what was read, unify names, decode, and meet failures."""

import hashlib
import os
import re
import warnings
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from .._core import ranks
from .._core.progress import first_few, track
from .images import Failure, ImageSource, open_image, read_ahead, unreadable
from .images.sources import count_types, types_text
from .tables import clean_name, spelling_key

Source = TypeVar("Source")
Result = TypeVar("Result")

_SPLIT = re.compile(r"(?<![a-z])(train|test|val|valid)(ing|ation|set)?(?![a-z])")


@dataclass
class Summary:
    """What a reader took from a data set, and what it left out.

    Attributes:
        rows: The number of labelled photos.
        labels: Every species or label.
        origins: Where labels came from, such as "column 'tags'".
        groups: The columns that told which photos belong together.
        depth: The number of levels in the labels' hierarchy.
        columns: The columns that were not used.
        files: The files that were passed over.
        unlabelled: The number of photos that were left out for want of a label.
    """

    rows: int = 0
    labels: list[str] = field(default_factory=list)
    origins: list[str] = field(default_factory=list)
    groups: list[str] = field(default_factory=list)
    depth: int = 1
    columns: list[str] = field(default_factory=list)
    files: list[Path] = field(default_factory=list)
    unlabelled: int = 0

    def lines(self) -> list[str]:
        """Return the summary as lines for a person."""
        levels = f" in {self.depth} levels" * (self.depth > 1)
        origins = first_few(list(dict.fromkeys(self.origins)))
        notes = {
            "Grouped by": first_few(list(dict.fromkeys(self.groups))),
            "Columns left out": first_few([name or "(unnamed)" for name in self.columns]),
            "Files passed over": types_text(self.files),
            "Untagged photos left out": self.unlabelled,
        }
        return [
            f"Read {self.rows:,} photo{'s' * (self.rows != 1)}, labelled by {origins}",
            f"{len(self.labels):,} label{'s' * (len(self.labels) != 1)}{levels}: {first_few(self.labels)}",
            *(f"{what}: {which}" for what, which in notes.items() if which),
        ]

    def to_json(self) -> dict[str, object]:
        """Return the `read` part of `train --json`."""
        return {
            "rows": self.rows,
            "labels": self.labels,
            "labels_from": list(dict.fromkeys(self.origins)),
            "depth": self.depth,
            "unused": [*self.columns, *map(str, self.files)],
            "passed_over": count_types(self.files),
            "untagged": self.unlabelled,
        }


def commonest_spellings(names: Iterable[str], key: Callable[[str], str] = spelling_key) -> dict[str, str]:
    """Map each name to the commonest of those that have its `key`."""
    commonest: dict[str, str] = {}
    counted = Counter(names).most_common()
    return {name: commonest.setdefault(key(name), clean_name(name)) for name, _ in counted}


def split_folders(names: Collection[str]) -> list[str]:
    """Return those of a folder's entries that are named as a data set's splits, the training one first.

    A name that only holds such a word, as "images_train" or "Train station", counts if half of them do.
    """
    found = {name: match[1] for name in names if (match := _SPLIT.search(name.lower()))}
    if 2 * len(found) < len(names):
        found = {name: word for name, word in found.items() if _SPLIT.fullmatch(Path(name).stem.lower())}
    return sorted(found, key=lambda name: (found[name] != "train", name))


def content_digest(source: ImageSource) -> str:
    """Return a hash of a file's bytes, or of the pixels of a picture in memory."""
    if isinstance(source, str | os.PathLike) and os.path.isfile(source):
        with open(source, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:32]
    image = open_image(source)
    return hashlib.sha256(f"{image.mode}{image.size}".encode() + image.tobytes()).hexdigest()[:32]


def decode_rows(
    read: Callable[[Source], Result],
    sources: Sequence[Source],
    rows: Sequence[int],
    activity: str,
    failures: list[Failure],
) -> Iterator[tuple[int, Result]]:
    """Yield (row, read(sources[row])) for this rank's `rows`, under a progress bar.

    Once all are read, `failures` gains those that could not be, by their rows in `sources`.
    """
    failed: list[Failure] = []
    for position, result in track(read_ahead(read, (sources[r] for r in rows), failed), activity, len(rows)):
        yield rows[position], result
    failures += [Failure(rows[position], message) for position, message in failed]


def all_failures(failures: Sequence[Failure]) -> list[Failure]:
    """Return every rank's failures, in the order of their rows."""
    return sorted(failure for part in ranks.gather(list(failures)) for failure in part)


def readable_rows(total: int, failures: Sequence[Failure], skip_unreadable: bool) -> list[int]:
    """Return the rows that did not fail. Failures are an error, or a warning if they are to be skipped."""
    if failures and len(failures) == total:
        raise unreadable(failures, "there is nothing else to work on (if they lie elsewhere, pass --root)")
    if failures and not skip_unreadable:
        way_out = "mend them, or go on without them by --skip-unreadable (skip_unreadable=True)"
        raise unreadable(failures, way_out)
    if failures and ranks.rank() == 0:
        warnings.warn(str(unreadable(failures, "going on without them")), stacklevel=3)
    return sorted(set(range(total)) - {failure.row for failure in failures})
