"""A photo archive's tags: the keywords in its photos and their sidecars, or the names of its folders."""

import os
import warnings
from collections import defaultdict
from collections.abc import Sequence
from itertools import chain
from pathlib import Path

from pcanet_torch._core.progress import first_few
from pcanet_torch._io.images import Failure, is_image_name, walk_files
from pcanet_torch._io.labelled import Summary, commonest_spellings, decode_rows, split_folders
from pcanet_torch._io.tables import clean_name

from ..hierarchy.paths import Chain
from .table import Entry
from .xmp import read_keywords, sidecar_names


def read_archive(folders: Sequence[Path], by_folders: bool, unify: bool, summary: Summary) -> list[Entry]:
    """Return the folders' tagged photos, and note the rest in `summary`.

    With `unify`, tags that differ only in letter case or in how much of their path they give become one.
    """
    tagged: dict[Path, list[Chain]] = {}
    for folder in folders:
        files = list(walk_files(folder))
        photos = [file for file in files if is_image_name(file.name)]
        if not photos:
            raise ValueError(f"{folder}: no images in this folder or below it")
        tagged |= _folder_names(folder, photos) if by_folders else _keywords(photos, summary)
        used = set(map(os.fspath, photos))
        used.update(() if by_folders else chain.from_iterable(map(sidecar_names, photos)))
        used.update(
            stem + ".txt" for photo in photos for stem in (str(photo), os.path.splitext(photo)[0])
        )  # EXIF
        summary.files += [file for file in files if os.fspath(file) not in used]
    if not any(tagged.values()):
        way_out = (
            "in a subfolder"
            if by_folders
            else "tagged by keywords; to use its folders, pass --labels folders"
        )
        raise ValueError(f"no photo in {first_few(folders)} is {way_out}, or give a CSV file of image,labels")
    summary.origins = ["their folders" if by_folders else "their keywords"]
    summary.unlabelled = sum(not tags for tags in tagged.values())
    uses = list(chain.from_iterable(tagged.values()))
    meant = _unified(uses, complete=not by_folders) if unify else {tag: tag for tag in uses}
    return [Entry(str(photo), photo, [meant[tag] for tag in tags]) for photo, tags in tagged.items() if tags]


def _folder_names(folder: Path, photos: list[Path]) -> dict[Path, list[Chain]]:
    paths = {photo: photo.parts[len(folder.parts) : -1] for photo in photos}
    if len(splits := split_folders({path[0] for path in paths.values() if path})) > 1:
        raise ValueError(f"{folder}: {first_few(splits)} are not tags; did you mean {folder / splits[0]}?")
    return {photo: [tuple(map(clean_name, path))] * bool(path) for photo, path in paths.items()}


def _keywords(photos: list[Path], summary: Summary) -> dict[Path, list[Chain]]:
    failures: list[Failure] = []
    rows = decode_rows(read_keywords, photos, range(len(photos)), "Reading keywords", failures)
    found = {photos[row]: tags for row, tags in rows}
    if failures:
        listing = first_few([failure.message for failure in failures], "\n  ")
        warnings.warn(f"leaving out photos whose keywords cannot be read:\n  {listing}", stacklevel=5)
        summary.files += [photos[failure.row] for failure in failures]
    return found


def _unified(uses: list[Chain], complete: bool) -> dict[Chain, Chain]:
    """Map each tag to its commonest spelling. With `complete`, a lone name gets the one path that has it."""
    spelt = commonest_spellings(chain.from_iterable(uses))
    tags = {tag: tuple(spelt[name] for name in tag) for tag in set(uses)}
    homes = defaultdict(set)
    for tag in tags.values():
        for end in range(1, len(tag) + 1) if complete and len(tag) > 1 else ():
            homes[tag[end - 1 : end]].add(tag[:end])
    return {given: min(homes[tag]) if len(homes[tag]) == 1 else tag for given, tag in tags.items()}
