"""What is known about each photo, from species folders, a CSV file or LifeCLEF's XML."""

import os
import random
import re
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree
from xml.parsers.expat import ErrorString

from ..files import PathLike
from ..images import ImageSource, is_image_name, list_images, walk_files
from ..tables import TABLE_SUFFIXES, clean_name, read_table

FOLDS = 4
_SPLIT_NAMES = {"train", "training", "test", "testing", "val", "valid", "validation"}
_XML_TAGS = {
    "species": "species",
    "genus": "genus",
    "family": "family",
    "content": "organ",
    "observationid": "observation",
    "author": "author",
    "classid": "class_id",
}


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


@lru_cache(maxsize=2**16)
def name_key(name: str) -> str:
    """What two spellings of a name have in common, such as "Acer_rubrum" and "acer Rubrum"."""
    return clean_name(name.replace("_", " ")).casefold()


def organ_key(name: str) -> str:
    """Like `name_key`, and also equal for "LeafScan" and "leaf scan"."""
    return re.sub("[ -]", "", name_key(name))


def read_photos(data: PathLike) -> list[Photo]:
    """Read labelled photos from a folder of species folders, a CSV file or a LifeCLEF folder."""
    path = Path(data)
    if path.is_file() and is_image_name(path.name):
        raise ValueError(f"{path} is one image: give a folder of species folders, or a CSV file")
    if not path.is_dir():
        return _consistent(_read_csv(path, ("image", "species")))
    files = list(walk_files(path))
    return _consistent(_read_lifeclef(files) or _read_species_folders(path, files))


def labelled_photos(data: Any, species: Iterable[Any] | None = None) -> list[Photo]:
    """Take what `fit` and `evaluate` take: a path, `Photo`s, or images with one species each."""
    if species is not None:
        images, names = list_images(data), list(_unwrapped(species))
        if len(images) != len(names):
            raise ValueError(f"there are {len(images)} images but {len(names)} species: give one an image")
        data = [Photo(image, name) for image, name in zip(images, names, strict=True)]
    if isinstance(data, str | os.PathLike):
        return read_photos(data)
    photos = list(data)
    if not photos or not all(isinstance(photo, Photo) for photo in photos):
        raise ValueError("data must be a folder, a CSV file, a list of Photo, or images with their species")
    photos = [Photo(image, *map(_as_text, facts)) for image, *facts in photos]
    return _consistent([(f"photo {row}", photo) for row, photo in enumerate(photos)])


def query_photos(inputs: Any, organ: str | None = None) -> list[Photo]:
    """Take what `identify` takes: images, folders, CSV files and `Photo`s, alone or in a list.

    A LifeCLEF file beside an image supplies its organ and observation. `organ` is for those with none.
    """
    photos = []
    several = isinstance(inputs, list | tuple | Iterator) and not isinstance(inputs, Photo)
    for item in inputs if several else [inputs]:
        if isinstance(item, Photo):
            photos.append(item)
        elif isinstance(item, str | os.PathLike) and Path(item).suffix.lower() in TABLE_SUFFIXES:
            photos += [photo for _, photo in _read_csv(Path(item), ("image",))]
        else:
            photos += [Photo(image, **_facts_beside(image)) for image in list_images(item)]
    return [photo._replace(organ=photo.organ or organ or "") for photo in photos]


def assign_folds(labels: Sequence[Any], photos: Sequence[Photo], seed: int) -> list[int]:
    """Deal each label's observations into four folds. A lone observation gets -1: never held out.

    A file that is listed twice stays together too, or it would be tested on itself.
    """
    plants: dict[Any, dict[str | int, list[int]]] = defaultdict(lambda: defaultdict(list))
    for row, (label, photo) in enumerate(zip(labels, photos, strict=True)):
        plants[label][photo.observation or _path(photo) or row].append(row)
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


def _path(photo: Photo) -> str:
    return os.fspath(photo.image) if isinstance(photo.image, str | os.PathLike) else ""


def _unwrapped(values: Any) -> Any:
    return values.tolist() if hasattr(values, "tolist") else values


def _as_text(fact: Any) -> str:
    """None and NaN, which is a DataFrame's empty cell, are unknown and not names."""
    text = str(_unwrapped(fact))
    return text if isinstance(fact, str) or text not in ("None", "nan", "<NA>") else ""


