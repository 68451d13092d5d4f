"""The objective that both solvers minimise, per problem: ½‖w‖² + C·Σ max(0, 1 − y·wᵀx)².

Arrays are `(problems, rows)`. A target is y, which is 1 or -1, times the root of the row's weight: so it is
0 for a row that the problem leaves out. An intercept is the weight of a last column of ones.
Each rank holds only its own rows of these arrays, and sums over the rows run across the ranks.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.linalg import vecdot

from .._core import ranks

_SEARCH_STEPS = 60
_SEARCH_SHARE = 0.03  # of a step's length, to within which it is sought


class Problems(NamedTuple):
    """Two-class problems on the same rows, and when to stop solving them."""

    targets: Tensor
    kept: int  # how many leading problems' weights are wanted
    C: float
    tol: float
    max_iter: int
    most_support: float = math.inf  # the dual solver gives up on a problem with more rows inside its margin


class Solution(NamedTuple):
    """What a solver returns."""

    weights: Tensor  # of at least the kept problems
    biases: Tensor
    outputs: Tensor
    gap: float  # the largest duality gap, as a share of its problem's objective
    steps: int


def slacks(targets: Tensor, outputs: Tensor) -> Tensor:
    """Return how far each row falls short of its margin. It is negative beyond the margin."""
    return targets.abs() - targets * outputs


def objective(squared_norms: Tensor, slack: Tensor, C: float) -> Tensor:
    """Return each problem's objective. It is never 0, so that it can divide."""
    loss = ranks.add_up(slack.clamp(min=0).square_().sum(1))
    return squared_norms / 2 + C * loss + torch.finfo(slack.dtype).tiny


def first_cost(mean_square: float, C: float) -> float:
    """Return a cost at which rows of this mean squared length pose an easy problem.

    Where classes are all but separable, searched Newton steps at the true C are tiny and number in the
    hundreds. Raising the cost as they go takes a few dozen.
    """
    return 100 / mean_square if 100 < mean_square * C < math.inf else C


def next_costs(costs: Tensor, before: Tensor, after: Tensor, C: float) -> Tensor:
    """Raise the cost of each problem whose step hardly changed which rows are inside the margin."""
    settled = ranks.add_up(200 * (before != after).count_nonzero(1) - before.count_nonzero(1)) <= 0
    return torch.where(settled, 10 * costs, costs).clamp(max=C)


class Patience:
    """Tells when searched steps at the true C have stopped lowering an objective: only rounding is left."""

    def __init__(self, like: Tensor) -> None:
        self.lowest, self.idle = torch.full_like(like, torch.inf), torch.zeros_like(like)

    def lasts(self, problems: Tensor, values: Tensor, final: Tensor) -> Tensor:
        """Return which `problems` go on, noting their objective `values` where the costs are `final`."""
        values = values.where(final, torch.inf)
        self.idle[problems] += final & (values >= self.lowest[problems])
        self.lowest[problems] = self.lowest[problems].minimum(values)
        return self.idle[problems] < 8


def step_lengths(slope: Tensor, curvature: Tensor, slack: Tensor, gain: Tensor, C: Tensor) -> Tensor:
    """Return the `(problems, 1)` lengths t that minimise the objective along `w + t·d`, at a C each.

    `slope` is w·d, `curvature` is d·d, and `gain` is what a unit step adds to each row's margin.
    The derivative is piecewise linear, so Newton steps inside a shrinking bracket end on its root.
    """
    length, doubled, left = torch.ones_like(slope), 2 * C, slack - gain
    low, high = torch.zeros_like(slope), torch.full_like(slope, torch.inf)
    squares = gain.square()
    for _ in range(_SEARCH_STEPS):
        pull, bend = ranks.add_up(
            torch.stack([vecdot(left.clamp_(min=0), gain), vecdot(left.sign_(), squares)])
        )
        falling = doubled * pull - slope.addcmul(length, curvature)
        move = (falling / curvature.addcmul(doubled, bend)).nan_to_num_(0, 0, 0)
        proposal, settled = length + move, move.abs() <= _SEARCH_SHARE * length
        if settled.all():
            return proposal[:, None]
        low, high = length.where(move > 0, low), length.where(move < 0, high)
        length = proposal.where(settled | (proposal > low) & (proposal < high), low.lerp(high, 0.5))
        torch.addcmul(slack, length[:, None], gain, value=-1, out=left)
    return length[:, None]
