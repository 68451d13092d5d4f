"""Camera settings as features, from a photo's EXIF or from a text file beside it.

Only the tags listed here are ever read, so places, owners and serial numbers cannot reach a model.
"""

import math
import os
import re
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import compress
from pathlib import Path
from typing import NamedTuple

import torch
from PIL import ExifTags, Image
from torch import Tensor

from pcanet_torch._io.images import ImageSource, open_header
from pcanet_torch._io.tables import clean_name, read_text

Tags = dict[str, float | str]

_MOST_VALUES = 255
_ABSENT = ("", "?", "-", "na", "n/a", "nan", "inf", "undef", "unknown", "null")
_NUMBER = r"[-+]?(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:e[-+]?\d+)?"
_GROUP = re.compile(r"^\s*(\[\w+\]|exif:)\s*", re.IGNORECASE)  # as in "[EXIF] ISO" and "exif:ISO"
# The names that the standard, ExifTool, exiv2 and Flickr give to EXIF's codes, as `_key` writes them.
_METERING = {"average": 1, "centerweightedaverage": 2, "centerweighted": 2, "spot": 3, "multispot": 4}
_METERING |= {"pattern": 5, "multisegment": 5, "matrix": 5, "evaluative": 5, "partial": 6, "other": 255}
_FIRED = {"fired", "flashfired", "on", "yes", "true"}
_NOT_FIRED = {"didnotfire", "flashdidnotfire", "noflash", "noflashfunction", "off", "no", "none", "false"}
# A caption's "Model: ..." names a person, who must not end up in a saved annotator. It has none of these.
_CAMERA_TAGS = {"make", "manufacturer", "exposuretime", "fnumber", "isospeedratings", "datetimeoriginal"}


def _key(text: str) -> str:
    return re.sub(r"[\W_]", "", text.casefold())


def _real(text: str) -> float:
    """Read "1/250 s", "f/5.6", "5,6" or "18.0 mm (35 mm equivalent: 27.0 mm)"."""
    found = re.match(rf"(?:f/?|iso)?\s*({_NUMBER})(?:\s*/\s*({_NUMBER}))?(?![.,]?\d)", text.replace("−", "-"))
    if not found:
        raise ValueError("expected a number or a fraction, such as 5.6 or 1/250")
    above, below = (float(part.replace(",", ".")) for part in found.groups("1"))
    return above / below if below else math.nan


def _whole(text: str) -> float:
    return _real(re.sub(r"(?<=\d)[.,' ](?=\d{3}\b)", "", text))


def _metering(text: str) -> str:
    return str((int(_real(text)) if text[0].isdigit() else _METERING.get(_key(text), text)) or "")


def _flash_fired(text: str) -> float:
    if text[0].isdigit():
        return (int(text.split()[0], 16) if text.startswith("0x") else _real(text)) % 2
    phrases = set(map(_key, re.split("[,(]", text)))
    return 0.0 if phrases & _NOT_FIRED else 1.0 if phrases & _FIRED else math.nan


def _date_part(index: int) -> Callable[[str], float]:
    def read(text: str) -> float:
        if not text.strip("0: "):  # a camera whose clock was never set
            return math.nan
        found = re.match(r"(\d{4})[-:/.](\d\d?)[-:/.](\d\d?)(?:[ t]+(\d\d?):(\d\d)[:\d.]*\s*([ap]m)?)?", text)
        if not found:
            raise ValueError("write the date with the year first, as in 2024:02:01 13:30:00")
        year, month, day, hour, minute = (float(part or "nan") for part in found.groups()[:5])
        if found[6]:
            hour = hour % 12 + 12 * (found[6] == "pm")
        hour += minute / 60
        return (year, month, hour, (((year * 12 + month) * 31 + day) * 24 + hour) * 60)[index]

    return read


class _Feature(NamedTuple):
    tag: str
    read: Callable[[str], float | str]
    aliases: tuple[str, ...] = ()
    nominal: bool = False


_TAKEN = ("Date and Time (Original)",)
FEATURES = {
    "exposure_time": _Feature("ExposureTime", _real, ("Exposure",)),
    "exposure_bias": _Feature("ExposureBiasValue", _real, ("Exposure Bias", "Exposure Compensation")),
    "f_number": _Feature("FNumber", _real, ("Aperture",)),
    "focal_length": _Feature("FocalLength", _real),
    "iso": _Feature("ISOSpeedRatings", _whole, ("ISO", "ISO Speed", "Photographic Sensitivity")),
    "flash_fired": _Feature("Flash", _flash_fired),
    "width": _Feature("ExifImageWidth", _whole, ("PixelXDimension",)),
    "height": _Feature("ExifImageHeight", _whole, ("PixelYDimension", "Exif Image Length")),
    "year": _Feature("DateTimeOriginal", _date_part(0), _TAKEN),
    "month": _Feature("DateTimeOriginal", _date_part(1), _TAKEN),
    "hour": _Feature("DateTimeOriginal", _date_part(2), _TAKEN),
    "metering_mode": _Feature("MeteringMode", _metering, nominal=True),
    "make": _Feature("Make", str, ("Manufacturer",), nominal=True),
    "model": _Feature("Model", str, ("Camera Model Name", "Camera Model"), nominal=True),
    "software": _Feature("Software", str, nominal=True),
}
MINUTE = "minute"  # a running count, which tells the shots of one occasion and is never learnt from
_READ = FEATURES | {MINUTE: _Feature("DateTimeOriginal", _date_part(3), _TAKEN)}
_KEYS = {name: [_key(tag) for tag in (feature.tag, *feature.aliases)] for name, feature in _READ.items()}
_KNOWN = {key for keys in _KEYS.values() for key in keys}


