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
from pcanet_torch._core.private import product

_JITTER = 1e-3  # on the landmarks' kernel, which is singular if two are alike
_ROWS_AT_ONCE = 2048
_COLUMNS_AT_ONCE = 384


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


def squared_distances(rows: Tensor, others: Tensor, other_squares: Tensor | None = None) -> Tensor:
    """Return (N, M) squared distances. `other_squares` are the squared lengths of `others`, if known."""
    other_squares = others.square().sum(1) if other_squares is None else other_squares
    distances = torch.addmm(other_squares, rows, others.T, alpha=-2)
    return distances.add_(rows.square().sum(1, keepdim=True)).clamp_(min=0)


def fit_exactly(kernel: Tensor, targets: Tensor, ridge: float, groups: Tensor | None = None) -> RidgeFit:
    """Fit with every row as a landmark, in time N³.

    Args:
        kernel: (N, N) float32. It is overwritten.
        targets: (N, L) float32, centred: there is no intercept.
        ridge: What is added to the kernel's diagonal.
        groups: (N,) integers. Rows of one value are left out together.
    """
    roots = _inverse_root(kernel, ridge)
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
    whiten = _inverse_root(kernel(landmarks).double(), _JITTER).float()
    parts = torch.arange(len(targets), device=targets.device).split(_ROWS_AT_ONCE)
    gram, sums = torch.zeros_like(whiten), whiten.new_zeros(len(whiten), targets.shape[1])
    for rows in parts[own]:
        basis = _times_upper(kernel(rows), whiten).T.contiguous()
        gram += product(basis, basis)
        sums.addmm_(basis, targets[rows])
    root = _inverse_root(add_up(gram).double(), ridge).float()
    weights = root.T @ add_up(sums)
    whiten = _times_upper(whiten, root)  # in this basis the hat matrix is basis @ basis.T

    left_out = torch.zeros_like(targets)
    alone = torch.ones(len(targets), dtype=torch.bool, device=targets.device)
    shared = list(_shared_rows(groups))
    for rows in shared:
        alone[rows] = False
    for rows in [*shared, *alone.nonzero().split(_ROWS_AT_ONCE)][own]:
        basis = _times_upper(kernel(rows.flatten()), whiten).unflatten(0, rows.shape)
        left_out[rows] = targets[rows] - _residuals_without(basis, targets[rows] - basis @ weights)
    return RidgeFit(whiten @ weights, add_up(left_out))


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


def _inverse_root(matrix: Tensor, added: float) -> Tensor:
    """Overwrite `matrix` with the upper triangular U for which UUᵀ is the inverse of `matrix` + `added` · I.

    This is a Cholesky factorisation, a panel at a time, with the factor's inverse built above the diagonal.
    Nearly all of it is products, so on an AMD processor it takes two thirds of the time of MKL's routines.
    """
    matrix.diagonal().add_(added)
    for start in range(0, len(matrix), _COLUMNS_AT_ONCE):
        own = slice(start, start + _COLUMNS_AT_ONCE)
        panel = matrix[start:, own] - product(matrix[start:, :start], matrix[own, :start])
        factor = linalg.cholesky(panel[:_COLUMNS_AT_ONCE])
        inverse = linalg.solve_triangular(factor, torch.ones_like(factor[0]).diag(), upper=False)
        matrix[own.stop :, own], matrix[own, own] = product(panel[_COLUMNS_AT_ONCE:], inverse), inverse.T
        for first in range(0, start, _COLUMNS_AT_ONCE):
            rows = matrix[first : first + _COLUMNS_AT_ONCE]
            rows[:, own] = -product(product(rows[:, first:start], matrix[own, first:start]), inverse)
    return matrix.triu_()


def _times_upper(rows: Tensor, upper: Tensor) -> Tensor:
    """Return `rows @ upper`, skipping most of the zeros of that triangular matrix."""
    starts, step = range(0, len(upper), _COLUMNS_AT_ONCE), _COLUMNS_AT_ONCE
    return torch.cat(
        [product(rows[:, : at + step], upper.T[at : at + step, : at + step]) for at in starts], 1
    )
