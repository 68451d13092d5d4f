"""Photos on their way into descriptors: checked, rounded to bytes, and cut into batches that share work."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import torch
from torch import Tensor

from pcanet_torch._core.arrays import ArrayLike, as_pixels
from pcanet_torch._core.memory import in_pieces, piece_bytes
from pcanet_torch._core.precision import exact_float32
from pcanet_torch._io.images.resizing import stretch

T = TypeVar("T")

_BYTES_PER_PIXEL = 32  # of the float32 planes that a descriptor works on at one time
_LEAST_PIXELS = 128 * 128  # some descriptors enlarge small photos


class PhotoBatch:
    """Photos of one size, with whatever descriptors have derived from them so far.

    Attributes:
        pixels: (N, 3, H, W) uint8, contiguous.
        invalid: (N,) bool, for float photos: those with NaN, or with values further outside [0, 1] than
            resampling leaves them. None for bytes.
    """

    def __init__(self, images: Tensor) -> None:
        self.invalid: Tensor | None = None
        if images.dtype != torch.uint8:
            images = images.float()
            self.invalid = ~((images - 0.5).abs_().amax((1, 2, 3)) <= 1)
            images = (images * 255).nan_to_num_().clamp_(0, 255).round_().byte()
        self.pixels = images.expand(-1, 3, -1, -1).contiguous()
        self._derived: dict[Hashable, Any] = {}

    def __len__(self) -> int:
        return self.pixels.shape[0]

    def shared(self, function: Callable[..., T], *args: Hashable) -> T:
        """Return `function(self, *args)`, computed once however many descriptors ask for it."""
        if (function, args) not in self._derived:
            self._derived[function, args] = function(self, *args)
        return self._derived[function, args]

    def blacked_out(self) -> "PhotoBatch":
        """Return the batch with its invalid photos black, for modules that have no row to fill with NaN."""
        return self if self.invalid is None else PhotoBatch(self.pixels * ~self.invalid.view(-1, 1, 1, 1))


def floats(batch: PhotoBatch) -> Tensor:
    """Return the pixels in [0, 1]."""
    return batch.pixels.float().mul_(1 / 255)


def resized(batch: PhotoBatch, size: tuple[int, int]) -> Tensor:
    """Return the pixels in [0, 1], stretched to (rows, columns)."""
    return stretch(batch.shared(floats), size)


def checked_photos(images: ArrayLike) -> Tensor:
    """Return a user's photos as a tensor (N, 1 or 3, H, W) of uint8 or floats."""
    images = as_pixels(images)
    shape = images.shape
    if len(shape) != 4 or shape[1] not in (1, 3) or not (shape[2] and shape[3]):
        hint = ": put the channels before the rows" if shape[-1:] == (3,) else ""
        raise ValueError(f"images must have the shape (N, 1 or 3, H, W), got {tuple(shape)}{hint}")
    if images.dtype != torch.uint8 and not images.is_floating_point():
        raise TypeError(f"images must be uint8 or float in [0, 1], got {images.dtype}")
    return images


def photos_at_once(rows: int, columns: int, device: torch.device) -> int:
    """Return how many photos of a size make a batch."""
    # Bags of words hold many planes at once. Only on a GPU, where batches are large, does that count.
    each = max(rows * columns, _LEAST_PIXELS) * _BYTES_PER_PIXEL * (1 if device.type == "cpu" else 2)
    return max(1, piece_bytes(device) // each)


def in_batches(work: Callable[[slice, PhotoBatch], None], images: Tensor, device: torch.device) -> None:
    """Call `work` on consecutive batches under exact float32, on smaller ones if GPU memory runs short."""
    count, _, rows, columns = images.shape
    bytes_each = piece_bytes(device) // photos_at_once(rows, columns, device)
    with exact_float32(device):
        in_pieces(lambda part: work(part, PhotoBatch(images[part].to(device))), count, bytes_each, device)
