"""Lists of photos from what `fit`, `evaluate` and `identify` are given: folders, CSV files and pictures."""

import os
import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from .._io.files import PathLike
from .._io.images import Failure, is_image_name, list_images, walk_files
from .._io.tables import TABLE_SUFFIXES, clean_name, read_table, without_collection
from .lifeclef import facts_beside, read_lifeclef
from .photos import Photo, consistent

_SPLIT_NAMES = {"train", "training", "test", "testing", "val", "valid", "validation"}


@without_collection()
def read_photos(data: PathLike) -> list[Photo]:
    """Read labelled photos from a folder of species folders, a CSV file or a LifeCLEF folder."""
    path = Path(data)
    if path.is_file() and is_image_name(path.name):
        raise ValueError(f"{path} is one image: give a folder of species folders, or a CSV file")
    if not path.is_dir():
        return consistent(_read_csv(path, ("image", "species")))
    files = list(walk_files(path))
    return consistent(read_lifeclef(files) or _read_species_folders(path, files))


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
    return consistent([(f"photo {row}", photo) for row, photo in enumerate(photos)])


def query_photos(
    inputs: Any, organ: str | None = None, xml: bool = True, failures: list[Failure] | None = None
) -> list[Photo]:
    """Take what `identify` takes: images, folders, CSV files and `Photo`s, alone or in a list.

    With `xml`, a LifeCLEF file beside an image supplies its organ and observation. Where that is
    malformed, the image is left out and added to `failures`; without that list the error is raised.
    `organ` is for photos that state none.
    """
    photos = []
    several = isinstance(inputs, list | tuple | Iterator) and not isinstance(inputs, Photo)
    for item in inputs if several else [inputs]:
        if isinstance(item, Photo):
            photos.append(item)
        elif isinstance(item, str | os.PathLike) and os.path.splitext(item)[1].lower() in TABLE_SUFFIXES:
            photos += [photo for _, photo in _read_csv(Path(item), ("image",))]
        else:
            for image in list_images(item):
                try:
                    photos.append(Photo(image, **(facts_beside(image) if xml else {})))
                except (ValueError, OSError) as error:
                    if failures is None:
                        raise
                    failures.append(Failure(len(photos), str(error)))
    return [photo if photo.organ else photo._replace(organ=organ or "") for photo in photos]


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
