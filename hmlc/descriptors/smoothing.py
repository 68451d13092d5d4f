"""Gaussian blur and derivatives of planes (N, H, W), whose edges count as repeated outwards."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from pcanet_torch._core.backend import kernel, operator


def blur(planes: Tensor, sigma: float) -> Tensor:
    """Return the planes blurred by a Gaussian that is cut off at three times `sigma`."""
    radius = math.ceil(3 * sigma)
    offsets = torch.arange(-radius, radius + 1, dtype=torch.float32, device=planes.device)
    return separable_filter(planes.contiguous(), offsets.square_().mul_(-0.5 / sigma**2).softmax(0))


@operator(lambda planes, taps: torch.empty_like(planes))
@kernel(cpu="smoothing_numba", cuda="smoothing_triton")
def separable_filter(planes: Tensor, taps: Tensor) -> Tensor:
    """Filter the rows and the columns with an odd number of symmetric `taps`."""
    from kornia.filters import filter2d_separable

    if not len(planes):
        return torch.empty_like(planes)
    return filter2d_separable(planes[None], taps[None], taps[None], "replicate")[0].contiguous()


def differences(planes: Tensor) -> tuple[Tensor, Tensor]:
    """Return twice the gradient, rightwards and upwards.

    kornia's `spatial_gradient` finds the same by a convolution, which takes seven times as long on a CPU.
    """
    padded = functional.pad(planes[:, None], (1, 1, 1, 1), mode="replicate")[:, 0]
    return padded[:, 1:-1, 2:] - padded[:, 1:-1, :-2], padded[:, :-2, 1:-1] - padded[:, 2:, 1:-1]
