"""Lists of photos from what `fit`, `evaluate` and `identify` are given: folders, tables and pictures."""

import os
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TypeAlias

from .._io.files import PathLike
from .._io.images import Failure, ImageSource, is_image_name, list_images, walk_files
from .._io.images.sources import other_files
from .._io.labelled import Summary
from .._io.tables import TABLE_SUFFIXES
from .columns import read_plant_table
from .folders import read_species_folders
from .lifeclef import facts_beside, read_lifeclef
from .photos import Photo, consistent, warn_of_copies

PlantInputs: TypeAlias = "ImageSource | Photo | Iterable[ImageSource | Photo]"


def read_photos(data: PathLike, root: PathLike | None = None) -> list[Photo]:
    """Read the list of a data set's labelled photos. The photos themselves are not opened.

    Args:
        data: A folder of species folders, a CSV or Parquet table, or a LifeCLEF folder.
        root: The folder in which a table's paths start, by default its own.

    Returns:
        A `Photo` for each image, with each name in its commonest spelling.

    Raises:
        ValueError: If a species is missing, if facts contradict each other, or if `data` is a data set's
            top folder. Files and rows that are passed over get a warning.

    Example:
        >>> from pathlib import Path
        >>> _ = Path("leaves.csv").write_text("filename,scientific_name,obs_id\\n1.jpg,Salix alba,7")
        >>> [(photo.species, photo.observation) for photo in read_photos("leaves.csv")]
        [('Salix alba', '7')]
    """
    photos, summary = read_labelled(data, root)
    if others := other_files(summary.files):
        warnings.warn(f"{data}: files passed over: {others}", stacklevel=2)
    if summary.unlabelled:
        warnings.warn(f"{data}: left out {summary.unlabelled:,} photo(s) of no known species", stacklevel=2)
    return photos


def read_labelled(data: PathLike, root: PathLike | None = None) -> tuple[list[Photo], Summary]:
    """Return what `read_photos` does, and a summary of what was read in place of its warnings."""
    path, summary = Path(data), Summary()
    if path.is_file() and is_image_name(path.name):
        raise ValueError(f"{path} is one image: give a folder of species folders, or a CSV file")
    if not path.is_dir():
        entries = read_plant_table(path, root, summary)
    elif root is not None:
        raise ValueError(f"--root says where a table's photos are, but {path} is a folder")
    else:
        files = list(walk_files(path))
        entries = read_lifeclef(files, summary) or read_species_folders(path, files, summary)
    photos = consistent(entries)
    summary.rows, summary.labels = len(photos), sorted({photo.species for photo in photos})
    return photos, summary


def labelled_photos(data: PlantInputs, species: Iterable[object] | None = None) -> list[Photo]:
    """Return the photos of what `fit` and `evaluate` take: a path, `Photo`s, or images and their species."""
    if species is None and isinstance(data, str | os.PathLike):
        photos = read_photos(data)
    else:
        given = list(data) if isinstance(data, Iterable) and species is None else []
        if species is not None:
            images, names = list_images(data), list(map(_as_text, species))  # type: ignore[arg-type]
            if len(images) != len(names):
                raise ValueError(
                    f"there are {len(images)} images but {len(names)} species: give one an image"
                )
            given = list(map(Photo, images, names))
        photos = [Photo(item.image, *map(_as_text, item[1:])) for item in given if isinstance(item, Photo)]
        if not photos or len(photos) < len(given):
            raise ValueError(
                "data must be a folder, a CSV file, a list of Photo, or images with their species"
            )
        photos = consistent([(f"photo {row}", photo) for row, photo in enumerate(photos)])
    warn_of_copies(photos)
    return photos


def query_photos(
    inputs: PlantInputs,
    organ: str | None = None,
    xml: bool = True,
    failures: list[Failure] | None = None,
    root: PathLike | None = None,
) -> list[Photo]:
    """Return the photos of what `identify` takes: images, folders, tables and `Photo`s, alone or in a list.

    With `xml`, a LifeCLEF file beside an image supplies its organ and observation. Where that is
    malformed, the image is left out and added to `failures`; without that list the error is raised.
    `organ` is for photos that state none, and `root` is where a table's paths start.
    """
    photos = []
    several = isinstance(inputs, list | tuple | Iterator) and not isinstance(inputs, Photo)
    for item in inputs if several else [inputs]:  # type: ignore[union-attr]
        if isinstance(item, Photo):
            photos.append(item)
        elif isinstance(item, str | os.PathLike) and os.path.splitext(item)[1].lower() in TABLE_SUFFIXES:
            photos += [photo for _, photo in read_plant_table(Path(item), root)]
        else:
            for image in list_images(item):  # type: ignore[arg-type]
                try:
                    photos.append(Photo(image, **(facts_beside(image) if xml else {})))
                except (ValueError, OSError) as error:
                    if failures is None:
                        raise
                    failures.append(Failure(len(photos), str(error)))
    return [photo if photo.organ else photo._replace(organ=organ or "") for photo in photos]


def _as_text(fact: object) -> str:
    """Return a fact as text. None and NaN, which is a DataFrame's empty cell, are unknown and not names."""
    text = str(fact.tolist() if hasattr(fact, "tolist") else fact)
    return text if isinstance(fact, str) or text not in ("None", "nan", "<NA>") else ""
