"""Decoding a picture. Whatever it was saved as, it leaves here upright, opaque and in 8-bit sRGB."""

import io
import os
import threading
from contextlib import suppress
from typing import IO, Any

import numpy as np
import torch
from PIL import ExifTags, Image, ImageFile, ImageOps, UnidentifiedImageError
from torch import Tensor

from .sources import FORMATS, ImageSource
from .tones import to_bytes, to_srgb

MAX_PIXELS = 160_000_000
SHRINK_FACTORS = 8, 4, 2
_SMALL_FILE = 1 << 18  # bytes
# A PIL image reads its file on first use, and may stand twice in a list that threads are working on.
_LOCKS = [threading.Lock() for _ in range(61)]
_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
# Pillow keeps only the high byte of 16-bit colour. Unpacked in the other byte order, it keeps the low one.
_OTHER_BYTE = {
    f"{mode};16{one}": f"{mode};16{other}"
    for mode in ("RGB", "RGBA", *"RGBA")
    for one, other in ("BL", "LB", "NB")
}
# libtiff has already put these in the machine's byte order, and Pillow would swap them again.
_NATIVE = {"F;32BF": "F;32NF", "I;16BS": "I;16NS", "I;32BS": "I;32NS"}
_ODD_TIFF = "a kind of TIFF that cannot be read; save it as a PNG, or with 8 bits a channel"

Color = int | tuple[int, ...]


def open_image(source: ImageSource, at_least: int | None = None) -> Image.Image:
    """Decode a picture to an upright PIL image of mode "RGB" or "L", transparency over white.

    With `at_least`, it is shrunk by 2, 4 or 8 for as long as both sides keep that many pixels. A
    JPEG is then decoded straight at that size, which is several times faster.

    Tensors and arrays are (C, H, W), (H, W, C) or (H, W): uint8, uint16, bool, or float in [0, 1].
    A picture that cannot be read is a ValueError that starts with its path.
    """
    if isinstance(source, Tensor | np.ndarray):
        return _plain(_from_array(source), at_least)
    try:
        if isinstance(source, Image.Image):
            with _LOCKS[id(source) % len(_LOCKS)]:
                return _plain(source, at_least, borrowed=True)
        with open(source, "rb", io.DEFAULT_BUFFER_SIZE) as file:
            # Pillow seeks and reads many times, and each system call hands the GIL to another thread.
            whole = not file.seekable() or 0 < os.fstat(file.fileno()).st_size < _SMALL_FILE
            stream = io.BytesIO(file.read()) if whole else file
            image = open_header(stream)
            _check_size(*image.size)
            if at_least:
                image.draft(None, (at_least, at_least))
            return _plain(_with_all_bits(image, stream), at_least)
    except MemoryError:
        raise
    except Exception as error:  # decoders report damage with exceptions of many types
        name = getattr(source, "filename", "") if isinstance(source, Image.Image) else source
        raise ValueError(f"{name or 'PIL image'}: {_reason(error)}") from error


def open_header(file: IO[bytes]) -> ImageFile.ImageFile:
    """Return an open file's picture with its size and metadata read, and its pixels not yet decoded."""
    try:
        return Image.open(file, formats=FORMATS)
    except UnidentifiedImageError:
        file.seek(0)
        start = file.read(12)
    if start[4:8] == b"ftyp":
        from pillow_heif import HeifImageFile

        file.seek(0)
        return HeifImageFile(file)
    if start.startswith(_TIFF_STARTS):
        raise ValueError(_ODD_TIFF)
    raise ValueError("not a JPEG, PNG, TIFF, HEIC or other image that can be read")


def planes(image: Image.Image, size: tuple[int, int] | None = None) -> np.ndarray:
    """Return an image from `open_image` as (1 or 3, H, W) bytes, stretched to `size` (rows, columns)."""
    if size and size[::-1] != image.size:
        image = image.resize(size[::-1], Image.Resampling.BILINEAR)
    bands = bytearray().join([image.tobytes("raw", band) for band in image.getbands()])
    return np.frombuffer(bands, np.uint8).reshape(-1, image.height, image.width)


