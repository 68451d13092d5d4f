"""Photos on their way into descriptors: checked, rounded to bytes, and cut into batches that share work."""

import functools
from collections.abc import Callable, Hashable
from contextlib import nullcontext
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.nn import functional

from pcanet_torch._core.arrays import as_tensor
from pcanet_torch._core.backend import exact_float32, kernel, operator
from pcanet_torch._core.memory import in_pieces, piece_bytes
from pcanet_torch._core.private import is_traced

T = TypeVar("T")


class PhotoBatch:
    """Photos of one size, with whatever descriptors have derived from them so far.

    Attributes:
        pixels: (N, 3, H, W) uint8.
        invalid: (N,) bool, for float photos: those with NaN or values far out of range. Otherwise None.
    """

    def __init__(self, images: Tensor) -> None:
        self.pixels, self.invalid = images, None
        if images.dtype != torch.uint8:
            self.pixels, self.invalid = rounded_to_bytes(images.float())
        if images.shape[1] == 1:
            self.pixels = torch.cat([self.pixels] * 3, 1)
        if not self.pixels.is_contiguous():
            self.pixels = planar(self.pixels)
        self._derived: dict[Hashable, Any] = {}

    def __len__(self) -> int:
        return self.pixels.shape[0]

    def shared(self, function: Callable[..., T], *args: Hashable) -> T:
        """Return `function(self, *args)`, computed once however many descriptors ask for it."""
        if (function, args) not in self._derived:
            self._derived[function, args] = function(self, *args)
        return self._derived[function, args]

    def blacked_out(self) -> "PhotoBatch":
        """With invalid photos black, for modules whose output has no row to fill with NaN."""
        return self if self.invalid is None else PhotoBatch(self.pixels * ~self.invalid.view(-1, 1, 1, 1))


def checked_photos(images: Any) -> Tensor:
    images = as_tensor(images)
    shape = images.shape
    if len(shape) != 4 or shape[1] not in (1, 3) or not (shape[2] and shape[3]):
        raise ValueError(f"images must have the shape (N, 1 or 3, H, W), got {tuple(shape)}")
    if images.dtype != torch.uint8 and not images.is_floating_point():
        raise TypeError(f"images must be uint8 or float, got {images.dtype}")
    return images


def photos_at_once(rows: int, columns: int, device: torch.device, light: bool = False) -> int:
    """As many photos as stay in a CPU's cache, or keep a GPU busy between launches."""
    pixels = max(rows * columns, 128 * 128)  # some descriptors enlarge small photos
    return max(1, (1 << 24 if device.type != "cpu" else 1 << 22 if light else 1 << 19) // pixels)


def in_batches(
    work: Callable[[slice, PhotoBatch], None], images: Tensor, device: torch.device, light: bool = False
) -> None:
    """Call `work` on consecutive batches under exact float32, on smaller ones if GPU memory runs short.

    `light` work only counts: it takes larger batches, and has no float32 products to keep exact.
    """
    count, _, rows, columns = images.shape

    def piece(part: slice) -> None:
        photos = images if part.stop - part.start == count else images[part]
        work(part, PhotoBatch(photos if photos.device == device else photos.to(device)))

    with nullcontext() if light else exact_float32(device):
        in_pieces(piece, count, piece_bytes(device) // photos_at_once(rows, columns, device, light), device)


def floats(batch: PhotoBatch) -> Tensor:
    """The pixels in [0, 1]."""
    return batch.pixels.float().mul_(1 / 255)


def resized(batch: PhotoBatch, size: tuple[int, int]) -> Tensor:
    """The pixels in [0, 1], stretched to (rows, columns)."""
    return functional.interpolate(batch.shared(floats), size, mode="bilinear", antialias=True)


def constant(make: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Turn `make(*args)`, a small tensor, into `f(*args, device)`, which builds it once per device.

    Tracers get a tensor of their own, because theirs and real ones must not meet.
    """

    def placed(*args: Any) -> Tensor:
        return make(*args[:-1]).to(args[-1])

    @functools.lru_cache(256)
    def kept(*args: Any) -> Tensor:
        with torch.device("cpu"):  # whatever the default device is
            return placed(*args)

    def fetch(*args: Any) -> Tensor:
        return placed(*args) if is_traced() else kept(*args)

    return fetch


def _rounded_shapes(images: Tensor) -> tuple[Tensor, Tensor]:
    return images.new_empty(images.shape, dtype=torch.uint8), images.new_empty(len(images), dtype=torch.bool)


@operator(_rounded_shapes)
@kernel(cpu="batches_numba")
def rounded_to_bytes(images: Tensor) -> tuple[Tensor, Tensor]:
    """Contiguous bytes from float32, and which photos leave [0, 1] by more than resampling may."""
    invalid = ~((images - 0.5).abs_().amax((1, 2, 3)) <= 1)
    levels = (images * 255).nan_to_num_().clamp_(0, 255).round_()
    return levels.to(torch.uint8, memory_format=torch.contiguous_format), invalid


@operator(lambda pixels: pixels.new_empty(pixels.shape))
@kernel(cpu="batches_numba")
def planar(pixels: Tensor) -> Tensor:
    """A contiguous copy. Decoders leave the three bytes of a pixel side by side."""
    return pixels.clone(memory_format=torch.contiguous_format)
