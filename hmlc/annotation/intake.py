"""The checks that photos and their labels pass before the long work of training starts."""

import hashlib
import os
import warnings
from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from pcanet_torch._core import ranks
from pcanet_torch._core.progress import track
from pcanet_torch._io.images import Failure, ImageSource, image_name, open_image, read_ahead, unreadable

from .cache import Cache, digest
from .exif import Tags, read_exif


class Photo(NamedTuple):
    """A photo that is known to decode, and the hash of its contents."""

    source: ImageSource
    key: str
    tags: Tags


def training_photos(
    sources: Sequence[ImageSource], truth: Tensor, exif: bool, skip: bool, cache: Cache
) -> tuple[list[Photo], Tensor]:
    """The photos that can be read, with their rows of `truth`. The others are an error unless `skip`."""
    if len(truth) != len(sources):
        raise ValueError(f"there are {len(sources):,} images but {len(truth):,} rows of labels")
    require_one_list(sources, truth)
    photos, failures = _inspect(sources, exif, cache)
    if failures and not skip:
        raise unreadable(failures, "mend them, or skip them (--skip-unreadable, skip_unreadable=True)")
    if failures:
        warnings.warn(str(unreadable(failures, "going on without them")), stacklevel=3)
    truth = truth[list(photos)]
    if len(photos) < max(2, ranks.size()) or not truth.any():
        raise ValueError(
            f"training needs {max(2, ranks.size())} photos or more, and a label on some: "
            f"got {len(photos)}, of which {int(truth.any(1).sum())} have one"
        )
    return list(photos.values()), truth


def require_one_list(sources: Sequence[ImageSource], truth: Tensor | None = None) -> None:
    """Other models take each rank's own rows. Here that would pair photos with another rank's labels."""
    if ranks.size() == 1:
        return
    names = [os.path.basename(image_name(source, row)) for row, source in enumerate(sources)]
    key = digest(ascii(names), b"" if truth is None else truth.cpu().numpy().tobytes())
    if len(set(ranks.gather(key))) > 1:
        raise ValueError("the ranks were given different photos or labels: give each the whole list")


def _inspect(
    sources: Sequence[ImageSource], exif: bool, cache: Cache
) -> tuple[dict[int, Photo], list[Failure]]:
    """Try every photo. Returns those that can be read, by row, and the others."""

    def read(source: ImageSource) -> Photo:
        if not isinstance(source, str | os.PathLike) or not os.path.isfile(source):
            image = open_image(source)
            key = digest(image.tobytes(), f"{image.mode}{image.size}")
        else:
            with open(source, "rb") as file:
                key = hashlib.file_digest(file, "sha256").hexdigest()[:32]
            if cache.get("readable", key) is None:
                open_image(source, at_least=1)
                cache.put("readable", key, b"")
        return Photo(source, key, read_exif(source) if exif else {})

    own = ranks.share(len(sources))
    failures: list[Failure] = []
    photos = read_ahead(read, sources[own.start : own.stop], failures)
    found = {own[row]: photo[1:] for row, photo in track(photos, "Checking photos", len(own))}
    failures = [Failure(own[row], message) for row, message in failures]
    return (
        {row: Photo(sources[row], *rest) for part in ranks.gather(found) for row, rest in part.items()},
        [failure for part in ranks.gather(failures) for failure in part],
    )
