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
_ENDINGS = {
    "JPEG": "jpg jpeg jpe jfif mpo",
    "PNG": "png apng",
    "BMP": "bmp",
    "PPM": "pgm ppm pbm pnm pfm",
    "GIF": "gif",
    "TIFF": "tif tiff",
    "WEBP": "webp",
    "AVIF": "avif avifs",
    "JPEG2000": "jp2 j2k j2c jpc jpf jpx",
    "SGI": "sgi rgb rgba bw",
    "FITS": "fits",
    "SUN": "ras",
    "PIXAR": "pxr",
    **{
        name: name.lower()
        for name in [
            "PSD",
            "QOI",
            "PCX",
            "DCX",
            "DDS",
            "DIB",
            "ICO",
            "ICNS",
            "BLP",
            "MSP",
            "XBM",
            "XPM",
            "TGA",
            "PCD",
            "IM",
        ]
    },
}
FORMATS = tuple(_ENDINGS)
SUFFIXES = (*(f".{end}" for ends in _ENDINGS.values() for end in ends.split()), ".heic", ".heif", ".hif")
SIDECARS = (".xmp", ".xml", ".txt")
_LEFTOVERS = ("__MACOSX", "@eaDir", "Thumbs.db", "desktop.ini")


def is_image_name(name: str) -> bool:
    """Return whether a file's name ends as a picture's does, in any letter case."""
    return name.lower().endswith(SUFFIXES)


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


def types_text(counts: dict[str, int]) -> str:
    """Spell out the result of `count_types`: "12 .cr2, 1 .mov"."""
    return first_few([f"{count:,} {kind}" for kind, count in counts.items()])


def list_images(inputs: "ImageSource | Iterable[ImageSource]") -> list[ImageSource]:
    """Return one entry a picture, from a picture, a folder, a 4-D batch or a list of any of these.

    A path that is not a folder is kept even if it is missing: reading it reports that.
    """
    if isinstance(inputs, str | os.PathLike):
        if not os.path.isdir(inputs):
            return [inputs]
        files = list(walk_files(Path(inputs)))
        found: list[ImageSource] = [file for file in files if is_image_name(file.name)]
        others = types_text(count_types(f for f in files if not f.name.lower().endswith(SUFFIXES + SIDECARS)))
        if not found:
            raise ValueError(f"{inputs}: no images in this folder or below it{others and ', only '}{others}")
        if others:
            notice(f"{inputs}: files passed over: {others}")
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
    """Return what to call a picture in results: its path, or its position if it has none."""
    return os.fspath(source) if isinstance(source, str | os.PathLike) else f"image {row}"


def _holds_pixels(array: Tensor | np.ndarray) -> bool:
    return isinstance(array, Tensor) or array.dtype.kind in "buif"
