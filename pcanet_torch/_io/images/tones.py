"""From a file's stored values to 8-bit sRGB: deep scans, floats and colour profiles."""

import io
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

if TYPE_CHECKING:
    from PIL.ImageCms import ImageCmsTransform

# Whatever its container, a file states no range, so white is the first of these that holds its values.
_WHOLE_WHITES = tuple(2**bits - 1 for bits in (8, 10, 12, 14, 16, 20, 24, 31, 32))
_FLOAT_WHITES = (1, 2, 4, 8, 16, *_WHOLE_WHITES)
_OVERSHOOT = 1.25  # sharpening and resampling take floats a little past white
_STRAY_SHARE = 0.001  # of the pixels, such as hot ones, which have no say in the range
_SAMPLE = 1 << 16


def to_bytes(values: np.ndarray, white: int | None = None) -> np.ndarray:
    """Scale integers or floats to uint8, keeping their order. `white` is given if the file states it."""
    floats = values.dtype.kind == "f"
    sample = np.array(values.flat[:: values.size // _SAMPLE | 1], np.float64)
    sample = sample[np.isfinite(sample) & (sample != 0)]
    low = np.quantile(sample, _STRAY_SHARE, method="higher") if sample.size else 0
    high = np.quantile(sample, 1 - _STRAY_SHARE, method="lower") if sample.size else 0
    if floats:
        top = next((w for w in _FLOAT_WHITES if high <= w * _OVERSHOOT), high)
        black = -top if low < -top * (_OVERSHOOT - 1) else 0
        return np.rint((np.nan_to_num(values).clip(black, top) - black) * (255 / (top - black))).astype("u1")
    black = min(int(low), 0)
    if 255 < high < 2**16 and not (sample % 257).any():  # 8 bits widened to 16, however dark the picture
        white = 2**16 - 1
    white = white or next(w for w in _WHOLE_WHITES if high - black <= w)
    levels = (values.astype(np.int64) - black if black else values) >> (white.bit_length() - 8)
    return levels.clip(0, 255).astype(np.uint8)


def to_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    """Apply an ICC profile to an "L", "RGB" or "CMYK" image. Grey stays "L", and the others end as "RGB"."""
    mode = "L" if image.mode == "L" else "RGB"
    if isinstance(profile, bytes) and (transform := _transform(profile, image.mode)):
        image = transform.apply(image)
    return image if image.mode == mode else image.convert(mode)


@lru_cache(maxsize=32)
def _transform(profile: bytes, mode: str) -> "ImageCmsTransform | None":
    """Return the way from a profile to sRGB, or None if it changes nothing, is damaged or does not fit."""
    from PIL import ImageCms

    try:
        transform = ImageCms.buildTransform(io.BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB")
    except ImageCms.PyCMSError:
        return None
    colors = np.indices((6, 6, 6), np.uint8).reshape(3, 1, -1).T * np.uint8(51)
    probe = Image.fromarray(colors).convert(mode)
    change = np.asarray(transform.apply(probe), int) - np.asarray(probe.convert("RGB"))
    return transform if np.abs(change).max() > 2 else None
