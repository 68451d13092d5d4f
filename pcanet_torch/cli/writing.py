"""The files that `predict --copy-to` and `features` write."""

import filecmp
import itertools
import re
import shutil
from collections.abc import Sequence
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


def write_features(path: Path, features: "Tensor", images: Sequence[str]) -> None:
    """Write the rows to `path`, and their images' paths to a CSV file beside it."""
    import numpy as np

    with atomic_write(path) as array, atomic_write(path.with_suffix(".csv")) as listing:
        np.save(array, features.cpu().numpy())
        with listing.open("w", encoding="utf-8", newline="") as file:
            write_csv(["image"], zip(images), file)
