"""From photos of any size to their descriptors, decoding each photo once per pass."""

import itertools
import json
import warnings
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from safetensors.torch import load, save
from torch import Tensor

from pcanet_torch._core import ranks
from pcanet_torch._core.backend import exact_float32
from pcanet_torch._core.modelfile import json_value
from pcanet_torch._core.progress import notice, task, track
from pcanet_torch._io.images import Failure, ImageSource, image_name, load_image, read_ahead

from ..descriptors.descriptor import Descriptor
from ..descriptors.networks import ModuleDescriptor
from ..descriptors.photo_batch import PhotoBatch, in_batches, photos_at_once
from .cache import Cache, digest
from .intake import Photo

_MOST_WAITING_BYTES = 1 << 28
_ROWS_AT_ONCE = 100
_ENTRY = np.dtype([("column", "<i4"), ("value", "<f4")])


class Rows(NamedTuple):
    """One descriptor of many photos, packed as in the cache: all its values, or just those that are not 0."""

    packed: list[bytes]
    width: int
    sparse: bool

    def dense(self, rows: slice = slice(None)) -> Tensor:
        chosen = self._replace(packed=self.packed[rows]).matrix()
        return chosen.to_dense() if self.sparse else chosen

    def matrix(self) -> Tensor:
        """(N, width), as CSR if sparse."""
        joined = np.concatenate([np.frombuffer(row, np.uint8) for row in (b"", *self.packed)])
        if not self.sparse:
            return torch.from_numpy(joined.view("<f4").reshape(-1, self.width))
        entries = joined.view(_ENTRY)
        offsets = np.cumsum([0, *map(len, self.packed)]) // _ENTRY.itemsize
        parts = offsets, entries["column"].astype(np.int64), entries["value"].copy()
        starts, columns, values = map(torch.from_numpy, parts)
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # "CSR support is in beta"
            return torch.sparse_csr_tensor(starts, columns, values, (len(self.packed), self.width))


def fit_descriptors(
    descriptors: Sequence[Descriptor], photos: Sequence[Photo], longest: int, cache: Cache
) -> None:
    """Fit codebooks and the like in one pass. Every rank passes all the photos, and works on its share."""
    key = digest(*(photo.key for photo in photos))
    unknown = {}
    for descriptor in descriptors:
        with exact_float32(descriptor.device):
            answer = descriptor._sample(_probe(descriptor.device))[0].cpu().numpy()
        shelf = digest("fitted", _settings(descriptor, longest), answer.tobytes())
        kept = cache.get(shelf, key)
        if all(ranks.gather(kept is not None)) and kept is not None:
            descriptor.load_state_dict(load(kept))
        else:
            unknown[descriptor] = shelf
    if not unknown:
        return
    device, own = descriptors[0].device, [photos[row].source for row in ranks.share(len(photos))]
    samples: dict[Descriptor, dict[int, Tensor]] = {descriptor: {} for descriptor in unknown}

    def sample(rows: list[int], batch: PhotoBatch) -> None:
        for descriptor, found in samples.items():
            found.update(zip(rows, descriptor._sample(batch), strict=True))

    _visit(sample, own, longest, device, "Sampling points")
    with exact_float32(device):
        for descriptor, shelf in track(unknown.items(), "Learning codebooks"):
            found = samples.pop(descriptor)
            descriptor._learn(torch.cat([found.pop(row) for row in range(len(own))]))
            cache.put(shelf, key, _state(descriptor))


def extract(
    descriptors: Sequence[Descriptor], photos: Sequence[Photo], longest: int, cache: Cache
) -> list[Rows]:
    """Each descriptor of each photo, from the cache where it is there."""
    if not descriptors:
        return []
    device = descriptors[0].device
    probe = _probe(device)
    with exact_float32(device):
        answers = [descriptor._describe(probe).cpu().numpy() for descriptor in descriptors]
    shelves = [
        digest(_settings(descriptor, longest), _state(descriptor), answer.tobytes())
        for descriptor, answer in zip(descriptors, answers, strict=True)
    ]
    kept = [[cache.get(shelf, photo.key) for photo in photos] for shelf in shelves]
    missing = [row for row in range(len(photos)) if any(packed[row] is None for packed in kept)]
    if len(missing) < len(photos):
        notice(f"The descriptors of {len(photos) - len(missing):,} photos are in the cache")

    def describe(places: list[int], batch: PhotoBatch) -> None:
        rows = [missing[place] for place in places]
        for descriptor, shelf, packed, answer in zip(descriptors, shelves, kept, answers, strict=True):
            if all(packed[row] is not None for row in rows):
                continue
            values = descriptor._describe(batch)
            if values.shape[1] != answer.shape[1] or not values.sum(dtype=torch.float64).isfinite():
                row = rows[int(values.isfinite().all(1).int().argmin())]
                raise ValueError(
                    f"{image_name(photos[row].source, row)}: a {type(descriptor).__name__} must give finite "
                    f"values, and as many for any photo as for one of 64×64 pixels ({answer.shape[1]:,})"
                )
            for row, entry in zip(rows, _packed(values, descriptor._sparse), strict=True):
                packed[row] = entry
                cache.put(shelf, photos[row].key, entry)

    _visit(describe, [photos[row].source for row in missing], longest, device, "Describing photos")
    return [
        Rows([entry or b"" for entry in packed], answer.shape[1], descriptor._sparse)
        for descriptor, packed, answer in zip(descriptors, kept, answers, strict=True)
    ]