def read_exif(source: ImageSource) -> Tags:
    """Return the camera settings of a photo that the annotator can learn from.

    A text file "photo.jpg.txt" or "photo.txt" takes precedence over the photo's own EXIF. It has lines of
    `tag: value`, or as in MIRFLICKR each tag on one line and its value on the next.

    Args:
        source: A path or a PIL image. Tensors and arrays have no settings.

    Returns:
        The features that the photo has, by name: numbers, or lower-case text for nominal ones.

    Raises:
        ValueError: If a value in the text file cannot be read. Broken EXIF in a photo counts as absent.

    Example:
        >>> from pathlib import Path
        >>> _ = Path("owl.txt").write_text("Make: Canon\\nExposure Time: 1/250")
        >>> read_exif("owl.jpg")
        {'exposure_time': 0.004, 'make': 'canon'}
    """
    return {name: value for name, value in dated_exif(source).items() if name in FEATURES}


def dated_exif(source: ImageSource) -> Tags:
    """Return what `read_exif` does, and the `MINUTE` at which the photo was taken."""
    tags: Tags = {}
    embedded = _embedded(source)
    for name, feature in _READ.items():
        if text := embedded.get(feature.tag):
            with suppress(ValueError):
                tags |= _parsed(name, text)
    if isinstance(source, str | os.PathLike):
        stems = os.fspath(source), os.path.splitext(source)[0]
        beside = [stem + suffix for stem in stems for suffix in (".txt", ".TXT")]
        if mirflickr := re.fullmatch(r"im(\d+)", os.path.basename(stems[1])):
            beside.append(os.path.join(os.path.dirname(source), "meta", "exif", f"exif{mirflickr[1]}.txt"))
        if path := next(filter(os.path.isfile, beside), None):
            tags |= _from_text(Path(path))
    return tags


def common_values(photos: Sequence[Tags]) -> list[list[str] | None]:
    """Return for each nominal feature the values that two photos or more share, and None for the others."""
    categories: list[list[str] | None] = []
    for name, feature in FEATURES.items():
        counts = Counter(sorted(str(tags[name]) for tags in photos if feature.nominal and name in tags))
        common = [value for value, count in counts.most_common(_MOST_VALUES) if count > 1]
        categories.append(common if feature.nominal else None)
    return categories


def exif_matrix(photos: Sequence[Tags], categories: Sequence[Sequence[str] | None]) -> Tensor:
    """Return (N, features) float32, with NaN for an absent tag and for a value outside `categories`."""
    columns = []
    for name, values in zip(FEATURES, categories, strict=True):
        found = [tags.get(name, math.nan) for tags in photos]
        codes: dict[float | str, int] = {value: code for code, value in enumerate(values or ())}
        columns.append(found if values is None else [codes.get(value, math.nan) for value in found])
    return torch.tensor(columns, dtype=torch.float32, device="cpu").T


def _parsed(name: str, text: str) -> Tags:
    text = clean_name(text.split("\0")[0]).strip('" ').casefold()[:200]
    value = "" if text in _ABSENT else _READ[name].read(text)
    return {name: value} if (value if isinstance(value, str) else abs(value) < 1e30) else {}


def _embedded(source: ImageSource) -> dict[str, str]:
    def listed(image: Image.Image) -> dict[str, str]:
        exif = image.getexif()
        values = {**exif, **exif.get_ifd(ExifTags.IFD.Exif)}
        wanted = {feature.tag: values.get(ExifTags.Base[feature.tag], "") for feature in FEATURES.values()}
        firsts = {tag: value[0] if isinstance(value, tuple) else value for tag, value in wanted.items()}
        return {tag: str(value) for tag, value in firsts.items() if not isinstance(value, bytes)}

    with suppress(Exception):  # parsers report damage with exceptions of many types
        if isinstance(source, Image.Image):
            return listed(source)
        if isinstance(source, str | os.PathLike):
            with open(source, "rb") as file:
                return listed(open_header(file))
    return {}


def _from_text(path: Path) -> Tags:
    entries = _entries(read_text(path).split("\n"))
    if not _CAMERA_TAGS & entries.keys() or {"cameramodel", "cameramodelname"} & entries.keys():
        entries.pop("model", None)
    tags: Tags = {}
    for name, keys in _KEYS.items():
        if key := next(filter(entries.__contains__, keys), None):
            number, tag, value = entries[key]
            try:
                tags |= _parsed(name, value)
            except ValueError as error:
                raise ValueError(f"{path}, line {number}: {tag} is {value[:60]!r}; {error}") from None
    return tags


def _entries(lines: list[str]) -> dict[str, tuple[int, str, str]]:
    """Return each tag's first line number, its spelling and its value, by its key."""
    alone = [_key(line) in _KNOWN and not re.search("[:=]", line) for line in lines]
    value_below = sum(alone) > 1 or any(line.startswith("-") for line in compress(lines, alone))
    entries: dict[str, tuple[int, str, str]] = {}
    for index, line in enumerate(lines):
        tag, *rest = re.split("[:=\t]", _GROUP.sub("", line).strip(), maxsplit=1)
        value, key = "".join(rest).lstrip(": \t"), _key(tag)
        if value_below and alone[index] and index + 1 < len(lines):
            below = lines[index + 1]
            value = "" if alone[index + 1] or re.match("-[A-Za-z]", below) else below
        if key == "model" and (_GROUP.match(line) or (value_below and alone[index])):
            key = "cameramodel"
        entries.setdefault(key, (index + 1, tag.strip("- "), value))
    return entries
