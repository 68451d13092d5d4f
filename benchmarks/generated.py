"""Seeded inputs for the cases that need no real data."""

from pathlib import Path

import torch
from PIL import Image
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


def write_photos(folder: Path, count: int, size: tuple[int, int], suffix: str) -> list[Path]:
    """Write copies of one photo of (rows, columns)."""
    pixels = (
        (255 * textures(1, 3, size[0] // 2, size[1] // 2, torch.device("cpu"))[0]).byte().permute(1, 2, 0)
    )
    paths = [folder / f"{number}.{suffix}" for number in range(count)]
    Image.fromarray(pixels.numpy()).resize(size[::-1]).save(paths[0], quality=90)
    for path in paths[1:]:
        path.write_bytes(paths[0].read_bytes())
    return paths
