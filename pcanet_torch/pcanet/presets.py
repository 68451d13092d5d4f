"""The published settings, and the preparation of images that each expects."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from .._core.arrays import as_tensor
from .._io.datasets import Images, image_batches, is_one_image, needs_decoding
from .._io.images import stretch
from ..color import as_float, rgb_to_hsy


class Preset(NamedTuple):
    """The side and colour space of a preset's images, and where it departs from `PCANet`'s defaults."""

    size: int
    space: str
    settings: dict[str, Any]


_PRESETS = {
    "lifeclef2015": Preset(128, "hsy", {}),
    "mnist": Preset(28, "grey", {"in_channels": 1, "filters": (8, 8), "block_size": 7, "block_overlap": 0.5}),
    "cifar10": Preset(
        32,
        "rgb",
        {
            "filters": (40, 8),
            "kernel_size": 5,
            "block_size": 8,
            "block_overlap": 0.5,
            "per_channel": False,
            "pyramid": (4, 2, 1),
            "normalize": "l2",
        },
    ),
}


def find_preset(name: str) -> Preset:
    """Return the preset of that name."""
    if name not in _PRESETS:
        raise ValueError(f"unknown preset {name!r}: choose one of {', '.join(_PRESETS)}")
    return _PRESETS[name]


class Prepare(nn.Module):
    """Resize RGB or grey images to a square, and convert them to "hsy", "rgb" or "grey" in [0, 1].

    One image, as `(C, H, W)`, a path or a PIL image, gives `(C, size, size)`, so it can be a Dataset's
    transform. A batch, a folder or a list of paths or PIL images gives `(N, C, size, size)`.
    """

    def __init__(self, size: int, space: str) -> None:
        super().__init__()
        self.size, self.space = size, space

    def forward(self, given: Images, /) -> Tensor:
        """Return the images as float32, resized and converted."""
        if not isinstance(given, Tensor) and needs_decoding(given):
            prepared = torch.cat([self.forward(batch) for batch in image_batches(given)])
            return prepared[0] if is_one_image(given) else prepared
        images = as_tensor(given)  # type: ignore[arg-type]
        if images.ndim not in (3, 4) or images.shape[-3] not in (1, 3):
            raise ValueError(
                f"expected RGB or grey images (N, 3 or 1, H, W), got shape {tuple(images.shape)}"
            )
        if images.ndim == 3:
            return self.forward(images[None])[0]
        size = self.size, self.size
        pixels = as_float(images) if images.shape[2:] == size else stretch(images, size)
        if self.space == "grey":
            return pixels if pixels.shape[1] == 1 else rgb_to_hsy(pixels)[:, 2:]
        pixels = pixels.expand(-1, 3, -1, -1)
        return (
            rgb_to_hsy(pixels) if self.space == "hsy" else pixels.clone(memory_format=torch.contiguous_format)
        )

    def extra_repr(self) -> str:
        return f"size={self.size}, space={self.space!r}"
