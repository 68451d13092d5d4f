"""What all descriptors share: the module, its fitting on sampled points, and checks of its settings."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar, Self

import torch
from torch import Tensor

from pcanet_torch._core.arrays import as_tensor
from pcanet_torch._core.backend import exact_float32
from pcanet_torch._core.model import Model

from .photo_batch import PhotoBatch, checked_photos, in_batches


class Assembly(Model):
    """A model whose parts follow it to a device but not to a dtype, so that only its output is rounded."""

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        super()._apply(fn, recurse=False)
        for child in self.children() if recurse else ():
            child.to(self.device)
        return self


class Descriptor(Assembly):
    """A module from photos (N, 1 or 3, H, W), uint8 or float in [0, 1], to vectors (N, D).

    Floats are rounded to 8 bits. A float photo with NaN, or with values far outside [0, 1], gives
    a row of NaN: an error would have to wait for the GPU. No gradient passes.
    """

    _learns: ClassVar[bool] = False
    _sparse: ClassVar[bool] = False
    light: ClassVar[bool] = False  # see `in_batches`

    @property
    def fitted(self) -> bool:
        return True

    def _describe(self, batch: PhotoBatch) -> Tensor:
        """Return (N, D) float32."""
        raise NotImplementedError

    def _sample(self, batch: PhotoBatch) -> Sequence[Tensor]:
        """Return, for each photo, the rows that `learn` needs of it."""
        raise NotImplementedError

    def _learn(self, samples: Tensor) -> None:
        """Fit to the joined results of `sample`."""
        raise NotImplementedError

    def fit(self, images: Any) -> Self:
        """Learn from a batch, or from an iterable of photos or batches whose sizes may differ."""
        if self._learns:
            samples: list[Tensor] = []

            def sample(_: slice, batch: PhotoBatch) -> None:
                if batch.invalid is not None and batch.invalid.any():
                    raise ValueError("images hold NaN or values outside [0, 1]: scale them, or pass uint8")
                samples.extend(self._sample(batch))

            for part in _parts(images):
                self._follow(part)
                in_batches(sample, checked_photos(part), self.device)
            if not samples:
                raise ValueError(f"{type(self).__name__}.fit needs at least one image")
            with exact_float32(self.device):
                self._learn(torch.cat(samples))
        return self

    def forward(self, images: Any) -> Tensor:
        return describe_all([self], images)[0]


def describe_all(descriptors: Sequence[Descriptor], images: Any) -> list[Tensor]:
    """Return `[d(images) for d in descriptors]`, finding points and computing SIFT only once."""
    light = True
    for descriptor in descriptors:
        if not descriptor.fitted:
            raise RuntimeError(f"this {type(descriptor).__name__} is not fitted: call fit(images) first")
        light &= descriptor.light
    if not descriptors:
        return []
    images = checked_photos(images)
    if not images.shape[0]:  # there is still a width to report, and a blank photo reveals it
        return [rows[:0] for rows in describe_all(descriptors, images.new_zeros(1, *images.shape[1:]))]
    parts: list[list[Tensor]] = []
    in_batches(
        lambda _, batch: parts.append([_rows(each, batch) for each in descriptors]),
        images,
        descriptors[0].device,
        light,
    )
    return parts[0] if len(parts) == 1 else [torch.cat(rows) for rows in zip(*parts, strict=True)]


def _rows(descriptor: Descriptor, batch: PhotoBatch) -> Tensor:
    rows, dtype = descriptor._describe(batch), descriptor.dtype
    if batch.invalid is not None:
        rows = rows.masked_fill(batch.invalid.view(-1, 1), torch.nan)
    return rows if rows.dtype == dtype else rows.to(dtype)


def _parts(images: Any) -> Iterable[Tensor]:
    for item in [images] if hasattr(images, "shape") else images:
        part = as_tensor(item[0] if isinstance(item, tuple | list) else item)  # (images, labels)
        yield part[None] if part.ndim == 3 and item is not images else part
