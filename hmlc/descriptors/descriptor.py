"""The base class of descriptors: fitting on samples of each photo, and describing photos in batches."""

from collections.abc import Callable, Sequence
from typing import ClassVar, Self

import torch
from torch import Tensor

from pcanet_torch._core.arrays import ArrayLike
from pcanet_torch._core.model import Model, all_or_nothing
from pcanet_torch._core.precision import exact_float32
from pcanet_torch._io.datasets import Images, image_batches

from .photo_batch import PhotoBatch, checked_photos, in_batches


class Assembly(Model):
    """A model whose parts follow it to a device but not to a dtype, so that only its output is rounded."""

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        super()._apply(fn, recurse=False)
        for child in self.children() if recurse else ():
            child.to(self.device)
        return self


class Descriptor(Assembly):
    """A module that turns each photo into a vector.

    A subclass defines `_describe`. If it needs fitting, it sets `_learns` and defines `_sample`, `_learn`
    and `fitted` too. `_sparse` tells the annotator that most values are zero.
    """

    _learns: ClassVar[bool] = False
    _sparse: ClassVar[bool] = False

    @property
    def fitted(self) -> bool:
        """Whether the descriptor can be called. One with nothing to learn always can."""
        return True

    @all_or_nothing
    def fit(self, images: Images) -> Self:
        """Learn from photos, if the descriptor has anything to learn. A failure keeps the earlier fit.

        Args:
            images: A batch `(N, 1 or 3, H, W)`, a folder, or a list, Dataset or DataLoader of photos,
                files or batches, whose sizes may differ. Of a pair (image, label) the image is taken.

        Returns:
            The descriptor itself.
        """
        if not self._learns:
            return self
        samples: list[Tensor] = []

        def sample(_: slice, batch: PhotoBatch) -> None:
            if batch.invalid is not None and batch.invalid.any():
                raise ValueError("images hold NaN or values outside [0, 1]: scale them, or pass uint8")
            samples.extend(self._sample(batch))

        for part in map(checked_photos, image_batches(images)):
            self._follow(part)
            in_batches(sample, part, self.device)
        if not samples:
            raise ValueError(f"{type(self).__name__}.fit needs at least one image")
        with exact_float32(self.device):
            self._learn(torch.cat(samples))
        return self

    def forward(self, images: ArrayLike) -> Tensor:
        """Describe photos. No gradient passes.

        Args:
            images: `(N, 1 or 3, H, W)`, uint8, or float in [0, 1], which is rounded to 8 bits.

        Returns:
            `(N, D)`. A float photo with NaN, or with values far outside [0, 1], gives a row of NaN,
            because an error would have to wait for the GPU.
        """
        return describe_all([self], images)[0]

    def _describe(self, batch: PhotoBatch) -> Tensor:
        """Return (N, D) float32."""
        raise NotImplementedError

    def _sample(self, batch: PhotoBatch) -> Sequence[Tensor]:
        """Return, for each photo, the rows that `_learn` needs of it."""
        raise NotImplementedError

    def _learn(self, samples: Tensor) -> None:
        """Fit to the joined results of `_sample`."""
        raise NotImplementedError


def describe_all(descriptors: Sequence[Descriptor], images: ArrayLike) -> list[Tensor]:
    """Describe photos with several descriptors, computing colour planes, points and SIFT only once.

    Args:
        descriptors: Fitted descriptors, all on one device.
        images: `(N, 1 or 3, H, W)`, uint8 or float in [0, 1].

    Returns:
        An `(N, D)` tensor for each descriptor, the same as calling it gives.

    Example:
        >>> from hmlc.descriptors import LBP, RGBHistogram, describe_all
        >>> [rows.shape for rows in describe_all([LBP(), RGBHistogram()], torch.rand(2, 3, 32, 48))]
        [torch.Size([2, 944]), torch.Size([2, 512])]
    """
    for descriptor in descriptors:
        descriptor._require_fitted(descriptor.fitted)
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
    )
    return parts[0] if len(parts) == 1 else [torch.cat(rows) for rows in zip(*parts, strict=True)]


def _rows(descriptor: Descriptor, batch: PhotoBatch) -> Tensor:
    rows = descriptor._describe(batch)
    if batch.invalid is not None:
        rows = rows.masked_fill(batch.invalid.view(-1, 1), torch.nan)
    return rows.to(descriptor.dtype)
