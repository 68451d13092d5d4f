"""The photos that descriptors are timed on."""

from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional


@cache
def photos(count: int, rows: int, columns: int) -> Tensor:
    """Random crops of scikit-learn's two sample photos, (count, 3, rows, columns) uint8."""
    from sklearn.datasets import load_sample_images

    random = np.random.default_rng(0)
    scenes = [torch.tensor(image).permute(2, 0, 1)[None] for image in load_sample_images().images]
    crops = []
    for n in range(count):
        (top, bottom), (left, right) = random.integers(1, 70, 2), random.integers(1, 100, 2)
        crop = scenes[n % 2][..., top:-bottom, left:-right]
        crops.append(functional.interpolate(crop, (rows, columns), mode="bilinear", antialias=True))
    return torch.cat(crops).contiguous()


def gray(images: Tensor) -> Tensor:
    return (images * torch.tensor([0.299, 0.587, 0.114])[:, None, None]).sum(1, keepdim=True).round().byte()
