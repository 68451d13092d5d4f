"""Batches of images, and their labels, from tensors, files, Datasets and DataLoaders."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL.Image import Image
from torch import Tensor
from torch.utils import data

from .._core.arrays import Array, as_tensor
from .._core.memory import piece_bytes
from .images import is_image_name, list_images, open_image, planes, read_ahead, to_tensor

Images = Tensor | Array | Image | str | os.PathLike[str] | data.Dataset[Any] | Iterable[Any]

_PATH = str | os.PathLike
_IMAGE_KEYS = "pixel_values", "image", "img"
_LABEL_KEYS = "label", "labels"


def image_batches(images: Images, grey: bool = False, labels: list[Any] | None = None) -> Iterator[Tensor]:
    """Yield `images` as `(N, C, H, W)` batches. Single images of one size are stacked.

    Args:
        images: A batch, an image or a folder; or a Dataset, DataLoader or iterable of images or of batches.
            An item may be a tuple such as `(image, label)`, or a dict with one image in it.
        grey: Decode files and PIL images to one channel, and not to RGB.
        labels: A list to which each image's label is added. A file's is the name of its folder.
    """
    waiting: list[Tensor] = []
    for tensor in _tensors(images, grey, labels):
        full = 4 * len(waiting) * tensor.numel() > piece_bytes(torch.device("cpu"))
        if waiting and (full or _form(tensor) != _form(waiting[0])):
            yield torch.stack(waiting)
            waiting = []
        if tensor.ndim == 3:
            waiting.append(tensor)
        else:
            yield tensor
    if waiting:
        yield torch.stack(waiting)


def is_one_image(images: object) -> bool:
    """Return whether `images` is a `(C, H, W)` array, a PIL image or a path that is no folder."""
    if isinstance(images, _PATH):
        return not os.path.isdir(images)
    return isinstance(images, Image) or getattr(images, "ndim", 0) == 3


def needs_decoding(images: object) -> bool:
    """Return whether `images` is a path or a PIL image, or a list that starts with one."""
    return isinstance(images[0] if isinstance(images, list | tuple) and images else images, _PATH | Image)


def is_shuffled(images: object) -> bool:
    """Return whether `images` is a DataLoader, perhaps in a progress bar, of an order that is not known."""
    loader = getattr(images, "iterable", images)
    if not isinstance(loader, data.DataLoader):
        return False
    if loader.num_workers > 1 and not loader.in_order:
        return True
    sampler: Any = loader.sampler if loader.batch_sampler is None else loader.batch_sampler
    while isinstance(sampler, data.BatchSampler):
        sampler = sampler.sampler
    if isinstance(loader.dataset, data.IterableDataset) or isinstance(
        sampler, data.SequentialSampler | Sequence | Iterator
    ):
        return False
    if isinstance(sampler, data.RandomSampler | data.SubsetRandomSampler | data.WeightedRandomSampler):
        return True
    first, second = ([np.asarray(index).tolist() for index in sampler] for _ in range(2))
    return first != second or getattr(sampler, "shuffle", False) is True


def _tensors(images: Any, grey: bool, labels: list[Any] | None) -> Iterator[Tensor]:
    """Yield each image or batch as it comes."""
    listed = [images] if isinstance(images, Tensor | np.ndarray | Image | Mapping | _PATH) else images
    if isinstance(images, np.ndarray) and images.dtype.kind in "OU":
        listed = images.tolist()
    if isinstance(listed, list | tuple) and all(isinstance(item, _PATH) for item in listed):
        paths: list[Any] = list_images(listed)
        if labels is not None:
            labels += [Path(path).absolute().parent.name for path in paths]
        yield from (tensor for _, tensor in read_ahead(lambda path: _pixels(path, grey), paths, ahead=16))
        return
    batched = False if isinstance(images, data.Dataset) else None
    if isinstance(images, data.DataLoader):
        batched = images.batch_sampler is not None
    for item in _items(listed):
        yield from (_pixels(image, grey) for image in _images_in(item, batched, labels))


def _items(images: Any) -> Iterable[Any]:
    if isinstance(images, data.Dataset) and not isinstance(images, data.IterableDataset):
        return (images[index] for index in range(len(images)))  # type: ignore[arg-type]
    if not isinstance(images, Iterable) or isinstance(images, bytes):
        raise TypeError(
            "images must be a tensor, an array, paths, PIL images, a Dataset or a DataLoader, "
            f"got {type(images).__name__}"
        )
    return images


def _images_in(item: Any, batched: bool | None, labels: list[Any] | None) -> list[Any]:
    """Return an item's images, and add to `labels`. `batched` says whether it is a batch, if known."""
    if isinstance(item, Mapping):
        key = _only_key(item, [key for key in item if _is_image(item[key])], _IMAGE_KEYS, "an image")
        if labels is not None:
            others = [other for other in item if not _is_image(item[other])]
            labels += _each_label(item[key], item[_only_key(item, others, _LABEL_KEYS, "a label")])
        return _images_in(item[key], True, None)
    if not isinstance(item, tuple | list):
        return [item]
    if not item:
        return []
    if len(item) == 1:
        return _images_in(item[0], batched, labels)
    if batched is False or getattr(item[0], "ndim", 0) == 4 or not all(map(_is_image, item)):
        if labels is not None:
            labels += _each_label(item[0], item[1])
        return _images_in(item[0], batched, None)
    if batched is None:
        raise TypeError(
            f"an item holds {len(item)} images, which may be a batch or an image and its masks: "
            "pass the images one by one, or stacked"
        )
    return [image for sample in item for image in _images_in(sample, None, labels)]


def _each_label(images: Any, given: Any) -> list[Any]:
    """Return the labels that are `given` beside an image or a batch, one for each image."""
    return list(given) if isinstance(images, tuple | list) or getattr(images, "ndim", 0) == 4 else [given]


def _only_key(item: Mapping[str, Any], candidates: list[str], usual: tuple[str, ...], what: str) -> str:
    """Return the first of the `usual` keys among `candidates`, or else the only candidate."""
    found = [key for key in usual if key in candidates][:1] or candidates
    if len(found) != 1:
        raise ValueError(
            f"an item has the keys {list(item)}, of which {len(found)} could hold {what}: "
            f"name one of them {usual[-2]!r}"
        )
    return found[0]


def _is_image(part: Any) -> bool:
    """Return whether `part` is an image or a batch, or a sample or list that starts with or holds one."""
    if isinstance(part, tuple | list | Mapping):
        return any(map(_is_image, part.values() if isinstance(part, Mapping) else part[:1]))
    if isinstance(part, _PATH):
        return is_image_name(os.fspath(part))
    return isinstance(part, Image) or getattr(part, "ndim", 0) >= 3


def _pixels(image: Any, grey: bool) -> Tensor:
    """Return an array as a tensor, and a file or PIL image as `(1 or 3, H, W)` bytes."""
    if not isinstance(image, _PATH | Image):
        return as_tensor(image)
    opened = open_image(image)
    return torch.from_numpy(planes(opened.convert("L"))) if grey else to_tensor(opened)


def _form(tensor: Tensor) -> tuple[Any, ...]:
    return tensor.shape, tensor.dtype, tensor.device
