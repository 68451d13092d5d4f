"""Kernel ridge regression on all descriptor sets at once, with exact leave-one-out scores."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, linalg

from pcanet_torch._core.model import Model

MOST_LANDMARKS = 6000
_RIDGE = 0.1
_JITTER = 1e-3
_ROWS_AT_ONCE = 2048
_COLUMNS_AT_ONCE = 768


class KernelRidge(Model):
    """Scores from the kernel exp(−‖x − y‖²) on the sets' projections, laid side by side.

    Up to `MOST_LANDMARKS` training photos are kept to compare with. Beyond that the others still
    count in the fit (Nyström's method), so that time grows in proportion to their number.
    """

    gains: Tensor
    landmarks: Tensor
    coefficients: Tensor
    prior: Tensor
    _wide: Tensor
    _squares: Tensor

    def __init__(self) -> None:
        super().__init__()
        for name in "gains", "landmarks", "coefficients", "prior":
            self.register_buffer(name, torch.empty(0))
        for name in "_wide", "_squares":
            self.register_buffer(name, torch.empty(0), persistent=False)

    def fit(self, sets: Sequence[Tensor], importances: Tensor, labels: Tensor) -> Tensor:
        """Fit to (N, L) labels, and return each row's scores from a fit to all the other rows."""
        self.gains = (importances / importances.sum()).sqrt()
        rows = self._joined(sets)
        count = min(len(rows), MOST_LANDMARKS)
        self.landmarks = rows[torch.arange(count, device=rows.device) * len(rows) // count].half()
        self._widen()
        self.prior = labels.float().mean(0)
        targets = labels.float() - self.prior
        left_out = self._fit_exactly(targets) if count == len(rows) else self._fit_on_landmarks(rows, targets)
        return left_out.add_(self.prior).clamp_(0, 1)

    def forward(self, sets: Sequence[Tensor]) -> Tensor:
        return torch.addmm(self.prior, self._kernel(self._joined(sets)), self.coefficients).clamp_(0, 1)

    def _fit_exactly(self, targets: Tensor) -> Tensor:
        """A row's residual when left out is its coefficient over its entry on the inverse's diagonal."""
        factor = _factor(self._kernel(self._wide), _RIDGE)
        self.coefficients = torch.cholesky_solve(targets, factor).contiguous()
        diagonal = []
        for start in range(0, len(factor), _COLUMNS_AT_ONCE):  # the factor's inverse is 0 above `start`
            corner = factor[start:, start:]
            units = torch.zeros_like(corner[:, :_COLUMNS_AT_ONCE])
            units.diagonal().fill_(1)
            diagonal.append(linalg.solve_triangular(corner, units, upper=False).square_().sum(0))
        return targets - self.coefficients / torch.cat(diagonal)[:, None]

    def _fit_on_landmarks(self, rows: Tensor, targets: Tensor) -> Tensor:
        """In the basis that whitens the landmarks' kernel, this is ordinary ridge regression."""
        # float64, because photos may be all but equal and the jitter is small.
        whiten = _factor(self._kernel(self._wide).double(), _JITTER)

        def features(part: Tensor) -> Tensor:
            return linalg.solve_triangular(whiten, self._kernel(part).T, upper=False)

        gram, sums = torch.zeros_like(whiten), whiten.new_zeros(len(whiten), targets.shape[1])
        parts = list(zip(rows.split(_ROWS_AT_ONCE), targets.split(_ROWS_AT_ONCE), strict=True))
        for part, wanted in parts:
            basis = features(part)
            gram.addmm_(basis, basis.T)
            sums.addmm_(basis, wanted)
        factor = _factor(gram.double(), _RIDGE)
        weights = torch.cholesky_solve(sums, factor)
        self.coefficients = linalg.solve_triangular(whiten.T, weights, upper=True).contiguous()

        left_out = []
        for part, wanted in parts:
            basis = features(part)
            leverage = linalg.solve_triangular(factor, basis, upper=False).square_().sum(0)[:, None]
            left_out.append((basis.T @ weights - leverage * wanted) / (1 - leverage))
        return torch.cat(left_out)

    def _joined(self, sets: Sequence[Tensor]) -> Tensor:
        return torch.cat([rows * gain for rows, gain in zip(sets, self.gains, strict=True)], 1)

    def _kernel(self, rows: Tensor) -> Tensor:
        exponents = torch.addmm(self._squares, rows, self._wide.T, beta=-1, alpha=2)
        return exponents.sub_(rows.square().sum(1, keepdim=True)).clamp_(-30, 0).exp_()

    def _widen(self) -> None:
        """Doing this for each call would cost more than all the rest of one photo's answer."""
        self._wide = self.landmarks.float()
        self._squares = linalg.vector_norm(self._wide, dim=-1).square_()

    def _load_from_state_dict(self, *args: Any) -> None:
        super()._load_from_state_dict(*args)
        self._widen()


def _factor(matrix: Tensor, added: float) -> Tensor:
    """The Cholesky factor of `matrix` + `added` · I as float32, overwriting `matrix`."""
    matrix.diagonal().add_(added)
    return linalg.cholesky(matrix).float()
