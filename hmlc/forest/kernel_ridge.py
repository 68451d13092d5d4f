"""Kernel ridge regression, with each training row's answer from a fit that has not seen it.

With a kernel matrix K, targets Y and a ridge λ, the coefficients are (K + λI)⁻¹Y. Leaving rows out needs no
second fit: their residuals follow from the matching block of that inverse. Where there are too many rows
for K, the answers are built on a subset, the landmarks, and all rows still count (Nyström's method).
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor, linalg

from pcanet_torch._core import ranks

_JITTER = 1e-3  # on the landmarks' kernel, which is singular if two are alike
_ROWS_AT_ONCE = 2048
_COLUMNS_AT_ONCE = 512


class RidgeFit(NamedTuple):
    """A new row's answer is its kernel values with the landmarks, times `coefficients` (M, L).

    `left_out` (N, L) has each training row's answer from a fit without that row and its group.
    """

    coefficients: Tensor
    left_out: Tensor


def spread_evenly(total: int, most: int, device: torch.device | str = "cpu") -> Tensor:
    """Return at most `most` positions at even steps through `range(total)`."""
    count = min(total, most)
    return torch.arange(count, device=device) * total // max(count, 1)


def fit_exactly(kernel: Tensor, targets: Tensor, ridge: float, groups: Tensor | None = None) -> RidgeFit:
    """Fit with every row as a landmark, in time N³.

    Args:
        kernel: (N, N) float32. It is overwritten.
        targets: (N, L) float32, centred: there is no intercept.
        ridge: What is added to the kernel's diagonal.
        groups: (N,) integers. Rows of one value are left out together.
    """
    roots = _inverse(_factor(kernel, ridge)).T  # roots @ roots.T is the inverse of K + λI
    coefficients = roots @ (roots.T @ targets)
    residuals = coefficients / linalg.vector_norm(roots, dim=1, keepdim=True).square()
    for rows in _shared_rows(groups):
        block = roots[rows]
        residuals[rows] = linalg.solve(block @ block.mT, coefficients[rows])
    return RidgeFit(coefficients, targets - residuals)


def fit_on_landmarks(
    kernel: Callable[[Tensor], Tensor],
    landmarks: Tensor,
    targets: Tensor,
    ridge: float,
    groups: Tensor | None = None,
    by_ranks: bool = False,
) -> RidgeFit:
    """Fit N rows on M landmarks, in time N·M² and memory M². If all rows are landmarks the fit is exact.

    In the basis that whitens the landmarks' kernel, this is ordinary ridge regression.

    Args:
        kernel: From n row numbers to those rows' (n, M) float32 kernel values with the landmarks.
        landmarks: (M,) row numbers in rising order, such as those of `spread_evenly`.
        targets, ridge, groups: As for `fit_exactly`.
        by_ranks: Whether the ranks, which all pass the same arguments, take turns at the rows.
    """
    if len(landmarks) == len(targets):
        return fit_exactly(kernel(landmarks), targets, ridge, groups)
    own = slice(ranks.rank(), None, ranks.size()) if by_ranks else slice(None)
    add_up = ranks.add_up if by_ranks else torch.as_tensor
    whiten = _factor(kernel(landmarks).double(), _JITTER)
    parts = torch.arange(len(targets), device=targets.device).split(_ROWS_AT_ONCE)
    gram, sums = torch.zeros_like(whiten), whiten.new_zeros(len(whiten), targets.shape[1])
    for rows in parts[own]:
        basis = linalg.solve_triangular(whiten, kernel(rows).T, upper=False)
        gram.addmm_(basis, basis.T)
        sums.addmm_(basis, targets[rows])
    factor = _factor(add_up(gram).double(), ridge)
    weights = linalg.solve_triangular(factor, add_up(sums), upper=False)
    whiten = whiten @ factor  # in this basis the hat matrix is basis @ basis.T

    left_out = torch.zeros_like(targets)
    alone = torch.ones(len(targets), dtype=torch.bool, device=targets.device)
    shared = list(_shared_rows(groups))
    for rows in shared:
        alone[rows] = False
    for rows in [*shared, *alone.nonzero().split(_ROWS_AT_ONCE)][own]:
        basis = linalg.solve_triangular(whiten, kernel(rows.flatten()).T, upper=False).T
        basis = basis.unflatten(0, rows.shape)
        left_out[rows] = targets[rows] - _residuals_without(basis, targets[rows] - basis @ weights)
    return RidgeFit(linalg.solve_triangular(whiten.T, weights, upper=True).contiguous(), add_up(left_out))


def _residuals_without(basis: Tensor, residuals: Tensor) -> Tensor:
    """Return (I − BBᵀ)⁻¹ `residuals` for each group's `basis` B, solving in the smaller of its two sides."""
    size, width = basis.shape[1:]
    identity = torch.eye(min(size, width), dtype=basis.dtype, device=basis.device)
    if size <= width:
        return linalg.solve(identity - basis @ basis.mT, residuals)
    return residuals + basis @ linalg.solve(identity - basis.mT @ basis, basis.mT @ residuals)


def _shared_rows(groups: Tensor | None) -> Iterator[Tensor]:
    """Yield the row numbers of groups of two or more, as (groups, size) batches."""
    if groups is None:
        return
    _, codes, counts = groups.unique(return_inverse=True, return_counts=True)
    order = codes.argsort(stable=True)
    sizes = counts[codes[order]]
    for size in counts[counts > 1].unique().tolist():
        yield from order[sizes == size].view(-1, size).split(max(1, _ROWS_AT_ONCE // size))


def _factor(matrix: Tensor, added: float) -> Tensor:
    """Return the Cholesky factor of `matrix` + `added` · I as float32. That sum is left in `matrix`."""
    matrix.diagonal().add_(added)
    return linalg.cholesky(matrix).float()


def _inverse(factor: Tensor) -> Tensor:
    """Invert a lower triangular matrix in place. Skipping the zeros takes a third of the time of a solve."""
    size, half = len(factor), len(factor) // 2
    if size <= _COLUMNS_AT_ONCE:
        identity = torch.eye(size, dtype=factor.dtype, device=factor.device)
        return factor.copy_(linalg.solve_triangular(factor, identity, upper=False))
    first, below, last = factor[:half, :half], factor[half:, :half], factor[half:, half:]
    below.copy_(
        linalg.solve_triangular(
            first, linalg.solve_triangular(last, below, upper=False), upper=False, left=False
        )
    ).neg_()
    _inverse(first)
    _inverse(last)
    return factor
