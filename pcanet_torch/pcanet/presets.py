"""The published settings, and the preparation of images that each expects."""

from typing import Any

import torch
from torch import Tensor, nn

from .._core.arrays import as_tensor
from ..color import as_float, rgb_to_hsy

_PRESETS: dict[str, tuple[int, str, dict[str, Any]]] = {
    "lifeclef2015": (128, "hsy", {}),
    "mnist": (28, "grey", {"in_channels": 1, "filters": (8, 8), "block_size": 7, "block_overlap": 0.5}),
    "cifar10": (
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


def find_preset(name: str) -> tuple[int, str, dict[str, Any]]:
    """Return a preset's image size and colour space, and where it departs from `PCANet`'s defaults."""
    if name not in _PRESETS:
        raise ValueError(f"unknown preset {name!r}: choose one of {', '.join(_PRESETS)}")
    return _PRESETS[name]


class Prepare(nn.Module):
    """Resize RGB or grey images to a square, and convert them to "hsy", "rgb" or "grey" in [0, 1].

    Takes `(N, C, H, W)`, `(C, H, W)` or a PIL image, so it can be a Dataset's transform.
    """

    def __init__(self, size: int, space: str) -> None:
        super().__init__()
        self.size, self.space = size, space

    def forward(self, images: Any) -> Tensor:
        from .._io.images import open_image, stretch, to_tensor

        if not isinstance(images, Tensor) and hasattr(images, "getbands"):
            images = to_tensor(open_image(images))
        images = as_tensor(images)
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