def describe_in_groups(
    answer: Callable[[list[int], list[Tensor]], None],
    descriptors: Sequence[Descriptor],
    sources: Sequence[ImageSource],
    longest: int,
    device: torch.device,
    failures: list[Failure],
) -> None:
    """Call `answer` with many photos' positions and their values in each descriptor, whatever their sizes."""
    waiting: list[tuple[list[int], list[Tensor]]] = []

    def release() -> None:
        rows, values = zip(*waiting, strict=True)
        answer(
            [row for part in rows for row in part], [torch.cat(parts) for parts in zip(*values, strict=True)]
        )
        waiting.clear()

    def describe(rows: list[int], batch: PhotoBatch) -> None:
        values = [descriptor._describe(batch) for descriptor in descriptors]
        for place, (descriptor, part) in enumerate(zip(descriptors, values, strict=True)):
            if isinstance(descriptor, ModuleDescriptor):
                for row in itertools.compress(rows, (~part.isfinite().all(1)).tolist()):
                    name = image_name(sources[row], row)
                    failures.append(Failure(row, f"{name}: your module gives NaN or infinity for it"))
                values[place] = part.nan_to_num(0, 0, 0)
        waiting.append((rows, values))
        if sum(len(part) for part, _ in waiting) >= _ROWS_AT_ONCE:
            release()

    _visit(describe, sources, longest, device, "Annotating", failures)
    if waiting:
        with exact_float32(device):
            release()


def _visit(
    work: Callable[[list[int], PhotoBatch], None],
    sources: Sequence[ImageSource],
    longest: int,
    device: torch.device,
    doing: str,
    failures: list[Failure] | None = None,
) -> None:
    """Decode the photos and call `work` on batches of one size, with their positions in `sources`."""
    waiting: dict[torch.Size, dict[int, Tensor]] = defaultdict(dict)
    held = 0

    def release(shape: torch.Size) -> None:
        nonlocal held
        rows, group = zip(*waiting.pop(shape).items(), strict=True)
        held -= len(group) * shape.numel()
        in_batches(lambda part, batch: work(list(rows[part]), batch), torch.stack(group), device)
        advance(len(group))

    with task(doing, len(sources)) as advance:
        for row, pixels in read_ahead(lambda source: load_image(source, longest=longest), sources, failures):
            waiting[pixels.shape][row] = pixels
            held += pixels.numel()
            if len(waiting[pixels.shape]) >= photos_at_once(pixels.shape[1], pixels.shape[2], device):
                release(pixels.shape)
            elif held > _MOST_WAITING_BYTES:
                release(max(waiting, key=lambda shape: len(waiting[shape])))
        for shape in list(waiting):
            release(shape)


def _packed(values: Tensor, sparse: bool) -> list[bytes]:
    if not sparse:
        return [row.tobytes() for row in values.cpu().numpy().astype("<f4", copy=False)]
    rows, columns = values.nonzero().unbind(1)
    entries = np.empty(len(rows), _ENTRY)
    entries["column"], entries["value"] = columns.cpu().numpy(), values[rows, columns].cpu().numpy()
    ends = rows.bincount(minlength=len(values)).cumsum(0).tolist()
    return [part.tobytes() for part in np.split(entries, ends[:-1])]


def _probe(device: torch.device) -> PhotoBatch:
    """A made-up photo. A module's code cannot be hashed, so its answer for this stands in for it."""
    return PhotoBatch((torch.arange(3 * 64 * 64, device=device) ** 2 // 97).byte().view(1, 3, 64, 64))


def _settings(descriptor: Descriptor, longest: int) -> str:
    return json.dumps([type(descriptor).__name__, descriptor._settings(), longest], default=json_value)


def _state(descriptor: Descriptor) -> bytes:
    state = descriptor.state_dict().items()
    return save({name: tensor.to("cpu", copy=True).contiguous() for name, tensor in state})
