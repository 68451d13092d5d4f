"""The files that `predict --copy-to` and `features` write."""

import filecmp
import itertools
import re
import shutil
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from .._io.files import atomic_write, check_output
from .._io.terminal import write_csv

if TYPE_CHECKING:
    from torch import Tensor

_LONGEST_NAME = 60  # characters, which at four bytes each still fit any file system


def copy_into(folder: Path, name: str, photo: Path) -> bool:
    """Copy a photo into the subfolder for `name`, and return False if that already holds it.

    No file is replaced: another photo of the same name makes this one "name (2).jpg".
    """
    folder = folder / (re.sub(r'[\x00-\x1f<>:"/\\|?*]', "_", name)[:_LONGEST_NAME].strip(". ") or "_")
    folder.mkdir(parents=True, exist_ok=True)
    for count in itertools.count(1):
        target = folder / (f"{photo.stem} ({count}){photo.suffix}" if count > 1 else photo.name)
        if target.is_file() and filecmp.cmp(photo, target, shallow=False):
            return False
        with suppress(FileExistsError):
            target.touch(exist_ok=False)
            break
    try:
        shutil.copy2(photo, target)
    except BaseException:
        target.unlink()
        raise
    return True


def check_features_output(path: Path) -> None:
    """Raise now if the array or the list beside it could not be written, or would replace another file."""
    if path.suffix != ".npy":
        raise ValueError(f"{path}: the features are a NumPy array, so the name must end in .npy")
    ours = path.exists() and path.with_suffix(".csv").exists()
    check_output(path, "an array of features with its list of images", rb".NUMPY" if ours else rb"\Z")
    check_output(
        path.with_suffix(".csv"), f"the list of images of {path.name}", rb"image\n" if ours else rb"\Z"
    )


def write_features(path: Path, batches: Iterable[tuple["Tensor", Sequence[str]]]) -> tuple[int, int]:
    """Write batches of (rows, their images' paths) to `path` and a CSV file beside it, and return the shape.

    Only one batch is in memory at a time. If there is no row at all, nothing is written.
    """
    from numpy.lib.format import write_array_header_1_0

    batches = (batch for batch in batches if batch[1])
    if (first := next(batches, None)) is None:
        return 0, 0
    count, width = 0, first[0].shape[1]
    with (
        atomic_write(path) as array_path,
        atomic_write(path.with_suffix(".csv")) as listing_path,
        array_path.open("wb") as array,
        listing_path.open("w", encoding="utf-8", newline="") as listing,
    ):
        header = {"descr": "<f4", "fortran_order": False}
        write_array_header_1_0(array, header | {"shape": (0, width)})
        for rows, images in itertools.chain([first], batches):
            array.write(rows.cpu().numpy().astype("<f4").tobytes())
            write_csv(None if count else ["image"], zip(images), listing)
            count += len(images)
        array.seek(0)  # NumPy pads a header so that the number of rows can grow in place
        write_array_header_1_0(array, header | {"shape": (count, width)})
    return count, width
