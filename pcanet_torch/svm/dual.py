"""The solver for wide features: Newton's method on a Gram matrix that all the classes share.

The weights are a sum of rows, w = Σ β·x. Given the set S of rows inside the margin, the best β solves
(K_SS + I/2C)·β = y_S, so each step guesses S and solves that exactly. With many rows, the Gram
matrix covers only a working set, and a pass over the features finds the rows that it still lacks.
"""

from functools import cached_property

import torch
from torch import Tensor

from .._core import ranks
from .._core.memory import empty, piece_bytes
from .._core.private import product
from .._core.progress import task
from .._core.threads import parallel_map
from .gram import gram_matrix
from .linear import conjugate_gradients, solve_positive
from .matrix import FeatureMatrix
from .objective import (
    Patience,
    Problems,
    Solution,
    first_cost,
    next_costs,
    objective,
    slacks,
    step_lengths,
)
from .products import masked_sums

MOST_ROWS = 1 << 15  # of a Gram matrix, which then takes 8.6 GB
MOST_ROUGH_ROWS = 1 << 13  # of one that may be copied to float32

# Whole steps usually end in a dozen, but can cycle. Problems left after these start again with searched ones.
_BOLD_STEPS = 30
_MOST_ROUGH_FITS = 14  # they can stall, and must leave enough whole steps for exact ones
_LEAST_ROUGH_STEPS = 40
_NEAR = 0.03  # rows this close to a margin stay in the working set


