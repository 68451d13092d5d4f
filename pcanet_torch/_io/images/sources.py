"""What counts as a picture, and finding pictures in folders and lists."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TypeAlias

import numpy as np
from PIL import Image
from torch import Tensor

ImageSource: TypeAlias = "str | os.PathLike[str] | Image.Image | Tensor | np.ndarray"

# HEIC and AVIF cannot be decoded, but are listed so that they are reported and not passed over.
SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp"),
    *(".pgm", ".ppm", ".pbm", ".pnm", ".heic", ".heif", ".avif"),
)


def is_image_name(name: str) -> bool:
    """Whether a file's name ends as a picture's does, in any letter case."""
    return name.lower().endswith(SUFFIXES)


def walk_files(folder: Path, _above: frozenset[str] = frozenset()) -> Iterator[Path]:
    """The files below a folder in name order, without hidden ones and archivers' leftovers."""
    real = os.path.realpath(folder)
    if real in _above:  # a link back to a parent
        return
    with os.scandir(folder) as listing:
        entries = sorted(listing, key=lambda entry: entry.name)
    for entry in entries:
        if entry.name.startswith(".") or entry.name in ("__MACOSX", "@eaDir"):
            continue
        if entry.is_dir():
            yield from walk_files(folder / entry.name, _above | {real})
        else:
            yield folder / entry.name


def list_images(inputs: "ImageSource | Iterable[ImageSource]") -> list[ImageSource]:
    """One entry a picture, from a picture, a folder, a 4-D batch or a list of any of these.

    A path that is not a folder is kept even if it is missing: reading it reports that.
    """
    if isinstance(inputs, str | os.PathLike):
        if not os.path.isdir(inputs):
            return [inputs]
        found: list[ImageSource] = [p for p in walk_files(Path(inputs)) if is_image_name(p.name)]
        if not found:
            raise ValueError(f"{inputs}: no images in this folder or below it")
        return found
    if isinstance(inputs, Tensor | np.ndarray) and _holds_pixels(inputs):
        return list(inputs) if inputs.ndim == 4 else [inputs]
    if isinstance(inputs, Image.Image):
        return [inputs]
    if not isinstance(inputs, Iterable) or isinstance(inputs, bytes):
        kind = type(inputs).__name__
        raise TypeError(f"images must be paths, PIL images, tensors or arrays, got {kind}")
    return [image for item in inputs for image in list_images(item)]


def image_name(source: ImageSource, row: int) -> str:
    """What to call a picture in results: its path, or its position if it has none."""
    return os.fspath(source) if isinstance(source, str | os.PathLike) else f"image {row}"


def _holds_pixels(array: Tensor | np.ndarray) -> bool:
    return isinstance(array, Tensor) or array.dtype.kind in "buif"
