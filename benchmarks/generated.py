"""Seeded inputs for the cases that need no real data."""

import torch
from torch import Tensor
from torch.nn.functional import interpolate


def textures(
    count: int, channels: int, height: int, width: int, device: torch.device, classes: int = 0
) -> Tensor:
    """Images in [0, 1] with detail at every scale, as photos have.

    With `classes`, image `i` is half the pattern of class `i % classes` and half noise of its own.
    """
    generator = torch.Generator(device).manual_seed(0)

    def noise(count: int) -> Tensor:
        total = torch.zeros(count, channels, height, width, device=device)
        for scale in 1, 2, 4, 8, 16:
            size = count, channels, -(-height // scale), -(-width // scale)
            coarse = torch.rand(size, generator=generator, device=device)
            total.add_(interpolate(coarse, (height, width), mode="bilinear"), alpha=scale / 31)
        return total

    images = noise(count)
    return images.lerp_(noise(classes)[torch.arange(count) % classes], 0.5) if classes else images
