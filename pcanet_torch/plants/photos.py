"""What is known about a photo, and which spellings of a name are one."""

import os
import re
import warnings
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from .._core import ranks
from .._core.progress import first_few
from .._io.images import ImageSource
from .._io.labelled import commonest_spellings, content_digest
from .._io.tables import clean_name, spelling_key


class Photo(NamedTuple):
    """A picture of a plant and its facts, each empty where unknown.

    Attributes:
        image: A path, a PIL image, a tensor or an array.
        species: The species' whole name.
        genus: By default the first word of the species' name.
        family: The family's name.
        organ: What is shown, such as "leaf" or "flower".
        observation: What the photos of one plant share. They stay on one side of every fold.
        author: The photographer, over whom LifeCLEF's scores are averaged.
        class_id: The species' code in LifeCLEF's run files.

    Example:
        >>> Photo("leaves/17.jpg", "Salix alba", observation="tree 3").species
        'Salix alba'
    """

    image: ImageSource
    species: str = ""
    genus: str = ""
    family: str = ""
    organ: str = ""
    observation: str = ""
    author: str = ""
    class_id: str = ""


def path_of(photo: Photo) -> str:
    """Return the photo's file, or nothing for a picture in memory."""
    return os.fspath(photo.image) if isinstance(photo.image, str | os.PathLike) else ""


def genus_of(plant: Photo | str) -> str:
    """Return a photo's stated genus, or else the first word of its species, past a number or hybrid sign."""
    if isinstance(plant, Photo):
        return plant.genus or genus_of(plant.species)
    name = clean_name(plant.replace("_", " "))
    return re.sub(r"^(\d+\W*)?(× ?|x )?(?=[^\W\d]{2})", "", name).partition(" ")[0]


@lru_cache(maxsize=2**16)
def name_key(name: str) -> str:
    """Return what two spellings of a name have in common, such as "Acer_rubrum" and "acer Rubrum"."""
    return spelling_key(name.replace("_", " "))


def organ_key(name: str) -> str:
    """Return `name_key`, made equal also for "LeafScan" and "leaf scan"."""
    return re.sub("[ -]", "", name_key(name))


def consistent(entries: list[tuple[str, Photo]]) -> list[Photo]:
    """Give each name its commonest spelling, and refuse facts that contradict each other.

    Each photo comes with the place where it was listed, for messages.
    """
    named = {photo.class_id: photo.species for _, photo in entries if photo.class_id and photo.species}
    names = [photo.species or named.get(photo.class_id, photo.class_id) for _, photo in entries]
    if bare := [where for (where, _), name in zip(entries, names, strict=True) if not name_key(name)]:
        others = f"; so it is in {first_few(bare[1:], '; ', 9)}" * (len(bare) > 1)
        raise ValueError(f"{bare[0]}: the species is missing (in a table, '?' leaves a photo out){others}")
    species = commonest_spellings(names, name_key)
    genera = commonest_spellings((photo.genus for _, photo in entries), name_key)
    organs = commonest_spellings((photo.organ for _, photo in entries), organ_key)
    first: dict[tuple[str, str, str], tuple[str, str]] = {}
    photos = []
    for (where, given), written in zip(entries, names, strict=True):
        photo = given._replace(species=species[written], genus=genera[given.genus], organ=organs[given.organ])
        for subject, name, fact, value in (
            ("image", path_of(photo), "species", photo.species),
            ("observation", photo.observation, "species", photo.species),
            ("species", photo.species, "ClassId", photo.class_id),
            ("ClassId", photo.class_id, "species", photo.species),
            ("species", photo.species, "genus", photo.genus),
        ):
            if name and value:
                earlier, known = first.setdefault((subject, name, fact), (where, value))
                if known != value:
                    raise ValueError(
                        f"{where}: {subject} {name!r} has {fact} {value!r}, but {known!r} in {earlier}"
                        + "; write the species' whole name, with its genus" * (fact == "genus")
                    )
        photos.append(photo)
    return photos


def warn_of_copies(photos: Sequence[Photo]) -> None:
    """Warn of files that have the same bytes but different species. Only files of one size are opened."""
    by_size: dict[int, list[Photo]] = defaultdict(list)
    by_content: dict[str, dict[str, str]] = defaultdict(dict)
    for photo in photos if ranks.rank() == 0 else ():
        with suppress(OSError):  # decoding reports a file that is missing
            by_size[os.path.getsize(path_of(photo))].append(photo)
    for size, alike in by_size.items():
        for photo in alike if size and len({photo.species for photo in alike}) > 1 else ():
            with suppress(OSError, ValueError):
                by_content[content_digest(photo.image)].setdefault(photo.species, path_of(photo))
    copies = [
        " and ".join(f"{path} ({species})" for species, path in files.items())
        for files in by_content.values()
        if len(files) > 1
    ]
    if copies:
        warnings.warn(
            "the same photo stands under different species: " + first_few(copies, "; "), stacklevel=3
        )