def first_working_size(rows: int, problems: int) -> int:
    """Return how many rows to start with: all, unless that costs more than several passes would."""
    affordable = 200 * max(problems, 20)
    return rows if rows <= min(2 * affordable, MOST_ROWS) else min(affordable, MOST_ROWS // 2)


def solve_dual(matrix: FeatureMatrix, problems: Problems, dtype: torch.dtype) -> Solution:
    """Solve with rows multiplied in `dtype`. The gap stays open if the working set outgrows `MOST_ROWS`."""
    targets, C = problems.targets, problems.C
    size = first_working_size(matrix.rows, len(targets))
    complete, trusted = size == matrix.rows, dtype != torch.float32
    working = matrix.sample(size)
    coefficients = torch.zeros(len(targets), size, dtype=torch.float64, device=matrix.device)
    known, steps = None, 0
    while True:
        gram = gram_matrix(matrix, None if complete else working, known, dtype)
        coefficients, taken = _share_out(gram, coefficients, problems._replace(targets=targets[:, working]))
        steps += taken
        own_outputs, lengths = _times(coefficients, gram), gram.diagonal().sqrt()
        wanted = problems.kept if complete and trusted else len(targets)
        precision = _precision(coefficients, own_outputs, lengths)
        weights = matrix.weighted_sum(coefficients[:wanted].to(precision), working)
        outputs = own_outputs if complete and trusted else matrix.times(weights)
        if trusted:
            outputs[:, working] = own_outputs.clone()

        slack = slacks(targets, outputs)
        outside = slack.clamp(min=0).index_fill_(1, working, 0)
        gaps = _gaps(
            coefficients, targets[:, working], outputs[:, working], lengths, C, outside.square().sum(1)
        )
        urgency = outside[gaps > problems.tol].sum(0)
        staying = (slack[:, working] + _NEAR).mul(targets[:, working].abs()).amax(0) > 0
        staying = (staying | coefficients.any(0)).nonzero()[:, 0]
        joining = min(int(urgency.count_nonzero()), max(len(staying), size) // 2, MOST_ROWS - len(staying))
        if not joining or steps >= problems.max_iter:
            return Solution(weights, outputs, float(gaps.max()), steps)
        working = torch.cat([working[staying], urgency.topk(joining).indices.sort().values])
        coefficients = torch.cat([coefficients[:, staying], coefficients.new_zeros(len(targets), joining)], 1)
        known = gram, staying


def _times(coefficients: Tensor, gram: Tensor) -> Tensor:
    """Return `coefficients @ gram`. Most coefficients are zero, which saves a CPU time."""
    return masked_sums(gram, coefficients, None)[:, :-1] if gram.is_cpu else coefficients @ gram


def _precision(coefficients: Tensor, outputs: Tensor, lengths: Tensor) -> torch.dtype:
    """Return float32 unless the rows all but cancel in w, as equal rows of different classes do."""
    terms = (coefficients * lengths).square().sum(1)
    return torch.float64 if (terms > 1e5 * (coefficients * outputs).sum(1)).any() else torch.float32


def _gaps(
    coefficients: Tensor,
    targets: Tensor,
    outputs: Tensor,
    lengths: Tensor,
    C: float,
    outside: Tensor | float = 0,
) -> Tensor:
    """Bound each problem's relative duality gap. `outside` is the squared slack of all other rows."""
    slack, signed = slacks(targets, outputs), targets * coefficients
    alpha = signed.clamp(min=0)
    gap = (C * (slack.clamp(min=0) - alpha / (2 * C)).square() - alpha * slack.clamp(max=0)).sum(1)
    # Multipliers of the wrong sign count as zero, which moves w by at most this far.
    moved = (alpha - signed) @ lengths
    value = objective((coefficients * outputs).sum(1).abs(), slack, C)
    return (gap + moved.square() / 2 + C * outside) / (value + C * outside)


def _share_out(gram: Tensor, coefficients: Tensor, problems: Problems) -> tuple[Tensor, int]:
    share = ranks.share(len(coefficients))
    own = slice(share.start, share.stop)
    solved, steps = _newton(gram, coefficients[own].clone(), problems._replace(targets=problems.targets[own]))
    return ranks.gather_rows(solved), max(ranks.gather(steps))


def _newton(gram: Tensor, solved: Tensor, problems: Problems) -> tuple[Tensor, int]:
    """Improve the coefficients `solved` in place, and return them with the number of steps taken."""
    C, lengths = problems.C, gram.diagonal().sqrt()
    unsolved = torch.arange(len(solved), device=gram.device)
    targets, coefficients, outputs = problems.targets, solved, _times(solved, gram)
    costs = gram.new_full((len(solved),), C)
    patience, rough = Patience(costs), _RoughFits(gram, C, solved)
    with task("Solving the SVM", len(solved)) as advance:
        for step in range(problems.max_iter):
            # Half the tolerance is left for the rows outside the working set.
            going = _gaps(coefficients, targets, outputs, lengths, C) > problems.tol / 2
            if step > _BOLD_STEPS:
                values = objective((coefficients * outputs).sum(1), slacks(targets, outputs), C)
                going &= patience.lasts(unsolved, values, costs == C)
            going = going.nonzero()[:, 0]
            advance(len(unsolved) - len(going))
            unsolved, costs, targets, coefficients, outputs = (
                each[going] for each in (unsolved, costs, targets, coefficients, outputs)
            )
            if not len(unsolved):
                return solved, step
            if step == _BOLD_STEPS:
                coefficients, outputs = 0 * coefficients, 0 * outputs
                costs[:] = first_cost(float(gram.diagonal().mean()), C)
            slack = slacks(targets, outputs)
            if step < _BOLD_STEPS:
                inside = _next_guess(coefficients, targets, slack)
                found = rough.fit(targets, inside, coefficients, outputs)
                coefficients = _fit_rows(gram, targets, inside, costs) if found is None else found
                outputs = _times(coefficients, gram)
            else:
                direction = _fit_rows(gram, targets, slack > 0, costs) - coefficients
                change = _times(direction, gram)
                slope, curvature = (direction * outputs).sum(1), (direction * change).sum(1)
                taken = step_lengths(slope, curvature, slack, targets * change, costs)
                coefficients, outputs = coefficients + taken * direction, outputs + taken * change
                costs = next_costs(costs, slack > 0, slacks(targets, outputs) > 0, C)
            # A system that rounding has made singular gives NaN, which ends that problem where it was.
            solved[unsolved] = torch.where(
                coefficients.isfinite().all(1, keepdim=True), coefficients, solved[unsolved]
            )
    return solved, problems.max_iter


def _next_guess(coefficients: Tensor, targets: Tensor, slack: Tensor) -> Tensor:
    """Keep the rows whose multipliers are positive, and add the worst of each side's other rows.

    Adding them all would make the early systems far larger than the last.
    """
    inside = targets * coefficients > 0
    room = min(max(64, int(inside.sum(1).max()) // 2), slack.shape[1])
    for side in 1, -1:
        worst = (slack * ((targets == side) & (coefficients == 0))).topk(room, sorted=False)
        inside |= torch.zeros_like(inside).scatter_(1, worst.indices, worst.values > 0)
    return inside


class _RoughFits:
    """`_fit_rows` by conjugate gradients in float32, where factoring is dear and until they once fail to end.

    They start from the last coefficients, so their errors shrink from step to step. A working set that
    has been solved once is near its answer, and exact fits end it sooner.
    """

    def __init__(self, gram: Tensor, C: float, start: Tensor) -> None:
        self.gram, self.ridge = gram, 0.5 / C
        hopeful = gram.is_cpu and len(gram) <= MOST_ROUGH_ROWS and not start.any()
        self.left = _MOST_ROUGH_FITS if hopeful else 0

    @cached_property
    def system(self) -> Tensor:
        system = empty(self.gram, self.gram.shape, torch.float32).copy_(self.gram)
        system.diagonal().add_(self.ridge)
        return system

    def fit(self, targets: Tensor, inside: Tensor, coefficients: Tensor, outputs: Tensor) -> Tensor | None:
        affordable = _affordable_steps(inside) if self.left else 0
        if affordable < _LEAST_ROUGH_STEPS:
            return None
        start, mask, system = coefficients * inside, inside.float(), self.system
        lacking = (targets - outputs - self.ridge * coefficients).float()
        lacking += product((coefficients - start).float(), system)
        diagonal = system.diagonal().clone()
        change, ended = conjugate_gradients(
            lambda rows: product(rows, system) * mask,
            lambda rows: rows / diagonal,
            lacking * mask,
            0.03,
            affordable,
        )
        self.left = self.left - 1 if ended else 0
        return start + change if ended else None


def _affordable_steps(inside: Tensor) -> int:
    """Return how many float32 products with the Gram matrix take as long as `_fit_rows` on a CPU."""
    sizes = inside.sum(1).double()
    return int((sizes**3 + 400 * sizes**2).sum() / (inside.shape[1] ** 2 * max(len(sizes), 8) + 2e7))


def _fit_rows(gram: Tensor, targets: Tensor, inside: Tensor, costs: Tensor) -> Tensor:
    """Solve (K_SS + I/2C)·β = y_S for each problem's rows S, in batches of systems of like size."""
    sizes, order = inside.sum(1).sort(descending=True)
    rows = inside.byte().argsort(dim=1, descending=True, stable=True)
    solved = torch.zeros_like(targets, dtype=torch.float64)
    listed, batches, start = sizes.tolist(), [], 0
    room = piece_bytes(gram.device) // (32 if gram.is_cpu else 4)
    while start < len(listed) and listed[start]:
        batches.append(slice(start, start + max(1, room // (4 * listed[start] ** 2))))
        start = batches[-1].stop

    def solve(batch: slice) -> tuple[Tensor, Tensor, Tensor]:
        members = order[batch, None]
        chosen = rows[order[batch], : listed[batch.start]]
        real = inside[members, chosen]
        systems = gram[chosen[:, :, None], chosen[:, None, :]]
        # A vast diagonal cuts the rows that pad a smaller system off from the others.
        systems.diagonal(dim1=1, dim2=2).add_(torch.where(real, 0.5 / costs[members], 1e200))
        return members, chosen, solve_positive(systems, targets[members, chosen].double()) * real

    # Side by side on a CPU, unless the systems are large enough to keep its threads busy one at a time.
    spread = gram.is_cpu and listed[0] <= 3000
    for members, chosen, values in parallel_map(solve, batches) if spread else map(solve, batches):
        solved[members, chosen] = values
    return solved
