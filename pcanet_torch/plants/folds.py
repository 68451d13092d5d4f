"""Holding photos out, with all of one plant's, and all copies of one photo, on the same side."""

import os
import random
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import TypeVar

from .._io.files import PathLike
from .._io.labelled import content_digest
from .inputs import labelled_photos
from .photos import Photo, path_of

Key = TypeVar("Key", bound=Hashable)

_SPLIT_FOLDS = 4


def rows_by(keys: Iterable[Key]) -> dict[Key, list[int]]:
    """Return the positions at which each key stands."""
    rows = defaultdict(list)
    for row, key in enumerate(keys):
        rows[key].append(row)
    return dict(rows)


def plants_of(photos: Sequence[Photo]) -> list[int]:
    """Number each photo by the first one of its observation, or else of its file."""
    first: dict[Hashable, int] = {}
    return [first.setdefault(p.observation or path_of(p) or row, row) for row, p in enumerate(photos)]


def merged(groups: Sequence[int], pairs: Iterable[Sequence[int]]) -> list[int]:
    """Return `groups` with those of each pair of rows made one."""
    parents = {group: group for group in groups}

    def root(group: int) -> int:
        while parents[group] != group:
            parents[group] = group = parents[parents[group]]
        return group

    for first, second in pairs:
        low, high = sorted((root(groups[first]), root(groups[second])))
        parents[high] = low
    return [root(group) for group in groups]


def assign_folds(
    labels: Sequence[int] | Sequence[str], groups: Sequence[int], count: int, seed: int, even: bool = True
) -> list[int]:
    """Deal each label's groups into `count` folds. A lone group gets -1: it is never held out.

    With `even`, each label starts at the fold that is emptiest so far. Otherwise it starts at fold 0.
    """
    generator, folds, totals = random.Random(seed), [-1] * len(labels), [0] * count
    by_label = rows_by(labels)
    # With more folds than any label has groups, only some labels would lose one, and be outvoted for it.
    count = min(count, max(len({groups[row] for row in rows}) for rows in by_label.values()))
    for _, rows in sorted(by_label.items()):
        members = [[rows[n] for n in group] for group in rows_by(groups[row] for row in rows).values()]
        sizes = [0] * count
        for group in generator.sample(members, len(members)) if len(members) > 1 else ():
            fold = min(range(count), key=lambda fold: (sizes[fold], even * totals[fold]))
            sizes[fold] += len(group)
            totals[fold] += len(group)
            for row in group:
                folds[row] = fold
    return folds


def validation_split(data: PathLike | Sequence[Photo], seed: int = 0) -> tuple[list[Photo], list[Photo]]:
    """Set aside about one photo in four of each species.

    An observation's photos stay on one side, as do files with the same bytes, and every species keeps
    some for training. No photo is decoded, so near-copies are not noticed; `fit`'s own folds do that.

    Args:
        data: Labelled photos, as `PlantIdentifier.fit` takes them.
        seed: The seed of the choice.

    Returns:
        (training, validation).

    Example:
        >>> photos = [Photo(f"{name}/{n}.jpg", name) for name in ("oak", "elm") for n in range(8)]
        >>> [len(part) for part in validation_split(photos)]
        [12, 4]
    """
    photos = labelled_photos(data)
    groups = merged(plants_of(photos), _same_files(photos))
    folds = assign_folds([photo.species for photo in photos], groups, _SPLIT_FOLDS, seed, even=False)
    dealt = list(zip(photos, folds, strict=True))
    return [photo for photo, fold in dealt if fold != 0], [photo for photo, fold in dealt if fold == 0]


def _same_files(photos: Sequence[Photo]) -> list[tuple[int, int]]:
    """Return pairs of rows whose files have the same bytes. Only files of one size are opened."""
    sizes = [os.path.isfile(path) and os.path.getsize(path) for path in map(path_of, photos)]
    alike = [row for size, rows in rows_by(sizes).items() if size and len(rows) > 1 for row in rows]
    same = rows_by(content_digest(photos[row].image) for row in alike).values()
    return [(alike[rows[0]], alike[n]) for rows in same for n in rows[1:]]
