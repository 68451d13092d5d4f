"""Holding photos out, with all of one plant's on the same side."""

import random
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from .._io.files import PathLike
from .inputs import labelled_photos
from .photos import Photo, path_of

FOLDS = 4
_MOST_ROWS_FOR_ALL_FOLDS = 2000  # above this, one fold holds plenty of images to calibrate on


def fits_needed(images: int) -> int:
    """Return how many SVMs an organ takes: the one that is kept, and one for each fold that is held out."""
    return 1 + (FOLDS if images <= _MOST_ROWS_FOR_ALL_FOLDS else 1)


def assign_folds(labels: Sequence[Any], photos: Sequence[Photo], seed: int) -> list[int]:
    """Deal each label's observations into four folds. A lone observation gets -1: never held out.

    A file that is listed twice stays together too, or it would be tested on itself.
    """
    plants: dict[Any, dict[str | int, list[int]]] = defaultdict(lambda: defaultdict(list))
    for row, (label, photo) in enumerate(zip(labels, photos, strict=True)):
        plants[label][photo.observation or path_of(photo) or row].append(row)
    generator, folds = random.Random(seed), [-1] * len(labels)
    for species in sorted(plants):
        if len(plants[species]) < 2:
            continue
        sizes = [0] * FOLDS
        for rows in generator.sample(list(plants[species].values()), len(plants[species])):
            fold = sizes.index(min(sizes))
            sizes[fold] += len(rows)
            for row in rows:
                folds[row] = fold
    return folds


def validation_split(data: PathLike | Sequence[Photo], seed: int = 0) -> tuple[list[Photo], list[Photo]]:
    """Return (training, validation): about one photo in four of each species is set aside.

    An observation's photos stay on one side, and every species keeps some for training.
    """
    photos = labelled_photos(data)
    folds = assign_folds([photo.species for photo in photos], photos, seed)
    dealt = list(zip(photos, folds, strict=True))
    return [photo for photo, fold in dealt if fold != 0], [photo for photo, fold in dealt if fold == 0]