def to_tensor(image: Image.Image, size: tuple[int, int] | None = None) -> Tensor:
    """Return `planes` as a tensor, and always RGB."""
    pixels = planes(image, size)
    return torch.from_numpy(pixels if len(pixels) == 3 else pixels.repeat(3, 0))


def load_image(
    source: ImageSource, *, size: tuple[int, int] | None = None, longest: int | None = None
) -> Tensor:
    """Decode a picture to a tensor: upright, in sRGB, and with transparency over white.

    Args:
        source: A path, a PIL image, or a tensor or array of shape (C, H, W), (H, W, C) or (H, W).
        size: The (rows, columns) to stretch it to.
        longest: Without `size`, shrink it, keeping its aspect, until no side is longer than this.

    Returns:
        (3, H, W) uint8 RGB on the CPU.

    Raises:
        ValueError: If it cannot be read. The message starts with its path.

    Example:
        >>> load_image(torch.rand(40, 60), longest=30).shape
        torch.Size([3, 20, 30])
    """
    image = open_image(source, max(size) if size else longest)
    if size is None and longest and max(image.size) > longest:
        scale = longest / max(image.size)
        size = max(1, round(image.height * scale)), max(1, round(image.width * scale))
    return to_tensor(image, size)


def _check_size(width: int, height: int) -> None:
    if not 0 < width * height <= MAX_PIXELS:
        raise ValueError(f"{width}x{height} pixels, but an image must have 1 to {MAX_PIXELS:,}")


def _reason(error: Exception) -> str:
    if isinstance(error, Image.DecompressionBombError):
        return f"more than the limit of {MAX_PIXELS:,} pixels; scale it down"
    return getattr(error, "strerror", None) or str(error) or type(error).__name__


def _from_array(array: Tensor | np.ndarray) -> Image.Image:
    if isinstance(array, Tensor):
        array = (array.float() if array.is_floating_point() else array).numpy(force=True)
    shape = array.shape
    if array.ndim == 3 and shape[0] in (1, 3, 4):
        array = array.transpose(1, 2, 0)
    if array.ndim not in (2, 3) or array.shape[2:] not in ((), (1,), (3,), (4,)):
        raise ValueError(f"an image must be (C, H, W) with 1, 3 or 4 channels, got shape {shape}")
    _check_size(array.shape[1], array.shape[0])
    if array.dtype == np.uint16:
        array = to_bytes(array)
    elif array.dtype.kind in "bf":
        low, high = float(array.min()), float(array.max())
        if not (low > -0.01 and high < 1.01):
            raise ValueError(f"float pixels must lie in [0, 1], got {low:g} to {high:g}")
        array = np.rint(array.clip(0, 1) * np.float32(255))
    elif array.dtype != np.uint8:
        raise ValueError(f"pixels must be uint8, uint16, bool or float, got {array.dtype}")
    array = array.astype(np.uint8, copy=False)
    return Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array)


def _plain(image: Image.Image, at_least: int | None, borrowed: bool = False) -> Image.Image:
    """Load an image of any mode and orientation. A `borrowed` one is left as it was."""
    _check_size(*image.size)
    key = _transparent_color(image)
    image.load()
    info = dict(image.info)
    image = _opaque(image, key).copy() if borrowed else _opaque(image, key)
    image.info = info
    with suppress(Exception):  # broken EXIF says nothing about the pixels
        ImageOps.exif_transpose(image, in_place=True)
    if factor := next((f for f in SHRINK_FACTORS if at_least and min(image.size) >= f * at_least), None):
        image = image.reduce(factor)
    image = to_srgb(image, info.get("icc_profile"))
    if isinstance(image, ImageFile.ImageFile):  # a decoder may keep its own state in `info`
        image = image.copy()
    image.info = {}  # or opening the result would turn it and apply its profile again
    return image


