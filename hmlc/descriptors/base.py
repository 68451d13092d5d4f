"""What all descriptors share: checked input, work done once per batch, and fitting on sampled points."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pcanet_torch.backend import exact_float32
from pcanet_torch.memory import in_pieces, piece_bytes
from pcanet_torch.model import Model, as_tensor

T = TypeVar("T")

MAX_LENGTH = 1 << 24


class Batch:
    """Photos of one size as (N, 3, H, W) uint8, with whatever descriptors have derived from them so far."""

    def __init__(self, pixels: Tensor) -> None:
        self.pixels = pixels
        self._derived: dict[Hashable, Any] = {}

    def __len__(self) -> int:
        return len(self.pixels)

    def shared(self, function: Callable[..., T], *args: Hashable) -> T:
        """Return `function(self, *args)`, computed once however many descriptors ask for it."""
        if (function, args) not in self._derived:
            self._derived[function, args] = function(self, *args)
        return self._derived[function, args]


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

    learns: ClassVar[bool] = False
    sparse: ClassVar[bool] = False

    @property
    def fitted(self) -> bool:
        return True

    def describe(self, batch: Batch) -> Tensor:
        """Return (N, D) float32."""
        raise NotImplementedError

    def sample(self, batch: Batch) -> Sequence[Tensor]:
        """Return, for each photo, the rows that `learn` needs of it."""
        raise NotImplementedError

    def learn(self, samples: Tensor) -> None:
        """Fit to the joined results of `sample`."""
        raise NotImplementedError

    def fit(self, images: Any) -> Self:
        """Learn from a batch, or from an iterable of photos or batches whose sizes may differ."""
        if self.learns:
            samples: list[Tensor] = []
            for part in _parts(images):
                self.follow(part)
                pixels, valid = _as_bytes(part.to(self.device))
                if not valid.all():
                    raise ValueError("images hold NaN or values outside [0, 1]: scale them, or pass uint8")
                in_batches(lambda _, batch: samples.extend(self.sample(batch)), pixels)
            if not samples:
                raise ValueError(f"{type(self).__name__}.fit needs at least one image")
            with exact_float32(self.device):
                self.learn(torch.cat(samples))
        return self

    def forward(self, images: Any) -> Tensor:
        return describe_all([self], images)[0]


def describe_all(descriptors: Sequence[Descriptor], images: Any) -> list[Tensor]:
    """Return `[d(images) for d in descriptors]`, finding points and computing SIFT only once."""
    for descriptor in descriptors:
        if not descriptor.fitted:
            raise RuntimeError(f"this {type(descriptor).__name__} is not fitted: call fit(images) first")
    if not descriptors:
        return []
    device = descriptors[0].device
    pixels, valid = _as_bytes(as_tensor(images).to(device))
    # Without a photo there is still a width to report, and a blank one reveals it.
    shown = pixels if len(pixels) else pixels.new_zeros(1, *pixels.shape[1:])
    rows: list[list[Tensor]] = []
    in_batches(lambda _, batch: rows.append([each.describe(batch) for each in descriptors]), shown)
    return [
        torch.cat(parts)[: len(pixels)].masked_fill_(~valid[:, None], torch.nan).to(descriptor.dtype)
        for descriptor, parts in zip(descriptors, zip(*rows, strict=True), strict=True)
    ]


def photos_at_once(rows: int, columns: int, device: torch.device) -> int:
    """As many photos as stay in a CPU's cache, or keep a GPU busy between launches."""
    pixels = max(rows * columns, 128 * 128)  # some descriptors enlarge small photos
    return max(1, (1 << 19 if device.type == "cpu" else 1 << 24) // pixels)


def in_batches(work: Callable[[slice, Batch], None], pixels: Tensor) -> None:
    """Call `work` on consecutive batches under exact float32, on smaller ones if GPU memory runs short."""
    device = pixels.device
    share = piece_bytes(device) // photos_at_once(pixels.shape[2], pixels.shape[3], device)
    with exact_float32(device):
        in_pieces(lambda part: work(part, Batch(pixels[part])), len(pixels), share, device)


def checked_batch(images: Any, device: torch.device) -> Batch:
    """The whole input as one batch, for modules whose output is not a row per photo."""
    pixels, valid = _as_bytes(as_tensor(images).to(device))
    return Batch(pixels * valid[:, None, None, None])


def floats(batch: Batch) -> Tensor:
    """The pixels in [0, 1]."""
    return batch.pixels.float().mul_(1 / 255)


def resized(batch: Batch, size: tuple[int, int]) -> Tensor:
    """The pixels in [0, 1], stretched to (rows, columns)."""
    return functional.interpolate(batch.shared(floats), size, mode="bilinear", antialias=True)


def as_pair(name: str, size: int | Sequence[int]) -> tuple[int, int]:
    rows, columns = several(name, size, 2, 4096)
    return rows, columns


def several(name: str, value: Any, count: int, most: int) -> tuple[int, ...]:
    """`count` whole numbers, from as many or from one that stands for all."""
    values = list(value) if np.ndim(value) else [value] * count
    if len(values) != count:
        raise ValueError(f"{name} must be one number or {count}, got {value!r}")
    return tuple(positive(name, each, most) for each in values)


def positive(name: str, value: Any, most: int) -> int:
    if not hasattr(value, "__index__") or not 1 <= value <= most:
        raise ValueError(f"{name} must be a whole number from 1 to {most:,}, got {value!r}")
    return int(value)


def checked_seed(seed: Any) -> int:
    if not hasattr(seed, "__index__") or not 0 <= seed < 1 << 63:
        raise ValueError(f"random_state must be a whole number, 0 or more, got {seed!r}")
    return int(seed)


def check_length(length: int) -> None:
    if length > MAX_LENGTH:
        raise ValueError(
            f"{length:,} values a photo pass the limit of {MAX_LENGTH:,}: use fewer bins or regions"
        )


def _parts(images: Any) -> Iterable[Tensor]:
    for item in [images] if hasattr(images, "shape") else images:
        part = as_tensor(item[0] if isinstance(item, tuple | list) else item)  # (images, labels)
        yield part[None] if part.ndim == 3 and item is not images else part


def _as_bytes(images: Tensor) -> tuple[Tensor, Tensor]:
    """Return (N, 3, H, W) uint8, and for each photo whether its values were in range."""
    if images.ndim != 4 or images.shape[1] not in (1, 3) or 0 in images.shape[2:]:
        raise ValueError(f"images must have the shape (N, 1 or 3, H, W), got {tuple(images.shape)}")
    if images.dtype == torch.uint8:
        valid = torch.ones(len(images), dtype=torch.bool, device=images.device)
    elif images.is_floating_point():
        valid = (images - 0.5).abs().amax((1, 2, 3)) <= 1  # resampling may overshoot a little
        images = images.float().nan_to_num().clamp_(0, 1).mul_(255).round_().byte()
    else:
        raise TypeError(f"images must be uint8 or float, got {images.dtype}")
    return images.expand(-1, 3, -1, -1).contiguous(), valid
