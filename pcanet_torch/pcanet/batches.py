"""Batches of images from whatever `fit` and `transform` are given."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset, IterableDataset

from ..model import as_tensor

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
    for item in _items(images):
        tensor = as_tensor(item[0] if isinstance(item, tuple | list) else item)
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


def _form(tensor: Tensor) -> tuple[Any, ...]:
    return tensor.shape, tensor.dtype, tensor.device
