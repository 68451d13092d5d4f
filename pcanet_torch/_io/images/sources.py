"""What counts as a picture, and finding pictures in folders and lists."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TypeAlias

import numpy as np
from PIL import Image
from torch import Tensor

from ..._core.progress import first_few, notice

ImageSource: TypeAlias = "str | os.PathLike[str] | Image.Image | Tensor | np.ndarray"

# Every format that Pillow decodes by itself, commonest first. It reads EPS by running Ghostscript, which
# a file from elsewhere must not be able to bring about.
_COMMON = "JPEG PNG BMP PPM GIF TIFF WEBP AVIF JPEG2000 SGI FITS SUN PIXAR"
_RARE = "PSD QOI PCX DCX DDS DIB ICO ICNS BLP MSP XBM XPM TGA PCD IM"  # whose files end in their names
_ENDINGS = (
    "jpg jpeg jpe jfif mpo png apng bmp pgm ppm pbm pnm pfm gif tif tiff webp avif avifs heic heif hif "
    "jp2 j2k j2c jpc jpf jpx sgi rgb rgba bw fits ras pxr"
)
FORMATS = (*_COMMON.split(), *_RARE.split())
IMAGE_SUFFIXES = tuple(f".{ending}" for ending in f"{_ENDINGS} {_RARE}".lower().split())
_SIDECARS = (".xmp", ".xml", ".txt")
_LEFTOVERS = ("__MACOSX", "@eaDir", "Thumbs.db", "desktop.ini")


def is_image_name(name: str) -> bool:
    """Return whether a file's name ends as a picture's does, in any letter case."""
    return name.lower().endswith(IMAGE_SUFFIXES)


def walk_files(folder: Path, _above: frozenset[str] = frozenset()) -> Iterator[Path]:
    """Yield the files below a folder in name order, without hidden ones and file managers' leftovers."""
    real = os.path.realpath(folder)
    if real in _above:  # a link back to a parent
        return
    with os.scandir(folder) as listing:
        entries = sorted(listing, key=lambda entry: entry.name)
    for entry in entries:
        if entry.name.startswith(".") or entry.name in _LEFTOVERS:
            continue
        if entry.is_dir():
            yield from walk_files(folder / entry.name, _above | {real})
        else:
            yield folder / entry.name


def count_types(files: Iterable[Path]) -> dict[str, int]:
    """Count files by their extension, commonest first."""
    return dict(Counter(file.suffix.lower() or "no extension" for file in files).most_common())


def types_text(files: Iterable[Path]) -> str:
    """Spell out the result of `count_types`: "12 .cr2, 1 .mov"."""
    return first_few([f"{count:,} {kind}" for kind, count in count_types(files).items()])


def other_files(files: Iterable[Path]) -> str:
    """Return `types_text` for the files that are neither pictures nor their sidecars."""
    return types_text(file for file in files if not file.name.lower().endswith(IMAGE_SUFFIXES + _SIDECARS))


def list_images(inputs: "ImageSource | Iterable[ImageSource]") -> list[ImageSource]:
    """Return one entry a picture, from a picture, a folder, a 4-D batch or a list of any of these.

    A path that is not a folder is kept even if it is missing: reading it reports that.
    """
    if isinstance(inputs, str | os.PathLike):
        if not os.path.isdir(inputs):
            return [inputs]
        files = list(walk_files(Path(inputs)))
        found: list[ImageSource] = [file for file in files if is_image_name(file.name)]
        others = other_files(files)
        if not found:
            raise ValueError(f"{inputs}: no images in this folder or below it{others and ', only '}{others}")
        if others:
            notice(f"{inputs}: files passed over: {others}")
        return found
    if isinstance(inputs, Tensor) or (isinstance(inputs, np.ndarray) and inputs.dtype.kind in "buif"):
        return list(inputs) if inputs.ndim == 4 else [inputs]
    if isinstance(inputs, Image.Image):
        return [inputs]
    if not isinstance(inputs, Iterable) or isinstance(inputs, bytes):
        kind = type(inputs).__name__
        raise TypeError(f"images must be paths, PIL images, tensors or arrays, got {kind}")
    return [image for item in inputs for image in list_images(item)]


def image_name(source: ImageSource, row: int) -> str:
    """Return what to call a picture in results: its path, or its position if it has none."""
    return os.fspath(source) if isinstance(source, str | os.PathLike) else f"image {row}"
