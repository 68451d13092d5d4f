"""A folder for each species, and telling such a folder from the top folder of a data set."""

import re
import warnings
from collections import Counter, defaultdict
from collections.abc import Collection
from pathlib import Path

from .._core.progress import first_few
from .._io.images import is_image_name
from .._io.labelled import Summary, split_folders
from .._io.tables import clean_name
from .photos import Photo, organ_key

_TABLES = (".csv", ".tsv", ".parquet")
_BINOMIAL = re.compile(r"(\d+[\W_]*)?[A-Z][a-z]+[ _]+[A-Za-z×]")
_ORGANS = re.compile("leaf|leaves|leafscan|scan|(flower|fruit|bark|stem|branch|entire|habit|seed|bud)(e?s)?")


def read_species_folders(folder: Path, files: list[Path], summary: Summary) -> list[tuple[str, Photo]]:
    """Return the place and photo of each image among a folder's `files`, named by its first subfolder."""
    depth = len(folder.parts)
    images = [file for file in files if is_image_name(file.name) and len(file.parts) > depth + 1]
    subfolders = defaultdict(set)  # "" stands for images in the folder itself
    for file in images:
        subfolders[file.parts[depth]].add(file.parts[depth + 1] if len(file.parts) > depth + 2 else "")
    tables = [f.name for f in files if f.parent == folder and f.suffix.lower() in _TABLES]
    if meant := _meant_instead(subfolders, tables):
        raise ValueError(
            f"{folder}: this seems to be a data set's top folder; did you mean {folder / meant}? "
            "If its folders are species, list the photos in a CSV file of image,species"
        )
    if not images:
        raise ValueError(
            f"{folder}: no labelled images here; give a folder of species folders, "
            "a CSV file with image and species columns, or a LifeCLEF folder"
        )
    summary.origins, summary.files = ["their folders"], sorted(set(files) - set(images))
    if loose := [file.name for file in summary.files if is_image_name(file.name)]:
        warnings.warn(
            f"{folder}: passing over images outside any species folder: {first_few(loose)}", stacklevel=2
        )
    if empty := sorted({f.parts[depth] for f in summary.files if len(f.parts) > depth + 1} - set(subfolders)):
        message = f"{folder}: passing over {len(empty)} folder(s) with files but no image, such as {empty[0]}"
        warnings.warn(message, stacklevel=2)
    return [(str(file), Photo(file, clean_name(file.parts[depth]))) for file in images]


def _meant_instead(subfolders: dict[str, set[str]], tables: list[str]) -> str | None:
    """Return the folder or table to read, if these folders are a data set's splits or versions."""
    parts = split_folders(subfolders) or [name for name in subfolders if name.lower() in ("images", "photos")]
    parts = parts or [name for name in subfolders if len(subfolders[name] & subfolders.keys()) > 1]
    if parts and (subfolders[parts[0]] - {""} or not tables):
        return parts[0]
    if tables and (parts or (len(subfolders) < 2 and not _binomial_share(subfolders))):
        return (split_folders(tables) or tables)[0]
    uses = Counter(name for names in subfolders.values() for name in names)
    shared = [
        name
        for name, count in uses.items()
        if name
        and count >= min(2, len(subfolders))
        and not (_ORGANS.fullmatch(organ_key(name)) or split_folders([name]) or re.fullmatch(r"\S*\d", name))
    ]
    likelier = (_binomial_share(shared), len(shared)) >= (_binomial_share(subfolders), len(subfolders))
    return min(subfolders) if len(shared) > 1 and uses[""] < len(subfolders) and likelier else None


def _binomial_share(names: Collection[str]) -> float:
    return sum(bool(_BINOMIAL.match(name)) for name in names) / max(1, len(names))
