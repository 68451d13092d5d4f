"""Batches of images from whatever `fit` and `transform` are given."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, IterableDataset

from .._core.arrays import as_tensor

_VALUES_PER_BATCH = 1 << 22


def batches(images: Any) -> Iterator[Tensor]:
    """Yield batches from a tensor or array, or from a Dataset, DataLoader or list of images or of batches.

    An item may be a tuple that starts with its images, such as `(image, label)`. Single images of
    one size are stacked.
    """
    if isinstance(images, Tensor | np.ndarray):
        yield as_tensor(images)
        return
    waiting: list[Tensor] = []
    several = False if isinstance(images, Dataset) else None
    if isinstance(images, DataLoader):
        several = images.batch_sampler is not None
    for tensor in (tensor for item in _items(images) for tensor in _images_in(item, several)):
        if waiting and (
            _form(tensor) != _form(waiting[0]) or len(waiting) * tensor.numel() > _VALUES_PER_BATCH
        ):
            yield torch.stack(waiting)
            waiting = []
        if tensor.ndim == 3:
            waiting.append(tensor)
        else:
            yield tensor
    if waiting:
        yield torch.stack(waiting)


def _items(images: Any) -> Iterable[Any]:
    if isinstance(images, Dataset) and not isinstance(images, IterableDataset):
        return (images[index] for index in range(len(images)))  # type: ignore[arg-type]
    if isinstance(images, str | Mapping) or not isinstance(images, Iterable):
        raise TypeError(
            f"images must be a tensor, an array, a Dataset or a DataLoader, got {type(images).__name__}"
        )
    return images


def _images_in(item: Any, several: bool | None) -> list[Tensor]:
    """Return an item's images. `several` says whether an item is a batch, if that is known."""
    if not isinstance(item, tuple | list):
        return [as_tensor(item)]
    if not item:
        return []
    if (
        getattr(item[0], "ndim", 0) == 4
        or len(item) == 1
        or not all(map(_is_image, item))
        or several is False
    ):
        return _images_in(item[0], several)
    if several is None:
        raise TypeError(
            f"an item holds {len(item)} images, which may be a batch or an image and its masks: "
            "pass the images one by one, or stacked"
        )
    return [tensor for sample in item for tensor in _images_in(sample, None)]


def _is_image(part: Any) -> bool:
    return any(map(_is_image, part[:1])) if isinstance(part, tuple | list) else getattr(part, "ndim", 0) >= 3


def _form(tensor: Tensor) -> tuple[Any, ...]:
    return tensor.shape, tensor.dtype, tensor.device
