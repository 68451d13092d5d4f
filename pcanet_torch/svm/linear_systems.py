"""Positive definite systems, many at once: exactly by factoring, or approximately by conjugate gradients."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.linalg import vecdot


def solve_positive(systems: Tensor, right: Tensor) -> Tensor:
    """Solve systems `(..., n, n)` for `(..., n)`. One that is not positive definite gives NaN.

    Only their upper triangles are read, and they are overwritten.
    """
    lower = systems.mT  # in LAPACK's layout
    failed = torch.empty(systems.shape[:-2], dtype=torch.int32, device=systems.device)
    torch.linalg.cholesky_ex(lower, out=(lower, failed))
    halfway = torch.linalg.solve_triangular(lower, right[..., None], upper=False)
    solved = torch.linalg.solve_triangular(lower.mT, halfway, upper=True)[..., 0]
    return solved.masked_fill(failed[..., None] > 0, torch.nan)


def conjugate_gradients(
    multiply: Callable[[Tensor], Tensor],
    precondition: Callable[[Tensor], Tensor],
    right: Tensor,
    share: float,
    most_steps: int,
) -> tuple[Tensor, bool]:
    """Solve a system for each row of `right`, until the residual is that `share` of it.

    Returns the solutions, and whether all got there. `multiply` is given zeros for those that already have.
    """
    solution, residual = torch.zeros_like(right), right.clone()
    search = precondition(right)
    size = vecdot(residual, search)[:, None]
    enough = size * share**2
    for _ in range(most_steps):
        going = size > enough
        if not going.any():
            return solution, bool(((size >= 0) & size.isfinite()).all() & solution.isfinite().all())
        search = search * going
        curved = multiply(search)
        length = (size / vecdot(search, curved)[:, None]).where(going, 0)
        solution.addcmul_(length, search)
        eased = precondition(residual.addcmul_(length, curved, value=-1))
        size, previous = vecdot(residual, eased)[:, None], size
        search = eased.addcmul((size / previous).where(going, 0), search)
    return solution, False
