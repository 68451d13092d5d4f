"""A photo archive's tags: the keywords in its photos and their sidecars, or the names of its folders."""

import os
import warnings
from collections import Counter
from collections.abc import Sequence
from itertools import chain
from pathlib import Path

from pcanet_torch._core.progress import first_few
from pcanet_torch._io.images import Failure, is_image_name, walk_files
from pcanet_torch._io.labelled import Summary, commonest_spellings, decode_rows, split_folders
from pcanet_torch._io.tables import clean_name

from ..hierarchy.paths import Chain
from .table import Entry
from .xmp import read_keywords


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
        stems = {stem for photo in map(os.fspath, photos) for stem in (photo, os.path.splitext(photo)[0])}
        read = (".txt",) if by_folders else (".txt", ".xmp")  # EXIF as text, and keywords
        beside = [f for f in files if f.suffix.lower() in read and os.path.splitext(f)[0] in stems]
        summary.files += sorted(set(files) - {*photos, *beside})
    if not any(tagged.values()):
        lack = "in a subfolder" if by_folders else "tagged by keywords; for its folders pass --labels folders"
        raise ValueError(f"no photo in {first_few(folders)} is {lack}, or give a CSV file of image,labels")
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
    paths = {tag[: end + 1] for tag in tags.values() if complete and len(tag) > 1 for end in range(len(tag))}
    names = Counter(path[-1] for path in paths)
    meant = {path[-1]: path for path in paths if names[path[-1]] == 1}
    meant |= {"/".join(path): path for path in sorted(paths)}  # some programs write a path as one keyword
    return {given: meant.get("/".join(tag), tag) for given, tag in tags.items()}
