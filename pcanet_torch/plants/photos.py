"""What is known about a photo, and which spellings of a name are one."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import NamedTuple

from .._io.images import ImageSource
from .._io.tables import clean_name


class Photo(NamedTuple):
    """A picture and its facts, each empty where unknown. An observation is one plant's photos."""

    image: ImageSource
    species: str = ""
    genus: str = ""
    family: str = ""
    organ: str = ""
    observation: str = ""
    author: str = ""
    class_id: str = ""


def path_of(photo: Photo) -> str:
    """The photo's file, or nothing for a picture in memory."""
    return os.fspath(photo.image) if isinstance(photo.image, str | os.PathLike) else ""


@lru_cache(maxsize=2**16)
def name_key(name: str) -> str:
    """What two spellings of a name have in common, such as "Acer_rubrum" and "acer Rubrum"."""
    return clean_name(name.replace("_", " ")).casefold()


def organ_key(name: str) -> str:
    """Like `name_key`, and also equal for "LeafScan" and "leaf scan"."""
    return re.sub("[ -]", "", name_key(name))


def consistent(entries: list[tuple[str, Photo]]) -> list[Photo]:
    """Give each name its commonest spelling, and refuse facts that contradict each other.

    Each photo comes with the place where it was listed, for messages.
    """
    named = {photo.class_id: photo.species for _, photo in entries if photo.class_id and photo.species}
    names = [photo.species or named.get(photo.class_id, photo.class_id) for _, photo in entries]
    species = _spellings(names, name_key)
    genera = _spellings((photo.genus for _, photo in entries), name_key)
    organs = _spellings((photo.organ for _, photo in entries), organ_key)
    first: dict[tuple[str, str, str], tuple[str, str]] = {}
    photos = []
    for (where, given), written in zip(entries, names, strict=True):
        photo = given._replace(species=species[written], genus=genera[given.genus], organ=organs[given.organ])
        if not photo.species:
            raise ValueError(f"{where}: the species is missing")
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


def _spellings(names: Iterable[str], key: Callable[[str], str]) -> dict[str, str]:
    commonest: dict[str, str] = {}
    return {
        name: commonest.setdefault(key(name), clean_name(name)) for name, _ in Counter(names).most_common()
    }
