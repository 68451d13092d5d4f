"""From photos of any size to their descriptors, a block at a time, through the cache."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from pcanet_torch._core import ranks
from pcanet_torch._core.modelfile import json_value
from pcanet_torch._core.precision import exact_float32
from pcanet_torch._core.progress import notice, track
from pcanet_torch._io.images import Failure, ImageSource, image_name, load_image, read_ahead

from ..descriptors.descriptor import Descriptor
from ..descriptors.photo_batch import PhotoBatch, in_batches
from ..forest.kernel_ridge import spread_evenly
from .cache import Cache, digest
from .intake import CheckedPhoto
from .reuse import FittedStore, state_bytes

T = TypeVar("T")

_MOST_DECODED_BYTES = 1 << 28
_CODEBOOK_GROWTH = 2  # a cached codebook serves until there are this many times as many photos
_SPARSE_ENTRY = np.dtype([("column", "<i4"), ("value", "<f4")])


def fit_codebooks(
    descriptors: Sequence[Descriptor], photos: Sequence[CheckedPhoto], most: int, longest: int, cache: Cache
) -> None:
    """Fit the descriptors to at most `most` photos, in one pass. Every rank passes all the photos.

    Where a cached codebook serves again, what was described with it stays valid.
    """
    store, sections = FittedStore(cache, photos, _CODEBOOK_GROWTH), {}
    for descriptor in descriptors:
        with exact_float32(descriptor.device):
            answer = descriptor._sample(_test_picture(descriptor.device))[0]
        section = _section(descriptor, longest, answer, f"codebook from {most} photos".encode())
        if not store.restore(descriptor, section):
            sections[descriptor] = section
    if not sections:
        return
    chosen = [photos[row] for row in spread_evenly(len(photos), max(most, ranks.size())).tolist()]
    own = [chosen[row].source for row in ranks.share(len(chosen))]
    device = descriptors[0].device
    samples: dict[Descriptor, dict[int, Tensor]] = {descriptor: {} for descriptor in sections}

    def sample(rows: list[int], batch: PhotoBatch) -> None:
        for descriptor, found in samples.items():
            found.update(zip(rows, descriptor._sample(batch), strict=True))

    decoded = read_ahead(lambda source: load_image(source, longest=longest), own)
    for block in _blocks(track(decoded, "Sampling points", len(own)), longest, device):
        _by_size(sample, block, device)
    for descriptor, section in track(sections.items(), "Learning codebooks"):
        found = samples.pop(descriptor)
        with exact_float32(device):
            descriptor._learn(torch.cat([found.pop(row) for row in range(len(own))]))
        store.keep(descriptor, section, chosen)


class Extractor:
    """Describes training photos, and keeps each one's values in the cache.

    Attributes:
        widths: The number of values that each descriptor gives a photo.
        sections: Where the cache keeps each one's values.
    """

    def __init__(
        self, descriptors: Sequence[Descriptor], longest: int, cache: Cache, device: torch.device
    ) -> None:
        self.descriptors, self.longest, self.cache, self.device = descriptors, longest, cache, device
        picture = _test_picture(device)
        with exact_float32(device):
            answers = [descriptor._describe(picture) for descriptor in descriptors]
        self.widths = [answer.shape[1] for answer in answers]
        self.sections = [
            _section(descriptor, longest, answer, state_bytes(descriptor))
            for descriptor, answer in zip(descriptors, answers, strict=True)
        ]

    def blocks(self, photos: Sequence[CheckedPhoto]) -> Iterator[list[Tensor]]:
        """Yield each descriptor's (n, width) values for consecutive runs of `photos`."""

        def read(photo: CheckedPhoto) -> tuple[list[bytes | None], Tensor | None]:
            entries = [self.cache.get(section, photo.key) for section in self.sections]
            return entries, load_image(photo.source, longest=self.longest) if None in entries else None

        cached = 0
        results = track(read_ahead(read, photos), "Describing photos", len(photos))
        for block in _blocks(results, self.longest, self.device):
            entries, pixels = zip(*block.values(), strict=True)
            cached += sum(each is None for each in pixels)
            yield self._values([photos[row] for row in block], entries, pixels)
        if cached:
            notice(f"The descriptors of {cached:,} photos were in the cache")

    def _values(
        self,
        photos: Sequence[CheckedPhoto],
        entries: Sequence[list[bytes | None]],
        pixels: Sequence[Tensor | None],
    ) -> list[Tensor]:
        """Return one block's values: those of the cache's `entries`, and the rest from `pixels`."""
        values = [
            _unpacked([own[place] for own in entries], width, descriptor._sparse).to(self.device)
            for place, (descriptor, width) in enumerate(zip(self.descriptors, self.widths, strict=True))
        ]

        def describe(rows: list[int], batch: PhotoBatch) -> None:
            for place, descriptor in enumerate(self.descriptors):
                if all(entries[row][place] is not None for row in rows):
                    continue
                found = descriptor._describe(batch)
                if found.shape[1] != self.widths[place] or not found.abs().amax().isfinite():
                    photo = photos[rows[int(found.isfinite().all(1).int().argmin())]]
                    raise ValueError(
                        f"{image_name(photo.source, photo.row)}: a {type(descriptor).__name__} must give "
                        f"finite values, and as many as for a photo of 64×64 pixels ({self.widths[place]:,})"
                    )
                values[place][rows] = found
                for row, own in zip(rows, found.cpu().numpy(), strict=True) if self.cache.writable else ():
                    self.cache.put(self.sections[place], photos[row].key, _packed(own, descriptor._sparse))

        _by_size(describe, {row: each for row, each in enumerate(pixels) if each is not None}, self.device)
        return values


