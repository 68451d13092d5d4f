"""The solver for tall features: Newton's method on the weights themselves, in float64."""

from collections.abc import Callable

import torch
from torch import Tensor

from .._core.memory import empty
from .._core.progress import task
from .feature_matrix import FeatureMatrix
from .hessians import MOST_ITERATIVE_STEPS, NewtonSystems, problems_at_once
from .objective import Patience, Problems, Solution, first_cost, next_costs, objective, slacks, step_lengths


def solve_primal(matrix: FeatureMatrix, problems: Problems, start: Solution | None = None) -> Solution:
    """Solve from zero, or from `start`, a group of problems at a time."""
    targets = problems.targets
    weights = targets.new_zeros(len(targets), matrix.columns, dtype=torch.float64)
    outputs = empty(targets, targets.shape, torch.float32)
    if start is not None:
        weights[:, : matrix.width], weights[:, matrix.width :] = start.weights, start.biases[:, None]
    size = problems_at_once(matrix)
    systems = NewtonSystems(matrix, len(targets), problems.C)
    cost = problems.C if start is not None else first_cost(systems.mean_square, problems.C)
    gap, steps = weights.new_zeros(()), 0
    with task("Solving the SVM", len(targets)) as advance:
        for first in range(0, len(targets), size):
            group = slice(first, first + size)
            systems.restart()
            some = problems._replace(targets=targets[group])
            found = (
                torch.zeros_like(some.targets, dtype=torch.float64)
                if start is None
                else matrix.times(weights[group])
            )
            gaps, taken = _newton(systems, some, weights[group], found, cost, advance)
            outputs[group] = found
            gap, steps = gap.maximum(gaps.max()), max(steps, taken)
    return Solution(weights[:, : matrix.width], weights[:, matrix.width :].sum(1), outputs, float(gap), steps)


def _newton(
    systems: NewtonSystems,
    problems: Problems,
    solved: Tensor,
    solved_outputs: Tensor,
    cost: float,
    advance: Callable[[float], None],
) -> tuple[Tensor, int]:
    """Improve the weights `solved` and their outputs in place. Return the gaps and the steps taken."""
    matrix, targets, C = systems.matrix, problems.targets.double(), problems.C
    weighted = problems.targets.is_floating_point()
    weights, outputs, slack = solved.clone(), solved_outputs.clone(), slacks(targets, solved_outputs)
    gaps, costs = solved.new_zeros(len(solved)), solved.new_full((len(solved),), cost)
    unsolved = torch.arange(len(solved), device=matrix.device)
    patience, inside = Patience(gaps), slack > 0
    for step in range(problems.max_iter + 1):
        pull = 2 * matrix.masked_sum(targets * slack.clamp(min=0))
        values = objective(weights.square().sum(1), slack, C)
        # With the multipliers 2C·slack, the duality gap is half the gradient's squared length.
        shares = weights.sub(pull, alpha=C).square().sum(1) / (2 * values)
        going = shares > (problems.tol if step < problems.max_iter else torch.inf)
        if step > MOST_ITERATIVE_STEPS:  # most fits end sooner, and need no watching for a stall
            going &= patience.lasts(unsolved, values, costs == C)
        if not going.all():
            solved[unsolved], solved_outputs[unsolved], gaps[unsolved] = weights, outputs, shares
            kept = going.nonzero()[:, 0]
            advance(len(unsolved) - len(kept))
            if not len(kept):
                break
            unsolved, costs, targets, weights, outputs, slack, inside, pull = (
                each.index_select(0, kept)
                for each in (unsolved, costs, targets, weights, outputs, slack, inside, pull)
            )
        counted = targets.square().float() * inside if weighted else inside
        direction = systems.solve(unsolved, counted, costs[:, None] * pull - weights, costs)
        change = matrix.times(direction)
        gain = targets * change
        slope, curvature = torch.linalg.vecdot(weights, direction), direction.square().sum(1)
        lengths = step_lengths(slope, curvature, slack, gain, costs)
        weights.addcmul_(lengths, direction)
        outputs.addcmul_(lengths, change)
        before, inside = inside, slack.addcmul_(lengths, gain, value=-1) > 0
        if cost < C:
            costs = next_costs(costs, before, inside, C)
    return gaps, step