def _read_csv(path: Path, required: Sequence[str]) -> list[tuple[str, Photo]]:
    table = read_table(path, required)
    columns = {name: table.column(name, f"{name}id") for name in Photo._fields}
    image = columns.pop("image") or 0
    return [
        (
            table.where(row),
            Photo(
                table.image_path(row, image),
                **{name: clean_name(row.cells[n]) for name, n in columns.items() if n is not None},
            ),
        )
        for row in table.rows
    ]


def _read_species_folders(folder: Path, files: list[Path]) -> list[tuple[str, Photo]]:
    depth = len(folder.parts)
    images = [file for file in files if is_image_name(file.name)]
    photos = [Photo(file, clean_name(file.parts[depth])) for file in images if len(file.parts) > depth + 1]
    if not photos:
        raise ValueError(
            f"{folder}: no labelled images here; give a folder of species folders, "
            "a CSV file with image and species columns, or a LifeCLEF folder"
        )
    if splits := sorted({photo.species for photo in photos if photo.species.lower() in _SPLIT_NAMES}):
        raise ValueError(f"{folder}: {splits[-1]!r} is not a species; did you mean {folder / splits[-1]}?")
    if loose := [file.name for file in images if len(file.parts) == depth + 1]:
        message = f"{folder}: passing over {len(loose)} outside any species folder, such as {loose[0]}"
        warnings.warn(message, stacklevel=2)
    filled = {file.parts[depth] for file in images}
    if empty := sorted({file.parts[depth] for file in files if len(file.parts) > depth + 1} - filled):
        message = f"{folder}: passing over {len(empty)} folder(s) with files but no image, such as {empty[0]}"
        warnings.warn(message, stacklevel=2)
    return [(str(photo.image), photo) for photo in photos]


def _read_lifeclef(files: list[Path]) -> list[tuple[str, Photo]]:
    """The photos that XML files describe, or none if the XML here is of another kind."""
    images = defaultdict(list)
    for file in files:
        if is_image_name(file.name):
            images[file.with_suffix("")].append(file)
    notes = {file.with_suffix(""): file for file in files if file.suffix.lower() == ".xml"}
    if not any(_read_xml(notes[stem]) for stem in notes if stem in images):
        return []
    if bare := [images[stem][0] for stem in images if stem not in notes]:
        raise ValueError(
            f"{bare[0]} has no XML file beside it ({len(bare)} in all): add it or move the image"
        )
    return [
        (str(note), Photo(image, **facts))
        for stem, note in notes.items()
        if (facts := _read_xml(note)) or stem in images
        for image in images.get(stem, [note.with_suffix(".jpg")])
    ]


def _facts_beside(image: ImageSource) -> dict[str, str]:
    if isinstance(image, str | os.PathLike):
        for suffix in (".xml", ".XML"):
            if os.path.isfile(note := os.path.splitext(image)[0] + suffix):
                return _read_xml(Path(note))
    return {}


def _read_xml(path: Path) -> dict[str, str]:
    content = path.read_bytes()
    blank_lines = content[: len(content) - len(content.lstrip())].count(b"\n")
    try:
        root = ElementTree.fromstring(content.lstrip())
    except ElementTree.ParseError as error:
        line = error.position[0] + blank_lines
        raise ValueError(f"{path}, line {line}: not valid UTF-8 XML: {ErrorString(error.code)}") from None
    except (LookupError, ValueError) as error:
        raise ValueError(f"{path}, line 1: {error}; save the file as UTF-8") from None
    facts: dict[str, str] = {}
    for element in root:
        if name := _XML_TAGS.get(element.tag.rpartition("}")[2].lower()):
            value = clean_name("".join(element.itertext()))
            if facts.setdefault(name, value) != value:
                raise ValueError(f"{path}: {element.tag} is both {facts[name]!r} and {value!r}")
    return facts


def _consistent(entries: list[tuple[str, Photo]]) -> list[Photo]:
    """Give each name its commonest spelling, and refuse facts that contradict each other."""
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
            ("image", _path(photo), "species", photo.species),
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


def _spellings(names: Iterable[str], key: Any) -> dict[str, str]:
    commonest: dict[str, str] = {}
    return {
        name: commonest.setdefault(key(name), clean_name(name)) for name, _ in Counter(names).most_common()
    }
