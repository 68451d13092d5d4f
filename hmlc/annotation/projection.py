"""A descriptor's principal components, on which trees split better than on thousands of raw bins."""

from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

from pcanet_torch._core.model import Model

_POWER_ROUNDS = 2


class Projection(Model):
    """(N, D) to (N, at most `n_components`), strongest first, with a total variance of 1.

    Histograms and other descriptors that are never negative have their square roots taken first.
    """

    root: Tensor
    mean: Tensor
    axes: Tensor
    spread: Tensor

    def __init__(self, n_components: int, random_state: int) -> None:
        super().__init__()
        self.n_components = n_components
        self.random_state = random_state
        for name in "root", "mean", "axes", "spread":
            self.register_buffer(name, torch.empty(0))

    def fit(self, rows: Tensor) -> Self:
        """Find the axes by subspace iteration from a random start. `rows` is overwritten."""
        self.root = rows.min() >= 0
        rows = rows.sqrt_() if self.root else rows
        self.mean = rows.mean(0)
        rows -= self.mean
        spread = rows.norm(dim=1).square().mean().sqrt()
        self.spread = torch.where(spread > 1e-6 * self.mean.norm(), spread, 1)  # not the noise of a constant
        rows /= self.spread
        width = min(self.n_components + 16, *rows.shape)
        generator = torch.Generator().manual_seed(self.random_state)
        basis = torch.randn(len(rows), width, generator=generator, dtype=torch.float32, device="cpu")
        basis = basis.to(rows.device)
        for _ in range(_POWER_ROUNDS):
            basis = torch.linalg.qr(rows @ (rows.T @ basis)).Q
        axes, sizes, _ = torch.linalg.svd(rows.T @ basis, full_matrices=False)
        # An axis along which the rows differ only by rounding would have trees split on noise.
        axes = axes * torch.where(axes.sum(0) < 0, -1, 1) * (sizes > 1e-4 * len(rows) ** 0.5)
        self.axes = axes[:, : self.n_components].contiguous()
        return self

    def forward(self, rows: Tensor) -> Tensor:
        centred = torch.where(self.root, rows.clamp(min=0).sqrt_(), rows).sub_(self.mean)
        # The axes capture more of the photos that they came from than of new ones. Keeping each
        # photo's full distance from the mean puts both on one scale.
        distances = centred.norm(dim=1, keepdim=True).div_(self.spread)
        return functional.normalize((centred @ self.axes).div_(self.spread)) * distances
