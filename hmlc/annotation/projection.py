"""A descriptor's principal components, on which trees and the kernel do better than on raw values."""

from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

from .compact import Compact

_POWER_ROUNDS = 2
_LEAST_CAPTURED = 0.05  # the quantile of the sample from which a row is stretched in full
_NEARLY_ONE = 0.99  # so that no root is taken of rounding noise
# In a histogram of this many values or more, the distance from the mean counts only where it is unusual.
_WIDE, _USUAL_DISTANCE = 64, 1.1
_SHORTEST_PIECE = 0.02  # a Gaussian that hardly any point fell into is not blown up to full length


class Projection(Compact):
    """(N, D) to (N, at most `n_components` + 1), strongest first, with a total variance of 1.

    First the largest values are kept from deciding alone: see `fit`.
    """

    _halved = ("axes",)

    exponent: Tensor
    pieces: Tensor
    mean: Tensor
    axes: Tensor
    spread: Tensor
    least_captured: Tensor

    def __init__(self, n_components: int, random_state: int) -> None:
        super().__init__()
        self.n_components = n_components
        self.random_state = random_state
        for name in "exponent", "pieces", "mean", "axes", "spread", "least_captured":
            self.register_buffer(name, torch.empty(0))

    def fit(self, rows: Tensor, exponent: float = 0.5, pieces: int = 1) -> Self:
        """Find the axes by subspace iteration from a random start.

        Args:
            rows: (N, D), which is overwritten.
            exponent: The power that values are raised to if none is negative.
            pieces: If more than 1, a row is this many vectors side by side, which get equal lengths.
        """
        self.exponent = rows.new_tensor(exponent if rows.min() >= 0 else 1)
        self.pieces = torch.tensor(pieces, device=rows.device)
        self._mirror()
        for part in rows.split(256):
            part.copy_(self._evened(part))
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
        self.axes = axes[:, : self.n_components].half().float().contiguous()
        captured = (rows @ self.axes).norm(dim=1) / rows.norm(dim=1).clamp(min=1e-6)
        self.least_captured = captured.quantile(_LEAST_CAPTURED).clamp(min=0.1)[None]
        return self

    def forward(self, rows: Tensor) -> Tensor:
        centred = self._evened(rows) - self.mean
        distances = centred.norm(dim=1, keepdim=True).div_(self.spread)
        components = (centred @ self.axes).div_(self.spread)
        if not len(self.least_captured):  # format 1
            return functional.normalize(components) * distances
        # A row gets unit length, but is not stretched more than the rows that the axes came from. What it
        # then lacks lies outside the axes, where no training photo does, and goes into a column of its own.
        lengths = torch.maximum(components.norm(dim=1, keepdim=True), self.least_captured * distances)
        components /= lengths.clamp(min=1e-4)
        outside = (_NEARLY_ONE - components.square().sum(1, keepdim=True)).clamp_(min=0).sqrt_()
        features = torch.cat([components, outside], 1)
        if rows.shape[1] >= _WIDE and self._pieces == 1:
            distances.div_(_USUAL_DISTANCE).clamp_(min=1)
        return features * distances

    def _evened(self, rows: Tensor) -> Tensor:
        if self._exponent != 1:
            rows = rows.clamp(min=0).pow_(self._exponent)
        if self._pieces > 1:
            rows = functional.normalize(rows.unflatten(1, (self._pieces, -1)), dim=2, eps=_SHORTEST_PIECE)
            rows = functional.normalize(rows.flatten(1))
        return rows

    def _mirror(self) -> None:
        if self.exponent.numel():
            self._exponent, self._pieces = float(self.exponent), int(self.pieces)

    def _migrate(self, state: dict[str, Tensor], prefix: str) -> None:
        super()._migrate(state, prefix)
        if (root := state.pop(prefix + "root", None)) is not None:
            state[prefix + "exponent"] = torch.where(root.bool(), 0.5, 1).float()
            state[prefix + "least_captured"] = torch.empty(0)
            state[prefix + "pieces"] = torch.ones_like(root, dtype=torch.int64)
