"""One stage of a PCANet: a fixed convolution, and the patch moment that it was learnt from."""

import torch
from torch import Tensor

from .._core.model import Model
from .moments import leading_filters
from .responses import filter_maps


class Stage(Model):
    """A bank of `filters` per group, shared by the group's maps.

    `weight` has `conv2d`'s layout, `(groups·filters, channels, k1, k2)`. It and `moment` are empty
    until the stage has learnt.
    """

    weight: Tensor
    moment: Tensor

    def __init__(self, groups: int, channels: int, filters: int, kernel_size: tuple[int, int]) -> None:
        super().__init__()
        most = channels * (kernel_size[0] * kernel_size[1] - 1)
        if filters > most:
            raise ValueError(
                f"{filters} filters are too many for {kernel_size[0]}×{kernel_size[1]} patches of {channels} "
                f"channel(s), which have {most} directions once their mean is removed: "
                "use fewer filters or a larger kernel_size"
            )
        self.groups, self.channels, self.filters, self.kernel_size = groups, channels, filters, kernel_size
        self.taps = channels * kernel_size[0] * kernel_size[1]
        self.register_buffer("weight", torch.empty(0, dtype=torch.float32))
        self.register_buffer("moment", torch.empty(0, dtype=torch.float64))

    def solve(self, moment: Tensor) -> tuple[Tensor, bool]:
        """Return a moment's bank `(groups, filters, channels, k1, k2)`, and whether it needs float64."""
        filters, needs_float64 = leading_filters(moment, self.filters, self.channels)
        return filters.unflatten(2, (-1, *self.kernel_size)), needs_float64

    def draw(self, generator: torch.Generator) -> None:
        """Take Gaussian filters of unit length. Like learnt ones, each sums to zero in each channel."""
        shape = self.groups * self.filters, self.channels, *self.kernel_size
        weight = torch.randn(shape, generator=generator, dtype=torch.float32, device="cpu")
        weight = weight - weight.mean((2, 3), keepdim=True)
        self.weight = (weight / weight.square().sum((1, 2, 3), keepdim=True).sqrt()).to(self.device)
        self.moment = self.moment.new_zeros(self.groups, self.taps, self.taps)

    def bank(self) -> Tensor:
        """Return the filters as `(groups, filters, channels, k1, k2)`."""
        if not self.weight.numel():
            raise RuntimeError("this PCANet is not fitted: call fit, or load a saved one")
        return self.weight.unflatten(0, (self.groups, self.filters))

    def forward(self, maps: Tensor) -> Tensor:
        """Filter `(N, groups·maps·channels, H, W)` into `(N, groups·maps·filters, H, W)`."""
        maps = maps.detach().to(self.device, torch.float32).contiguous()
        return filter_maps(maps.unflatten(1, (self.groups, -1, self.channels)), self.bank()).flatten(1, 3)

    def _check(self) -> None:
        found = [(tuple(tensor.shape), tensor.dtype) for tensor in (self.weight, self.moment)]
        expected = [
            ((self.groups * self.filters, self.channels, *self.kernel_size), torch.float32),
            ((self.groups, self.taps, self.taps), torch.float64),
        ]
        if found != expected and (self.weight.numel() or self.moment.numel()):
            raise ValueError(f"a stage's weight and moment are {found}, but these settings need {expected}")
