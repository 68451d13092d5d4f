"""The objective that both solvers minimise, per problem: ½‖w‖² + C·Σ max(0, 1 − y·wᵀx)².

Arrays are `(problems, rows)`. A target y is 1, -1, or 0 for a row that the problem leaves out.
"""

from typing import NamedTuple

import torch
from torch import Tensor

_SEARCH_STEPS = 60


class Problems(NamedTuple):
    targets: Tensor
    kept: int  # how many leading problems' weights are wanted
    C: float
    tol: float
    max_iter: int


class Solution(NamedTuple):
    weights: Tensor  # of at least the kept problems
    outputs: Tensor
    gap: float  # the largest duality gap, as a share of its problem's objective
    steps: int


def slacks(targets: Tensor, outputs: Tensor) -> Tensor:
    """Return how far each row falls short of its margin. It is negative beyond the margin."""
    return targets.abs() - targets * outputs


def objective(squared_norms: Tensor, slack: Tensor, C: float) -> Tensor:
    return squared_norms / 2 + C * slack.clamp(min=0).square().sum(1) + torch.finfo(slack.dtype).tiny


def first_cost(mean_square: Tensor, C: float) -> Tensor:
    """Return a cost at which rows of this mean squared length pose an easy problem.

    Where classes are all but separable, searched Newton steps at the true C are tiny and number in the
    hundreds. Raising the cost as they go takes a few dozen.
    """
    return (100 / mean_square).clamp(max=C)


def next_costs(costs: Tensor, before: Tensor, after: Tensor, C: float) -> Tensor:
    """Raise the cost of each problem whose step, going by the slacks, took hardly a row across the margin."""
    settled = 200 * ((before > 0) != (after > 0)).sum(1) <= (before > 0).sum(1)
    return torch.where(settled, 10 * costs, costs).clamp(max=C)


class Patience:
    """Tells when searched steps at the true C have stopped lowering an objective: only rounding is left."""

    def __init__(self, like: Tensor) -> None:
        self.lowest, self.idle = torch.full_like(like, torch.inf), torch.zeros_like(like)

    def lasts(self, problems: Tensor, values: Tensor, final: Tensor) -> Tensor:
        """Note the objective `values` of some `problems`, where their costs are `final`."""
        values = values.where(final, torch.inf)
        self.idle[problems] += final & (values >= self.lowest[problems])
        self.lowest[problems] = self.lowest[problems].minimum(values)
        return self.idle[problems] < 8


def step_lengths(slope: Tensor, curvature: Tensor, slack: Tensor, gain: Tensor, C: Tensor) -> Tensor:
    """Return the `(problems, 1)` lengths t that minimise the objective along `w + t·d`, at a C each.

    `slope` is w·d, `curvature` is d·d, and `gain` is what a unit step adds to each row's margin.
    The derivative is piecewise linear, so Newton steps inside a shrinking bracket end on its root.
    """
    length = torch.ones_like(slope)
    low, high = torch.zeros_like(slope), torch.full_like(slope, torch.inf)
    for _ in range(_SEARCH_STEPS):
        left = torch.addcmul(slack, length[:, None], gain, value=-1)
        pulling = gain * (left > 0)
        first = slope + length * curvature - 2 * C * torch.linalg.vecdot(pulling, left)
        second = curvature + 2 * C * torch.linalg.vecdot(pulling, gain)
        proposal = length - (first / second).nan_to_num(0, 0, 0)
        settled = (proposal - length).abs() <= 1e-6 * length
        if settled.all():
            return proposal[:, None]
        low, high = torch.where(first < 0, length, low), torch.where(first > 0, length, high)
        length = torch.where(settled | (proposal > low) & (proposal < high), proposal, (low + high) / 2)
    return length[:, None]


def solve_positive(systems: Tensor, right: Tensor) -> Tensor:
    """Solve positive definite systems `(..., n, n)` for `(..., n)`. One that is not gives NaN."""
    lower, failed = torch.linalg.cholesky_ex(systems.mT)  # the same matrices, in LAPACK's layout
    halfway = torch.linalg.solve_triangular(lower, right[..., None], upper=False)
    solved = torch.linalg.solve_triangular(lower.mT, halfway, upper=True)[..., 0]
    return solved.masked_fill(failed[..., None] > 0, torch.nan)
