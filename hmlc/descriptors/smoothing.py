"""Gaussian blur and derivatives of planes (N, H, W), whose edges count as repeated outwards."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from pcanet_torch._core.backend import kernel, operator

from .photo_batch import constant


def blur(planes: Tensor, sigma: float) -> Tensor:
    return separable_filter(planes.contiguous(), gaussian(sigma, planes.device))


@constant
def gaussian(sigma: float) -> Tensor:
    radius = math.ceil(3 * sigma)
    return torch.arange(-radius, radius + 1, dtype=torch.float32).square_().mul_(-0.5 / sigma**2).softmax(0)


@operator(lambda planes, taps: torch.empty_like(planes))
@kernel(cpu="smoothing_numba", cuda="triton_twins")
def separable_filter(planes: Tensor, taps: Tensor) -> Tensor:
    """Filter the columns and then the rows with an odd number of symmetric `taps`."""
    if not len(planes):
        return torch.empty_like(planes)
    count, radius = len(planes), len(taps) // 2
    padded = functional.pad(planes[None], (radius,) * 4, mode="replicate")
    columns = functional.conv2d(padded, taps[:, None].expand(count, 1, -1, 1), groups=count)
    return functional.conv2d(columns, taps.expand(count, 1, 1, -1), groups=count)[0].contiguous()


def differences(planes: Tensor) -> tuple[Tensor, Tensor]:
    """Twice the gradient, rightwards and upwards."""
    padded = functional.pad(planes[:, None], (1, 1, 1, 1), mode="replicate")[:, 0]
    return padded[:, 1:-1, 2:] - padded[:, 1:-1, :-2], padded[:, :-2, 1:-1] - padded[:, 2:, 1:-1]
