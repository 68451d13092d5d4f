"""What users may pass as numbers, and its way to a tensor."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Array = NDArray[Any]
ArrayLike = Tensor | Array | Sequence[Any]
DeviceLike = torch.device | str


def as_tensor(values: ArrayLike) -> Tensor:
    """Return a tensor, NumPy array or nested list as a tensor outside autograd, sharing memory if it can."""
    if isinstance(values, Tensor):
        return values.detach()
    array = np.asarray(values)
    if array.dtype.kind not in "buif":
        raise TypeError(f"expected a tensor or an array of numbers, got {_described(values, array)}")
    if not array.dtype.isnative or any(stride < 0 or stride % array.itemsize for stride in array.strides):
        array = array.astype(array.dtype.newbyteorder("="), order="C")
    # from_numpy warns about read-only arrays, such as memory maps. Inputs are never written to.
    return torch.from_numpy(array) if array.flags.writeable else torch.from_dlpack(array)


def _described(values: object, array: Array) -> str:
    """Say what was passed in place of numbers, and how to get numbers from it."""
    if hasattr(values, "toarray"):
        return "a sparse matrix: pass .toarray()"
    for item in array.flat:
        if isinstance(item, str | os.PathLike):
            return f"the text or path {str(item)!r}: read image files with torchvision.io.decode_image"
        if not isinstance(item, int | float | np.number):
            return f"a {type(item).__name__}"
    return f"an array of {array.dtype}: pass .astype(float)"


def as_pixels(images: ArrayLike) -> Tensor:
    """Return `as_tensor(images)`, but refuse PIL images, which NumPy would read with their channels last."""
    first = images[0] if isinstance(images, list | tuple) and images else images
    if hasattr(first, "getbands"):
        raise TypeError(
            "expected a tensor or an array of pixels, channels first, got a PIL image: "
            "convert it with torchvision.transforms.functional.pil_to_tensor"
        )
    return as_tensor(images)
