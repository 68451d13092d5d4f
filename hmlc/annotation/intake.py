"""The checks that photos and their labels pass before the long work of training starts."""

import os
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from pcanet_torch._core import ranks
from pcanet_torch._io.images import Failure, ImageSource, image_name, load_image
from pcanet_torch._io.labelled import all_failures, content_digest, decode_rows, readable_rows

from ..forest.validation import Groups, group_codes
from .cache import Cache, digest
from .exif import Tags, dated_exif


class CheckedPhoto(NamedTuple):
    """A photo that is known to decode.

    Attributes:
        row: Its position in the caller's list.
        key: A hash of its pixels, which writing keywords into the file does not change.
    """

    source: ImageSource
    row: int
    key: str
    exif: Tags


def training_photos(
    sources: Sequence[ImageSource], truth: Tensor, longest: int, exif: bool, skip: bool, cache: Cache
) -> list[CheckedPhoto]:
    """Return the photos that can be read. The others are an error unless `skip`.

    They are sorted by their pixels' hashes, so that a model depends on neither their order nor their names.
    """
    if len(truth) != len(sources):
        raise ValueError(f"there are {len(sources):,} images but {len(truth):,} rows of labels")
    require_one_list(sources, truth)

    def check(source: ImageSource) -> tuple[str, Tags]:
        return _pixel_key(source, longest, cache), dated_exif(source) if exif else {}

    failures: list[Failure] = []
    own = dict(decode_rows(check, sources, ranks.share(len(sources)), "Checking photos", failures))
    found = {row: facts for part in ranks.gather(own) for row, facts in part.items()}
    rows = readable_rows(len(sources), all_failures(failures), skip)
    if len(rows) < max(2, ranks.size()) or not truth[rows].any():
        raise ValueError(
            f"training needs {max(2, ranks.size())} photos or more, and a label on some: "
            f"got {len(rows)}, of which {int(truth[rows].any(1).sum())} have one"
        )
    return sorted((CheckedPhoto(sources[row], row, *found[row]) for row in rows), key=lambda photo: photo.key)


def given_groups(groups: "Groups | None", count: int, device: torch.device) -> Tensor | None:
    """Return a number for each of `count` photos, equal for those of one of the user's `groups`."""
    if groups is not None and len(groups) != count:
        raise ValueError(f"there are {count:,} images but {len(groups):,} values of groups")
    codes = group_codes([] if ranks.rank() and groups is not None else groups, count, device)  # it gathers
    if codes is not None and len(codes.unique()) == 1:
        raise ValueError("all photos are of one group, so none can be held out: give no groups")
    return codes


def require_one_list(sources: Sequence[ImageSource], truth: Tensor | None = None) -> None:
    """Refuse ranks that were given different lists, which would pair photos with another rank's labels."""
    if ranks.size() == 1:
        return
    names = [os.path.basename(image_name(source, row)) for row, source in enumerate(sources)]
    key = digest(ascii(names), b"" if truth is None else truth.cpu().numpy().tobytes())
    if len(set(ranks.gather(key))) > 1:
        raise ValueError("the ranks were given different photos or labels: give each the whole list")


def _pixel_key(source: ImageSource, longest: int, cache: Cache) -> str:
    """Return a hash of a photo's pixels. The cache remembers it by the file's bytes."""
    file_key = digest("pixels", content_digest(source), str(longest))
    if not (entry := cache.get("readable", file_key)):
        pixels = load_image(source, longest=longest)
        entry = digest(pixels.numpy().tobytes(), str(pixels.shape)).encode()
        cache.put("readable", file_key, entry)
    return entry.decode()