def describe_photos(
    descriptors: Sequence[Descriptor],
    sources: Sequence[ImageSource],
    longest: int,
    device: torch.device,
    failures: list[Failure],
) -> Iterator[tuple[list[int], list[Tensor]]]:
    """Yield blocks of new photos: their positions in `sources`, and each descriptor's values."""
    parts: list[tuple[list[int], list[Tensor]]] = []

    def describe(rows: list[int], batch: PhotoBatch) -> None:
        parts.append((rows, [descriptor._describe(batch) for descriptor in descriptors]))

    decoded = read_ahead(lambda source: load_image(source, longest=longest), sources, failures)
    for block in _blocks(track(decoded, "Annotating", len(sources)), longest, device):
        _by_size(describe, block, device)
        rows = [row for part, _ in parts for row in part]
        values = [torch.cat(each) for each in zip(*(part for _, part in parts), strict=True)]
        parts.clear()
        totals = sum((each.sum(1) for each in values), torch.zeros(len(rows), device=device))
        for place in totals.isfinite().logical_not().nonzero()[:, 0].tolist():
            name = image_name(sources[rows[place]], rows[place])
            failures.append(Failure(rows[place], f"{name}: your module gives NaN or infinity for it"))
            for each in values:
                each[place] = 0
        yield rows, values


def _blocks(results: Iterable[tuple[int, T]], longest: int, device: torch.device) -> Iterator[dict[int, T]]:
    """Gather (row, result) pairs into blocks whose photos fit in memory together."""
    size = max(1, min(100 if device.type == "cpu" else 512, _MOST_DECODED_BYTES // (3 * longest**2)))
    results = iter(results)
    while block := dict(islice(results, size)):
        yield block


def _by_size(
    work: Callable[[list[int], PhotoBatch], None], pixels: dict[int, Tensor], device: torch.device
) -> None:
    """Call `work` on batches of photos of one size, with their keys in `pixels`."""
    rows_of = defaultdict(list)
    for row, each in pixels.items():
        rows_of[each.shape].append(row)

    def visit(rows: list[int]) -> None:
        in_batches(
            lambda part, batch: work(rows[part], batch), torch.stack([pixels[r] for r in rows]), device
        )

    for rows in rows_of.values():
        visit(rows)


def _packed(values: np.ndarray, sparse: bool) -> bytes:
    """Return one photo's values as the cache keeps them: all, or those that are not 0 with their columns."""
    if not sparse:
        return values.astype("<f4", copy=False).tobytes()
    columns = values.nonzero()[0]
    return np.rec.fromarrays([columns, values[columns]], _SPARSE_ENTRY).tobytes()


def _unpacked(entries: Sequence[bytes | None], width: int, sparse: bool) -> Tensor:
    """Return (n, width) values from the cache's entries, with zeros for a missing one."""
    values = np.zeros((len(entries), width), np.float32)
    for row, entry in zip(values, entries, strict=True):
        if entry and sparse:
            pairs = np.frombuffer(entry, _SPARSE_ENTRY)
            row[pairs["column"]] = pairs["value"]
        elif entry:
            row[:] = np.frombuffer(entry, "<f4")
    return torch.from_numpy(values)


def _test_picture(device: torch.device) -> PhotoBatch:
    """Return a made-up photo. A module's code cannot be hashed, so its answer for this stands in for it."""
    return PhotoBatch((torch.arange(3 * 64 * 64, device=device) ** 2 // 97).byte().view(1, 3, 64, 64))


def _section(descriptor: Descriptor, longest: int, answer: Tensor, detail: bytes) -> str:
    """Return the name of the cache's section for a descriptor that gave `answer` for the test picture."""
    settings = json.dumps([type(descriptor).__name__, descriptor._settings(), longest], default=json_value)
    return digest(settings, answer.cpu().numpy().tobytes(), detail)
