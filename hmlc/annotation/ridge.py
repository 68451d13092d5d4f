"""Kernel ridge regression on all descriptor sets at once, with exact leave-one-out scores."""

from collections.abc import Sequence

import torch
from torch import Tensor, linalg

from pcanet_torch.model import Model

MOST_LANDMARKS = 6000
_RIDGE = 0.1
_JITTER = 1e-3
_ROWS_AT_ONCE = 2048


class KernelRidge(Model):
    """Scores from the kernel exp(−‖x − y‖²) on the sets' projections, laid side by side.

    Up to `MOST_LANDMARKS` training photos are kept to compare with. Beyond that the others still
    count in the fit (Nyström's method), so that time grows in proportion to their number.
    """

    gains: Tensor
    landmarks: Tensor
    coefficients: Tensor
    prior: Tensor

    def __init__(self) -> None:
        super().__init__()
        for name in "gains", "landmarks", "coefficients", "prior":
            self.register_buffer(name, torch.empty(0))

    def fit(self, sets: Sequence[Tensor], importances: Tensor, labels: Tensor) -> Tensor:
        """Fit to (N, L) labels, and return each row's scores from a fit to all the other rows."""
        self.gains = (importances / importances.sum()).sqrt()
        rows = self._joined(sets)
        count = min(len(rows), MOST_LANDMARKS)
        self.landmarks = rows[torch.arange(count, device=rows.device) * len(rows) // count].half()
        self.prior = labels.float().mean(0)
        targets = labels.float() - self.prior

        # In the basis that whitens the landmarks' kernel, this is ordinary ridge regression.
        whiten = _factor(self._kernel(self.landmarks.float()), _JITTER)

        def features(part: Tensor) -> Tensor:
            return linalg.solve_triangular(whiten, self._kernel(part).T, upper=False)

        gram, sums = torch.zeros_like(whiten), whiten.new_zeros(count, labels.shape[1])
        parts = list(zip(rows.split(_ROWS_AT_ONCE), targets.split(_ROWS_AT_ONCE), strict=True))
        for part, wanted in parts:
            basis = features(part)
            gram.addmm_(basis, basis.T)
            sums.addmm_(basis, wanted)
        factor = _factor(gram, _RIDGE)
        weights = torch.cholesky_solve(sums, factor)
        self.coefficients = linalg.solve_triangular(whiten.T, weights, upper=True).contiguous()

        left_out = []
        for part, wanted in parts:
            basis = features(part)
            leverage = linalg.solve_triangular(factor, basis, upper=False).square_().sum(0)[:, None]
            left_out.append((basis.T @ weights - leverage * wanted) / (1 - leverage))
        return (torch.cat(left_out) + self.prior).clamp_(0, 1)

    def forward(self, sets: Sequence[Tensor]) -> Tensor:
        return torch.addmm(self.prior, self._kernel(self._joined(sets)), self.coefficients).clamp_(0, 1)

    def _joined(self, sets: Sequence[Tensor]) -> Tensor:
        return torch.cat([rows * gain for rows, gain in zip(sets, self.gains, strict=True)], 1)

    def _kernel(self, rows: Tensor) -> Tensor:
        landmarks = self.landmarks.float()
        exponents = torch.addmm(landmarks.square().sum(1), rows, landmarks.T, beta=-1, alpha=2)
        return exponents.sub_(rows.square().sum(1, keepdim=True)).clamp_(-30, 0).exp_()


def _factor(matrix: Tensor, added: float) -> Tensor:
    """The Cholesky factor of `matrix` + `added` · I, in float64 because photos may be all but equal."""
    wide = matrix.double()
    wide.diagonal().add_(added)
    return linalg.cholesky(wide).float()
