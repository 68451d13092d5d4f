"""The solver for tall features: Newton's method on the weights themselves, in float64."""

import torch
from torch import Tensor

from ..progress import task
from .matrix import FeatureMatrix
from .objective import (
    Patience,
    Problems,
    Solution,
    first_cost,
    next_costs,
    objective,
    slacks,
    solve_positive,
    step_lengths,
)

MOST_DIRECT_COLUMNS = 2048  # up to here, factoring each Hessian beats conjugate gradients

_MOST_INNER_STEPS = 250


def solve_primal(matrix: FeatureMatrix, problems: Problems, start: Tensor | None = None) -> Solution:
    """Solve from zero, or from the weights `start`."""
    C, count = problems.C, len(problems.targets)
    every_row = torch.arange(matrix.rows, device=matrix.device)
    weights = (
        every_row.new_zeros(count, matrix.columns, dtype=torch.float64) if start is None else start.double()
    )
    outputs = matrix.times(weights)
    whole = matrix.scatter(every_row) if matrix.columns <= MOST_DIRECT_COLUMNS else None
    gaps = weights.new_zeros(count)
    costs = gaps + (C if start is not None or whole is None else first_cost(whole.trace() / matrix.rows, C))
    unsolved = torch.arange(count, device=matrix.device)
    patience = Patience(gaps)
    with task("Solving the SVM", count) as advance:
        for step in range(problems.max_iter + 1):
            targets, current = problems.targets[unsolved], weights[unsolved]
            slack = slacks(targets, outputs[unsolved])
            pull = 2 * matrix.weighted_sum(targets * slack.clamp(min=0), every_row)
            # With the multipliers 2C·slack, the duality gap is half the gradient's squared length.
            gap = (current - C * pull).square().sum(1) / 2
            values = objective(current.square().sum(1), slack, C)
            gaps[unsolved] = gap / values
            going = (
                (gaps[unsolved] > problems.tol) & patience.lasts(unsolved, values, costs == C)
            ).nonzero()[:, 0]
            advance(len(unsolved) - len(going))
            unsolved, costs, targets, current, slack, pull = (
                each[going] for each in (unsolved, costs, targets, current, slack, pull)
            )
            if not len(unsolved) or step == problems.max_iter:
                break
            descent = costs[:, None] * pull - current
            if whole is None:
                direction = _conjugate_gradients(matrix, slack > 0, descent, C)
            else:
                systems = zip(slack > 0, descent, costs, strict=True)
                direction = torch.stack([_factor(matrix, whole, *system) for system in systems])
                direction = torch.where(direction.isnan(), descent, direction)
            change = matrix.times(direction)
            slope, curvature = (current * direction).sum(1), direction.square().sum(1)
            lengths = step_lengths(slope, curvature, slack, targets * change, costs)
            weights[unsolved] += lengths * direction
            outputs[unsolved] += lengths * change
            costs = next_costs(costs, slack, slacks(targets, outputs[unsolved]), C)
    return Solution(weights, outputs, float(gaps.max()), step)


def _factor(matrix: FeatureMatrix, whole: Tensor, inside: Tensor, right: Tensor, C: Tensor) -> Tensor:
    """Solve one Newton system, (I + 2C·XᵀX)·d = right over the rows `inside` the margin."""
    rows = inside.nonzero()[:, 0]
    hessian = (
        matrix.scatter(rows)
        if 2 * len(rows) < matrix.rows
        else whole - matrix.scatter((~inside).nonzero()[:, 0])
    )
    hessian.mul_(2 * C).diagonal().add_(1)
    return solve_positive(hessian, right)


def _conjugate_gradients(matrix: FeatureMatrix, inside: Tensor, right: Tensor, C: float) -> Tensor:
    """Solve all the Newton systems roughly, with two passes a step over the rows that any of them has."""
    rows = inside.any(0).nonzero()[:, 0]
    inside = inside[:, rows]
    solution, residual, search = torch.zeros_like(right), right, right
    size = right.square().sum(1, keepdim=True)
    enough = size / 100
    for _ in range(_MOST_INNER_STEPS):
        going = size > enough
        if not going.any():
            break
        curved = search + 2 * C * matrix.weighted_sum(matrix.times(search, rows) * inside, rows)
        length = torch.where(going, size / (search * curved).sum(1, keepdim=True), 0)
        solution, residual = solution + length * search, residual - length * curved
        size, previous = residual.square().sum(1, keepdim=True), size
        search = residual + torch.where(going, size / previous, 0) * search
    return solution