def _packing(image: Image.Image) -> str:
    """Return how the file lays out its pixels, such as "RGB;16B", if they are not yet decoded."""
    args = next((tile.args for tile in getattr(image, "tile", ())), None)
    return str(args[0] if isinstance(args, tuple) and args else args)


def _repacked(image: ImageFile.ImageFile, packings: dict[str, str]) -> ImageFile.ImageFile:
    """Return an image that will be decoded with each packing replaced by its entry in `packings`."""
    for place, tile in enumerate(image.tile):
        args: Any = tile.args
        args = (packings[args[0]], *args[1:]) if isinstance(args, tuple) else packings[args]
        image.tile[place] = tile._replace(args=args)
    return image


def _with_all_bits(image: ImageFile.ImageFile, file: IO[bytes]) -> Image.Image:
    """Return an opened image, set right where Pillow would unpack more than 8 bits a channel wrongly.

    16-bit colour is decoded a second time, for its low bytes, if the high ones show 14 bits or fewer.
    """
    packing = _packing(image)
    if packing == "R" and _tiff_tag(image, "BitsPerSample") == 16:  # planes, which older Pillows scramble
        raise ValueError(_ODD_TIFF)
    if packing in _NATIVE and image.tile[0].codec_name == "libtiff":
        return _repacked(image, _NATIVE)
    if packing not in _OTHER_BYTE or "transparency" in image.info:
        return image
    if (pixels := np.array(image))[..., :3].max() >= 64:
        return image
    low = np.asarray(_repacked(open_header(file), _OTHER_BYTE))
    pixels[..., :3] = to_bytes(pixels[..., :3].astype(np.uint16) << 8 | low[..., :3])
    joined = Image.fromarray(pixels)
    joined.info = image.info
    return joined


def _transparent_color(image: Image.Image) -> Color | None:
    """Return a PNG's transparent colour on the scale of its decoded pixels, which Pillow leaves undone."""
    key, packing = image.info.get("transparency"), _packing(image)
    if key is None or image.mode == "P":
        return None
    if packing == "RGB;16B":
        return tuple(value >> 8 for value in key)
    return key * {"L;2": 85, "L;4": 17}.get(packing, 1)


def _opaque(image: Image.Image, key: Color | None) -> Image.Image:
    """Return the image as "L", "RGB" or "CMYK", with transparency over white."""
    if image.mode == "1":
        image = image.convert("L")
    if key is not None and image.mode in ("L", "RGB"):
        pixels = np.atleast_3d(np.array(image))
        pixels[(pixels == key).all(axis=2)] = 255
        return _from_array(pixels.transpose(2, 0, 1))
    if image.mode[0] in "IF" or (image.mode == "L" and _tiff_tag(image, "SampleFormat") == 2):
        return _narrowed(image, key)
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image if image.mode in ("L", "RGB", "CMYK") else image.convert("RGB")


def _narrowed(image: Image.Image, key: Color | None) -> Image.Image:
    """Bring deep, signed or float grey to 8 bits."""
    values = np.asarray(image)
    if image.mode == "L":  # Pillow takes signed bytes for unsigned ones
        return Image.fromarray(values ^ 128)
    bits = _tiff_tag(image, "BitsPerSample")
    if image.mode == "I" and bits == 32 and _tiff_tag(image, "SampleFormat") != 2:
        values = values.view(np.uint32)
    grey = to_bytes(values, 4095 if bits == 12 else None)
    if _tiff_tag(image, "PhotometricInterpretation") == 0:  # WhiteIsZero, which Pillow undoes up to 8 bits
        grey = 255 - grey
    return Image.fromarray(grey if key is None else np.where(values == key, np.uint8(255), grey))


def _tiff_tag(image: Image.Image, name: str) -> int | None:
    value = getattr(image, "tag_v2", {}).get(ExifTags.Base[name])
    return value[0] if isinstance(value, tuple) else value
